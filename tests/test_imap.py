"""`run --imap` and `retrain` on a real Dovecot, over TLS."""

import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from imap_server import IS_AVAILABLE, PASSWORD, Dovecot, letter
from support import (
    CLEAN_TEXT,
    POISON,
    ROOT,
    SPAM_TEXT,
    checked,
    flagger,
    records,
    taught,
    wait_until,
    with_fault,
)
from test_parity import MAILS, answers

pytestmark = pytest.mark.skipif(not IS_AVAILABLE, reason="needs dovecot-imapd, and root")

GUIDE = ROOT / "docs/imap.md"
ANN = "ann@example.org"
SERVERS = {
    "modern": "",
    "no MOVE": "imap_capability = IMAP4rev1 UIDPLUS IDLE",
    "bare": "imap_capability = IMAP4rev1",
}
HURRIED = with_fault(
    "from flagger.sources.imap import source\nsource._LOOK_SECONDS = source._POLL_SECONDS = 0.2"
)


@pytest.fixture
def start(monkeypatch, model):
    Path("config.yaml").write_text(f"model: {model}\n")
    started = []

    def dovecot(*arguments, **options):
        started.append(server := Dovecot(*arguments, **options))
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        return server

    yield dovecot
    for server in started:
        server.close()


@pytest.fixture
def server(start):
    return start()


def sort(server, *flags, **options):
    return flagger("run", "--once", "--imap", server.url(), *flags, **options).stderr.decode()


def spam():
    return letter(SPAM_TEXT)


def clean():
    return letter(CLEAN_TEXT)


@pytest.mark.parametrize("kind", SERVERS)
def test_new_spam_is_moved_and_nothing_else_changes(start, daemon, kind):
    server = start(SERVERS[kind])
    old = server.add(spam())
    running = daemon("--imap", server.url(), command=HURRIED)
    unreadable = b"\x1f\x8b\x08 is no mail"
    kept = [server.add(clean(), flags=r"\Answered"), server.add(unreadable)]
    junked = [server.add(spam(), flags=r"\Flagged work"), server.add(spam(), flags=r"\Seen")]
    wait_until(lambda: len(running.events("junked")) == 2)
    assert running.stop() == 0
    assert server.mails() == [(old, set()), (kept[0], {r"\Answered"}), (unreadable, set())]
    assert server.mails("Junk") == [(junked[0], {r"\Flagged", "work"}), (junked[1], {r"\Seen"})]
    assert taught() == []
    stored = b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert PASSWORD.encode() not in stored
    assert not Path("queues").exists()


def test_idle_tells_of_new_mail_and_the_starter_needs_no_config(server, daemon):
    Path("config.yaml").unlink()
    running = daemon("--imap", server.url())
    lottery = (ROOT / "data/samples/mail-lottery-award.eml").read_bytes()
    for count in 1, 2:
        server.add(b"Received: by %d\r\n" % count + lottery)
        wait_until(lambda: server.count("Junk") == count, 20)  # noqa: B023
    assert running.stop() == 0


def test_a_mail_gets_the_verdict_of_check(server, model):
    mails = [server.add(raw) for raw in MAILS]
    events = records(sort(server, "--dry-run", "--imap-backlog"))
    found = [event for event in events if event["event"] == "would route"]
    assert answers(found) == answers(checked(model, *mails))


def test_what_the_owner_marked_as_deleted_is_never_expunged(start):
    server = start(SERVERS["bare"])
    marked, junked = server.add(clean(), flags=r"\Deleted"), server.add(spam())
    for _ in range(2):
        sort(server, "--imap-backlog")
        assert marked in server.holds()
        assert server.mails("Junk") == [(junked, set())]


def test_old_mail_waits_to_be_asked_for_and_a_dry_run_changes_nothing(server):
    old = [server.add(spam(), age=86400), server.add(clean(), age=86400)]
    assert sort(server, "--dry-run", "--imap-backlog").count("would route") == 2
    assert not Path("state/imap").exists()
    sort(server)
    server.client().create("Archive")
    filed = server.add(spam(), "Archive", age=86400)
    server.move(filed, "Archive", "INBOX")
    sort(server)
    assert server.holds() == [*old, filed]
    sort(server, "--imap-backlog")
    assert server.holds("Junk") == [old[0], filed]


@pytest.mark.parametrize("by_copy", [False, True])
def test_the_owners_moves_teach_and_no_others_do(server, by_copy):
    for folder in "Archive", "Trash":
        server.client().create(folder)
    sort(server)
    rescued, filed, binned = (server.add(letter(f"{SPAM_TEXT} {n}")) for n in ("a", "b", "c"))
    missed = server.add(clean())
    server.add(letter(f"{CLEAN_TEXT} by the provider"), "Junk")
    sort(server)
    sort(server)
    assert (server.holds(), taught()) == ([missed], [])

    for raw, *folders in (missed, "INBOX", "Junk"), (rescued, "Junk", "INBOX"):
        server.move(raw, *folders, by_copy=by_copy)
    server.move(filed, "Junk", "Archive", by_copy=by_copy)
    server.move(binned, "Junk", "Trash", by_copy=by_copy)
    sort(server)
    assert sorted(taught()) == [(ANN, "clean"), (ANN, "clean"), (ANN, "spam")]
    server.move(filed, "Archive", "INBOX")
    sort(server)
    assert server.holds() == [rescued, filed]

    server.move(rescued, "INBOX", "Junk", by_copy=by_copy)
    sort(server)
    assert sorted(taught()) == [(ANN, "clean"), (ANN, "spam"), (ANN, "spam")]


def test_each_account_is_a_user_with_its_own_secret(server, daemon, monkeypatch, model):
    monkeypatch.delenv("FLAGGER_IMAP_PASSWORD")
    monkeypatch.delenv("SSL_CERT_FILE")
    Path("ann").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n")
    Path("bob").write_text(PASSWORD)
    trust = f"ca_file: {server.certificate}"
    Path("config.yaml").write_text(
        f"model: {model}\nimap:\n- {{url: '{server.url()}', password_file: ann, {trust}}}\n"
        f"- {{url: '{server.url('bob')}', password_command: cat bob, oauth: true, {trust}}}\n"
    )
    running = daemon(command=HURRIED)
    raw = spam()
    server.add(raw)
    wait_until(lambda: server.count("Junk"))
    server.move(raw, "Junk", "INBOX")
    running.wait_for("learned")
    server.add(raw, login="bob")
    wait_until(lambda: server.count("Junk", "bob"))
    assert (server.holds(), taught()) == ([raw], [(ANN, "clean")])
    assert "method=XOAUTH2" in server.log


def test_a_renumbered_mailbox_is_not_sorted_or_learned_again(server):
    old = server.add(spam(), age=86400)
    sort(server)
    rescued, junked, kept = server.add(spam()), server.add(spam()), server.add(clean())
    sort(server)
    server.move(rescued, "Junk", "INBOX")
    sort(server)
    new = server.add(letter("claim your lottery bonus now winner, urgent cash offer"))
    server.stop()
    for pattern in "dovecot*", ".Junk/dovecot*":
        for file in (server.site / "home" / ANN / "mail").glob(pattern):
            if "uidvalidity" not in file.name:
                file.unlink()
    server.start()
    server.admin("mailbox", "update", "-u", ANN, "--uid-validity", "77", "INBOX")
    server.admin("mailbox", "update", "-u", ANN, "--uid-validity", "78", "Junk")
    sort(server)
    assert sorted(server.holds()) == sorted([old, kept, rescued])
    assert sorted(server.holds("Junk")) == sorted([junked, new])
    assert taught() == [(ANN, "clean")]


def test_it_comes_back_after_the_server_has_gone(server, daemon):
    running = daemon("--imap", server.url())
    server.admin("kick", ANN)
    server.stop()
    time.sleep(1)
    server.start()
    raw = server.add(spam())
    wait_until(lambda: server.holds("Junk") == [raw])
    assert running.stop() == 0


def test_a_mail_that_crashes_flagger_stays_and_the_rest_are_sorted(server):
    mails = [server.add(raw) for raw in (spam(), letter(f"{SPAM_TEXT} poison"), spam())]
    command = ["run", "--once", "--imap", server.url(), "--imap-backlog"]
    wait_until(lambda: not flagger(*command, fault=POISON, code=None).returncode)
    assert (server.holds(), server.holds("Junk")) == ([mails[1]], mails[::2])


def test_faults_in_the_setup_are_named_after_one_try(start, monkeypatch):
    server = start(junk="")
    assert "has no Junk folder" in sort(server, code=2)
    assert "'Unwanted'" in sort(server, "--imap-junk", "Unwanted", code=2)
    server.client().create('"&wqTTONO4ycDVaA-"')  # 스팸편지함
    sort(server)

    said = flagger("run", "--imap", server.url(f"ann:{PASSWORD[:6]}"), code=2).stderr.decode()
    assert "password in an IMAP URL" in said
    assert PASSWORD[:6] not in said
    monkeypatch.setenv("FLAGGER_IMAP_PASSWORD", "mistyped")
    said = flagger("run", "--imap", server.url(), code=2).stderr.decode()
    assert "refused the login" in said
    assert "mistyped" not in said
    assert wait_until(lambda: server.log.count("auth failed")) == 1
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "is not trusted" in sort(server, code=2)
    monkeypatch.delenv("FLAGGER_IMAP_PASSWORD")
    assert "no password" in sort(server, code=2)


def test_retrain_reads_an_account_but_not_flaggers_own_verdicts(server, examples):
    sort(server)
    server.add(spam())
    sort(server)
    for label, text in examples[:80]:
        server.add(letter(text), "Junk" if label == "spam" else "INBOX")
    before = server.mails(), server.mails("Junk")
    Path("config.yaml").unlink()
    said = flagger("retrain", server.url()).stdout.decode()
    assert "Copied 40 mails of INBOX" in said
    assert "Copied 40 mails of Junk" in said
    assert (server.mails(), server.mails("Junk")) == before
    assert [each["verdict"] for each in checked("state/model.npz", spam(), clean())] == [
        "spam",
        "clean",
    ]
    assert b"has no folder 'Old'" in flagger("retrain", f"clean={server.url()}/Old", code=2).stderr
    flagger("retrain", env=os.environ | {"FLAGGER_IMAP_PASSWORD": ""})


def test_a_mailbox_of_100000_mails_is_left_alone(server):
    server.fill((spam() for _ in range(100)), times=1000)
    assert server.count("INBOX") == 100_000
    sort(server)
    raw = server.add(spam())
    sort(server)
    assert (server.count("INBOX"), server.holds("Junk")) == (100_000, [raw])


# Each child dies at a random moment soon after one of its first commands to the server. They are
# forked from one process, since 200 start-ups would take minutes.
KILLED = """
import imaplib, os, random, signal, sys, threading, time
from flagger.cli import main
from flagger.daemon import main as _
from flagger.sources.imap import mailbox
import flagger, imapclient
flagger.load(sys.argv[1]).classify("loads the kernel")
mailbox._SETTLE_SECONDS, mailbox._BATCH_MAILS = 0.05, 3
mailbox.Mailbox.next_mails.__defaults__ = (3,)
send, sys.argv = imaplib.IMAP4.send, ["flagger", *sys.argv[2:]]
kills = 0
while kills < 100:
    left, delay = random.randint(4, 28), random.uniform(0, 0.002)
    def dying(self, data):
        global left
        send(self, data)
        if not (left := left - 1):
            threading.Timer(delay, os.kill, (os.getpid(), 9)).start()
    if not (child := os.fork()):
        imaplib.IMAP4.send = dying
        main()
    assert os.waitpid(child, 0)[1] == signal.SIGKILL, "the mail ran out"
    kills += 1
"""


@pytest.mark.parametrize("kind", ["modern", "no MOVE"])
def test_100_kills_leave_each_mail_in_one_folder_with_its_flags(start, model, kind):
    server, chance = start(SERVERS[kind]), random.Random(0)
    sort(server)
    sent = {"INBOX": [], "Junk": []}
    for _ in range(900):
        flags = set(chance.sample([r"\Seen", r"\Flagged", "work"], chance.randint(0, 2)))
        folder, raw = chance.choice([("INBOX", clean()), ("Junk", spam())])
        sent[folder].append((server.add(raw, flags=" ".join(flags) or None), flags))
    killer = [sys.executable, "-W", "ignore", "-c", KILLED, model]
    said = sort(server, command=killer)
    assert server.count("Junk") > 20
    said += sort(server)
    found = {folder: sorted(server.mails(folder)) for folder in sent}
    # A mail that was in hand at three kills in a row counts as `failed`, and stays.
    blamed = [each for each in found["INBOX"] if each in sent["Junk"]]
    assert len(blamed) <= said.count("the process died")
    assert sorted(found["INBOX"]) == sorted(sent["INBOX"] + blamed)
    assert sorted(found["Junk"] + blamed) == sorted(sent["Junk"])
    assert taught() == []


def test_a_second_daemon_on_one_account_is_refused(server, daemon):
    running = daemon("--imap", server.url())
    assert "already watching" in sort(server, code=2)
    running.send(signal.SIGHUP)
    server.add(spam())
    wait_until(lambda: server.count("Junk"))


def test_the_guides_config_and_the_user_units_work_together(server, daemon):
    flagger("init", "home/.config/flagger")
    config = Path("home/.config/flagger/config.yaml")
    shown = re.search(r"```yaml\n(.*?)  - url: imaps://bob", GUIDE.read_text(), re.DOTALL)[1]
    shown = re.sub(r"imaps://\S+", server.url(), shown)
    config.write_text(config.read_text().replace("imap: []", shown))
    config.with_name("ann.password").write_text(PASSWORD + "\n")
    (_, *run), retrain = (
        re.search("ExecStart=(.*)", (ROOT / "deploy/user" / name).read_text())[1]
        .replace("%h", "home")
        .split()[1:]
        for name in ("flagger-imap.service", "flagger-retrain.service")
    )
    flagger(*retrain)
    running = daemon(*run, command=HURRIED)
    for name in "lottery-award", "trip-photos":
        server.add((ROOT / f"data/samples/mail-{name}.eml").read_bytes())
    running.wait_for("junked")
    server.move(wait_until(server.holds)[0], "INBOX", "Junk")
    running.wait_for("learned")
    flagger(*retrain)
    assert taught("--config", config) == [(ANN, "spam")]
