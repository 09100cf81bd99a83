"""Checks each classic recipe against its reference, and times it.

python benchmarks/recipes.py CORPORA [accuracy] [nearest] [vectorizer] [filter]
"""

import argparse
import itertools
import shlex
import tempfile
import timeit
from pathlib import Path

import corpora
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from speed import FLAGGER, best_seconds, distinct_lines

import flagger
from flagger.decode.files import read_labelled_file
from flagger.decode.options import ReadOptions
from flagger.recipes import RECIPES

# Accuracy on the test half, of the same method built from scikit-learn, mecab-ko and gensim.
REFERENCES = {
    "counts-nb": ("sms", 97.9),
    "lemmas-nb": ("sms", 98.2),
    "char-lr": ("imdb", 86.7),
    "korean-counts-lr": ("nsmc", 83.1),
    "korean-tfidf-lr": ("nsmc", 84.4),
    "word2vec-lr": ("imdb", 85.4),
}


def columns(folder, name, half, most=None):
    rows = list(itertools.islice(corpora.texts(folder, name, half), most))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def accuracy(folder):
    for recipe, (name, reference) in REFERENCES.items():
        model = flagger.train(*columns(folder, name, "train"), recipe)
        texts, labels = columns(folder, name, "test")
        right = (model.score(texts) > 0.5) == [label in model.labels for label in labels]
        print(f"| `{recipe}` | {name} | {right.mean():.1%} | {reference}% |", flush=True)


def nearest(folder):
    items = list(read_labelled_file(str(folder / "as_saved" / "Sheet_1.csv"), ReadOptions()))
    texts, labels = [item.message.text.decode() for item in items], [item.label for item in items]
    for recipe in "presence-nearest", "tfidf-nearest":
        rows = flagger.Vectorizer(recipe).fit_transform(texts)
        found = (rows[75:] @ rows[:75].T).toarray().argmax(axis=1).tolist()
        print(
            f"{recipe}, dictionary of all 80: {rows.shape[1]} terms, {rows.nnz} non-zeros, {found}"
        )
        model = flagger.train(texts[:75], labels[:75], recipe)
        print(f"{recipe}, trained on 75:", [model.explain(t).neighbour.row for t in texts[75:]])


def vectorizer(folder):
    seen = columns(folder, "tweets", "train")[0]
    lines = list(distinct_lines(columns(folder, "tweets", "test")[0], 100_000))
    characters = {"analyzer": "char", "ngram_range": (1, 3), "max_features": 5000}
    for recipe, peer in (
        ("counts-nb", CountVectorizer()),
        ("char-lr", TfidfVectorizer(sublinear_tf=True, **characters)),
    ):
        ours, theirs = (
            min(timeit.repeat(lambda fitted=fitted: fitted.transform(lines), number=1, repeat=3))
            for fitted in (flagger.Vectorizer(recipe).fit(seen), peer.fit(seen))
        )
        print(f"| `{recipe}` | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× |", flush=True)


def filter_rates(folder):
    with tempfile.TemporaryDirectory() as work:
        model, lines = Path(work, "model.npz"), Path(work, "lines.txt")
        for name, count in ("tweets", 400_000), ("nsmc", 100_000):
            spliced = distinct_lines(columns(folder, name, "test")[0], count)
            lines.write_text("".join(f"{line}\n" for line in spliced))
            for recipe in (r for r in RECIPES if r.startswith("korean") == (name == "nsmc")):
                flagger.train(*columns(folder, name, "train", 20_000), recipe).save(model)
                command = f"{FLAGGER} filter --model {shlex.quote(str(model))} >/dev/null"
                seconds = best_seconds(f"{command} <{shlex.quote(str(lines))}", runs=1)
                print(f"| `{recipe}` | {round(count / seconds, -3):,.0f} |", flush=True)


PARTS = {"accuracy": accuracy, "nearest": nearest, "vectorizer": vectorizer, "filter": filter_rates}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.corpora)
