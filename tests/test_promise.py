"""Nothing is lost, altered or duplicated. FLAGGER_KILLS sets how many kills each run takes."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    DIE_AT_STEP,
    SPAM_TEXT,
    deliver,
    flagger,
    mail,
    maildir,
    queued,
    records,
    wait_until,
    with_fault,
)

KILLS = int(os.environ.get("FLAGGER_KILLS", "8"))


class Ledger:
    """Every message that was sent, to compare with what came out."""

    def __init__(self):
        self.sent = Counter()

    def text(self):
        number = len(self.sent)
        return f"{SPAM_TEXT if number % 2 else CLEAN_TEXT} {number}"

    def file(self, padding=0):
        content = mail(self.text() + " " * padding)
        self.sent[content] += 1
        return f"{len(self.sent)}.eml", content

    def lines(self, count):
        lines = []
        for _ in range(count):
            lines.append(json.dumps({"text": self.text()}))
            self.sent[lines[-1]] += 1
        return f"{len(self.sent)}.jsonl", "".join(f"{line}\n" for line in lines).encode()

    def received(self, queues):
        found = Counter()
        for entry in [*queues.glob("*/new/*"), *queues.glob("*/cur/*")]:
            if entry.suffix == ".jsonl":
                found.update(json.dumps(r["message"]) for r in records(entry.read_bytes()))
            else:
                found[entry.read_bytes()] += 1
        return found

    def check(self, queues):
        received = self.received(queues)
        assert (list(self.sent - received)[:3], list(received - self.sent)[:3]) == ([], [])
        assert self.sent
        assert not list(queues.glob("*/tmp/*"))


@pytest.fixture
def ledger():
    return Ledger()


@pytest.mark.parametrize("queues", ["two mounts"], indirect=True)
def test_a_crash_at_any_step_of_a_copy_is_recovered_under_another_model(models, queues, ledger):
    box = maildir("inbox")
    run = "run", "--once", "--queues", queues, "--model"
    for step in range(1, 100):
        deliver(box, *ledger.file())
        deliver(box, *ledger.lines(2))
        died = flagger(
            *run, models[0], command=with_fault(DIE_AT_STEP.format(step=step)), code=None
        )
        flagger(*run, models[1])
        ledger.check(queues)
        if died.returncode == 0:
            break
    assert 8 < step < 99


def test_random_kills_under_load_with_model_swaps_and_a_consumer(models, queues, ledger, daemon):
    box, chance, stop = maildir("inbox"), random.Random(0), threading.Event()

    def produce():
        while not stop.wait(0.001):
            if len(os.listdir(box / "new")) < 300:
                deliver(box, *(ledger.lines(20) if len(ledger.sent) % 7 == 0 else ledger.file()))

    def consume():
        while not stop.wait(0.01):
            for entry in queued(queues):
                entry.rename(entry.parent.with_name("cur") / entry.name)
            shutil.copy(models[len(ledger.sent) % 2], "next.npz")
            os.replace("next.npz", "live.npz")

    shutil.copy(models[0], "live.npz")
    threads = [threading.Thread(target=work) for work in (produce, consume)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(KILLS):
            running = daemon("--model", "live.npz", "--queues", queues)
            time.sleep(chance.random() ** 2 * 0.4)
            running.kill()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    flagger("run", "--once", "--model", "live.npz", "--queues", queues)
    ledger.check(queues)
    assert os.listdir(box / "new") == []
    assert not list(queues.glob("failed/*/*"))


def test_50000_arrivals_while_the_daemon_is_stopped(model, ledger, daemon):
    box = maildir("inbox")
    running = daemon("--model", model)
    running.send(signal.SIGSTOP)
    for name, content in (ledger.file() for _ in range(50_000)):
        (box / "new" / name).write_bytes(content)
    running.send(signal.SIGCONT)
    wait_until(lambda: not os.listdir(box / "new"))
    ledger.check(Path("queues"))


@pytest.mark.parametrize("source", ["inbox", "stdin"])
@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_work_waits_for_a_bad_queue_disk_and_resumes(
    model, small_disk, ledger, daemon, trouble, source
):
    box, queues = maildir("inbox"), small_disk / "queues"
    flags = ["--stdin", "--format", "jsonl"] if source == "stdin" else []
    running = daemon("--model", model, "--queues", queues, *flags, stdin=subprocess.PIPE, bufsize=0)
    if trouble == "full":
        (small_disk / "filler").write_bytes(bytes(1_030_000))
    else:
        subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    files = [ledger.lines(400)] + ([] if flags else [ledger.file(padding=40_000)])
    for name, content in files:
        running.process.stdin.write(content) if flags else deliver(box, name, content)
    running.wait_for("cannot deliver")
    if not flags:
        wait_until(lambda: set(os.listdir(box / "new")) == {name for name, _ in files})
    subprocess.run(["mount", "-o", "remount,rw,size=9m", small_disk], check=True)
    wait_until(lambda: ledger.received(queues) == ledger.sent)
    assert running.stop() == 0
    ledger.check(queues)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_kill_during_retrain_leaves_the_live_model(model, step):
    shutil.copy(model, "live.npz")
    retrain = "retrain", "--model", "live.npz", "--recipe", "counts-nb"
    fault = with_fault(f"os.{step} = lambda *_: os.kill(os.getpid(), 9)")
    flagger(*retrain, command=fault, code=-9)
    assert Path("live.npz").read_bytes() == model.read_bytes()
    flagger(*retrain)
    assert sorted(os.listdir()) == ["live.npz", "live.npz.previous"]


def test_a_million_messages_leave_memory_and_open_files_flat(model, daemon):
    box = maildir("inbox")
    running = daemon("--model", model)
    process = Path(f"/proc/{running.process.pid}")

    def usage_after(rounds):
        for _ in range(rounds):
            stamp = time.time_ns()
            deliver(box, "a.jsonl", b"".join(b'"word%d"\n' % (stamp + n) for n in range(50_000)))
            for number in range(200):
                deliver(box, str(number), mail(f"<p>{stamp}</p>", "Content-Type: text/html"))
            wait_until(lambda: not [n for n in os.listdir(box / "new") if n[0] != "."])
            for entry in queued():
                entry.unlink()
        wait_until(lambda: not os.listdir(box / "new"))
        time.sleep(0.5)
        return int((process / "statm").read_text().split()[1]), len(os.listdir(process / "fd"))

    (pages, files), (later_pages, later_files) = usage_after(4), usage_after(20)
    assert later_pages < 1.15 * pages
    assert later_files <= files + 4


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core uses no reader processes")
@pytest.mark.parametrize("victim", ["a reader", "the daemon", "nobody"])
def test_a_backlog_that_other_processes_parse_survives_their_death(model, ledger, daemon, victim):
    Path("config.yaml").write_text("rules: [{name: r, header: Subject, match: hello, verdict: x}]")
    box = maildir("inbox")
    for number in range(8000):
        deliver(box, *(ledger.file() if number % 1000 else ledger.lines(3)))
    running = daemon("--model", model, ready=False)
    readers = wait_until(running.children)
    if victim == "a reader":
        os.kill(readers[0], signal.SIGKILL)
    elif victim == "the daemon":
        running.kill()
        running = daemon("--model", model)
    wait_until(lambda: not os.listdir(box / "new"))
    assert running.stop() == 0
    ledger.check(Path("queues"))
    assert len(queued(verdict="x")) == 7992
    assert len(running.events("a reader process died")) == (victim == "a reader")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core uses no reader processes")
def test_stopping_the_group_while_readers_start_leaves_nothing_claimed(model, ledger, daemon):
    box = maildir("inbox")
    for _ in range(6000):
        deliver(box, *ledger.file())
    running = daemon("--model", model, ready=False, process_group=0)
    wait_until(running.children)
    os.killpg(running.process.pid, signal.SIGTERM)
    assert running.process.wait(60) == 0
    assert not running.events("a reader process died")
    assert len(queued()) + len(list(box.glob("new/[!.]*"))) == 6000
