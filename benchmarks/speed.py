"""Times whole processes side by side with fastText and bogofilter.

    python benchmarks/speed.py CORPORA [lines] [mail] [latency] [retrain] [million] [--work DIR]

Needs Debian's `fasttext` and `bogofilter`. Each figure is the best of three runs (`--runs`).
"""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpora
import numpy as np

FLAGGER = shlex.quote(str(Path(sys.executable).with_name("flagger")))
LINES = 2_000_000
MAILS, LARGE_MAILS = 40_000, 8_000
RUNS = 3
FILL_MAILDIR = "mkdir -p inbox/cur; cp -rl mails inbox/new"
ON_ONE_CORE = "taskset --cpu-list 0"


def shell(command):
    subprocess.run(command, shell=True, check=True, stderr=subprocess.DEVNULL)


def best_seconds(command, before="true", runs=None):
    times = []
    for _ in range(runs or RUNS):
        shell(before)
        start = time.perf_counter()
        shell(command)
        times.append(time.perf_counter() - start)
    return min(times)


def report(work, ours, peer, theirs):
    print(f"| {work} | {ours:.2f} s | {peer} {theirs:.2f} s | {theirs / ours:.1f}× |", flush=True)


def distinct_lines(texts, count=LINES):
    """Lines of about 100 bytes, spliced from test texts, which no model was trained on."""
    choose, words, lines = random.Random(0), [text.split() for text in texts], {}
    while len(lines) < count:
        line = []
        while len(" ".join(line).encode()) < 80:
            source = choose.choice(words)
            start = choose.randrange(len(source) or 1)
            line += source[start : start + 8]
        lines[" ".join(line)] = None
    return lines


def time_lines(folder):
    for language, name, flags in (
        ("English", "tweets", "-epoch 25"),
        ("Korean", "nsmc", "-epoch 5 -minn 2 -maxn 4"),
    ):
        if not Path(f"{name}.bin").exists():
            lines = distinct_lines(row["text"] for row in corpora.texts(folder, name, "test"))
            Path(f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
            records = (json.dumps({"id": n, "text": line}) for n, line in enumerate(lines))
            Path(f"{name}.jsonl").write_text("".join(f"{record}\n" for record in records))
            rows = corpora.texts(folder, name, "train")
            labelled = (f"__label__{r['label']} {' '.join(r['text'].split())}\n" for r in rows)
            Path("labelled.txt").write_text("".join(labelled))
            settings = f"-dim 10 -wordNgrams 2 -lr 0.5 -thread 2 {flags}"
            shell(f"fasttext supervised -input labelled.txt -output {name} {settings}")
        source = shlex.quote(str(folder / name / "train.jsonl.xz"))
        shell(f"{FLAGGER} retrain --force --model {name}.npz {source} >/dev/null")
        peer = best_seconds(f"fasttext predict-prob {name}.bin {name}.txt >out", "rm -f out")
        for work, prefix, arguments in (
            ("`filter`", "", f"filter <{name}.txt"),
            ("`filter` on one core", ON_ONE_CORE, f"filter <{name}.txt"),
            ("`filter --format jsonl`", "", f"filter --format jsonl <{name}.jsonl"),
            ("`run --stdin`", "", f"run --stdin --queues queues <{name}.txt"),
        ):
            command = f"{prefix} {FLAGGER} {arguments} --model {name}.npz >out"
            ours = best_seconds(command, "rm -rf out queues")
            report(f"{work}, {LINES:,} {language} lines", ours, "fastText", peer)


def copy_mails(mails, folder, count):
    Path(folder).mkdir()
    for number in range(count):
        Path(folder, f"{number}.eml").write_bytes(mails[number % len(mails)])


def time_mail(folder):
    if not Path("mails").exists():
        corpora.save_mails(corpora.mails(folder, "spamassassin", "train"), "train")
        shell("mkdir bogo; find train/spam -type f | bogofilter -d bogo -s -b")
        shell("find train/ham -type f | bogofilter -d bogo -n -b")
        names = "spamassassin", "csdmc"
        mails = [raw for name in names for _, _, raw in corpora.mails(folder, name, "test")]
        copy_mails(mails, "mails", MAILS)
        # Present-day mail is mostly HTML, and far larger.
        sources = "commercial", "phishing_pot"
        mails = [row["raw"] for name in sources for row in corpora.present(folder, name)]
        copy_mails([raw for raw in mails if 15_000 < len(raw) < 100_000], "large", LARGE_MAILS)
    shell(f"{FLAGGER} retrain --force --model mail.npz train >/dev/null")
    for place, count in ("large", LARGE_MAILS), ("mails", MAILS):
        size = sum(path.stat().st_size for path in Path(place).iterdir()) / count / 1000
        what, check = f"{count:,} mails of {size:.0f} KB", f"check --json --model mail.npz {place}"
        # bogofilter's exit code is its last verdict.
        peer = best_seconds(f"find {place} -type f | bogofilter -d bogo -b -T >out; test -s out")
        for work, prefix in ("`check`", ""), ("`check` on one core", ON_ONE_CORE):
            ours = best_seconds(f"{prefix} {FLAGGER} {check} >out")
            report(f"{work}, {what}", ours, "bogofilter", peer)
    run = f"{FLAGGER} run --once --inbox inbox --queues queues"
    for kind, fill in ("plain folder", "cp -rl mails inbox"), ("Maildir", FILL_MAILDIR):
        fill = f"rm -rf inbox queues; {fill}; sync; sleep 1"
        ours = best_seconds(f"{run} --model mail.npz", fill)
        report(f"`run --once`, the {MAILS:,} in a {kind}", ours, "bogofilter", peer)
    shell(fill)
    print(f"Daemon on those mails with the starter model: {peak_megabytes(run):.0f} MB at most")


def peak_megabytes(command):
    # Measured from a small process, since a child starts with its parent's peak.
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1], shell=True, check=True, "
        "capture_output=True); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, command])) / 1024


def time_latency(_folder):
    for work, command in (
        ("Start to first verdict", f"echo hello | {FLAGGER} filter"),
        ("`--help`", f"{FLAGGER} --help"),
        ("`status`", f"{FLAGGER} status"),
    ):
        print(f"{work}: {best_seconds(f'{command} >out'):.2f} s")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(shlex.split(f"{FLAGGER} filter"), **pipes) as process:
        delays = []
        for number in range(3000):
            start = time.perf_counter()
            process.stdin.write(b"are we still on for lunch at %d\n" % number)
            process.stdout.read(4096)
            delays.append(time.perf_counter() - start)
    print(f"One line in until its verdict is out: p99 {np.quantile(delays[1:], 0.99) * 1e3:.2f} ms")
    time_maildir_latency()


def time_maildir_latency(count=5000, per_second=1000):
    shell("rm -rf inbox queues; mkdir -p inbox/new inbox/cur inbox/tmp")
    mail = next((Path(__file__).parents[1] / "data" / "samples").glob("*.eml")).read_bytes()
    command = shlex.split(f"{FLAGGER} run --inbox inbox --queues queues")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as daemon:
        time.sleep(3)
        before = processor_seconds(daemon.pid)
        time.sleep(10)
        print(f"Idle daemon: {(processor_seconds(daemon.pid) - before) / 10:.2%} of a core")
        start, sent = time.time(), {}
        for number in range(count):
            time.sleep(max(0, start + number / per_second - time.time()))
            Path(f"inbox/tmp/{number}").write_bytes(mail)
            sent[str(number)] = time.time()
            os.rename(f"inbox/tmp/{number}", f"inbox/new/{number}")
        time.sleep(1)
        daemon.terminate()
    delays = [path.stat().st_ctime - sent[path.name] for path in Path("queues").glob("*/new/*")]
    assert len(delays) == count
    print(
        f"Maildir to queue at {per_second:,} a second: p99 {np.quantile(delays, 0.99) * 1e3:.0f} ms"
    )


def processor_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def time_retrain(folder):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline, make_union

    rows = list(corpora.texts(folder, "nsmc", "train"))
    Path("nsmc-train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    shared = {"sublinear_tf": True, "min_df": 2}
    words = TfidfVectorizer(ngram_range=(1, 2), **shared)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **shared)
    tuned = make_pipeline(
        make_union(words, characters), LogisticRegression(C=10, solver="liblinear")
    )
    start = time.perf_counter()
    tuned.fit([row["text"] for row in rows], [row["label"] for row in rows])
    peer = time.perf_counter() - start
    command = f"{FLAGGER} retrain --force --model nsmc.npz nsmc-train.jsonl >out"
    report("`retrain` on `nsmc`", best_seconds(command, runs=1), "tuned scikit-learn", peer)
    print(f"`retrain` on `nsmc`: {peak_megabytes(command):.0f} MB at most")


def time_million(folder):
    """Lines are spliced within each label, from training texts."""
    for language, name in ("English", "tweets"), ("Korean", "nsmc"):
        rows = list(corpora.texts(folder, name, "train"))
        records = [
            json.dumps({"text": line, "label": label}) + "\n"
            for label in sorted({row["label"] for row in rows})
            for line in distinct_lines([r["text"] for r in rows if r["label"] == label], 500_000)
        ]
        random.Random(0).shuffle(records)
        for count in 250_000, 500_000, 1_000_000:
            Path("many.jsonl").write_text("".join(records[:count]))
            Path("many.npz").unlink(missing_ok=True)
            start = time.perf_counter()
            peak = peak_megabytes(f"{FLAGGER} retrain --model many.npz many.jsonl")
            seconds = time.perf_counter() - start
            print(f"| {count:,} {language} | {seconds:.0f} s | {peak / 1024:.1f} GB |", flush=True)


PARTS = {
    "lines": time_lines,
    "mail": time_mail,
    "latency": time_latency,
    "retrain": time_retrain,
    "million": time_million,
}


def main():
    global RUNS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--work", type=Path, help="keep the inputs here for the next run")
    parser.add_argument("--runs", type=int, default=RUNS)
    arguments = parser.parse_args()
    RUNS = arguments.runs
    folder = arguments.corpora.resolve()
    work = (arguments.work or Path(tempfile.mkdtemp())).resolve()
    work.mkdir(exist_ok=True)
    os.chdir(work)
    for part in arguments.parts or PARTS:
        PARTS[part](folder)
    if not arguments.work:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
