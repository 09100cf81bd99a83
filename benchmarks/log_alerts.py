"""The `logs` recipe beside Drain3 on sixteen real logs, and beside grep on `bgl`.

    python benchmarks/log_alerts.py CORPORA [--half tuning]

It needs `pip install drain3`. Exits 1 if a bar is missed.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import corpora
import numpy as np
from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

import flagger
from flagger.config import Settings
from flagger.decode.records import decode_lines
from flagger.judge.incidents import Incidents
from flagger.judge.judge import Judge
from flagger.model.file import load_model

TRAINED_LINES = 1000
INJECTED = 200
TIMED_PASSES = 20
# Drain3 is meant to be given masks. Without that for dates, each new weekday would alarm it.
MASKS = {
    "DATE": r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\b",
    "IP": r"(?<![A-Za-z\d])\d{1,3}(?:\.\d{1,3}){3}(?![A-Za-z\d])",
    "HEX": r"(?<![A-Za-z\d])0x[\da-fA-F]+(?![A-Za-z\d])",
    "NUM": r"(?<![A-Za-z\d])[-+]?\d+(?![A-Za-z\d])",
}


def trained(lines, path="model.npz"):
    with tempfile.TemporaryDirectory() as folder:
        flagger.train(lines, ["clean"] * len(lines), "logs").save(Path(folder, path))
        return load_model(Path(folder, path))


def stream(model, lines):
    """Return the verdicts and the silences, as `run` finds them, and the seconds taken."""
    chunk = "\n".join([*lines, ""]).encode()
    started = time.perf_counter()
    judge, incidents = Judge(model, Settings(format="log")), Incidents(model)
    verdicts = judge.decide(decoded := decode_lines(chunk, are_json=False))
    incidents.follow(verdicts.log_lines, verdicts)
    verdicts.line_records(decoded)
    silences = list(incidents.silences())
    return verdicts, silences, time.perf_counter() - started


def drain(train, test):
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(p, name) for name, p in MASKS.items()]
    miner = TemplateMiner(config=config)
    for line in train:
        miner.add_log_message(line)
    seconds = []
    for lines in test * TIMED_PASSES, test:
        started = time.perf_counter()
        alerts = [miner.match(line, full_search_strategy="fallback") is None for line in lines]
        seconds.insert(0, time.perf_counter() - started)
    return alerts, seconds


def mistakes(rows, alerts):
    """Count the alerts on lines of a known kind, and the new kinds with no alert on any line."""
    known = {row["template_id"] for row in rows[:TRAINED_LINES]}
    pairs = list(zip((row["template_id"] for row in rows[TRAINED_LINES:]), alerts, strict=True))
    missed = {kind for kind, _ in pairs} - known - {kind for kind, alert in pairs if alert}
    return sum(alert for kind, alert in pairs if kind in known), len(missed)


def beside_drain(logs):
    print("| Log | False alarms | Drain3's | Missed new kinds | Drain3's | Surges | Silences |")
    print("|---" * 7 + "|")
    totals, seconds, is_never_worse = np.zeros(6, int), np.zeros((2, 2)), True
    stream(trained(["10:00:00 a", "Jan  1 10:00:00 a", "Jan  1 10:00:09 a"]), ["warm up"])
    for name, rows in logs.items():
        train, test = ([r["text"] for r in h] for h in (rows[:TRAINED_LINES], rows[TRAINED_LINES:]))
        verdicts, silences, short = stream(trained(train), test)
        ours = short, stream(trained(train), test * TIMED_PASSES)[2]
        alerts = [
            verdicts.name(n) != "clean" and n not in verdicts.details for n in range(len(test))
        ]
        their_alerts, theirs = drain(train, test)
        (false, missed), (their_false, their_missed) = (
            mistakes(rows, a) for a in (alerts, their_alerts)
        )
        surges = sum(verdicts.name(row) == "flagged" for row in verdicts.details)
        silent = sum(each.name(0) == "flagged" for _, each in silences)
        figures = false, their_false, missed, their_missed, surges, silent
        totals, seconds = totals + figures, np.add(seconds, (ours, theirs))
        is_never_worse &= false <= their_false
        print(f"| {name} | {' | '.join(map(str, figures))} |")
    print(f"| All | {' | '.join(map(str, totals))} |")
    for passes, both in zip((1, TIMED_PASSES), seconds.T, strict=True):
        ours, theirs = passes * TRAINED_LINES * len(logs) / both
        print(f"Lines a second in {passes} passes: {ours:,.0f}, and Drain3 {theirs:,.0f}")
    is_better = 5 * totals[0] <= totals[1] and totals[2] <= totals[3]
    return is_never_worse and is_better and ours >= 5 * theirs


def brute_force(rows):
    """The log's own bursts: the ten-minute spans with a hundred failed passwords."""
    lines = [row["text"] for row in rows]
    bursts = Counter(line[7:11] for line in lines if "Failed password" in line)
    are_caught = []
    for trained_lines in 300, TRAINED_LINES:
        with tempfile.TemporaryDirectory() as site:
            Path(site, "quiet.log").write_text("\n".join(lines[:trained_lines]))
            command, later = [sys.executable, "-m", "flagger"], "\n".join(lines[trained_lines:])
            options = {"cwd": site, "capture_output": True, "check": True, "text": True}
            subprocess.run([*command, "retrain", "--recipe", "logs", "clean=quiet.log"], **options)
            done = subprocess.run([*command, "filter", "--format", "log"], input=later, **options)
        records = map(json.loads, done.stdout.splitlines())
        times = [r["message"][7:15] for r in records if "surge" in r and r["verdict"] == "flagged"]
        print(f"OpenSSH, trained on {trained_lines} lines: surges at {', '.join(times)}")
        # The burst of 10:50 goes on past 11:00.
        starts = [span for span, count in bursts.items() if count > 100 and span != "11:0"]
        later_starts = [span for span in starts if span > lines[trained_lines][7:11]]
        are_caught += [any(each.startswith(span) for each in times) for span in later_starts]
    return all(are_caught)


def injected(logs):
    """Give real lines new times, at random or by a timer, then let one kind surge or stop."""
    chance, caught, false = random.Random(1), Counter(), 0
    for trial in range(INJECTED):
        rows = chance.choice(list(logs.values()))
        texts = chance.sample(list({row["template_id"]: row["text"] for row in rows}.values()), 5)
        texts = [re.sub(r"^(?:\W*(?:\S*\d\S*|[A-Z][a-z]{2})\s+)+", "", text) for text in texts]
        events, day = [], 86400
        for number, text in enumerate(texts):
            gap, now, has_timer = 10 ** chance.uniform(1.3, 2.8), 0, chance.random() < 0.5
            while (now := now + (gap if has_timer else chance.expovariate(1 / gap))) < 2 * day:
                events.append((now, number, text))
        start, is_surge = day + chance.uniform(0.1, 0.5) * day, trial % 2
        if is_surge:  # to between ten and fifty times the rate of the last kind, for ten minutes
            count = max(int(chance.uniform(10, 50) * 600 / gap), 100)
            events += [(start + chance.uniform(0, 600), 4, texts[4]) for _ in range(count)]
        else:
            events = [event for event in events if event[1] != 4 or event[0] < start]
        events.sort()
        lines = [f"{datetime(2027, 1, 4) + timedelta(seconds=int(t))} {x}" for t, _, x in events]
        split = sum(when < day for when, _, _ in events)
        verdicts, silences, _ = stream(trained(lines[:split]), lines[split:])
        hits = [0 <= events[split + row][0] - start < 900 for row in verdicts.details]
        caught[is_surge] += any(hits) if is_surge else bool(silences)
        false += len(hits) - sum(hits) * is_surge + max(len(silences) - (not is_surge), 0)
    print(f"Injected, {INJECTED // 2} of each: {caught[1]} surges and {caught[0]} silences caught.")
    print(f"There were {false} other alerts in those {INJECTED} days.")
    return min(caught.values()) >= 0.9 * INJECTED / 2


def beside_grep(folder):
    def report(name, alerted):
        pairs = list(zip(test, alerted, strict=True))
        alerts = [hit for row, hit in pairs if row["label"] == "flagged"]
        false = [row["text"] for row, hit in pairs if hit and row["label"] != "flagged"]
        # Counted by the words without digits, which owes nothing to flagger's own templates.
        kinds = {re.sub(r"\S*\d\S*", "#", " ".join(text.split()[5:])) for text in false}
        print(f"| {name} | {sum(alerts)} of {len(alerts)} | {len(false)} | {len(kinds)} |")
        return all(alerts)

    train, test = ([*corpora.texts(folder, "bgl", half)] for half in ("train", "test"))
    print("\n| Method | Alerts caught | False alarms | Distinct |\n|---|---|---|---|")
    report("grep", [bool(re.search("(?i)error|fatal|fail", row["text"])) for row in test])
    normal, are_met = [row for row in train if row["label"] != "flagged"], []
    for name, rows in ("`logs`, normal lines only", normal), ("`logs`, with labels", train):
        model = flagger.train([row["text"] for row in rows], [row["label"] for row in rows], "logs")
        are_met.append(report(name, [model.classify(row["text"]) == "flagged" for row in test]))
    return all(are_met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--half", choices=["tuning"], help="Only every other log, by name.")
    arguments = parser.parse_args()
    rows = corpora.present(arguments.corpora, "loghub")
    by_log = itertools.groupby(rows, lambda row: row["id"].partition("-")[0])
    logs = {name: list(own) for name, own in by_log}
    if arguments.half:
        sys.exit(not beside_drain(dict(sorted(logs.items())[1::2])))
    are_met = beside_drain(logs), brute_force(logs["OpenSSH"]), injected(logs)
    sys.exit(not all([*are_met, beside_grep(arguments.corpora)]))


if __name__ == "__main__":
    main()
