"""The traffic sample, and what `status` makes of it."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from streams import stream
from support import SPAM_TEXT, flagger, mail, queued, wait_until

SAMPLE = Path("state/traffic.db")


def sql(statement):
    with contextlib.closing(sqlite3.connect(SAMPLE)) as database, database:
        return database.execute(statement).fetchall()


def size():
    with contextlib.suppress(sqlite3.OperationalError):
        return SAMPLE.exists() and sql("SELECT count(*) FROM traffic")[0][0]


def lines(examples):
    return b"".join(b" ".join(raw.split()) + b"\n" for _, raw in examples)


def test_it_holds_no_text_and_forget_erases_from_it():
    flagger("run", "--stdin", stdin=b"zorblat meets quuxley at noon\nsee you at lunch\n")
    assert size() == 2
    for encoding in "utf-8", "utf-32-le":
        assert "zorb".encode(encoding) not in SAMPLE.read_bytes()
    assert SAMPLE.stat().st_mode & 0o007 == 0
    ((features,), _) = sql("SELECT features FROM traffic ORDER BY length(features) DESC")
    flagger("forget", "--text", "zorblat meets quuxley at noon")
    assert size() == 1
    assert features not in SAMPLE.read_bytes()


def test_only_real_traffic_that_the_model_decided_is_sampled():
    flagger("filter", stdin=b"hello\n")
    assert not Path("state").exists()
    flagger("learn", "spam", "--text", "taught")
    Path("a.txt").write_text("checked")
    flagger("check", "a.txt")
    flagger("run", "--stdin", "--dry-run", stdin=b"tried\n")
    flagger("filter", "--format", "log", stdin=b"logged\n")
    flagger("filter", stdin=b"taught\n\n")
    assert not size()
    flagger("filter", stdin=b"filtered\nfiltered\n")
    flagger("filter", "--format", "mail", stdin=mail("passed through"))
    assert size() == 2


def test_a_running_daemon_samples_what_clients_ask(daemon):
    running = daemon("--no-inbox", "--http", "0")
    for count, text in enumerate(["one text", "another text"], 1):
        assert running.http("/v1/check", {"text": text})[0] == 200
        wait_until(lambda count=count: size() == count)


def test_it_is_bounded_and_fair_to_the_whole_stream():
    Path("config.yaml").write_text("traffic_sample: 200")
    first = b"".join(b"see you at lunch in room %d\n" % n for n in range(30_000))
    last = b"".join(b"%s %d\n" % (SPAM_TEXT.encode(), n) for n in range(30_000))
    flagger("run", "--stdin", stdin=first + last)
    assert size() == 200
    assert 60 < len(sql("SELECT 1 FROM traffic WHERE verdict = 'spam'")) < 140


def test_it_expires_and_can_be_switched_off():
    flagger("run", "--stdin", stdin=b"old\n")
    sql("UPDATE traffic SET time = time - 31 * 86400")
    flagger("retrain")
    assert size() == 0
    Path("config.yaml").write_text("traffic_sample: 0")
    flagger("run", "--stdin", stdin=b"new\n")
    assert not SAMPLE.exists()


@pytest.mark.parametrize("command", [["run", "--stdin"], ["retrain"], ["status"]])
def test_a_damaged_sample_stops_nothing_and_is_started_afresh(command):
    SAMPLE.parent.mkdir()
    SAMPLE.write_bytes(b"no database" * 100)
    flagger(*command, stdin=b"one\n")
    flagger("run", "--stdin", stdin=b"two\n")
    assert size() == 1


def test_a_sample_that_cannot_be_written_costs_no_message():
    SAMPLE.mkdir(parents=True)
    assert b"cannot keep the traffic sample" in flagger("run", "--stdin", stdin=b"one\n").stderr
    assert len(queued()) == 1


def test_status_tells_the_last_retrain_and_any_drift():
    def status():
        return json.loads(flagger("status", "--json").stdout)

    assert (status()["retrain"], status()["drift"]) == (None, None)
    flagger("retrain", "missing.csv", code=1)
    assert status()["retrain"]["outcome"] == "failed"
    assert "missing.csv" in status()["retrain"]["reason"]
    flagger("retrain")
    assert b"retrain    unchanged, " in flagger("status").stdout

    flagger("filter", stdin=lines(stream(300, "earlier")))
    sql("UPDATE traffic SET time = time - 3 * 86400")
    flagger("filter", stdin=lines(stream(200, "today")))
    assert status()["drift"]["drifting"] == []
    flagger("filter", stdin=b"".join(b"%s %d\n" % (SPAM_TEXT.encode(), n) for n in range(150)))
    assert "spam" in status()["drift"]["drifting"]
    assert b"in the last day" in flagger("status").stdout
