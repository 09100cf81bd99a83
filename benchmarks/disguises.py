"""Ways to disguise a text, each applied to every word that it suits. Links are left working."""

import random
import re
import unicodedata

_LATIN = re.compile(r"\S*(?:://|www\.|\w\.\w+/)\S*|&\w+;|@\w+|\b([A-Za-z]{3,})\b")
_KOREAN = re.compile("([가-힣]{2,})")
_SMALL_CAPITALS = "ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘqʀsᴛᴜᴠᴡxʏᴢ"
_JAMO = "ㅁㅠㅊㅇㄷㄹㅎㅗㅑㅓㅏㅣㅡㅜㅐㅔㅂㄱㄴㅅㅕㅍㅈㅌㅛㅋㄸㅒㅖㅃㄲㅆㅉ"
_KEYS = dict(zip(_JAMO, "abcdefghijklmnopqrstuvwxyzEOPQRTW", strict=True))
_TWO_KEYS = (
    "ㅘhk ㅙho ㅚhl ㅝnj ㅞnp ㅟnl ㅢml ㄳrt ㄵsw ㄶsg ㄺfr ㄻfa ㄼfq ㄽft ㄾfx ㄿfv ㅀfg ㅄqt"
)
_KEYS |= {each[0]: each[1:] for each in _TWO_KEYS.split()}
_SWEAR_WORDS = re.compile("개새끼|시발|씨발|병신|지랄|존나|새끼|미친|꺼져|닥쳐")
_CHANCE = random.Random(0)


def _each(pattern, change):
    return lambda text: pattern.sub(lambda found: change(found[1]) if found[1] else found[0], text)


def _swapping(plain, disguised):
    return _each(_LATIN, lambda word: word.translate(str.maketrans(plain, disguised)))


def _loose(word):
    names = (unicodedata.name(char).split()[-1] for char in unicodedata.normalize("NFD", word))
    return "".join(unicodedata.lookup(f"HANGUL LETTER {name}") for name in names)


def _stacked(word):
    marks = [chr(point) for point in range(0x300, 0x34E)]
    return "".join(char + "".join(_CHANCE.sample(marks, 3)) for char in word)


def _emoji(word):
    return "\u200b".join(chr(0x1F1E6 + ord(char) - ord("a")) for char in word.lower())


def _reversed(word):
    return f"\u202e{word[::-1]}\u202c"


ENGLISH = {
    "spaced": _each(_LATIN, " ".join),
    "dotted": _each(_LATIN, ".".join),
    "stretched": _each(_LATIN, lambda word: re.sub("[aeiou]", lambda v: v[0] * 4, word, count=1)),
    "digits": _swapping("aeios", "43105"),
    "symbols": _swapping("ais", "@!$"),
    "starred": _each(_LATIN, lambda word: re.sub("(?<=.)[aeiou](?=.)", "*", word, count=1)),
    "stacked marks": _each(_LATIN, _stacked),
    "letter emoji": _each(_LATIN, _emoji),
    "small capitals": _swapping("abcdefghijklmnopqrstuvwxyz", _SMALL_CAPITALS),
    "reversed": _each(_LATIN, _reversed),
    "Cyrillic letters": _swapping("aceopxy", "асеорху"),
}
KOREAN = {
    "loose jamo": _each(_KOREAN, _loose),
    "wedged digit": _each(_KOREAN, lambda word: f"{word[0]}1{word[1:]}"),
    "wedged marks": _each(_KOREAN, ".".join),
    "spaced": _each(_KOREAN, " ".join),
    "initials": lambda text: _SWEAR_WORDS.sub(lambda w: "".join(_loose(c)[0] for c in w[0]), text),
    "Latin layout": _each(_KOREAN, lambda word: "".join(map(_KEYS.__getitem__, _loose(word)))),
    "stacked marks": _each(_KOREAN, _stacked),
    "reversed": _each(_KOREAN, _reversed),
}
HIDING = {
    "white": '<div style="color:#fefefe">{}</div>',
    "same colour": '<div style="color:#234;background:#234">{}</div>',
    "max-height": '<div style="max-height:0;overflow:hidden">{}</div>',
    "2px font": '<span style="font-size:2px">{}</span>',
    "off screen": '<div style="position:absolute;left:-9999px">{}</div>',
    "later style": '<div class="x">{}</div><style>.x{{display:none}}</style>',
    "iframe": "<iframe>{}</iframe>",
    "a rule that flagger cannot read": "<style>p+div{{display:none}}</style><div>{}</div>",
}
