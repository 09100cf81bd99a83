"""Mixes bursts into real clean messages, and counts what `filter` holds with the starter.

    python benchmarks/bursts.py CORPORA RAID.jsonl FLOOD.jsonl

The two files hold records with `user` and `text`. Exits 1 if a bar is missed.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import corpora
import numpy as np

from flagger.decode.labels import meaning

AUTHORS, MOST_CLEAN = 300, 10_000


def flagger(folder, *arguments, records=()):
    lines = "".join(json.dumps(each) + "\n" for each in records).encode()
    command = [sys.executable, "-m", "flagger", *arguments]
    return subprocess.check_output(command, input=lines, cwd=folder)


def filtered(folder, records):
    output = flagger(folder, "filter", "--format=jsonl", records=records)
    return [json.loads(line) for line in output.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "corpora", "raid", "flood":
        parser.add_argument(name, type=Path)
    arguments, chance, is_missed = parser.parse_args(), random.Random(0), False
    raid, flood = (
        [json.loads(line) | {"kind": kind} for line in getattr(arguments, kind).open("rb")]
        for kind in ("raid", "flood")
    )
    print("| Among | Raid held | Flood held | Others held |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in "sms", "nsmc", "conda_game_chat":
            is_old = name != "conda_game_chat"
            place = arguments.corpora, name
            rows = corpora.texts(*place, "test") if is_old else corpora.present(*place)
            texts = [
                row["text"] for row in rows if name == "nsmc" or meaning(row["label"]) == "clean"
            ]
            mixed = (
                raid
                + flood
                + [
                    {"user": f"regular{chance.randrange(AUTHORS)}", "text": text, "kind": "other"}
                    for text in texts[:MOST_CLEAN]
                ]
            )
            found = filtered(folder, chance.sample(mixed, len(mixed)))
            held = [
                100
                * np.mean(["burst" in each for each in found if each["message"]["kind"] == kind])
                for kind in ("raid", "flood", "other")
            ]
            is_missed |= min(held[:2]) <= 90 or held[2] > 0.3
            cells = " | ".join(f"{share:.2f} %" for share in held)
            print(f"| {len(mixed) - len(raid + flood):,} of `{name}` | {cells} |")
        flagger(folder, "learn", "spam", "--text", raid[0]["text"])
        covered = np.mean(["correction" in each for each in filtered(folder, raid)])
    print(f"\nOne correction covers {100 * covered:.0f} % of the raid.")
    sys.exit(int(is_missed or covered < 0.95))


if __name__ == "__main__":
    main()
