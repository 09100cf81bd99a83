"""Measures the starter's recipe on corpora that it has not seen.

python benchmarks/starter.py CORPORA measure
python benchmarks/starter.py CORPORA blend
"""

import argparse
import sys
from pathlib import Path

import corpora
import numpy as np

from flagger.decode.batch import Batch
from flagger.message import CLEAN, SPAM
from flagger.recipes import RECIPES
from flagger.training.evaluate import measure
from flagger.training.train import train

sys.path.append(str(Path(__file__).parents[1] / "tools"))
from build_starter import FAMILIES, NAMES, build, present_day

COLUMNS = "| Clean called spam | Clean unsure | Spam caught | Spam unsure |\n|---|---|---|---|---|"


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
    print_rows(model := build(folder, NAMES), folder, NAMES, half)
    print("\nPresent-day clean, spam | unsure:", shares(model, [*present_day("clean-check.jsonl")]))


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
    parser.add_argument("action", choices=["measure", "blend"])
    parser.add_argument("--half", choices=["train", "test"], default="test")
    arguments = parser.parse_args()
    print_table = left_out_table if arguments.action == "measure" else blend
    print_table(arguments.corpora, arguments.half)


if __name__ == "__main__":
    main()
