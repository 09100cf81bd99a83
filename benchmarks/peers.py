"""Trains each peer on each corpus's training half, and stores its ranking error on the test half.

    python benchmarks/peers.py CORPORA [CORPUS ...]

Needs Debian's `bogofilter` and `fasttext`. The errors go to peer_errors.json, for accuracy.py.
"""

import argparse
import contextlib
import email
import json
import random
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import corpora
import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

from flagger.decode.labels import meaning
from flagger.message import CLEAN
from flagger.training.measures import ranking_error

ERRORS = Path(__file__).with_name("peer_errors.json")
NAMES = "sms youtube enron123 spamassassin csdmc tweets ko_curse nsmc imdb bgl"
KOREAN = "ko_curse", "nsmc"
HEADERS = "from", "to", "subject", "reply-to", "content-type", "x-mailer"


def as_text(raw):
    """What a text classifier is given of a mail: six headers, and the decoded text parts."""
    mail = email.message_from_bytes(raw)
    parts = [str(mail.get(name, "")) for name in HEADERS]
    for part in mail.walk():
        if part.get_content_maintype() == "text":
            body, charset = part.get_payload(decode=True), part.get_content_charset("latin1")
            try:
                parts.append(body.decode(charset, "replace"))
            except LookupError:
                parts.append(body.decode("latin1"))
    return "\n".join(parts).encode(errors="replace").decode()


def half_of(folder, name, half):
    """Return the texts, the same as mails, and whether each has a label, in a mixed order."""
    if (folder / name / "mail.tar.xz").exists():
        rows = [(as_text(raw), raw, label) for _, label, raw in corpora.mails(folder, name, half)]
    else:
        head = "Content-Type: text/plain; charset=utf-8\n\n"
        found = corpora.texts(folder, name, half)
        rows = [(row["text"], f"{head}{row['text']}\n".encode(), row["label"]) for row in found]
    random.Random(0).shuffle(rows)
    texts, mails, labels = zip(*rows, strict=True)
    return texts, mails, np.array([meaning(label) != CLEAN for label in labels])


def output_of(command, lines):
    given = "".join(f"{line}\n" for line in lines)
    return subprocess.run(command.split(), input=given, capture_output=True, text=True).stdout


def bogofilter(_name, train, test):
    for prefix, (_, mails, _) in ("train", train), ("test", test):
        for number, raw in enumerate(mails):
            Path(f"{prefix}{number}").write_bytes(raw)
    for flag, side in ("-s", True), ("-n", False):
        files = (f"train{number}" for number in np.flatnonzero(train[2] == side))
        output_of(f"bogofilter -C -d . {flag} -b", files)
    scored = output_of("bogofilter -C -d . -b -TT", (f"test{n}" for n in range(len(test[1]))))
    return [float(line.split()[-1]) for line in scored.splitlines()]


def fasttext(name, train, test):
    def line(text):
        return " ".join(re.findall(r"\w+|[^\w\s\0]", text.lower()))

    labelled = zip(train[0], train[2], strict=True)
    Path("train").write_text("".join(f"__label__{int(y)} {line(x)}\n" for x, y in labelled))
    flags = f"-dim 10 -wordNgrams 2 -lr 0.5 -thread 1 -epoch {5 if len(train[0]) > 20_000 else 25}"
    flags += " -minn 2 -maxn 4" * (name in KOREAN)
    output_of(f"fasttext supervised -input train -output model {flags}", [])
    scored = output_of("fasttext predict-prob model.bin - 2", map(line, test[0]))
    answers = (each.split() for each in scored.splitlines())
    return [float(words[words.index("__label__1") + 1]) for words in answers]


def scikit_learn(make_vectorizer, make_classifier):
    def scores(_name, train, test):
        model = make_pipeline(make_vectorizer(), make_classifier()).fit(train[0], train[2])
        odds = model.predict_log_proba(test[0])
        return odds[:, 1] - odds[:, 0]

    return scores


def tuned_vectorizer():
    shared = {"sublinear_tf": True, "min_df": 2}
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared)
    return make_union(TfidfVectorizer(ngram_range=(1, 2), **shared), characters)


def tuned_classifier():
    return LogisticRegression(C=10, solver="liblinear")


PEERS = {
    "bogofilter": bogofilter,
    "fastText": fasttext,
    "counts NB": scikit_learn(CountVectorizer, MultinomialNB),
    "character LR": scikit_learn(
        lambda: TfidfVectorizer(
            analyzer="char", ngram_range=(1, 3), sublinear_tf=True, max_features=5000
        ),
        lambda: LogisticRegression(class_weight="balanced", solver="liblinear"),
    ),
    "tuned LR": scikit_learn(tuned_vectorizer, tuned_classifier),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("names", nargs="*", metavar="CORPUS")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    errors = json.loads(ERRORS.read_text()) if ERRORS.exists() else {}
    print(f"| Corpus | {' | '.join(PEERS)} |\n{'|---' * (len(PEERS) + 1)}|")
    for name in arguments.names or NAMES.split():
        train, test = (half_of(arguments.corpora, name, half) for half in ("train", "test"))
        errors[name] = {}
        for peer, score in PEERS.items():
            with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
                error = ranking_error(np.array(score(name, train, test)), test[2])
            errors[name][peer] = float(f"{error:.3g}")
        print(f"| `{name}` | {' | '.join(map(str, errors[name].values()))} |", flush=True)
        rows = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in errors.items())
        ERRORS.write_text("{\n  " + ",\n  ".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
