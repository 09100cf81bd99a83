"""Measures the review page's routes on a running daemon.

    python benchmarks/review.py CORPORA speed
    python benchmarks/review.py CORPORA useful [--seeds 3]

`speed` queues 100,000 mails. `useful` labels an export in two orders, retrains, and compares the
models. Exits 1 if a bar is missed.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import corpora
import learning
import numpy as np
import starter
from servers import HTTP, LISTEN, serving
from speed import FLAGGER, shell

from flagger.decode.labels import meaning
from flagger.message import CLEAN, FLAGGED, SPAM
from flagger.model.file import encode_model, with_id

QUEUED = 100_000
SEARCHES = "xyzzy", "mortgage", "free money", "the", "com", "4711.eml", "lists.debian.org"
# Each corpus with its label, and the false-positive rate at which the models are compared.
EXPORTS = {
    "sms": (SPAM, 0.01),
    "enron123": (SPAM, 0.01),
    "youtube": (SPAM, 0.01),
    "ko_curse": (FLAGGED, 0.04),
    "tweets": (FLAGGED, 0.04),
}
MOST_EXPORTED, MOST_MEASURED = 3000, 4000


@contextlib.contextmanager
def reviewing():
    """Start a daemon here, and give a function that asks it."""
    token = subprocess.check_output(shlex.split(f"{FLAGGER} token"), text=True).strip()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None, **query):
        address = f"http://127.0.0.1:{HTTP}/v1/{path}?{urlencode(query)}"
        request = urllib.request.Request(address, body and json.dumps(body).encode(), headers)
        with opener.open(request) as reply:
            return json.load(reply)

    with serving("flagger", f"{FLAGGER} run --no-inbox {LISTEN}", HTTP):
        yield ask


def timed(what, call, bar=None):
    started = time.perf_counter()
    result, seconds = call(), time.perf_counter() - started
    print(f"| {what} | {seconds:.2f} s{' **over the bar**' * (seconds > (bar or seconds))} |")
    timed.has_missed |= seconds > (bar or seconds)
    return result


def speed(folder, _arguments):
    timed.has_missed = False
    halves = itertools.product(["csdmc", "spamassassin"], ["train", "test"])
    mails = [raw for half in halves for _, _, raw in corpora.mails(folder, *half)]
    (unsure := Path("queues/unsure/new")).mkdir(parents=True)
    for number, raw in zip(range(QUEUED), itertools.cycle(mails)):
        (unsure / f"{number}.eml").write_bytes(raw)
    shell("sync")

    def fill():
        while ask("queues")["is_filling"]:
            time.sleep(1)

    with reviewing() as ask:
        timed("First page, while the index is built", lambda: ask("messages", partial=1))
        timed("Building the index", fill)
        print(f"| Its size | {Path('state/review.db').stat().st_size >> 20} MB |")
    with reviewing() as ask:
        timed("Checking it after a restart", fill)
        timed("First page", lambda: ask("messages", queue="unsure", grouped=1))
        for search in SEARCHES:
            timed(
                f"Search for `{search}`", lambda s=search: ask("messages", search=s, grouped=1), 0.3
            )
        for again in "", ", again":
            timed(f"Most useful first{again}", lambda: ask("messages", order="useful", grouped=1))
        keys, after = [], ""
        while len(keys) < 501:
            page = ask("messages", queue="unsure", after=after)
            keys, after = keys + [card["key"] for card in page["messages"]], page["next"]
        timed("One decision", lambda: ask("decide", {"keys": keys[:1], "label": CLEAN}))
        decision = {"keys": keys[1:501], "label": SPAM}
        ticket = timed("A decision on 500 different mails", lambda: ask("decide", decision), 2)
        assert ticket["messages"] == 500
        timed("A search right after", lambda: ask("messages", search="money", grouped=1), 0.3)
        timed("Undoing that", lambda: ask("undo", ticket))
    return not timed.has_missed


def caught_after(order, decisions, export, test, rate):
    """Sort an export, label some of it, retrain, and return the per cent caught at that rate."""
    label_of = {str(number): label for number, (label, _) in enumerate(export)}
    lines = (json.dumps({"id": n, "text": text}) + "\n" for n, (_, text) in enumerate(export))
    learning.run(".", "init")
    Path("inbox/export.jsonl").write_text("".join(lines))
    learning.run(".", "run", "--once")
    with reviewing() as ask:
        while ask("queues")["is_filling"]:
            time.sleep(0.2)
        if order == "useful":
            # As on the page, more are fetched when fewer than five are left.
            pages = (ask("messages", order=order, grouped=1) for _ in itertools.count())
            cards = (card for page in pages for card in page["messages"][:16])
        else:
            cards = sorted(every_card(ask), key=lambda card: int(card["headers"]["id"]))
        for card in itertools.islice(cards, decisions):
            decision = {"keys": [card["key"]], "label": label_of[card["headers"]["id"]]}
            ask("decide", decision | {"grouped": order == "useful"})
    learning.run(".", "retrain")
    Path("test.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for _, text in test))
    records = map(json.loads, learning.run(".", "check", "--json", "test.jsonl").splitlines())
    (label,) = {label for label, _ in test} - {CLEAN}
    scores = np.array([record.get("scores", {}).get(label, 0) for record in records])
    is_clean = np.array([label == CLEAN for label, _ in test])
    return 100 * (scores[~is_clean] > np.quantile(scores[is_clean], 1 - rate)).mean()


def every_card(ask):
    after = ""
    while after is not None:
        page = ask("messages", after=after)
        yield from page["messages"]
        after = page["next"]


def useful(folder, arguments):
    pool = starter.Pool(starter.read_rows(folder))
    learning.use_starter(Path.cwd(), encode_model(with_id(pool.fit(pool.without(EXPORTS)))))
    del pool
    print("| Corpus | False | 400 by arrival | 200 most useful |\n|---|---|---|---|")
    wins = 0
    for name, (label, rate) in EXPORTS.items():
        train, test = (
            [
                (CLEAN if meaning(row["label"]) == CLEAN else label, row["text"])
                for row in corpora.texts(folder, name, half)
            ]
            for half in ("train", "test")
        )
        figures = []
        for seed in range(1, 1 + arguments.seeds):
            chance = random.Random(seed)
            export = chance.sample(train, min(len(train), MOST_EXPORTED))
            measured = chance.sample(test, min(len(test), MOST_MEASURED))
            for order, decisions in ("arrival", 400), ("useful", 200):
                os.mkdir(site := f"{name}-{seed}-{order}")
                with contextlib.chdir(site):
                    figures.append(caught_after(order, decisions, export, measured, rate))
        by_arrival, by_use = np.mean(figures[::2]), np.mean(figures[1::2])
        print(f"| `{name}` | {100 * rate:g} % | {by_arrival:.1f} % | {by_use:.1f} % |", flush=True)
        wins += by_use >= by_arrival
    return wins >= 3


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("part", choices=["speed", "useful"])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    corpora_folder = arguments.corpora.resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        is_met = (speed if arguments.part == "speed" else useful)(corpora_folder, arguments)
    sys.exit(not is_met)
