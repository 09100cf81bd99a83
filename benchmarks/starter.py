"""Rebuilds the starter model, or measures its recipe on corpora that it has not seen.

python benchmarks/starter.py CORPORA build
python benchmarks/starter.py CORPORA measure
python benchmarks/starter.py CORPORA blend
"""

import argparse
import json
import re
from dataclasses import replace
from pathlib import Path

import corpora
import msgspec
import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.mail import read_message
from flagger.features import term_buffer
from flagger.message import CLEAN, SPAM, Message
from flagger.model.file import encode_model, with_id
from flagger.model.metadata import STARTER, Thresholds
from flagger.recipes import RECIPES
from flagger.training.corpus import Corpus
from flagger.training.evaluate import measure
from flagger.training.thresholds import fit_calibration
from flagger.training.train import fingerprints, train

PRESENT_DAY = Path(__file__).parents[1] / "data" / "starter"
FAMILIES = [("sms",), ("youtube",), ("enron123",), ("spamassassin", "csdmc")]
NAMES = [name for names in FAMILIES for name in names]
COLUMNS = "| Clean called spam | Clean unsure | Spam caught | Spam unsure |\n|---|---|---|---|---|"

# So large a least contrast scales all features alike, and c is 10 once that scale is divided out.
# It also pins the intercept near 0, so that the corpora's share of spam is not a prior.
RECIPE = RECIPES["default"].with_settings({"least_contrast": 100, "c": 10 / 100**2})
# Chosen on the training halves of left-out corpora, and the same for every build.
CUTS = Thresholds({SPAM: 0.88}, 0.2)
LEAST_COVERAGE = 0.6
FEWEST_MESSAGES = 4
WRITTEN_COPIES = 10
REVIEWS = 2000

ADDRESS = re.compile(rb"[\w.+-]{1,64} ?@ ?[\w-]+(?: ?\. ?[\w-]+){1,3}")
PLAIN = re.compile("[a-z !$%£]+")
# The shapes of short codes, phone numbers, rates such as 150p, and prices.
NUMBER = re.compile(r"(0{5}|0{10,11})\.?|0+[aA]|\*0[0.,]*")
# Parts of links and subject lines, which tell how a corpus was collected and little else.
NEUTRAL = {"http", "https", "www", "com", "net", "org", "example", "html", "htm", "php", "asp"}
NEUTRAL |= {"mailto", "subject", "re", "fw", "fwd"}


def present_day(name):
    for line in (PRESENT_DAY / name).read_text().splitlines():
        record = json.loads(line)
        if "subject" in record:
            mail = f"From: {record['from']}\nSubject: {record['subject']}\n\n{record['text']}"
            yield read_message(mail.encode())
        else:
            yield Message(record["text"].encode())


def keep(counts, frequencies):
    """Words, pairs and a few shapes. Case, punctuation and headers mostly identify the corpus."""
    kinds = counts.dictionary.kinds
    kept = np.isin(kinds, (term_buffer.WORD, term_buffer.PHRASE, term_buffer.SHAPE))
    kept &= frequencies >= FEWEST_MESSAGES
    terms = np.flatnonzero(kept)
    for term, spelling in zip(terms, counts.dictionary.select(terms).spellings(), strict=True):
        pattern = NUMBER if kinds[term] == term_buffer.SHAPE else PLAIN
        kept[term] = bool(pattern.fullmatch(spelling)) and NEUTRAL.isdisjoint(spelling.split())
    return kept


def examples(folder, names):
    corpus = Corpus()
    for name in names:
        part = corpora.load(folder, name, "train")
        for message, label in zip(part.messages, part.labels, strict=True):
            corpus.add(Message(ADDRESS.sub(b"@", message.text)), label, name)
    for review in corpora.load(folder, "imdb", "train").messages[:REVIEWS]:
        corpus.add(Message(review.text.replace(b"<br />", b" ")), CLEAN, "imdb")
    written = [*present_day("clean-train.jsonl"), *present_day("clean-lists.jsonl")]
    for message in written * WRITTEN_COPIES:
        corpus.add(message, CLEAN, "written")
    return corpus


def build(folder, names):
    trained = train(examples(folder, names), RECIPE, keep=keep)
    model, fitted = trained.model, trained.model.metadata.calibration
    # No example is distrusted here: the clean ones that look like spam keep the starter modest.
    margins = (trained.logits - fitted.offset) / fitted.slope
    metadata = msgspec.structs.replace(
        model.metadata,
        calibration=fit_calibration(margins, trained.held_out.labelled),
        thresholds=CUTS,
        least_coverage=LEAST_COVERAGE,
    )
    # Of the corpora's messages as users have them, with their addresses.
    known = [fingerprints(corpora.load(folder, name, "train").messages) for name in names]
    return with_id(replace(model, metadata=metadata, fingerprints=np.unique(np.concatenate(known))))


def shares(model, messages):
    verdicts = np.array(model.verdicts)[model.predict(Batch.of(messages)).verdicts]
    return " | ".join(f"{np.mean(verdicts == verdict):.1%}" for verdict in (SPAM, "unsure"))


def print_rows(model, folder, names, half):
    for name in names:
        corpus = corpora.load(folder, name, half)
        pairs = list(zip(corpus.messages, corpus.labels, strict=True))
        clean, spam = ([m for m, label in pairs if label == side] for side in (CLEAN, SPAM))
        print(f"| {name} | {shares(model, clean)} | {shares(model, spam)} |", flush=True)


def left_out_table(folder, half):
    print("| Left out", COLUMNS)
    for left_out in FAMILIES:
        model = build(folder, [name for name in NAMES if name not in left_out])
        print_rows(model, folder, left_out, half)
    print("\n| Trained on all", COLUMNS)
    print_rows(build(folder, NAMES), folder, NAMES, half)


def blend(folder, half, each=20, draws=10):
    """Ranking errors, as means over random draws of a few examples from a left-out corpus."""
    print(f"| Left out | Starter | {each} + {each} examples | Both |\n|---|---|---|---|")
    for left_out in FAMILIES:
        starter = build(folder, [name for name in NAMES if name not in left_out])
        for name in left_out:
            pool, test = corpora.load(folder, name, "train"), corpora.load(folder, name, half)
            test = test.select(np.random.default_rng(0).permutation(len(test.labels))[:2000])
            errors, chance = [], np.random.default_rng(0)
            for _ in range(draws):
                sides = (np.flatnonzero(np.array(pool.labels) == side) for side in (CLEAN, SPAM))
                few = pool.select(
                    [row for rows in sides for row in chance.choice(rows, each, False)]
                )
                models = (
                    train(few, RECIPES["default"], starter=base).model for base in (None, starter)
                )
                errors.append([measure(model, test).ranking_error for model in models])
            figures = measure(starter, test).ranking_error, *np.mean(errors, axis=0)
            print(f"| {name} | " + " | ".join(f"{e:.2f}" for e in figures) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("action", choices=["build", "measure", "blend"])
    parser.add_argument("--half", choices=["train", "test"], default="test")
    arguments = parser.parse_args()
    if arguments.action != "build":
        (left_out_table if arguments.action == "measure" else blend)(
            arguments.corpora, arguments.half
        )
        return
    model = build(arguments.corpora, NAMES)
    STARTER.write_bytes(encode_model(model, compress=True))
    print(f"{model.metadata.id}: {len(model.lengths):,} features, {STARTER.stat().st_size:,} bytes")
    print("Present-day clean, spam | unsure:", shares(model, [*present_day("clean-check.jsonl")]))


if __name__ == "__main__":
    main()
