"""The recipes of docs/mail-servers.md in a real Postfix, with spamc and sieve-test."""

import contextlib
import email
import os
import re
import shutil
import smtplib
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import CLEAN_TEXT, ROOT, SPAM_TEXT, delivered, free_port, mail, teach, wait_until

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


def install(site, smtp_port, spamd_port):
    lines = recipe("Postfix")
    for shown, here in ("^smtp ", f"127.0.0.1:{smtp_port} "), ("-p 783 ", f"-p {spamd_port} "):
        lines, count = re.subn(shown, here, lines)
        assert count == 1
    (site / "etc").mkdir()
    shutil.copy("/etc/postfix/postfix-files", site / "etc")
    (site / "etc/main.cf").write_text(
        CONFIG.format(site=site, user=MAIL_USER) + recipe("Postfix", 1)
    )
    (site / "etc/master.cf").write_text(SERVICES + lines)
    for file in (site / "etc").iterdir():
        os.utime(file, (0, 0))  # Postfix waits for a config that was only just written
    subprocess.run(["chmod", "-R", "a+rX,go-w", site], check=True)


class Server:
    def __init__(self, site, client, spamd_port):
        self.site, self.client, self.spamd_port = site, client, spamd_port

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


@pytest.fixture
def postfix():
    with tempfile.TemporaryDirectory() as folder:
        site, smtp_port, spamd_port = Path(folder), free_port(), free_port()
        install(site, smtp_port, spamd_port)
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
                yield Server(site, client, spamd_port)
        finally:
            process.terminate()
            process.wait(60)
            with contextlib.suppress(FileNotFoundError):
                print((site / "postfix.log").read_text())


@pytest.fixture
def server(postfix, daemon, model):
    daemon("--spamd", postfix.spamd_port, "--no-inbox", "--model", model)
    return postfix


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
    wait_until(lambda: "relay=flagger" in (postfix.site / "postfix.log").read_text(), 10)
