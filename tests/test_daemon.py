import gzip
import json
import mailbox
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    ROOT,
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

SPAM = mail(SPAM_TEXT)


def swap_in(model, live="live.npz"):
    shutil.copy(model, "next.npz")
    os.replace("next.npz", live)


def test_a_maildir_file_keeps_its_bytes_name_and_time(model, queues):
    box, name = maildir("inbox"), "1700000000.M1.host,S=99:2,F"
    deliver(box, name, SPAM)
    os.utime(box / "new" / name, (1e9, 1e9))
    for folder in "tmp", "cur":
        (box / folder / "other").write_bytes(SPAM)
    done = flagger("run", "--once", "--model", model, "--queues", queues)
    (entry,) = queued(queues)
    assert (entry, entry.read_bytes()) == (queues / "spam/new" / name, SPAM)
    assert entry.stat().st_mtime == 1e9
    assert len(list(box.rglob("other"))) == 2
    assert queues.stat().st_mode & 0o007 == 0
    (logged,) = records((queues / "verdicts.log").read_bytes())
    assert (logged["verdict"], logged["path"]) == ("spam", str(entry))
    event = records(done.stderr)[-1]
    assert (event["id"], event["model"]) == (name, logged["model"])
    assert b"viagra" not in done.stderr


@pytest.mark.parametrize("name", ["same.eml", "n" * 255, os.fsdecode(b"caf\xe9\n")], ids=len)
def test_files_of_one_name_are_all_kept_even_once_claimed(model, queues, name):
    box = maildir("inbox")
    for number in range(3):
        deliver(box, name, SPAM + b" %d" % number)
        flagger("run", "--once", "--model", model, "--queues", queues)
        if number == 1:
            for entry in queued(queues):
                entry.rename(queues / "spam/cur" / entry.name)
    entries = list(queues.glob("spam/*/*"))
    assert len({entry.name for entry in entries}) == len({e.read_bytes() for e in entries}) == 3


def test_a_slowly_written_file_gets_one_verdict_on_all_of_it(model, daemon):
    Path("config.yaml").write_text("settle: 2")
    daemon("--model", model)
    for ignored in ".hidden", "a.tmp", "b.part":
        Path("inbox", ignored).write_bytes(SPAM)
    for word in SPAM_TEXT.split():
        with open("inbox/slow", "a") as file:
            file.write(word + " ")
        time.sleep(0.25)
    assert [entry.read_text() for entry in wait_until(queued)] == [SPAM_TEXT + " "]
    assert {".hidden", "a.tmp", "b.part"} <= set(os.listdir("inbox"))


def test_what_is_no_regular_file_is_left_and_reported_once(model, daemon):
    box = maildir("inbox")
    Path("secret").write_text("secret")
    (box / "new/link").symlink_to(Path("secret").absolute())
    os.mkfifo(box / "new/fifo")
    running = daemon("--model", model)
    for number in range(3):
        deliver(box, str(number), SPAM)
        wait_until(lambda: len(queued()) == number + 1)  # noqa: B023
    assert sorted(event["id"] for event in running.events("left in")) == ["fifo", "link"]


def test_a_discarded_verdict_leaves_nothing(model):
    Path("config.yaml").write_text("discard: [clean]")
    box = maildir("inbox")
    deliver(box, "a", mail(CLEAN_TEXT))
    deliver(box, "b.jsonl", f'"{CLEAN_TEXT}"\n"{SPAM_TEXT}"\n'.encode())
    flagger("run", "--once", "--model", model)
    assert queued() == [Path("queues/spam/new/b.jsonl")]
    (logged,) = records(Path("queues/verdicts.log").read_bytes())
    assert (logged["path"], logged["discarded"]) == ("a", True)
    assert os.listdir("inbox/new") == []


def test_an_inbox_that_is_deleted_and_made_again_is_still_served(model, daemon):
    maildir("inbox")
    running = daemon("--model", model)
    shutil.rmtree("inbox")
    running.wait_for("cannot deliver")
    deliver(maildir("inbox"), "a", SPAM)
    assert wait_until(queued) == [Path("queues/spam/new/a")]


def test_a_second_daemon_on_one_inbox_refuses(daemon):
    daemon()
    assert b"already watching" in flagger("run", "--queues", "other", code=1).stderr


def test_a_queue_cannot_be_its_own_inbox():
    assert b"also where" in flagger("run", "--inbox", "queues/unsure", code=2).stderr


def test_a_new_model_is_picked_up_and_a_damaged_one_is_not(models, daemon):
    box = maildir("inbox")
    swap_in(models[0])
    running = daemon("--model", "live.npz")
    Path("live.npz").write_bytes(b"damaged")
    running.wait_for("model refused")
    deliver(box, "a", SPAM)
    wait_until(lambda: queued(verdict="spam"))
    swap_in(models[1])
    running.wait_for("new model")
    deliver(box, "b", SPAM)
    assert wait_until(lambda: queued(verdict="clean")) == [Path("queues/clean/new/b")]


def test_sighup_applies_a_good_config_and_refuses_a_bad_one(model, daemon):
    box = maildir("inbox")
    running = daemon("--model", model)
    Path("config.yaml").write_text("queus: moved")
    running.send(signal.SIGHUP)
    assert "queus" in running.wait_for("reload refused")[0]["error"]
    Path("config.yaml").write_text("queues: moved")
    running.send(signal.SIGHUP)
    running.wait_for("reloaded")
    deliver(box, "a", SPAM)
    assert wait_until(lambda: queued("moved"))
    assert running.stop() == 0


def test_sigterm_loses_nothing_that_was_read_from_stdin(model, daemon):
    running = daemon("--stdin", "--model", model, stdin=subprocess.PIPE, bufsize=0)
    running.process.stdin.write(b"whole line\nhalf a")
    wait_until(queued)
    assert running.stop() == 0
    found = [r["message"] for entry in queued() for r in records(entry.read_bytes())]
    assert sorted(found) == ["half a", "whole line"]


def test_systemd_hears_ready_before_the_drain_then_pings_and_reloads(model, daemon):
    box = maildir("inbox")
    for number in range(20_000):
        (box / "new" / str(number)).write_bytes(SPAM)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notify")
        listener.settimeout(90)
        environment = os.environ | {"NOTIFY_SOCKET": "notify", "WATCHDOG_USEC": "100000"}
        running = daemon("--model", model, ready=False, env=environment)

        def hear(state):
            while not listener.recv(100).startswith(state):
                pass

        assert listener.recv(100) == b"READY=1"
        hear(b"WATCHDOG=1")
        assert os.listdir(box / "new")
        running.send(signal.SIGHUP)
        hear(b"RELOADING=1\nMONOTONIC_USEC=")
        hear(b"READY=1")
        running.send(signal.SIGTERM)
        hear(b"STOPPING=1")
    assert running.process.wait(60) == 0
    assert len(queued()) + len(os.listdir(box / "new")) == 20_000


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_units_are_valid_and_locked_down():
    for unit in ROOT.glob("deploy/flagger*"):
        Path(unit.name).write_text(
            unit.read_text().replace("/opt/flagger/bin/flagger", "/bin/true")
        )
    units = sorted(f"./{path}" for path in Path().glob("flagger*"))
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", *units]
    assert subprocess.run(verify, capture_output=True, check=True).stderr == b""
    for unit in (unit for unit in units if unit.endswith(".service")):
        security = ["systemd-analyze", "security", "--offline=true", "--threshold=20", unit]
        assert subprocess.run(security, capture_output=True).returncode == 0


@pytest.mark.parametrize("flags", [":2,S", ":2,FRab"])
def test_a_name_that_a_maildir_reader_has_claimed_is_not_used_again(model, daemon, flags):
    box = maildir("inbox")
    daemon("--model", model)
    deliver(box, "name", SPAM)
    wait_until(queued)[0].rename("queues/spam/cur/name" + flags)
    deliver(box, "name", SPAM + b" again")
    wait_until(queued)
    assert len(mailbox.Maildir("queues/spam", create=False)) == 2


def test_status_and_metrics_count_messages_and_not_files(model, daemon):
    flagger("run", "--stdin", "--model", model, stdin=f"{SPAM_TEXT}\n".encode() * 300)
    Path("queues/spam/new/one").write_bytes(SPAM)
    deliver(maildir("inbox"), "waiting.jsonl", b'"a"\n"b"')
    status = json.loads(flagger("status", "--json").stdout)
    assert (status["queues"]["spam"]["depth"], status["inbox"]["depth"]) == (301, 2)
    server = daemon("--model", model, "--http", "0", "--no-inbox")
    for _ in range(2):
        assert 'flagger_queue_depth{queue="spam"} 301.0' in server.http("/metrics")[1]


@pytest.mark.parametrize(
    "setting, meant",
    [
        ("discard: [claen]", "Did you mean clean?"),
        ("discard: [ham]", "Did you mean clean?"),
        ("retention: {Spam: 7d}", "Did you mean spam?"),
        ("thresholds: {upper: {spm: 0.9}}", "Did you mean spam?"),
        ("thresholds: {upper: {unsure: 0.9}}", "none of flagged, spam"),
    ],
)
def test_a_misspelt_verdict_in_the_config_is_named(setting, meant):
    Path("config.yaml").write_text(setting)
    for command in "run", "status":
        assert meant in flagger(command, code=2).stderr.decode()


def test_a_label_that_is_still_to_be_taught_is_named_and_stops_nothing():
    Path("config.yaml").write_text("retention: {scam: 7d, flagged: 7d}")
    (warning,) = flagger("filter").stderr.splitlines()
    assert b"'scam'" in warning


def test_an_mbox_and_a_table_in_the_inbox_keep_every_mail_and_cell(model):
    box, mails = maildir("inbox"), [mail(SPAM_TEXT + "\n"), mail(CLEAN_TEXT + "\n")]
    separator = b"From sender@example.com Mon Jan  4 10:00:00 2027\n"
    deliver(box, "a.mbox", b"\n".join(separator + each for each in mails))
    deliver(box, "n" * 251 + ".csv", f"id,room,text\n7,lobby,{SPAM_TEXT}\n".encode())
    packed = gzip.compress(b"".join(b"%s %d\n" % (SPAM_TEXT.encode(), n) for n in range(50_000)))
    deliver(box, "cut.log.gz", packed[:-500])
    previewed = records(flagger("run", "--once", "--dry-run", "--model", model).stderr)
    assert {"a.mbox:1", "a.mbox:2", "cut.log.gz"} <= {event.get("id") for event in previewed}
    flagger("run", "--once", "--model", model)
    clean, failed, spam, rows = queued()
    assert (clean.name, spam.name) == ("a.mbox.2.eml", "a.mbox.1.eml")
    assert [each.read_bytes().removeprefix(separator) for each in (spam, clean)] == mails
    assert records(rows.read_bytes())[0]["message"] == {
        "id": "7",
        "room": "lobby",
        "text": SPAM_TEXT,
    }
    assert (failed, failed.read_bytes()) == (Path("queues/failed/new/cut.log.gz"), packed[:-500])


STUCK = """
import time
from flagger.daemon import service
from flagger.sinks import delivery
service.STALLED_SECONDS = 0.2
deliver = delivery.deliver_files
def stuck(*arguments):
    while not os.path.exists("go on"):
        time.sleep(0.01)
    deliver(*arguments)
delivery.deliver_files = stuck
"""


def test_a_daemon_that_is_stuck_on_a_batch_is_not_ready(model, daemon):
    box = maildir("inbox")
    running = daemon("--model", model, "--http", "0", command=with_fault(STUCK))
    deliver(box, "a", SPAM)
    wait_until(lambda: running.http("/readyz") == (503, {"error": "stuck on a batch"}))
    Path("go on").touch()
    wait_until(lambda: queued() and running.http("/readyz")[0] == 200)
