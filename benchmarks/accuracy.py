"""Trains the default recipe on each corpus's training half, and scores its test half.

    python benchmarks/accuracy.py CORPORA

The peers' errors are those that peers.py last stored. Exits 1 if a bar is missed.
"""

import argparse
import json
import math
import random
import sys
from pathlib import Path

import corpora
import numpy as np
import peers

from flagger.decode.batch import Batch
from flagger.message import CLEAN, Message
from flagger.model.file import load_model
from flagger.model.metadata import STARTER
from flagger.recipes import RECIPES
from flagger.training.evaluate import measure
from flagger.training.measures import rate
from flagger.training.train import train

SPAM_CORPORA = "sms", "spamassassin", "csdmc"
FLOOR = 0.05


def padded_recall(model, test):
    """Spam caught as it is, and with five clean messages appended."""
    choose = random.Random(0)
    pairs = list(zip(test.messages, test.labels, strict=True))
    clean = [message.text for message, label in pairs if label == CLEAN]
    spam = [message for message, label in pairs if label != CLEAN]
    padded = [Message(b" ".join([message.text, *choose.sample(clean, 5)])) for message in spam]
    verdicts = (
        np.array(model.verdicts)[model.predict(Batch.of(m)).verdicts] for m in (spam, padded)
    )
    return [
        f"{np.mean(v == 'spam'):.0%} spam, {np.mean(v == 'unsure'):.0%} unsure" for v in verdicts
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    folder = parser.parse_args().corpora
    ratios, false_positives, caught = {}, [], []
    print("| Corpus | Accuracy | Ranking error | Best peer | Ratio |\n|---|---|---|---|---|")
    for name, errors in json.loads(peers.ERRORS.read_text()).items():
        peer, peer_error = min(errors.items(), key=lambda each: each[1])
        examples = corpora.load(folder, name, "train")
        model = train(examples, RECIPES["default"], starter=load_model(STARTER)).model
        test = corpora.load(folder, name, "test")
        measured = measure(model, test)
        ratios[name] = (measured.ranking_error + FLOOR) / (peer_error + FLOOR)
        print(
            f"| {name} | {measured.rates()['accuracy'].share:.1%} | {measured.ranking_error:.3g} "
            f"| {peer_error} ({peer}) | {ratios[name]:.2f} |",
            flush=True,
        )
        if name in SPAM_CORPORA:
            false_positives.append(measured.got_label[~measured.labelled])
            caught.append(measured.got_label[measured.labelled])
        if name == "sms":
            plain, padded = padded_recall(model, test)
    del ratios["bgl"]  # 46 lines decide it
    mean, worst = math.prod(ratios.values()) ** (1 / len(ratios)), max(ratios.values())
    false_positive, recall = rate(np.concatenate(false_positives)), rate(np.concatenate(caught))
    print(
        f"\nGeometric mean of the ratios but bgl: {mean:.3f} (bar 0.70); worst: {worst:.2f} (1.3)"
    )
    print(f"Clean that got a label in {', '.join(SPAM_CORPORA)}: {false_positive} (bar 0.3%)")
    print(f"Spam that did: {recall} (bar 80%)")
    print(f"sms spam as it is: {plain}; with five clean messages appended: {padded}")
    sys.exit(mean > 0.7 or worst > 1.3 or false_positive.share > 0.003 or recall.share < 0.8)


if __name__ == "__main__":
    main()
