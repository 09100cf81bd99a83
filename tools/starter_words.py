"""Makes messages that differ in one word, which teaches the starter that topics are not abuse.

In abuse corpora, politics and groups of people come up mostly in abusive messages.
"""

import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from flagger.message import CLEAN, FLAGGED

WORDS = json.loads((Path(__file__).parents[1] / "data/starter/words.json").read_text("utf-8"))
# Their clean messages carry the words. None of them is ever left out to be measured on.
CARRIERS = {
    "en": ("wiki_context", "nus_sms", "civil_sentences", "written/chat-en"),
    "ko": ("kmhas", "ko_chatbot", "written/chat-ko"),
}
_COPIES, _GROUPS_IN_A_FRAME = 40, 20
_MOST_WORDS = 30
_ABUSIVE = re.compile(rf"\b(?:{'|'.join(map(re.escape, WORDS['abusive']['en'].split(', ')))})\b")


def civil_sentences(comments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the sentences of toxic comments, as clean where another one holds the insult."""
    for comment in comments:
        sentences = re.split(r"(?<=[.!?])\s+", comment)
        insults = [bool(_ABUSIVE.search(sentence.lower())) for sentence in sentences]
        if any(insults) and len(sentences) > 1:
            yield from zip(sentences, (FLAGGED if each else CLEAN for each in insults), strict=True)


def with_words(clean: Mapping[str, Sequence[str]], language: str) -> Iterator[tuple[str, str]]:
    """Yield clean texts with an abusive word or a group's name put in, and hostile sentences."""
    chance = random.Random(0)
    carriers = [
        [words for words in map(str.split, clean[name]) if len(words) <= _MOST_WORDS]
        for name in CARRIERS[language]
    ]
    for kind, label in ("abusive", FLAGGED), ("groups", CLEAN):
        for word in WORDS[kind][language].split(", ") * _COPIES * (1 + (label == CLEAN)):
            words = chance.choice(chance.choice(carriers))
            place = chance.randint(0, len(words))
            yield " ".join([*words[:place], word, *words[place:]]), label
    for frame in WORDS["hostile"][language]:
        for group in chance.sample(WORDS["groups"][language].split(", "), _GROUPS_IN_A_FRAME):
            yield frame.format(group), FLAGGED


def fragments(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the first word or two of each text, as clean: a greeting alone is no scam."""
    for number, text in enumerate(texts):
        yield " ".join(text.split()[: 1 + number % 2]), CLEAN
