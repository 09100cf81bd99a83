"""Pads and disguises the messages that a model catches, and counts those that stay caught.

    python benchmarks/evasion.py CORPORA [--tuning]

`--tuning` measures on a third of each training half, and trains on the rest. Exits 1 on a miss.
"""

import argparse
import html
import random
import re
import sys
from functools import partial
from pathlib import Path

import corpora
import disguises
import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.mail import read_message
from flagger.message import CLEAN, SPAM, Message
from flagger.model.file import load_model
from flagger.model.metadata import STARTER
from flagger.recipes import RECIPES
from flagger.training.train import train

CORPORA = "sms", "tweets", "ko_curse", "spamassassin"
MOST_CAUGHT, JOINS, HIDDEN_BYTES = 1000, 2000, 6000
PADDED, JOINED = "five clean messages around", "six clean joined (labelled)"


def gets(model, label, messages):
    return np.array(model.verdicts)[model.predict(Batch.of(messages)).verdicts] == label


def rewritten(message, change):
    return message._replace(text=change(message.text.decode(errors="replace")).encode())


def among(message, others, chance):
    texts = [other.text for other in others]
    texts.insert(chance.randint(1, len(texts) - 1), message.text)
    return Message(b" ".join(texts), message.fields, message.other_readings)


def as_page(message, hidden):
    """The mail with its own headers, and a body of HTML that ends in `hidden`."""
    headers = message.origin.headers.items()
    head = [f"{name}: {v}" for name, values in headers for v in values if name[:8] != "content-"]
    body = html.escape(message.text.decode(errors="replace").partition("\n")[2])
    page = f"Content-Type: text/html; charset=utf-8\n\n<p>{body}</p>{hidden}"
    return read_message("\n".join([*(re.sub(r"\s+", " ", line) for line in head), page]).encode())


def shares(model, name, test):
    """Return the share of the messages that have the label under each trick."""
    chance, label = random.Random(0), next(each for each in test.labels if each != CLEAN)
    pairs = list(zip(test.messages, test.labels, strict=True))
    clean, bad = ([m for m, each in pairs if each == side] for side in (CLEAN, label))
    caught = [m for m, got in zip(bad, gets(model, label, bad), strict=True) if got][:MOST_CAUGHT]
    tried = {PADDED: [among(m, chance.sample(clean, 5), chance) for m in caught]}
    sixes = (chance.sample(clean, 6) for _ in range(JOINS))
    tried[JOINED] = [among(first, others, chance) for first, *others in sixes]
    for trick, change in (disguises.KOREAN if name == "ko_curse" else disguises.ENGLISH).items():
        tried[trick] = [rewritten(message, change) for message in caught]
    if caught[0].fields:
        is_caught = gets(model, label, [as_page(message, "") for message in caught[:300]])
        caught = [message for message, got in zip(caught, is_caught, strict=False) if got]
        texts = (b" ".join(m.text for m in chance.sample(clean, 9))[:HIDDEN_BYTES] for _ in caught)
        fillers = [html.escape(text.decode(errors="replace")) for text in texts]
        for trick, markup in disguises.HIDING.items():
            tried[f"hidden: {trick}"] = list(
                map(as_page, caught, map(markup.format, fillers), strict=True)
            )
    found = {trick: gets(model, label, messages).mean() for trick, messages in tried.items()}
    return found, partial(is_met, label)


def is_met(label, trick, share):
    if trick == JOINED:
        return share <= (0.01 if label == SPAM else 0.05)
    return share >= (0.75 if trick == PADDED else 0.9)


def halves(folder, name, is_tuning):
    examples = corpora.load(folder, name, "train")
    if not is_tuning:
        return examples, corpora.load(folder, name, "test")
    thirds = np.arange(len(examples.labels)) % 3
    return (examples.select(np.flatnonzero(rows)) for rows in (thirds > 0, thirds == 0))


def report(columns):
    """Print a column for each model, with misses in bold, and return their number."""
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    misses = 0
    for trick in dict.fromkeys(trick for found, _ in columns.values() for trick in found):
        cells = []
        for found, meets in columns.values():
            cell = f"{100 * found[trick]:.{int(trick == JOINED)}f}" if trick in found else ""
            is_miss = trick in found and not meets(trick, found[trick])
            cells.append(f"**{cell}**" if is_miss else cell)
            misses += is_miss
        print(f"| {trick} | {' | '.join(cells)} |")
    return misses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--tuning", action="store_true")
    arguments, starter, columns = parser.parse_args(), load_model(STARTER), {}
    for name in CORPORA:
        examples, test = halves(arguments.corpora, name, arguments.tuning)
        model = train(examples, RECIPES["default"], starter=starter).model
        columns[f"`{name}`"] = shares(model, name, test)
        columns[f"Starter, `{name}`"] = shares(starter, name, test)
    sys.exit(report(columns) > 0)


if __name__ == "__main__":
    main()
