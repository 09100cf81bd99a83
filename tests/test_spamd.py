import asyncio
import email
import os
import re
import shutil
import stat
import subprocess
import zlib
from pathlib import Path

import aiospamc
import pytest
from support import CLEAN_TEXT, SPAM_TEXT, flagger, mail

SPAM, CLEAN = mail(SPAM_TEXT + "\n"), mail(CLEAN_TEXT + "\n")
BINARY = bytes(range(256)) * 9
needs_spamc = pytest.mark.skipif(not shutil.which("spamc"), reason="needs spamc")


@pytest.fixture
def server(model, daemon):
    return daemon("--model", model, "--spamd", "0")


def spamc(server, *flags, stdin=b""):
    command = ["spamc", "-x", "-d", "127.0.0.1", "-p", str(server.address("spamd")[1]), *flags]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout


def request(command, body, *headers, version="1.5"):
    head = [f"{command} SPAMC/{version}", f"Content-length: {len(body)}", *headers, "", ""]
    return "\r\n".join(head).encode() + body


@needs_spamc
def test_spamc_gets_an_answer_to_each_command(server):
    assert server.address("spamd")[0] == "127.0.0.1"
    assert spamc(server, "-K") == (0, b"SPAMD/1.5 0\n")
    (spam_code, spam_points), (clean_code, clean_points) = (
        spamc(server, "-c", stdin=content) for content in (SPAM, CLEAN)
    )
    assert (spam_code, clean_code) == (1, 0)
    assert float(spam_points.split(b"/")[0]) >= 5 > float(clean_points.split(b"/")[0])
    assert spamc(server, "-y", stdin=SPAM)[1] == b"FLAGGER_SPAM"
    assert b"word: " in spamc(server, "-R", stdin=CLEAN)[1]
    assert b"flagger: spam" in spamc(server, "-r", stdin=SPAM)[1]
    assert spamc(server, "-r", stdin=CLEAN)[1] == b""
    assert spamc(server, "-L", "spam", stdin=SPAM)[0] != 0
    assert b" 69 EX_UNAVAILABLE (TELL is off" in server.exchange("spamd", request("TELL", SPAM))
    assert sorted(os.listdir()) == [server.log.name]


@needs_spamc
@pytest.mark.parametrize("flags", [[], ["--headers"]])
def test_a_processed_mail_has_our_marks_only_and_loses_nothing(server, flags):
    forged = mail(SPAM_TEXT + "\n", "X-Spam-Status: No,\n\tscore=-99", "X-Spam-Flag: NO")
    marked = spamc(server, *flags, stdin=forged)[1]
    parsed = email.message_from_bytes(marked)
    assert parsed.get_all("X-Spam-Flag") == ["YES"]
    (status,) = parsed.get_all("X-Spam-Status")
    assert re.fullmatch(r"Yes, score=\d+\.\d required=5\.0 tests=FLAGGER_SPAM", status)
    assert marked.endswith(SPAM)
    for content in CLEAN, CLEAN.replace(b"\n", b"\r\n"), b"lunch, no header\n\n" + CLEAN:
        marked = spamc(server, *flags, stdin=content)[1]
        assert marked.endswith(content)
        assert b"X-Spam-Status: No, " in marked
        assert b"X-Spam-Flag" not in marked


@needs_spamc
def test_a_failed_mail_passes_marked_as_such(server):
    code, marked = spamc(server, "-E", stdin=BINARY)
    assert (code, marked.endswith(BINARY)) == (0, True)
    assert b"No, score=0.0 required=5.0 tests=FLAGGER_FAILED" in marked


@needs_spamc
def test_a_unix_socket_is_private_and_outlives_a_kill(model, daemon):
    arguments = "--model", model, "--spamd", "./spamd.sock"
    daemon(*arguments).kill()
    running = daemon(*arguments)
    assert b"already in use" in flagger("run", *arguments, code=1).stderr
    assert stat.S_IMODE(os.stat("spamd.sock").st_mode) == 0o660
    assert subprocess.run(["spamc", "-x", "-c", "-U", "spamd.sock"], input=SPAM).returncode == 1
    assert (running.stop(), Path("spamd.sock").exists()) == (0, False)
    Path("spamd.sock").write_text("mine")
    flagger("run", *arguments, code=1)
    assert Path("spamd.sock").read_text() == "mine"


def test_aiospamc_checks_compresses_and_teaches(model, daemon):
    host, port = daemon("--model", model, "--spamd", "0", "--allow-tell").address("spamd")

    def ask(command, *arguments, **options):
        return asyncio.run(command(*arguments, host=host, port=port, **options))

    assert ask(aiospamc.ping).message == "PONG"
    for name in "check", "symbols", "report", "report_if_spam", "process", "headers":
        for content in SPAM, CLEAN:
            spam = ask(getattr(aiospamc, name), content, compress=True).headers.spam
            assert (spam.value, spam.score >= 5, spam.threshold) == (*[content is SPAM] * 2, 5)
    assert ask(aiospamc.headers, SPAM).body.endswith(b"Subject: hello\n\n")
    assert ask(aiospamc.tell, CLEAN, "spam", set_action="local").headers.did_set.local
    assert ask(aiospamc.symbols, CLEAN).body == b"FLAGGER_SPAM,FLAGGER_CORRECTION"
    assert ask(aiospamc.tell, CLEAN, "ham", remove_action="local").headers.did_remove.local
    assert not ask(aiospamc.check, CLEAN).headers.spam.value


def test_exims_version_gets_the_one_header_that_it_parses(server):
    reply = server.exchange("spamd", request("REPORT", mail("대출 " + SPAM_TEXT), version="1.2"))
    assert re.match(rb"SPAMD/1.1 0 EX_OK\r\nSpam: True ; [\d.]+ / 5.0\r\n\r\nflagger: spam", reply)
    assert reply.isascii()


def test_the_rows_of_a_report_add_up_to_its_points_as_postal_reads_them(model, daemon):
    Path("config.yaml").write_text("rules: [{name: '--- 9 X', match: garlic, verdict: flagged}]")
    server = daemon("--model", model, "--spamd", "0")
    expected = {
        SPAM: ["FLAGGER_SPAM"],
        CLEAN: ["FLAGGER_CLEAN"],
        mail("garlic"): ["FLAGGER_FLAGGED", "FLAGGER_RULE"],
        BINARY: ["FLAGGER_FAILED"],
    }
    for content, names in expected.items():
        reply = server.exchange("spamd", request("REPORT", content, version="1.2")).decode()
        lines = re.split(r"(?m)^---.*\n", reply)[-1].splitlines()
        rows = [re.match(r"([- ]?[\d.]+)\s+(\w+)\s+\S", line).groups() for line in lines]
        assert [name for _, name in rows] == names
        assert sum(float(points) for points, _ in rows) == float(re.search("; (.*) /", reply)[1])


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_check_can_be_traced_in_the_log_which_has_none_of_its_text(model, daemon, level):
    Path("config.yaml").write_text(f"log_level: {level}")
    server = daemon("--model", model, "--spamd", "0")
    for content in (
        mail(SPAM_TEXT, "Message-Id:\n <one@example.org>"),
        mail(SPAM_TEXT, f"Message-ID: <{'x' * 9000}>"),
        BINARY,
        CLEAN,
    ):
        server.exchange("spamd", request("CHECK", content, "User: Ann"))
    first, long, failed, *clean = server.events("checked")
    assert (first["message_id"], first["user"]) == ("<one@example.org>", "ann")
    assert (first["client"], first["verdict"], first["score"] > 0.9) == ("127.0.0.1", "spam", True)
    assert len(long["message_id"]) == 250
    assert (failed["verdict"], failed["score"], "error" in failed) == ("failed", None, True)
    assert [event["message_id"] for event in clean] == [None] * (level == "debug")
    assert not re.search("lottery|lunch|hello|sender", server.log.read_text())


def test_the_upper_cut_is_five_points_and_rules_apply(model, daemon):
    score = flagger("check", "--json", "--model", model, "/dev/stdin", stdin=SPAM).stdout
    score = float(re.search(rb'"score":([\d.]+)', score)[1])
    rules = "rules: [{name: r, match: lunch, verdict: flagged}]"
    for margin, expected in (0.99, b"False ; 4.9 /"), (1.01, b"True ; 5.0 /"):
        cut = 1 - (1 - score) * margin
        Path("config.yaml").write_text(
            f"{{spamd: 0, {rules}, thresholds: {{upper: {{spam: {cut:.16f}}}}}}}"
        )
        running = daemon("--model", model)
        assert expected in running.exchange("spamd", request("CHECK", SPAM))
    assert running.exchange("spamd", request("SYMBOLS", CLEAN)).endswith(
        b"True ; 20.0 / 5.0\r\n\r\nFLAGGER_FLAGGED,FLAGGER_RULE"
    )


def test_bad_requests_get_a_protocol_error(server):
    bomb = zlib.compress(bytes(65 << 20))
    for sent, code in [
        (b"POST / HTTP/1.1\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\nno colon\r\n\r\n", 76),
        (b"CHECK SPAMC/1.5\r\n" + b"a" * 300_000, 76),
        (b"CHECK SPAMC/1.5\r\n" + b"a: b\r\n" * 200, 76),
        (request("CHECK", SPAM)[:-5], 76),
        (request("CHECK", SPAM, "Compress: zlib"), 76),
        (request("CHECK", zlib.compress(SPAM)[:-9], "Compress: zlib"), 76),
        (request("CHECK", bomb, "Compress: zlib"), 65),
        (request("CHECK", bytes(65 << 20)), 65),
    ]:
        assert server.exchange("spamd", sent).startswith(b"SPAMD/1.1 %d EX_" % code), sent[:60]
    assert b"Spam: True" in server.exchange("spamd", b"CHECK SPAMC/1.5\r\nNew: x\r\n\r\n" + SPAM)
    assert server.exchange("spamd", b"SKIP SPAMC/1.5\r\n\r\n") == b""
    assert server.events("cannot") == []
