"""Times each interface on one message and on many, for four kinds of message.

    python benchmarks/interfaces.py CORPORA

The messages are test halves, repeated to the count. Each figure is one run.
"""

import argparse
import contextlib
import itertools
import json
import tempfile
import time
import timeit
from collections import defaultdict
from pathlib import Path

import corpora
from client import exchange, http_request, spamd_request
from servers import HTTP, LISTEN, SPAMD, serving
from speed import FLAGGER, best_seconds

import flagger

KINDS = {"imdb": 50_000, "ko_curse": 500_000, "csdmc": 20_000, "bgl": 500_000}
MAIL = "csdmc"
# For the interfaces that take one message at a time.
SAMPLE = 2000
RULES = """rules:
  - {name: wallets, match: '(?i)seed phrase', verdict: unsure}
  - {name: invoices, match: 'Invoice \\d+', verdict: clean}
"""


def examples(folder, name, half):
    if name == MAIL:
        return [(raw, label) for _, label, raw in corpora.mails(folder, name, half)]
    rows = corpora.texts(folder, name, half)
    return [(" ".join(row["text"].split()), row["label"]) for row in rows]


def save(rows, place):
    """Labelled, as `retrain` reads them. Gives the source's name."""
    if isinstance(rows[0][0], str):
        records = (json.dumps({"text": text, "label": label}) for text, label in rows)
        Path(f"{place}.jsonl").write_text("".join(f"{record}\n" for record in records))
        Path(f"{place}.txt").write_text("".join(f"{text}\n" for text, _ in rows))
        return f"{place}.jsonl"
    corpora.save_mails(((f"{n}.eml", label, raw) for n, (raw, label) in enumerate(rows)), place)
    return place


def commands(name, place):
    """Each interface's command, and what to run before it."""
    source = place if name == MAIL else f"{place}.jsonl"
    fill = "rm -rf inbox queues; mkdir -p inbox/new inbox/cur"
    fill += f"; find {source} -type f | xargs cp -lt inbox/new"
    interfaces = {
        "`run --once`": "run --once --inbox inbox",
        "`check`": f"check --json {source}",
        "`evaluate`": f"evaluate {source}",
    }
    if name == MAIL:
        interfaces["With two rules"] = f"check --json --config rules.yaml {source}"
    else:
        lines = f"--format {'log' if name == 'bgl' else 'lines'} <{place}.txt"
        interfaces |= {
            "`filter`": f"filter {lines}",
            "`filter --only`": f"filter --only unsure {lines}",
            "`filter --format jsonl`": f"filter --format jsonl <{source}",
            "`run --stdin`": f"run --stdin {lines}",
            "With two rules": f"filter --config rules.yaml {lines}",
        }
    return {
        interface: (f"{FLAGGER} {command} >out", fill) for interface, command in interfaces.items()
    }


def seconds(call):
    return timeit.timeit(call, number=1)


def rates(folder, name, count):
    """Each interface with its messages a second, and for a command, its seconds on one message."""
    train, test = examples(folder, name, "train"), examples(folder, name, "test")
    many = list(itertools.islice(itertools.cycle(test), count))
    retrain = f"{FLAGGER} retrain --recipe {'logs' if name == 'bgl' else 'default'}"
    taken = best_seconds(f"{retrain} {save(train, 'train')} >out", runs=1)
    yield "`retrain`", len(train) / taken, None
    Path("rules.yaml").write_text(RULES)
    save(many, "many")
    save(many[:1], "one")
    for interface, large in commands(name, "many").items():
        small = (
            None if interface == "`evaluate`" else best_seconds(*commands(name, "one")[interface])
        )
        yield interface, count / best_seconds(*large, runs=1), small
    explain = f"{FLAGGER} check --explain {save(many[:SAMPLE], 'sample')} >out"
    yield "`check --explain`", SAMPLE / best_seconds(explain, runs=1), None

    texts, model = [text for text, _ in many], flagger.load("state/model.npz")
    sample = texts[:SAMPLE]
    model.explain(texts[0]), model.classify(texts[0])
    yield "`Model.score`", count / seconds(lambda: model.score(texts)), None
    for method in model.classify, model.explain:
        taken = seconds(lambda method=method: list(map(method, sample)))
        yield f"`Model.{method.__name__}`", SAMPLE / taken, None

    if name == MAIL:
        kind, bodies, mails = "message/rfc822", sample, sample
    else:
        kind, bodies = "application/json", [json.dumps({"text": text}).encode() for text in sample]
        mails = [f"Subject: hello\n\n{text}".encode() for text in sample]
    with serving("flagger", f"{FLAGGER} run --no-inbox {LISTEN}", HTTP):
        for interface, port, requests in (
            ("HTTP", HTTP, [http_request("/v1/check", body, True, kind) for body in bodies]),
            ("spamd", SPAMD, list(map(spamd_request, mails))),
        ):
            start = time.perf_counter()
            replies = exchange(port, requests, keep_alive=port == HTTP)
            yield interface, SAMPLE / (time.perf_counter() - start), None
            assert all(reply.split()[1] in (b"200", b"0") for reply in replies)


def time_interfaces(folder):
    table, alone = defaultdict(dict), defaultdict(list)
    for name, count in KINDS.items():
        Path(name).mkdir()
        with contextlib.chdir(name):
            for interface, rate, one in rates(folder, name, count):
                table[interface][name] = f"{float(f'{rate:.2g}'):,.0f}"
                alone[interface] += [one] if one else []
    print("| Interface |", " | ".join(KINDS), "| One message |")
    for interface, row in table.items():
        cells = " | ".join(row.get(name, "") for name in KINDS)
        slowest = f"{max(alone[interface]):.2f} s" if alone[interface] else ""
        print(f"| {interface} | {cells} | {slowest} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    corpora_folder = parser.parse_args().corpora.resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        time_interfaces(corpora_folder)
