"""The recipes of docs/mail-servers.md in a real Postfix, with the milter, spamc and sieve-test."""

import contextlib
import email
import os
import re
import shutil
import signal
import smtplib
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    ROOT,
    SPAM_TEXT,
    checked,
    delivered,
    free_port,
    mail,
    teach,
    wait_until,
)
from test_parity import MAILS

MAIL_USER = 4244
MASTER = Path("/usr/lib/postfix/sbin/master")

pytestmark = [
    pytest.mark.skipif(
        not (MASTER.exists() and Path("/usr/bin/spamc").exists()), reason="needs postfix and spamc"
    ),
    pytest.mark.skipif(
        os.geteuid() != 0 or subprocess.run(["unshare", "-m", "true"]).returncode != 0,
        reason="needs root and mount namespaces",
    ),
]

CONFIG = """
compatibility_level = 3.6
queue_directory = {site}/queue
data_directory = {site}/data
maillog_file = {site}/postfix.log
maillog_file_prefixes = {site}
myhostname = mail.example.org
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
mydestination =
recipient_delimiter = +
allow_min_user = yes
alias_maps =
default_transport = error
relay_transport = error
local_transport = error
virtual_mailbox_domains = example.org
virtual_mailbox_base = {site}/home
virtual_mailbox_maps = static:Maildir/
virtual_uid_maps = static:{user}
virtual_gid_maps = static:{user}
transport_maps = inline:{{lmtp@example.org=lmtp:unix:{site}/home/lmtp}}
"""

# There is no SMTP client among these, so no mail can leave.
SERVICES = """
pickup   unix       n - n 60  1 pickup
cleanup  unix       n - n -   0 cleanup
qmgr     unix       n - n 300 1 qmgr
rewrite  unix       - - n -   - trivial-rewrite
bounce   unix       - - n -   0 bounce
defer    unix       - - n -   0 bounce
proxymap unix       - - n -   - proxymap
error    unix       - - n -   - error
virtual  unix       - n n -   - virtual
lmtp     unix       - - n -   - lmtp
postlog  unix-dgram n - n -   1 postlogd
"""

# sendmail trusts only the default config folder, so a private mount namespace shows ours there.
START = f"""
mount --bind etc /etc/postfix
mkdir queue
install -d -o {MAIL_USER} -g {MAIL_USER} home
/usr/sbin/postfix check
exec {MASTER} -d
"""


def recipe(heading, number=0):
    page = (ROOT / "docs/mail-servers.md").read_text()
    return re.findall(r"```\w+\n(.*?)```", page.split(f"\n## {heading}\n")[1], re.DOTALL)[number]


def install(site, smtp_port, port, way):
    heading = "Postfix" if way == "milter" else "Postfix with spamc"
    lines = re.sub("^smtp ", f"127.0.0.1:{smtp_port} ", recipe(heading))
    if way == "socket":
        lines = lines.replace("-d 127.0.0.1 -p 783", f"-U {site}/spamd.sock")
        lines = lines.replace("user=nobody", "user=nobody:mail")
    lines = lines.replace("-p 783 ", f"-p {port} ")
    settings = recipe(heading, 1).replace(":7830", f":{port}")
    assert f"{site}/spamd.sock" in lines or str(port) in lines + settings
    (site / "etc").mkdir()
    shutil.copy("/etc/postfix/postfix-files", site / "etc")
    (site / "etc/main.cf").write_text(CONFIG.format(site=site, user=MAIL_USER) + settings)
    (site / "etc/master.cf").write_text(SERVICES + lines)
    for file in (site / "etc").iterdir():
        os.utime(file, (0, 0))  # Postfix waits for a config that was only just written
    subprocess.run(["chmod", "-R", "a+rX,go-w", site], check=True)


class Server:
    def __init__(self, site, client, port, way):
        self.site, self.client, self.port, self.way = site, client, port, way

    def reconnect(self):
        """A session that began before flagger did has given up on the milter."""
        address = self.client.sock.getpeername()
        self.client.quit()
        self.client.connect(*address)

    def log(self):
        return (self.site / "postfix.log").read_text()

    def deliver(self, content, sender="sender@example.com"):
        self.client.sendmail(sender, "ann@example.org", content.replace(b"\n", b"\r\n"))
        (file,) = wait_until(lambda: list(self.site.glob("home/Maildir/new/*")), 30)
        return email.message_from_bytes(file.replace(self.site / "last.eml").read_bytes())

    def folder_of_last(self):
        (self.site / "junk.sieve").write_text(recipe("Dovecot Sieve"))
        (self.site / "dovecot.conf").write_text(
            f"mail_uid = {MAIL_USER}\nmail_gid = {MAIL_USER}\n"
            f"mail_location = maildir:{self.site}/home/Maildir\n"
        )
        command = ["sieve-test", "-c", "dovecot.conf", "junk.sieve", "last.eml"]
        home = {"HOME": str(self.site / "home")}
        output = subprocess.check_output(command, cwd=self.site, env=os.environ | home, text=True)
        (folder,) = re.findall(r"store message in folder: (\w+)", output)
        return folder


def ways(*names):
    return pytest.mark.parametrize("postfix", names, indirect=True)


@pytest.fixture(params=["milter", "spamc"])
def postfix(request):
    with tempfile.TemporaryDirectory() as folder:
        site, smtp_port, port = Path(folder), free_port(), free_port()
        install(site, smtp_port, port, request.param)
        # On SIGTERM the master ends its whole process group, so it gets one of its own.
        process = subprocess.Popen(
            ["unshare", "-m", "sh", "-ec", START], cwd=site, umask=0o022, start_new_session=True
        )

        def connect():
            assert process.poll() is None, "Postfix did not start"
            with contextlib.suppress(ConnectionRefusedError):
                return smtplib.SMTP("127.0.0.1", smtp_port, "client.example.com", timeout=60)

        try:
            with wait_until(connect) as client:
                yield Server(site, client, port, request.param)
        finally:
            process.terminate()
            process.wait(60)
            with contextlib.suppress(FileNotFoundError):
                print((site / "postfix.log").read_text())


@pytest.fixture
def server(postfix, daemon, model):
    address = postfix.site / "spamd.sock" if postfix.way == "socket" else postfix.port
    door = "--milter" if postfix.way == "milter" else "--spamd"
    postfix.daemon = daemon(door, address, "--no-inbox", "--model", model)
    if postfix.way == "socket":
        shutil.chown(address, group="mail")
    postfix.reconnect()
    return postfix


@ways("milter", "spamc", "socket")
def test_mail_is_marked_and_otherwise_unchanged(server):
    body = f"{SPAM_TEXT}\n.\n..\nFrom here \n\n당첨\n\n".encode()
    spam = server.deliver(mail(body, "Content-Type: text/plain; charset=utf-8"))
    assert spam.get_all("X-Spam-Flag") == ["YES"]
    assert spam["X-Spam-Status"].startswith("Yes, score=")
    assert spam.get_all("Return-Path") == ["<sender@example.com>"]
    assert spam.get_payload(decode=True) == body

    clean = server.deliver(mail(CLEAN_TEXT), sender="")
    assert "X-Spam-Flag" not in clean
    assert clean["X-Spam-Status"].startswith("No, score=")
    assert clean.get_all("Return-Path") == ["<>"]

    forged = server.deliver(mail(CLEAN_TEXT, "x-spam-flag: YES", "X-Spam-Status: Yes,\n score=9"))
    assert "X-Spam-Flag" not in forged
    assert forged.get_all("X-Spam-Status") == [clean["X-Spam-Status"]]

    body = f"{SPAM_TEXT}\n".encode() * 10_000  # more than spamc sends without -s
    large = server.deliver(mail(body))
    assert large["X-Spam-Flag"] == "YES"
    assert large.get_payload(decode=True) == body


@pytest.mark.skipif(not shutil.which("sieve-test"), reason="needs dovecot-sieve")
def test_the_sieve_rule_files_marked_spam(server):
    for text, folder in (SPAM_TEXT, "Junk"), (CLEAN_TEXT, "INBOX"):
        server.deliver(mail(text))
        assert server.folder_of_last() == folder


@ways("spamc")
def test_each_recipient_of_one_mail_gets_their_own_corrections(server):
    def issue(number):
        return delivered(f"{SPAM_TEXT} {number}", envelope=None)

    def arrived():
        files = list(server.site.glob("home/Maildir/new/*"))
        return len(files) == len(flags) and [
            email.message_from_bytes(f.read_bytes()) for f in files
        ]

    assert server.deliver(issue("one"), "bounce@shop.example")["X-Spam-Flag"] == "YES"
    for login in "ann", "cy@example.org":
        teach("clean", (server.site / "last.eml").read_bytes(), login)
    flags = {"Ann+news": None, "bob": "YES", "cy": None, "-c": "YES", "$x`id`": "YES"}
    recipients = [f"{name}@example.org" for name in flags]
    server.client.sendmail("bounce@shop.example", recipients, issue("two").replace(b"\n", b"\r\n"))
    found = {each["X-Original-To"]: each["X-Spam-Flag"] for each in wait_until(arrived, 30)}
    assert found == dict(zip(recipients, flags.values(), strict=True))
    for file in server.site.glob("home/Maildir/new/*"):
        file.unlink()
    assert server.deliver(issue("three"), "bounce@evil.example")["X-Spam-Flag"] == "YES"


def test_while_flagger_is_down_mail_arrives_as_it_was_sent(postfix):
    body = f"{SPAM_TEXT}\n.\nthe end\n"
    arrived = postfix.deliver(mail(body, "X-Spam-Flag: NO"))
    assert [item for item in arrived.items() if item[0].startswith("X-")] == [
        ("X-Original-To", "ann@example.org"),
        ("X-Spam-Flag", "NO"),
    ]
    assert arrived.get_payload() == body
    tried = "connect to Milter service" if postfix.way == "milter" else "relay=flagger"
    wait_until(lambda: tried in postfix.log(), 10)


def test_a_raw_korean_subject_reaches_an_lmtp_server_without_smtputf8(server):
    socket = server.site / "home/lmtp"
    sink = subprocess.Popen(["/usr/sbin/smtp-sink", "-u", "nobody", "-L", f"unix:{socket}", "5"])
    try:
        wait_until(socket.exists)
        socket.chmod(0o666)
        raw = mail(CLEAN_TEXT, subject="회의 자료").replace(b"\n", b"\r\n")
        server.client.sendmail("sender@example.com", "lmtp@example.org", raw)
        assert wait_until(lambda: re.findall(r"/lmtp\[.*status=(\w+)", server.log())) == ["sent"]
    finally:
        sink.kill()
        sink.wait()


@ways("milter")
def test_the_milter_gives_the_verdict_of_check(server, model):
    forged = ["X-Spam-Flag: NO", "X-Flagger-Verdict: clean", "x-spam-flag:\n NO"]
    for raw in [*MAILS[:2], *MAILS[3:], mail(SPAM_TEXT, *forged)]:
        arrived = server.deliver(raw.replace(b"\r\n", b"\n"))
        (record,) = checked(model, (server.site / "last.eml").read_bytes())
        assert arrived.get_all("X-Flagger-Verdict") == [record["verdict"]]
        assert float(arrived["X-Flagger-Score"]) == pytest.approx(record["score"], abs=1e-4)
    assert arrived.get_all("X-Spam-Flag") == ["YES"]


@ways("milter")
def test_the_milter_applies_a_single_recipients_corrections(server):
    first, second = (delivered(f"{SPAM_TEXT} {n}", envelope=None) for n in ("one", "two"))
    assert server.deliver(first, "bounce@shop.example")["X-Spam-Flag"] == "YES"
    teach("clean", (server.site / "last.eml").read_bytes(), "ann@example.org")
    assert "X-Spam-Flag" not in server.deliver(second, "bounce@shop.example")
    assert server.deliver(second, "bounce@evil.example")["X-Spam-Flag"] == "YES"


@ways("milter")
def test_the_milter_holds_or_rejects_when_told_to(postfix, daemon, model):
    Path("config.yaml").write_text(f"milter: {postfix.port}\nmilter_hold: 0.9\nmodel: {model}")
    running = daemon()
    postfix.reconnect()
    spam = mail(SPAM_TEXT).replace(b"\n", b"\r\n")
    postfix.client.sendmail("sender@example.com", "ann@example.org", spam)
    assert len(list(postfix.site.glob("queue/hold/*"))) == 1

    Path("config.yaml").write_text(Path("config.yaml").read_text() + "\nmilter_reject: 0.9")
    running.send(signal.SIGHUP)
    running.wait_for("reloaded")
    with pytest.raises(smtplib.SMTPDataError, match=r"550.*5\.7\.1"):
        postfix.client.sendmail("sender@example.com", "ann@example.org", spam)
    assert postfix.deliver(mail(CLEAN_TEXT))["X-Flagger-Verdict"] == "clean"


@ways("milter")
def test_the_milter_hangs_up_on_other_protocols_and_goes_on(server):
    for request in b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2O\0", b"\0\0\0\1?", bytes(5):
        with contextlib.suppress(ConnectionResetError):
            assert server.daemon.exchange("milter", request, close=False) == b""
    assert len(server.daemon.events("closed a milter connection")) == 4
    assert server.deliver(mail(SPAM_TEXT))["X-Spam-Flag"] == "YES"
