"""Made-up traffic, of which the starter catches about half of the spam."""

import csv
import json
import random
from pathlib import Path

import numpy as np
from support import LABELLED, ROOT, mail

from flagger.decode.batch import Batch
from flagger.decode.mail import read_message
from flagger.model.file import load_model
from flagger.model.metadata import STARTER

LIVE = Path("state/model.npz")

_ROWS = [row for row in csv.reader(LABELLED.read_text().splitlines()) if row[1].isascii()]
_NOTICES = map(json.loads, (ROOT / "data/starter/clean-check.jsonl").read_text().splitlines())
_TEXTS = {
    "spam": [text for label, text in _ROWS if label == "spam"],
    "flagged": [text for label, text in _ROWS if label == "flagged"],
    "clean": [text for label, text in _ROWS if label == "ham"]
    + [notice["text"] for notice in _NOTICES if notice["text"].isascii()],
}


def message(label, chance, as_mail=False, overlap=0.0):
    """Scraps of that label's texts, and of clean ones. `overlap` mixes in the other side's."""
    other = "spam" if label == "clean" else "clean"
    scraps = []
    for side in label, label, label, label, "clean":
        words = chance.choice(_TEXTS[other if chance.random() < overlap else side]).split()
        start = chance.randrange(max(len(words) - 4, 1))
        scraps.append(" ".join(words[start : start + 5]))
    chance.shuffle(scraps)
    text = " ".join(scraps)
    return mail(text, "To: ann@example.org", "X-Mailer: Pigeon 2") if as_mail else text.encode()


def stream(count, seed, **options):
    """Labels and messages, of which three in ten are spam."""
    chance = random.Random(seed)
    labels = chance.choices(["spam", "clean"], [3, 7], k=count)
    return [(label, message(label, chance, **options)) for label in labels]


def save(name, examples):
    rows = (json.dumps({"label": label, "text": raw.decode()}) + "\n" for label, raw in examples)
    Path(name).write_text("".join(rows))
    return name


def verdicts(examples, path=None):
    """What the live model says by itself, with no correction to overrule it."""
    model = load_model(path or (LIVE if LIVE.exists() else STARTER))
    batch = Batch.of([read_message(raw) for _, raw in examples])
    return np.array(model.verdicts)[model.predict(batch).verdicts]


def figures(examples, path=None):
    """The per cent of spam, and of clean messages, that get a label."""
    got_label = ~np.isin(verdicts(examples, path), ["clean", "unsure"])
    is_spam = np.array([label == "spam" for label, _ in examples])
    return 100 * got_label[is_spam].mean(), 100 * got_label[~is_spam].mean()


def mistakes(examples):
    """Those that the live model gets wrong."""
    said = verdicts(examples)
    return [e for e, v in zip(examples, said, strict=True) if (v == "spam") != (e[0] == "spam")]
