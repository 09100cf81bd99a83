import json
import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
import re2
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLEAN_TEXT,
    FLAGGER,
    SPAM_TEXT,
    checked,
    deliver,
    flagger,
    mail,
    maildir,
    queued,
    records,
    wait_until,
)

from flagger.config import Rule
from flagger.decode.batch import Decoded
from flagger.judge.rules import Rules
from flagger.message import Message
from flagger.model.file import load_model
from flagger.model.metadata import STARTER, read_metadata

LIVE = Path("state/model.npz")


def stored():
    return [
        label
        for (label,) in sqlite3.connect("state/examples.db").execute("SELECT label FROM examples")
    ]


def verdicts(model, *lines, flags=()):
    done = flagger("filter", "--model", model, *flags, stdin="\n".join(lines).encode())
    return [record["verdict"] for record in records(done.stdout)]


def test_one_example_is_kept_once_moved_and_then_erased():
    raw = mail("a confidential xylophone")
    Path("copy.eml").write_bytes(flagger("filter", "--format", "mail", stdin=raw).stdout)
    flagger("learn", "spam", "-", stdin=raw)
    flagger("learn", "SPAM", "copy.eml")
    assert stored() == ["spam"]
    assert b"1 moved" in flagger("learn", "ham", "-", stdin=raw.replace(b"\n", b"\r\n")).stdout
    assert stored() == ["clean"]
    assert os.stat("state/examples.db").st_mode & 0o007 == 0
    flagger("forget", "copy.eml")
    assert stored() == []
    assert not [path for path in Path("state").iterdir() if b"xylophone" in path.read_bytes()]


def test_a_label_covers_near_copies_that_have_enough_content(model):
    flagger("learn", "flagged", "--text", f"{CLEAN_TEXT} 123", "--text", "lunch 1")
    near = f" {CLEAN_TEXT.upper()}   4 5"
    found = verdicts(model, near, f"{CLEAN_TEXT} two more", "lunch 1", "lunch 2")
    assert found == ["flagged", "clean", "flagged", "clean"]


def test_clean_covers_only_that_mail_with_its_sender_and_links(model):
    raw = mail(f"<a href='https://a.example/x'>{SPAM_TEXT}</a>", "Content-Type: text/html")
    flagger("learn", "clean", "-", stdin=raw)
    found = checked(model, raw, raw.replace(b"sender@", b"other@"), raw.replace(b"/x", b"/y"))
    assert [(r["verdict"], "correction" in r) for r in found] == [("clean", True)] + [
        ("spam", False)
    ] * 2


def test_a_running_process_follows_corrections(model):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*FLAGGER, "filter", "--model", model], **pipes) as process:
        found = []
        for change in ["status"], ["learn", "clean"], ["forget"]:
            flagger(*change, *["--text", SPAM_TEXT] * (change != ["status"]))
            process.stdin.write(SPAM_TEXT.encode() + b"\n")
            found.append(json.loads(process.stdout.readline())["verdict"])
    assert found == ["spam", "clean", "spam"]


def test_retrain_builds_on_the_starter_and_forgets_what_was_forgotten():
    examples = {"spam": "zorblat quux discount", "clean": "wibble at the allotment"}
    for label, text in examples.items():
        flagger("learn", label, "--text", text)
    assert b"builds on the starter" in flagger("retrain").stdout
    lines = b"zorblat quux\nWINNER! You have won a cash prize, call now to claim your free reward"
    assert all(r["score"] > 0.5 for r in records(flagger("filter", stdin=lines).stdout))
    flagger("forget", "--text", examples["spam"])
    flagger("retrain")
    assert "zorblat" not in load_model(LIVE).adjustment.dictionary.text()
    flagger("forget", "--text", examples["clean"])
    flagger("retrain")
    assert LIVE.read_bytes() == STARTER.read_bytes()


def test_the_starter_never_outvotes_the_users_own_examples():
    prize = "WINNER! You have won a cash prize, call now to claim your free reward"
    Path("data.csv").write_text(f'label,text\nham,"{prize}"\nspam,thanks see you at lunch\n')
    flagger("retrain", "data.csv")
    assert records(flagger("filter", stdin=prize.encode()).stdout)[0]["verdict"] == "clean"


def test_a_correction_replaces_its_row_in_a_source():
    Path("data.csv").write_text("label,text\nspam,win cash\nspam,see you\nham,at lunch\n")
    flagger("retrain", "data.csv")
    flagger("learn", "clean", "--text", "see you")
    flagger("retrain")
    assert read_metadata(LIVE).examples == {"clean": 2, "spam": 1}


def test_our_own_verdicts_are_no_labels():
    Path("out.jsonl").write_bytes(flagger("filter", stdin=f"{SPAM_TEXT}\nlunch".encode()).stdout)
    assert b"Skipped 2: no label" in flagger("retrain", "out.jsonl", code=1).stdout


def test_a_newer_store_is_refused():
    flagger("learn", "spam", "--text", "x")
    sqlite3.connect("state/examples.db").execute("PRAGMA user_version = 9")
    assert b"newer flagger" in flagger("learn", "spam", "--text", "y", code=1).stderr


RULES = """
rules:
  - {name: staff, field: user.role, match: ^moderator$, verdict: clean}
  - {name: boss, header: from, match: 'boss@example\\.com>?$', verdict: clean}
  - {name: slow, match: '^(a+)+$', verdict: spam}
  - {name: wallets, match: '(?i)seed phrase', verdict: flagged}
"""


def test_the_first_matching_rule_beats_the_model_and_is_named(model):
    Path("config.yaml").write_text(RULES)
    rows = [
        {"text": f"{SPAM_TEXT} seed phrase", "user": {"role": "moderator"}},
        {"text": f"{CLEAN_TEXT} Seed Phrase"},
        {"text": "a" * 100_000 + "!"},
    ]
    lines = "\n".join(map(json.dumps, rows)).encode()
    found = records(flagger("filter", "--format", "jsonl", "--model", model, stdin=lines).stdout)
    found += checked(model, mail(SPAM_TEXT).replace(b"sender@", b"boss@"))
    assert [record.get("rule") for record in found] == ["staff", "wallets", None, "boss"]
    assert [found[n]["verdict"] for n in (0, 1, 3)] == ["clean", "flagged", "clean"]


@pytest.mark.parametrize(
    "rule, message",
    [
        ("{name: a, match: '(a)\\1', verdict: spam}", b"not an RE2 pattern"),
        ("{name: a, match: a, verdict: ../x}", b"its verdict must be"),
        ("{name: a, match: a, verdict: clean, header: X-Spam-Flag}", b"never trusted"),
        ("{name: a}", b"needs name, match, verdict"),
    ],
)
def test_a_bad_rule_is_a_config_error(rule, message):
    Path("config.yaml").write_text(f"rules: [{rule}]")
    assert message in flagger("filter", code=2).stderr


def test_a_dry_run_logs_each_verdict_once_and_touches_nothing(model, daemon):
    box = maildir("inbox")
    deliver(box, "a", mail(SPAM_TEXT))
    running = daemon("--dry-run", "--model", model)
    deliver(box, "b", mail(CLEAN_TEXT))
    wait_until(lambda: len(running.events("would route")) >= 2)
    running.send(signal.SIGTERM)
    assert running.process.wait(30) == 0
    assert [(e["id"], e["verdict"]) for e in running.events("would")] == [
        ("a", "spam"),
        ("b", "clean"),
    ]
    assert (sorted(os.listdir(box / "new")), os.path.exists("queues")) == (["a", "b"], False)


def test_retention_deletes_only_from_the_queue_named(model, daemon):
    Path("config.yaml").write_text("retention: {clean: 1s}")
    box = maildir("inbox")
    deliver(box, "a", mail(SPAM_TEXT))
    deliver(box, "b", mail(CLEAN_TEXT))
    daemon("--model", model).wait_for("expired")
    assert queued() == [Path("queues/spam/new/a")]


@given(
    st.lists(st.text("ab \n", max_size=4), max_size=150),
    st.sampled_from([r"^a$", r"\Aab?\z", r"(?-m)^b", r"\bb\b", r"a\Bb", r"a\sb", "^$", "a|^b"]),
)
def test_a_rule_matches_in_a_batch_just_what_it_matches_alone(texts, pattern):
    decoded = Decoded.of([Message(text.encode()) for text in texts])
    found = Rules([Rule("r", pattern, "spam")]).first_matches(decoded)
    assert list(found) == [row for row, text in enumerate(texts) if re2.search(pattern, text)]


def test_a_corrected_journal_record_is_known_to_a_stream_of_json_lines(model):
    line = json.dumps({"MESSAGE": SPAM_TEXT, "SYSLOG_IDENTIFIER": "sms"})
    Path("one.jsonl").write_text(line)
    flagger("learn", "clean", "one.jsonl")
    assert verdicts(model, line, flags=("--format", "jsonl")) == ["clean"]
