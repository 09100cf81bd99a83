"""Measures the starter's recipe on sources that were left out of its build.

    python benchmarks/starter.py CORPORA measure [--peers] [--half tuning|unseen]
    python benchmarks/starter.py CORPORA blend

Settings were chosen on the `tuning` half of each source only. `measure` exits 1 if a bar is missed.
"""

import argparse
import sys
import zlib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import corpora
import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.labels import meaning
from flagger.message import CLEAN, FLAGGED, SPAM, field_of
from flagger.recipes import RECIPES
from flagger.training.corpus import Corpus
from flagger.training.evaluate import measure
from flagger.training.measures import ranking_error
from flagger.training.train import train

sys.path.append(str(Path(__file__).parents[1] / "tools"))
from build_starter import Pool
from starter_data import OLD, read_rows

MAIL_PEERS = "SpamAssassin", "rspamd"
NOTICES = "shipping_notices", "maintenance_notices"
OVERLAPPING = "spamassassin", "csdmc"
MOST_FOR_PEERS = 1300


class Trial(NamedTuple):
    """Names the sources that are judged together, all left out, and the bars for them."""

    sources: tuple[str, ...]
    label: str
    least_caught: float
    most_false: float
    peers: tuple[str, ...] = ()


TRIALS = [
    Trial(("phishing_pot", "commercial", *NOTICES), SPAM, 0.6, 0.01, MAIL_PEERS),
    Trial(("smishtank", "bank_sms"), SPAM, 0.6, 0.02),
    Trial(("kor_phishing", "ko_alerts"), SPAM, 0.5, 0.02),
    Trial(("conda_game_chat",), FLAGGED, 0.5, 0.04, ("alt-profanity-check",)),
    Trial(("olid",), FLAGGED, 0.5, 0.04, ("alt-profanity-check",)),
    Trial(("kodoli",), FLAGGED, 0.5, 0.04, ("korcen",)),
    Trial(("ko_curse",), FLAGGED, 0.5, 0.04, ("korcen",)),
    *(Trial((name,), SPAM, 0.4, 0.01, MAIL_PEERS) for name in OVERLAPPING),
    Trial(("enron123",), SPAM, 0.4, 0.01),  # it has no headers, for which the peers junk it all
]
PAIRS = ("conda_game_chat", "olid"), ("kodoli", "ko_curse")


@cache
def rows_of(folder, name, half):
    """Return a source's rows. An old corpus gives its test half, unless this is `tuning`."""
    if name not in OLD:
        rows = list(corpora.present(folder, name))
        parity = {"tuning": [0], "unseen": [1]}.get(half, [0, 1])
        rows = [row for row in rows if zlib.crc32(str(row["id"]).encode()) % 2 in parity]
    elif name in OVERLAPPING:
        mails = corpora.mails(folder, name, "train" if half == "tuning" else "test")
        rows = [{"label": label, "raw": raw} for _, label, raw in mails]
    else:
        rows = list(corpora.texts(folder, name, "train" if half == "tuning" else "test"))
    return [
        row | {"source": name, "message": corpora.message_of(row)}
        | {"is_bad": meaning(row["label"]) != CLEAN}
        for row in rows
    ]  # fmt: skip


def without(pool, sources):
    """Tell which training rows may be used when these sources are left out."""
    return pool.without({*sources, *OVERLAPPING} if set(sources) & set(OVERLAPPING) else sources)


def judged(model, rows):
    """Return each row's score and verdict."""
    prediction = model.predict(Batch.of([row["message"] for row in rows]))
    return prediction.scores, np.array(model.verdicts)[prediction.verdicts]


def judged_left_out(pool, trial, rows):
    """`commercial` is the only clean mail of its kind, so half of its senders go at a time."""
    if "commercial" not in trial.sources:
        return judged(pool.fit(without(pool, trial.sources)), rows)

    def side(sender):
        return zlib.crc32(".".join(sender.split(".")[-2:]).encode()) % 2

    senders = (field_of(r["message"], "from").rpartition("@")[2].strip("> ").lower() for r in rows)
    sides, trained = np.array([*map(side, senders)]), np.array([side(r.sender) for r in pool.rows])
    used = without(pool, set(trial.sources) - {"commercial"})
    models = (pool.fit(used & ((pool.sources != "commercial") | (trained != n))) for n in (0, 1))
    first, second = (judged(model, rows) for model in models)
    return [np.where(sides, *pair) for pair in zip(second, first, strict=True)]


def figures(scores, is_caught, is_labelled, is_bad):
    error = ranking_error(np.array(scores), is_bad)
    return error, np.mean(np.array(is_caught)[is_bad]), np.mean(np.array(is_labelled)[~is_bad])


def cell(error, caught, false):
    return f"{error:.1f} / {100 * caught:.0f} % / {100 * false:.1f} %"


def peer_cells(trial, rows):
    from stock_peers import PEERS

    rows = rows[:: len(rows) // MOST_FOR_PEERS + 1] if trial.peers == MAIL_PEERS else rows
    is_bad = np.array([row["is_bad"] for row in rows])
    for peer in trial.peers:
        scores, labelled = PEERS[peer]([row.get("raw") or row["text"].encode() for row in rows])
        yield f"{peer} {cell(*figures(scores, labelled, labelled, is_bad))}"


def first_day(folder, pool, half, with_peers):
    """Print each trial, and return the bars that were missed. Any label on a clean one is false."""
    print("| Left out | Error / caught / false | Clean unsure | Peers |\n|---|---|---|---|")
    results = {}
    for trial in TRIALS:
        rows = [row for name in trial.sources for row in rows_of(folder, name, half)]
        scores, verdicts = judged_left_out(pool, trial, rows)
        is_bad = np.array([row["is_bad"] for row in rows])
        found = figures(scores, verdicts == trial.label, np.isin(verdicts, (SPAM, FLAGGED)), is_bad)
        results[trial.sources[0]] = trial, found
        unsure = np.mean(verdicts[~is_bad] == "unsure")
        peers = "; ".join(peer_cells(trial, rows)) if with_peers else ""
        names = ", ".join(f"`{name}`" for name in trial.sources)
        print(f"| {names} | {cell(*found)} | {100 * unsure:.0f} % | {peers} |", flush=True)
    for pair in PAIRS:
        (trial, first), (_, second) = map(results.pop, pair)
        results[name := " and ".join(pair)] = trial, np.mean([first, second], axis=0)
        print(f"| Mean of {name} | {cell(*results[name][1])} | | |")
    return [
        name
        for name, (trial, (_, caught, false)) in results.items()
        if caught < trial.least_caught or false > trial.most_false
    ]


def harmless_kinds(folder, model, half):
    """Print the share flagged of each of hatecheck's kinds, and return that of all harmless."""
    rows, shares = rows_of(folder, "hatecheck", half), defaultdict(list)
    for row, verdict in zip(rows, judged(model, rows)[1], strict=True):
        for kind in ["all hateful"] if row["is_bad"] else [row["kind"], "all harmless"]:
            shares[kind].append(verdict == FLAGGED)
    print("\n| hatecheck | Cases | Flagged |\n|---|---|---|")
    for kind, flagged in sorted(shares.items()):
        print(f"| {kind} | {len(flagged)} | {100 * np.mean(flagged):.0f} % |")
    return np.mean(shares["all harmless"])


def blend(folder, pool, half, each=50, draws=10):
    """Print ranking errors, as means over random draws of a few examples from a left-out source."""
    print(f"| Left out | Starter | {each} + {each} alone | Both | Ratio |\n|---|---|---|---|---|")
    for name in "conda_game_chat", "olid", "tweets", "kodoli", "ko_curse", "sms", "spamassassin":
        starter, chance = pool.fit(without(pool, [name])), np.random.default_rng(0)
        rows = rows_of(folder, name, half)
        label = SPAM if name in ("sms", "spamassassin") else FLAGGED
        labels = [label if row["is_bad"] else CLEAN for row in rows]
        corpus, errors = Corpus([row["message"] for row in rows], labels, labels), []
        for _ in range(draws):
            order = chance.permutation(len(rows))
            few = [
                n for side in (CLEAN, label) for n in order[np.array(labels)[order] == side][:each]
            ]
            test = corpus.select(order[~np.isin(order, few)][:2000])
            models = [train(corpus.select(few), RECIPES["default"], starter=base).model
                      for base in (None, starter)]  # fmt: skip
            errors.append([measure(model, test).ranking_error for model in (starter, *models)])
        untaught, alone, both = np.mean(errors, axis=0)
        print(f"| `{name}` | {untaught:.1f} | {alone:.1f} | {both:.1f} | {both / alone:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("action", choices=["measure", "blend"])
    parser.add_argument("--half", choices=["tuning", "unseen"])
    parser.add_argument("--peers", action="store_true", help="run the peers of stock_peers.py too")
    arguments = parser.parse_args()
    folder, half = arguments.corpora, arguments.half
    pool = Pool(read_rows(folder))
    if arguments.action == "blend":
        return blend(folder, pool, half)
    missed = first_day(folder, pool, half, arguments.peers)
    model = pool.fit(pool.without([]))
    missed += ["hatecheck"] * int(harmless_kinds(folder, model, half) >= 0.15)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
