"""Runs flagger as users do: in processes of its own."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import fork_server
import redis

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "data" / "samples"
LABELLED = ROOT / "data" / "labelled.csv"
RELEASED = ROOT / "tests" / "released"
OLD_VERDICTS = json.loads((RELEASED / "examples-schema-1.json").read_text())["verdicts"]
OLD_MESSAGES = [each["message"].encode() for each in OLD_VERDICTS]
OLD_LABELS = [each["corrected"] for each in OLD_VERDICTS]
OLD_LABELS[3] = "spam"  # one word is changed in it, which 0.1.0 did not reach
FLAGGER = [sys.executable, "-m", "flagger"]

SPAM_WORDS = [
    "win",
    "free",
    "cash",
    "prize",
    "claim",
    "now",
    "urgent",
    "winner",
    "lottery",
    "bonus",
    "offer",
    "viagra",
]
CLEAN_WORDS = [
    "lunch",
    "meeting",
    "tomorrow",
    "thanks",
    "report",
    "dinner",
    "notes",
    "agenda",
    "train",
    "garden",
    "home",
]
SPAM_TEXT = " ".join(SPAM_WORDS)
CLEAN_TEXT = " ".join(CLEAN_WORDS)


def flagger(*arguments, stdin=b"", code=0, command=FLAGGER, fault=None, **options):
    """A `fault` is code that runs first, though after the imports, unlike that of `with_fault`."""
    arguments = list(map(str, arguments))
    command = command if fault is None else with_fault(fault)
    is_plain = (command is FLAGGER or fault is not None) and options.keys() <= {"cwd"}
    if is_plain and fork_server.can_serve():
        done = fork_server.run(with_fault(fault or "")[-1], arguments, stdin, **options)
    else:
        options |= {"input": stdin, "capture_output": True, "timeout": 200}
        done = subprocess.run([*command, *arguments], **options)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    assert code is None or done.returncode == code, done.stderr.decode()
    return done


def with_fault(code):
    """The command line, with some code run first."""
    return [sys.executable, "-c", f"import os\n{code}\nfrom flagger.cli import main\nmain()"]


DIE_AT_STEP = """
from flagger.sources.inbox import source
steps = 0
def dying(call):
    def wrapper(*arguments, **options):
        global steps
        steps += 1
        if steps == {step}:
            os.kill(os.getpid(), 9)
        return call(*arguments, **options)
    return wrapper
os.rename, os.unlink, os.rmdir = map(dying, (os.rename, os.unlink, os.rmdir))
"""


POISON = """
import signal
from flagger.model.model import Model
predict = Model.predict
def deadly(self, batch, *rest):
    if b"poison" in batch.texts.data.tobytes():
        signal.raise_signal(signal.SIGSEGV)
    return predict(self, batch, *rest)
Model.predict = deadly
"""


IMPATIENT_WORKER = "from flagger.redis import streams; streams.RECLAIM_SECONDS = 1\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def queued_line(id, text, **members):
    """A record as it waits in `unsure`."""
    message = {"id": id, **members, "text": text}
    record = {"verdict": "unsure", "score": 0.5, "model": "m", "message": message}
    return json.dumps(record, separators=(",", ":")) + "\n"


def mail(body, *headers, subject="hello"):
    head = "\n".join(["From: sender@example.com", f"Subject: {subject}", *headers]).encode()
    return head + b"\n\n" + (body if isinstance(body, bytes) else body.encode())


def delivered(
    body, *headers, author="news@shop.example", envelope="shop.example", signer="shop.example"
):
    """A mail with the headers that it has in a mailbox. Further ones go on top."""
    head = [
        *headers,
        *[f"Return-Path: <bounce-{len(body)}@{envelope}>"] * bool(envelope),
        *[f"DKIM-Signature: v=1; a=rsa-sha256;\n d={signer}; s=mail; b=c2ln"] * bool(signer),
        f"From: The Shop <{author}>",
        "To: ann@example.org",
        "Subject: hello",
    ]
    return "\n".join([*head, "", body]).encode()


def checked(model, *mails, user=None):
    """The verdict records that `check` gives these mails."""
    paths = [Path(f"{number}.eml") for number in range(len(mails))]
    for path, raw in zip(paths, mails, strict=True):
        path.write_bytes(raw)
    flags = [f"--user={user}"] * bool(user)
    return records(flagger("check", "--json", "--model", model, *flags, *paths).stdout)


def corrected(model, *mails, user=None):
    """The label that a correction gives each mail, or None where the model decides."""
    found = checked(model, *mails, user=user)
    return [record["verdict"] if "correction" in record else None for record in found]


def teach(label, raw, user=None, *flags, **options):
    flags = [*flags, *[f"--user={user}"] * bool(user)]
    return flagger("learn", label, *flags, "-", stdin=raw, **options).stdout


def taught(*flags, **options):
    """The user and label of each stored correction, the oldest first."""
    found = records(flagger("corrections", "--json", *flags, **options).stdout)
    return [(record["user"], record["label"]) for record in found]


def multipart(kind, *parts):
    body = b"".join(b"--cut\n" + part + b"\n" for part in parts) + b"--cut--\n"
    return mail(body, f"Content-Type: multipart/{kind}; boundary=cut")


def maildir(path):
    for name in "tmp", "new", "cur":
        (Path(path) / name).mkdir(parents=True)
    return Path(path)


def deliver(box, name, content):
    (box / "tmp" / name).write_bytes(content)
    (box / "tmp" / name).rename(box / "new" / name)


def queued(queues="queues", verdict="*"):
    return sorted(Path(queues).glob(f"{verdict}/new/*"))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


class Daemon:
    def __init__(self, *arguments, command=FLAGGER, **options):
        self.log = Path(f"daemon-{time.monotonic_ns()}.log").absolute()
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "run", *map(str, arguments)], stderr=log, **options
            )

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        assert "Traceback" not in "".join(lines), "\n".join(lines)
        return [event for line in lines if (event := json.loads(line))["event"].startswith(name)]

    def wait_for(self, name):
        return wait_until(lambda: self.events(name))

    def address(self, protocol):
        host, _, port = self.wait_for("ready")[0][protocol].rpartition(":")
        return host, int(port)

    def http(self, path, body=None, token=False, address=None, **headers):
        """The status, and the answer as JSON or text. Anything but bytes is sent as JSON."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["Authorization"] = "Bearer " + Path("state/token").read_text().strip()
        if body is not None and not isinstance(body, bytes):
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        address = address or self.address("http")
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as client:
            client.request("GET" if body is None else "POST", path, body, headers)
            response = client.getresponse()
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def exchange(self, protocol, request, close=True):
        """Send raw bytes, and read until the server hangs up."""
        with socket.create_connection(self.address(protocol), timeout=60) as line:
            line.sendall(request)
            if close:
                line.shutdown(socket.SHUT_WR)
            with line.makefile("rb") as answer:
                return answer.read()

    def children(self):
        found = []
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += map(int, (thread / "children").read_text().split())
        return found

    def send(self, number):
        self.process.send_signal(number)

    def stop(self):
        self.send(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


class RedisServer:
    def __init__(self, *options, port=None, **client):
        self.port = port or free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, retry=None, protocol=2, **client)
        self.options = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", *options]
        Path(str(self.port)).mkdir()
        self.start()

    def start(self):
        command = ["redis-server", *map(str, self.options), "--logfile", "log"]
        self.process = subprocess.Popen(command, cwd=str(self.port))
        wait_until(self.answers)

    def answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def add(self, *entries, key="{flagger}:in"):
        with self.client.pipeline(transaction=False) as pipeline:
            for entry in entries:
                pipeline.xadd(key, entry)
            return pipeline.execute()

    def outputs(self, prefix="{flagger}"):
        """Each output entry's fields and record, by the id that it had in the input."""
        found = []
        for key in self.client.keys(f"{prefix}:[a-z]*"):
            for _, fields in [] if key.endswith(b":in") else self.client.xrange(key):
                record = json.loads(fields.pop(b"record"))
                assert key.decode() == f"{prefix}:{record['verdict']}"
                found.append((fields.pop(b"source"), (record, fields)))
        assert len(dict(found)) == len(found)
        return dict(found)

    def judge(self, text):
        (id,) = self.add({"text": text})
        return wait_until(lambda: self.outputs().get(id))[0]
