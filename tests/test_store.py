"""The file of corrections: its migration, its export, and its locks and damage."""

import base64
import contextlib
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    FLAGGER,
    OLD_LABELS,
    OLD_MESSAGES,
    RELEASED,
    SPAM_TEXT,
    corrected,
    deliver,
    delivered,
    flagger,
    maildir,
    queued,
    records,
    taught,
    teach,
    wait_until,
    with_fault,
)

from flagger.decode.mail import read_message
from flagger.errors import FlaggerError
from flagger.judge.corrections import Corrections
from flagger.message import Message, is_label
from flagger.state import store

STORE = Path("state/examples.db")

# At its last step, with so small a cache that the file has been written to.
DIE_IN_MIGRATION = """
import sqlite3
from flagger.state import database
connect, database._EXAMPLES_VIEW = sqlite3.connect, "SELECT die()"
def deadly(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.execute("PRAGMA cache_size = 1")
    connection.create_function("die", 0, lambda: os.kill(os.getpid(), 9))
    return connection
sqlite3.connect = deadly
"""


@pytest.fixture
def schema_1():
    STORE.parent.mkdir()
    return Path(shutil.copy(RELEASED / "examples-schema-1.db", STORE)).read_bytes()


def sql(statement):
    with contextlib.closing(sqlite3.connect(STORE)) as database, database:
        return database.execute(statement).fetchall()


def test_schema_1_is_migrated_and_gives_the_verdicts_that_it_gave(model, schema_1):
    examples = sql("SELECT * FROM examples")
    # One mail was stored undecoded, as a plain text.
    (undecoded,) = [example for example in examples if example[2] == OLD_MESSAGES[0]]
    mended = read_message(OLD_MESSAGES[0])
    examples[examples.index(undecoded)] = store.key_of(mended), "spam", mended.text, mended.fields
    assert corrected(model, *OLD_MESSAGES, user="ann") == OLD_LABELS
    assert sql("PRAGMA user_version") == [(2,)]
    assert [example[:4] for example in store.read_examples(STORE)] == sorted(examples)
    for raw, words in (OLD_MESSAGES[0], b"by the sea"), (OLD_MESSAGES[1], b"pay the fee"):
        assert b"Forgot 1" in flagger("forget", "-", stdin=raw).stdout
        assert words not in STORE.read_bytes()


def test_a_migration_that_is_killed_loses_nothing(model, schema_1):
    flagger("corrections", command=with_fault(DIE_IN_MIGRATION), code=-9)
    assert corrected(model, *OLD_MESSAGES) == OLD_LABELS


def test_a_reader_that_may_not_write_gets_the_old_corrections(model, schema_1):
    STORE.chmod(0o440)
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("needs setpriv to take root's right to write")
    command = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0) + FLAGGER
    done = flagger("filter", "--model", model, stdin=b"code 1234", command=command)
    assert (records(done.stdout)[0]["correction"], done.stderr) == (True, b"")
    assert len(taught(command=command)) == 6
    refusal = flagger("learn", "spam", "--text", "x", command=command, code=1).stderr
    assert b"access to the file" in refusal
    assert STORE.read_bytes() == schema_1


def test_training_decodes_the_raw_mail_afresh():
    raw = delivered(SPAM_TEXT)
    Path("box").write_bytes(b"From a@b.example Mon Jan  1 10:00:00 2024\n" + raw)
    flagger("learn", "spam", "box")
    sql("UPDATE messages SET text = x'', fields = x''")
    (example,) = store.read_examples(STORE)
    assert (example.text, example.fields) == read_message(raw)[:2]


def test_the_listing_is_harmless_and_the_export_restores_everything(model, schema_1):
    raw = delivered(f"\x1b[2J \u202e {CLEAN_TEXT}") + b"\xff"
    teach("clean", raw, "ann")
    listing = flagger("corrections").stdout.decode().splitlines()
    assert len(listing) == 7 and all(map(str.isprintable, listing))
    assert listing[0].split()[2:5] == ["spam", "(everyone)", "desk@parcels.example:"]
    assert flagger("corrections", "--user", "Ann").stdout.decode().splitlines() == listing[-1:]
    export = flagger("corrections", "--json").stdout
    assert export.isascii() and base64.b64decode(records(export)[-1]["raw"]) == raw
    STORE.unlink()
    bad = export + export.replace(b'"abuse"', b'"../x"')
    assert b":11: not from" in flagger("corrections", "--import", "-", stdin=bad, code=1).stderr
    assert taught() == []
    assert b"Imported 7; 0" in flagger("corrections", "--import", "-", stdin=export).stdout
    assert flagger("corrections", "--json").stdout == export
    assert corrected(model, *OLD_MESSAGES) == OLD_LABELS
    assert corrected(model, delivered("later"), user="ann") == ["clean"]
    flagger("forget", "-", stdin=raw)
    assert b"Imported 0; 7" in flagger("corrections", "--import", "-", stdin=export).stdout


def test_checks_go_on_while_the_file_is_locked_and_the_correction_comes_after(model, daemon):
    def verdict(text):
        return server.http("/v1/check", {"text": text})[1]["verdict"]

    teach("clean", SPAM_TEXT.encode())
    server = daemon("--model", model, "--http", "0")
    server.send(signal.SIGSTOP)
    teach("abuse", CLEAN_TEXT.encode())
    # Only the lock's end tells the daemon to look again: the file does not change.
    with contextlib.closing(sqlite3.connect(STORE)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        server.send(signal.SIGCONT)
        assert (verdict(SPAM_TEXT), verdict(CLEAN_TEXT)) == ("clean", "clean")
        assert "is locked" in server.wait_for("examples refused")[0]["error"]
        server.send(signal.SIGHUP)
        server.wait_for("reloaded")
        assert verdict(SPAM_TEXT) == "clean"
        done = flagger("filter", "--format", "mail", "--model", model, stdin=delivered(SPAM_TEXT))
        assert b"Verdict: spam" in done.stdout and b"is locked" in done.stderr
    assert verdict(CLEAN_TEXT) == "abuse"
    assert len(server.events("examples refused")) == 1


def test_mail_flows_while_the_file_is_damaged_and_the_remedy_works(model, daemon):
    teach("abuse", delivered(CLEAN_TEXT))
    backup = STORE.read_bytes()
    STORE.write_bytes(b"not a database" * 100)
    for command in ["filter"], ["filter", "--format", "mail"], ["check", "/dev/stdin"]:
        done = flagger(*command, "--model", model, stdin=SPAM_TEXT.encode())
        assert b"spam" in done.stdout and b"restore it from a backup" in done.stderr
    assert b"move it away" in flagger("learn", "spam", "--text", "x", code=1).stderr
    box = maildir("inbox")
    running = daemon("--model", model, "--http", "0")
    deliver(box, "a", delivered(CLEAN_TEXT))
    assert wait_until(queued) == [Path("queues/clean/new/a")]
    (complaint,) = running.events("examples refused")
    assert "restore it from a backup" in complaint["error"]
    STORE.write_bytes(backup)
    assert running.http("/v1/check", delivered(CLEAN_TEXT))[1]["verdict"] == "abuse"
    deliver(box, "b", delivered(CLEAN_TEXT))
    assert wait_until(lambda: queued(verdict="abuse")) == [Path("queues/abuse/new/b")]


def test_any_damage_is_an_error_that_a_daemon_outlives():
    store.learn(STORE, "spam", [Message(b"text %d" % n) for n in range(40)])
    whole, choose, refused = STORE.read_bytes(), random.Random(0), 0
    places = [place for place, byte in enumerate(whole) if byte]
    for _ in range(1500):
        broken = bytearray(whole)
        broken[choose.choice(places)] = choose.randrange(256)
        STORE.write_bytes(broken)
        try:
            assert all(map(is_label, Corrections().updated(STORE, 0).labels))
        except FlaggerError:
            refused += 1
    assert refused


def test_an_update_reads_only_the_rows_that_changed():
    store.learn(STORE, "first", [Message(b"one")])
    before = Corrections().updated(STORE, 0)
    sql("UPDATE corrections SET label = 'unnoticed'")
    store.learn(STORE, "second", [Message(b"two")])
    assert before.updated(STORE, 0).labels == ["first", "second"]
    assert Corrections().updated(STORE, 0).labels == ["second", "unnoticed"]


def test_a_running_process_follows_a_file_that_is_restored_or_removed(model):
    def verdicts():
        process.stdin.write(b"one\ntwo\n")
        found = [json.loads(process.stdout.readline()) for _ in range(2)]
        return [record["verdict"] for record in found if "correction" in record]

    teach("first", b"one")
    backup = STORE.read_bytes()
    teach("second", b"one")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*FLAGGER, "filter", "--model", model], **pipes) as process:
        assert verdicts() == ["second"]
        process.send_signal(signal.SIGSTOP)
        STORE.write_bytes(backup)
        teach("third", b"two")
        process.send_signal(signal.SIGCONT)
        assert verdicts() == ["first", "third"]
        STORE.unlink()
        assert verdicts() == []
