"""What 100,000 stored corrections cost a start, a `learn` and a running `filter`.

python benchmarks/stored_corrections.py [PYTHON]

PYTHON is an interpreter with the flagger to measure. Each time is the best of three.
"""

import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAGGER = [*(sys.argv[1:2] or [sys.executable]), "-m", "flagger"]
CORRECTIONS, LINES = 100_000, 1_000_000
CHOOSE = random.Random(0)
WORDS = ["".join(CHOOSE.choices("abcdefghijklmnop", k=5)) for _ in range(20_000)]


def text(words):
    return " ".join(CHOOSE.choices(WORDS, k=words))


def mail(number):
    sender = f"news@shop{number % 5000}.example"
    head = f"From {sender} Mon Jan  1 10:00:00 2024\nReturn-Path: <{sender}>\nFrom: {sender}\n"
    return f"{head}Subject: {text(5)}\n\n{text(300)}\n\n"


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure(site):
    def run(*arguments, stdin="/dev/null"):
        with open(site / stdin) as file:
            command = [*FLAGGER, *arguments]
            subprocess.run(command, stdin=file, stdout=subprocess.DEVNULL, cwd=site, check=True)

    def best(*arguments, **options):
        return min(seconds(lambda: run(*arguments, **options)) for _ in range(3))

    def answer():
        running.stdin.write(b"hello\n")
        running.stdout.readline()

    def answer_after_learning():
        run("learn", "spam", "--text", text(9))
        return seconds(answer)

    start, lines = best("filter"), best("filter", stdin="lines")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*FLAGGER, "filter"], cwd=site, **pipes) as running:
        answer()
        pause = min(answer_after_learning() for _ in range(3))
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.pid}/status").read_text())[1]
    learn = best("learn", "spam", "--text", "hello there")
    times = f"{start:.2f} s | {lines:.2f} s | {learn:.2f} s | {pause * 1000:.0f} ms"
    return f"{times} | {int(peak) >> 10} MB"


def main():
    columns = "`filter` starts | 1,000,000 lines | `learn` | The next check | Peak memory"
    print(f"| Corrections | {columns} |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder)
        (site / "lines").write_text("".join(f"{text(16)}\n" for _ in range(LINES)))
        (site / "mbox").write_text("".join(map(mail, range(CORRECTIONS))))
        print(f"| None | {measure(site)} |", flush=True)
        subprocess.run([*FLAGGER, "learn", "spam", "mbox"], cwd=site, check=True, stdout=sys.stderr)
        print(f"| {CORRECTIONS:,} mails of 2 KB | {measure(site)} |")


if __name__ == "__main__":
    main()
