"""Rebuilds the starter model, in place, from the public corpora and data/starter/.

python tools/build_starter.py CORPORA
"""

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from flagger.decode.mail import read_message
from flagger.features import term_buffer
from flagger.message import CLEAN, SPAM, Message
from flagger.model.file import encode_model, with_id
from flagger.model.metadata import STARTER, Thresholds
from flagger.recipes import RECIPES
from flagger.training.corpus import Corpus
from flagger.training.thresholds import fit_calibration
from flagger.training.train import fingerprints, train

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import corpora

PRESENT_DAY = Path(__file__).parents[1] / "data" / "starter"
FAMILIES = [("sms",), ("youtube",), ("enron123",), ("spamassassin", "csdmc")]
NAMES = [name for names in FAMILIES for name in names]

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
    """Yield the clean messages in a file of data/starter/."""
    for line in (PRESENT_DAY / name).read_text().splitlines():
        record = json.loads(line)
        if "subject" in record:
            mail = f"From: {record['from']}\nSubject: {record['subject']}\n\n{record['text']}"
            yield read_message(mail.encode())
        else:
            yield Message(record["text"].encode())


def keep(counts, frequencies):
    """Keep words, pairs and a few shapes. Case, punctuation and headers identify the corpus."""
    kinds = counts.dictionary.kinds
    kept = np.isin(kinds, (term_buffer.WORD, term_buffer.PHRASE, term_buffer.SHAPE))
    kept &= frequencies >= FEWEST_MESSAGES
    terms = np.flatnonzero(kept)
    for term, spelling in zip(terms, counts.dictionary.select(terms).spellings(), strict=True):
        pattern = NUMBER if kinds[term] == term_buffer.SHAPE else PLAIN
        kept[term] = bool(pattern.fullmatch(spelling)) and NEUTRAL.isdisjoint(spelling.split())
    return kept


def examples(folder, names):
    """Return the named corpora without their addresses, plus reviews and present-day messages."""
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
    """Return a starter that is trained on the named corpora."""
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    model = build(parser.parse_args().corpora, NAMES)
    STARTER.write_bytes(encode_model(model, compress=True))
    print(f"{model.metadata.id}: {len(model.lengths):,} features, {STARTER.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
