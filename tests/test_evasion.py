"""Padding, disguised words and hidden text."""

import random
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from streams import message
from support import ROOT, flagger, mail, records

import flagger as api
from flagger.decode.batch import Batch
from flagger.decode.html import read_html
from flagger.decode.mail import read_message
from flagger.features.term_buffer import DISGUISE, WORD
from flagger.message import Message
from flagger.model.explain import explain
from flagger.model.file import load_model
from flagger.model.metadata import STARTER

sys.path.append(str(ROOT / "benchmarks"))
import disguises

HTML = "Content-Type: text/html; charset=utf-8"


@pytest.fixture(scope="module")
def starter():
    return load_model(STARTER)


def read(model, text):
    """The words that a text is read as, and whether it has the marker of a disguise."""
    terms = model.scorer.terms(Message(text.encode()), 0)
    words = {unicodedata.normalize("NFC", t.spelling) for t in terms if t.kind == WORD}
    return words, any(term.kind == DISGUISE for term in terms)


@pytest.mark.parametrize("trick", disguises.ENGLISH)
def test_each_disguise_of_english_gives_the_plain_words_and_a_marker(starter, trick):
    plain = "a stupid offer of cash prizes"
    assert read(starter, disguises.ENGLISH[trick](plain)) == (set(plain.split()), True)


@pytest.mark.parametrize("trick", disguises.KOREAN)
def test_each_disguise_of_korean_gives_the_plain_word_and_a_marker(starter, trick):
    assert read(starter, disguises.KOREAN[trick]("진짜로, 병신"))[0] >= {"병신"}
    assert read(starter, disguises.KOREAN[trick]("병신"))[1]


@pytest.mark.parametrize(
    "disguised, plain",
    [
        ("you are a b i t c h", "you are a bitch"),
        ("f r e e  c a s h  t o  y o u", "free cash to you"),
        ("f'r'e'e m’o’n’e’y", "free money"),
        ("a f - r - e - e c - a - s - h", "a free cash"),
        ("F.R.E.E. m-o-n-e-y", "free money"),
        ("@ss a$$ h0e! f**k v1agra", "ass hoe ! fuck viagra"),
        ("🅵🆁🅴🅴 🇨🇦🇸🇭", "free cash"),
        ("бeсплaтнo и быcтрo", "бесплатно и быстро"),
        ("win сорy", "win copy"),
        ("ㄱㅐㅅㅐㄲㅣ", "개새끼"),
        ("ㅅㅂㅋㅋ", "시발ㅋㅋ"),
        ("rotoRl", "개새끼"),
        ("야 시1발", "야 시발"),
    ],
)
def test_mixed_disguises(starter, disguised, plain):
    assert read(starter, disguised) == (set(plain.split()), True)


@pytest.mark.parametrize(
    "text",
    [
        *("U.S.A.", "e.g. at 9 a.m.", "b2b mp3 i18n H1N1 A4 co2", "10am 5th 100k 50s", "1 2 3"),
        *("🇫🇷🇩🇪🇰🇷", "ㅋㅋ ㅋㅋㅠㅠ ㅇㅋ", "3시 10분", "오후3시 제1차 1박2일", "할 수 있다"),
        *("네.알겠습니다 (주)한빛은", "مَرْحَبًا بكم", "\u202eשלום\u202c", "Tiếng Việt"),
        *("they should work there", "ahahaha", "https://t.co/h3ll0?a=fr33", "I'm a cook"),
        *("I'd've said 'a' 'b' 'c'", "me@t.co", "$5s", "ㄱㄴㄷㄹㅁㅂㅅㅇ"),
    ],
)
def test_ordinary_text_is_left_as_it_is(starter, text):
    bare = replace(starter, alphabet=starter.alphabet._replace(lexicon=np.zeros(0, np.uint32)))
    assert read(starter, text) == (read(bare, text)[0], False)


def test_units_and_sizes_stay_beside_a_disguise(starter):
    assert read(starter, "5μm") == ({"5μm"}, False)
    assert read(starter, "fr33 4x4 $5s")[0] == {"free", "4x4", "$", "5s"}


def test_a_disguise_in_training_teaches_the_plain_word():
    texts = [f"{word} {n}" for n in range(10) for word in ("c a s i n o", "g4rd3n")]
    model = api.train(texts, ["spam", "clean"] * 10)
    casino, garden = model.score(["casino", "garden"])
    assert casino > 0.5 > garden


PIECES = ["a ", "b.", "1", "$", "*", "ss", "ooo", "ㅅ", "ㅂ", "ㅄ", "ㅣ", "시", "발 ", "tl", "qkf"]
PIECES += ["\u202e", "\u0301", "🇦", "\u200b", "о", "л", "/", " "]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=80).map("".join), max_size=4))
def test_any_mixture_scores_the_same_alone_as_in_a_batch(starter, texts):
    messages = [Message(text.encode()) for text in texts]
    alone = [starter.predict(Batch.of([each])).scores[0] for each in messages]
    assert starter.predict(Batch.of(messages)).scores.tolist() == alone


@pytest.mark.parametrize("piece", [*PIECES, "ㅅㅂ", "a b", "시 ", "시1"])
def test_the_densest_disguises_fit_the_buffers(starter, piece):
    assert 0 < starter.predict(Batch.of([Message((piece * 3000).encode())])).scores[0] < 1


def padded(text, chance):
    around = [message("clean", chance).decode() for _ in range(5)]
    return " ".join([*around[:2], text, *around[2:]])


@pytest.mark.parametrize("label", ["spam", "flagged"])
def test_padding_hides_nothing_from_a_trained_model_and_length_condemns_nothing(label):
    chance = random.Random(0)
    labels = [label, "clean", "clean", "clean"] * 400
    model = api.train([message(each, chance).decode() for each in labels], labels)
    bad = [message(label, chance).decode() for _ in range(100)]
    caught = [text for text in bad if model.classify(text) == label]
    assert np.mean([model.classify(padded(text, chance)) == label for text in caught]) > 0.75
    joined = [padded(message("clean", chance).decode(), chance) for _ in range(200)]
    assert np.mean([model.classify(text) == label for text in joined]) <= 0.05


def test_the_explanation_shows_the_part_that_decided(starter):
    text = padded("you are a stupid fucking idiot", random.Random(0))
    explanation = explain(starter, Message(text.encode()))
    assert "idiot" in explanation.part
    assert len(explanation.part) < len(text) / 3
    score = starter.predict(Batch.of([Message(text.encode())])).scores[0]
    assert 1 / (1 + np.exp(-explanation.margin)) == pytest.approx(score)
    assert starter.metadata.thresholds.upper["flagged"] < score < 0.95
    (allowance,) = (clue.weight for clue in explanation.clues if clue.field == "allowance")
    assert allowance < -starter.metadata.long_texts["flagged"].allowance
    Path("a.txt").write_text(text)
    assert b"decided by this part" in flagger("check", "--explain", "a.txt").stdout
    (record,) = records(flagger("check", "--explain", "--json", "a.txt").stdout)
    assert (record["verdict"], record["explanation"]["part"]) == ("flagged", explanation.part)


def test_gibberish_does_not_make_an_insult_foreign(starter):
    chance = random.Random(0)
    noise = " ".join("".join(chance.choices("bcdfgklmnprstaeiou", k=9)) for _ in range(60))
    assert api.Model(starter).classify(f"{noise} shut up you stupid fucking idiot") == "flagged"


@pytest.mark.parametrize("trick", list(disguises.HIDING)[:-1])
def test_hidden_text_is_not_read_with_what_is_seen(trick):
    page = read_html("<p>seen</p>" + disguises.HIDING[trick].format("filler"))
    assert (page.text.split(), page.hidden) == (["seen"], "filler")


@pytest.mark.parametrize(
    "style",
    [
        *("display:/**/none", r"dis\70 lay:n\one", "display:none!important;display:block"),
        *("font:bold 1px Arial", "opacity:5%", "filter:opacity(0)", "height:0;overflow-y:clip"),
        *("color:#0000", "color:rgb(0 0 0 / 0)", "color:hsl(0,0%,100%)"),
        *("clip-path:inset(100%)", "transform:scale(0,0)", "transform:translateX(-9999px)"),
    ],
)
def test_other_spellings_of_a_style_hide_text_too(style):
    assert read_html(f'<p style="{style}">filler</p>').hidden == "filler"
    sheet = f'<style>@charset "utf-8";.a{{{style}}}</style>'
    assert read_html(f'{sheet}<p class="a">filler</p>').hidden == "filler"


@pytest.mark.parametrize(
    "markup",
    [
        '<table bgcolor="#003"><tr><td><font color="white">seen</font></table>',
        '<div style="background:url(a.png)"><p style="color:#fff">seen</p></div>',
        '<style>.b{background-color:#c00}</style><a class="b" style="color:#fff">seen</a>',
        '<div style="color:#fff"><p style="color:#333">seen</p></div>',
        '<div style="height:0;margin-left:-20px;font:12px/0 serif">seen</div>',
        '<p style="font-size:3mm;transform:scale(0.9);color:rgba(255,0,0)">seen</p>',
        '<p style="font:700 2ex Arial;opacity:50%;color:hsl(0,100%,50%)">seen</p>',
    ],
)
def test_text_that_is_seen_is_read(markup):
    assert read_html(markup).text.split() == ["seen"]


def test_markup_that_reverses_text_is_followed(starter):
    raw = mail('<bdo dir="rtl">sllip paehc</bdo>', HTML)
    assert read(starter, read_message(raw).text.decode()) == ({"hello", "cheap", "pills"}, True)


def test_text_that_only_looks_hidden_is_judged_too(starter):
    spam = "Congratulations, you have won a cash prize! Click here to claim your reward now. " * 3
    filler = " ".join(message("clean", random.Random(n)).decode() for n in range(30))
    page = f'<style>p+div{{background:#000}}</style><p>{filler}</p><div style="color:#fff">{spam}'
    assert api.Model(starter).classify(mail(page, HTML)) == "spam"
