"""Lives a new user's first ten nights through the real commands, or trains on wrong labels.

    python benchmarks/learning.py CORPORA nights
    python benchmarks/learning.py CORPORA flipped

Exits 1 if a bar is missed.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import corpora
import starter

import flagger
from flagger.decode import labels
from flagger.message import CLEAN, SPAM
from flagger.model.file import encode_model, with_id

NIGHTS, EACH_DAY = 10, 120
FAMILIES = ("sms",), ("youtube",), ("enron123",), starter.OVERLAPPING
USERS = {"every mistake": 1.0, "a fifth of misses": 0.2}
MOST_MEASURED = 3000
FLIPPED_SHARE = 0.002


def messages(folder, name, half):
    """Each message's label and bytes."""
    if (folder / name / "mail.tar.xz").exists():
        found = [(label, raw) for _, label, raw in sorted(corpora.mails(folder, name, half))]
    else:
        found = [(row["label"], row["text"].encode()) for row in corpora.texts(folder, name, half)]
    return [(labels.meaning(label), raw) for label, raw in found]


def save(examples, folder):
    """In a subfolder for each label."""
    corpora.save_mails(((str(n), *example) for n, example in enumerate(examples)), folder)


def run(site, *arguments):
    command = [sys.executable, "-m", "flagger", *map(str, arguments)]
    done = subprocess.run(command, cwd=site, capture_output=True)
    if done.returncode:
        print(f"{arguments[0]} failed: {done.stderr.decode()}", file=sys.stderr)
    return done.stdout


def measure(site, test):
    """The per cent of spam and of clean messages that the live model labels."""
    result = json.loads(run(site, "evaluate", "--json", test))
    return 100 * result["recall"], 100 * result["false_positive_rate"]


def live_nights(site, days, test, share, chance):
    """The figures before the first night, and after each."""
    site.mkdir()
    (site / "config.yaml").write_text("settle: 0\n")
    run(site, "init")
    figures = [measure(site, test)]
    for day in days:
        for number, (label, raw) in enumerate(day):
            (site / "inbox" / f"{label}-{number}").write_bytes(raw)
        run(site, "run", "--once")
        routed = sorted(site.glob("queues/*/new/*"))
        junked = [path for path in routed if path.parts[-3] == SPAM]
        misses = [path for path in routed if path.name.startswith(SPAM) and path not in junked]
        mistakes = {
            SPAM: [path for path in misses if chance.random() < share],
            CLEAN: [path for path in junked if path.name.startswith(CLEAN) and share == 1],
        }
        for label, paths in mistakes.items():
            if paths:
                run(site, "learn", label, *paths)
        shutil.rmtree(site / "queues")
        run(site, "retrain")
        figures.append(measure(site, test))
    return figures


def use_starter(work, content):
    """Have commands run from a copy of the package that has this starter."""
    if not (code := work / "code").exists():
        shutil.copytree(Path(flagger.__file__).parent, code / "flagger")
        shutil.copy(Path(__file__).parents[1] / "config.yaml", code)
    (code / "flagger/model/starter.npz").write_bytes(content)
    os.environ["PYTHONPATH"] = str(code)


def nights(folder, work, arguments):
    print(
        "| Corpus | The user corrects | Starter: caught, false | Last night: caught, false "
        "| Fewer misses | Worst night: caught, false |\n|---|---|---|---|---|---|"
    )
    are_met = []
    pool = starter.Pool(starter.read_rows(folder))
    for family in FAMILIES:
        if not (names := [name for name in family if name in arguments.only]):
            continue
        model = with_id(pool.fit(pool.without(family)))
        use_starter(work, encode_model(model))
        for name in names:
            chance = random.Random(arguments.seed)
            chance.shuffle(stream := messages(folder, name, "train"))
            each = min(EACH_DAY, len(stream) // NIGHTS)
            days = [stream[night * each : (night + 1) * each] for night in range(NIGHTS)]
            rest = stream[NIGHTS * each :]
            unseen = messages(folder, name, "test") if arguments.half == "test" else rest
            save(chance.sample(unseen, min(len(unseen), MOST_MEASURED)), test := work / name)
            for user, share in USERS.items():
                figures = live_nights(work / f"{name}-{share}", days, test, share, chance)
                (first, first_false), (last, last_false) = figures[0], figures[-1]
                least = min(caught for caught, _ in figures[1:]) - first
                most = max(false for _, false in figures[1:]) - first_false
                fewer = 100 * (last - first) / (100 - first)
                print(
                    f"| `{name}` | {user} | {first:.0f} %, {first_false:.1f} % | {last:.0f} %, "
                    f"{last_false:.1f} % | {fewer:.0f} % | {least:+.1f}, {most:+.1f} |",
                    flush=True,
                )
                has_learned = last >= 80 and last_false <= 1 if share == 1 else fewer >= 100 / 3
                are_met.append(least >= -3 and most <= 2 and has_learned)
    return all(are_met)


def flipped(folder, work, arguments):
    print("| Corpus | Flipped | Spam labelled | Clean labelled |\n|---|---|---|---|")
    are_met = []
    for name in "sms", "spamassassin", "csdmc":
        chance = random.Random(arguments.seed)
        examples = messages(folder, name, "train")
        rows = chance.sample(range(len(examples)), round(FLIPPED_SHARE * len(examples)))
        for row in rows:
            label, raw = examples[row]
            examples[row] = SPAM if label == CLEAN else CLEAN, raw
        save(examples, work / name / "train")
        save(messages(folder, name, "test"), work / name / "test")
        run(work / name, "retrain", "train")
        caught, false = measure(work / name, "test")
        print(f"| `{name}` | {len(rows)} | {caught:.1f} % | {false:.2f} % |", flush=True)
        are_met.append(caught >= 90 and false <= 0.3)
    return all(are_met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("action", choices=["nights", "flipped"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", nargs="+", default=sum(FAMILIES, ()), help="Corpora for the nights."
    )
    parser.add_argument(
        "--half",
        choices=["train", "test"],
        default="test",
        help="What the nights are measured on. To tune, use what they leave of the training half.",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        action = nights if arguments.action == "nights" else flipped
        sys.exit(not action(arguments.corpora.absolute(), Path(work), arguments))


if __name__ == "__main__":
    main()
