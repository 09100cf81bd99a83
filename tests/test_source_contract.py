"""What every source promises, with real processes. A new source adds one class here.

An IMAP account has no queues, so test_imap.py holds its trials.
"""

import csv
import io
import itertools
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    DIE_AT_STEP,
    IMPATIENT_WORKER,
    POISON,
    SPAM_TEXT,
    RedisServer,
    deliver,
    flagger,
    mail,
    maildir,
    records,
    wait_until,
    with_fault,
)


class Entrance:
    """Sends numbered texts into one kind of source, and reads back what came out."""

    can_redeliver = True
    many = 30_000
    flags = ()
    prelude = ""
    die_at_step = DIE_AT_STEP

    def __init__(self):
        self.sent = Counter()

    def send(self, count, *further):
        numbers = range(len(self.sent), len(self.sent) + count)
        texts = [f"{(CLEAN_TEXT, SPAM_TEXT)[n % 2]} #{n}" for n in numbers]
        texts[count // 2 : count // 2] = further
        self.sent.update(texts)
        self.put(texts)

    def run(self, model, fault="", code=0):
        fault = self.prelude + fault
        arguments = "run", "--once", "--model", model, *self.flags
        return flagger(*arguments, fault=fault, stdin=self.take_stdin(), code=code).returncode

    def start(self, daemon, *arguments):
        return daemon(*arguments, *self.flags, command=with_fault(self.prelude))

    def take_stdin(self):
        return b""

    def outputs(self):
        """Each text that came out, with its verdict."""
        for entry in Path("queues").glob("*/new/*"):
            verdict, content = entry.parts[1], entry.read_bytes()
            if entry.suffix != ".jsonl":
                yield re.split(b"\n\n", content)[-1].decode().strip(), verdict
            for record in records(content) if entry.suffix == ".jsonl" else ():
                assert record["verdict"] == verdict
                message = record["message"]
                if verdict == "failed" and message[0] == "{":  # it was not parsed
                    message = json.loads(message)
                yield message if isinstance(message, str) else message["text"], verdict

    def received(self):
        return Counter(text for text, _ in self.outputs())

    def check(self):
        received = self.received()
        assert (list(self.sent - received)[:3], list(received - self.sent)[:3]) == ([], [])
        assert self.is_empty()
        assert not list(Path("queues").glob("*/tmp/*"))

    def block_spam(self):
        shutil.rmtree("queues/spam", ignore_errors=True)
        Path("queues/spam").write_text("in the way")

    def unblock_spam(self):
        Path("queues/spam").unlink()

    def close(self):
        pass


class Maildir(Entrance):
    many = 700

    def __init__(self):
        super().__init__()
        self.names = map(str, itertools.count())
        self.folder = maildir("inbox") / "new"

    def drop(self, suffix, content):
        deliver(Path("inbox"), next(self.names) + suffix, content)

    def put(self, texts):
        for text in texts:
            self.drop("", mail(text))

    def is_empty(self):
        return not os.listdir(self.folder)


class Folder(Maildir):
    def __init__(self):
        super().__init__()
        shutil.rmtree("inbox")
        self.folder = Path("inbox")
        self.folder.mkdir()
        Path("config.yaml").write_text("settle: 0.05\n")

    def drop(self, suffix, content):
        Path("next").write_bytes(content)
        os.rename("next", f"inbox/{next(self.names)}{suffix}")


class JsonLines(Maildir):
    many = 30_000

    def put(self, texts):
        self.drop(".jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts).encode())


class Table(JsonLines):
    def put(self, texts):
        csv.writer(table := io.StringIO()).writerows([("id", "text"), *enumerate(texts)])
        self.drop(".csv", table.getvalue().encode())


class Log(JsonLines):
    def put(self, texts):
        self.drop(".log", "".join(f"{text}\n" for text in texts).encode())


class Mbox(Maildir):
    def put(self, texts):
        separator = b"From sender@example.com Mon Jan  4 10:00:00 2027\n"
        self.drop(".mbox", b"".join(separator + mail(text) + b"\n\n" for text in texts))


class Stdin(Entrance):
    can_redeliver = False
    flags = ("--stdin",)
    waiting, pipe = b"", None

    def put(self, texts):
        self.waiting += "".join(f"{text}\n" for text in texts).encode()
        if self.pipe:
            self.pipe.write(self.take_stdin())
            self.pipe.flush()

    def take_stdin(self):
        taken, self.waiting = self.waiting, b""
        return taken

    def start(self, daemon, *arguments):
        running = daemon(*arguments, *self.flags, stdin=subprocess.PIPE)
        self.pipe = running.process.stdin
        return running

    def is_empty(self):
        return True

    def make_up_for_a_crash(self):
        """What was in the pipe is lost, but nothing comes twice."""
        received = self.received()
        assert not received - self.sent
        self.put(self.sent - received)


class Followed(Entrance):
    can_redeliver = False
    flags = "--follow", "app.log"

    def put(self, texts):
        with open("app.log", "a") as file:
            file.writelines(f"{text}\n" for text in texts)

    def is_empty(self):
        return True

    def make_up_for_a_crash(self):
        """The last batch may come twice, but nothing is lost."""
        received = self.received()
        assert not self.sent - received and max(received.values()) <= 2
        self.sent = received


class Redis(Entrance):
    prelude = IMPATIENT_WORKER
    die_at_step = """
from flagger.redis.connection import Shard
steps, call = 0, Shard.call
def dying(shard, *command):
    global steps
    answer = call(shard, *command)
    steps += command[0] in ("XREADGROUP", "EVAL")
    if steps == {step}:
        os.kill(os.getpid(), 9)
    return answer
Shard.call = dying
"""

    def __init__(self):
        super().__init__()
        if not shutil.which("redis-server"):
            pytest.skip("needs redis-server")
        self.server = RedisServer()
        self.flags = "--redis", self.server.url

    def put(self, texts):
        self.server.add(*({"text": text} for text in texts))

    def outputs(self):
        for record, fields in self.server.outputs().values():
            yield record.get("message") or fields[b"text"].decode(), record["verdict"]

    def is_empty(self):
        return not self.server.client.xlen("{flagger}:in")

    def block_spam(self):
        self.server.client.set("{flagger}:spam", "in the way")

    def unblock_spam(self):
        self.server.client.delete("{flagger}:spam")

    def close(self):
        self.server.kill()


@pytest.fixture(params=[Maildir, Folder, JsonLines, Table, Log, Mbox, Stdin, Followed, Redis])
def entrance(request):
    made = request.param()
    yield made
    made.close()


def test_each_message_comes_out_once_under_its_verdict(model, entrance):
    entrance.send(entrance.many)
    entrance.run(model)
    entrance.check()
    assert all((verdict == "spam") == ("viagra" in text) for text, verdict in entrance.outputs())


def test_a_discarded_verdict_is_dropped_and_the_rest_is_not(model, entrance):
    with open("config.yaml", "a") as config:
        config.write("discard: [clean]")
    entrance.send(6)
    entrance.run(model)
    assert entrance.received() == Counter(text for text in entrance.sent if "viagra" in text)
    assert entrance.is_empty()


def test_nothing_waits_for_a_batch_to_fill_and_a_stop_loses_nothing(model, entrance, daemon):
    running = entrance.start(daemon, "--model", model)
    for _ in range(2):
        entrance.send(2)
        wait_until(lambda: entrance.received() == entrance.sent)
    entrance.send(entrance.many // 3)
    if not entrance.can_redeliver:
        wait_until(lambda: entrance.received() == entrance.sent)
    assert running.stop() == 0
    assert not list(Path().glob("inbox/**/.flagger/*"))
    entrance.run(model)
    entrance.check()


def test_it_waits_for_a_blocked_output_says_so_and_goes_on(model, entrance, daemon):
    running = entrance.start(daemon, "--model", model, "--http", "0")
    assert running.http("/readyz")[0] == 200
    entrance.block_spam()
    entrance.send(8)
    running.wait_for("cannot deliver")
    assert running.http("/readyz")[0] == 503
    entrance.unblock_spam()
    wait_until(lambda: entrance.received() == entrance.sent and running.http("/readyz")[0] == 200)
    assert running.stop() == 0
    entrance.check()


def test_a_crash_at_any_step_repeats_nothing_and_loses_nothing_that_can_come_again(
    models, entrance
):
    for step in range(1, 60):
        entrance.send(2)
        code = entrance.run(models[0], entrance.die_at_step.format(step=step), code=None)
        entrance.run(models[1])
        if not entrance.can_redeliver and code:
            entrance.make_up_for_a_crash()
            entrance.run(models[1])
        entrance.check()
        if not code:
            break
    assert 3 < step < 59


def test_a_message_that_keeps_killing_the_process_fails_alone(model, entrance):
    if isinstance(entrance, Followed):
        return  # a plain line passes through no parser, so none is set aside
    entrance.send(4, "poison")
    crashes = 0
    while entrance.run(model, POISON, code=None):
        crashes += 1
        assert crashes < 9
    if entrance.can_redeliver:
        entrance.check()
        assert crashes >= 4
        assert [text for text, verdict in entrance.outputs() if verdict == "failed"] == ["poison"]
    else:
        assert crashes == 1
