"""A real Dovecot over TLS, and what a mail client would do with it."""

import contextlib
import imaplib
import itertools
import os
import re
import shutil
import ssl
import subprocess
import tempfile
import time
from pathlib import Path

from support import free_port, wait_until

MAIL_USER = 4244
PASSWORD = "s3cret with blanks"
IS_AVAILABLE = Path("/usr/lib/dovecot/imap").exists() and os.geteuid() == 0

CONFIG = """
base_dir = {site}/run
state_dir = {site}/run
log_path = {site}/dovecot.log
protocols = imap
listen = 127.0.0.1
ssl = required
ssl_cert = <{site}/cert.pem
ssl_key = <{site}/key.pem
auth_username_chars =
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
mail_location = {storage}:~/mail
mail_fsync = never
mail_max_userip_connections = 100
namespace inbox {{
  inbox = yes
  separator = /
  {junk}
}}
passdb {{
  driver = passwd-file
  args = {site}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={user} home={site}/home/%u
}}
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = 0
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
{settings}
"""
JUNK = "mailbox Junk {\n auto = create\n special_use = \\Junk\n }"
LOGINS = "ann@example.org", "bob"

_numbers = itertools.count()


def letter(text):
    """A mail that no other equals."""
    number = next(_numbers)
    head = f"From: s{number}@shop{number}.example\nMessage-ID: <{number}@example.com>\nSubject: hi"
    return f"{head}\n\n{text}\n".replace("\n", "\r\n").encode()


class Dovecot:
    def __init__(self, settings="", junk=JUNK, storage="maildir"):
        self.site, self.port = Path(tempfile.mkdtemp()), free_port()
        self.certificate, self._clients = self.site / "cert.pem", {}
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        subprocess.run(make.split(), cwd=self.site, check=True, capture_output=True)
        values = {"settings": settings, "junk": junk, "storage": storage, "user": MAIL_USER}
        config = CONFIG.format(site=self.site, port=self.port, **values)
        (self.site / "dovecot.conf").write_text(config)
        (self.site / "passwords").write_text("".join(f"{n}:{{PLAIN}}{PASSWORD}\n" for n in LOGINS))
        (self.site / "home").mkdir()
        subprocess.run(["chmod", "-R", "a+rX", self.site], check=True)
        os.chown(self.site / "home", MAIL_USER, MAIL_USER)
        self.start()

    def url(self, login=LOGINS[0]):
        return f"imaps://{login}@127.0.0.1:{self.port}"

    @property
    def environment(self):
        return {"SSL_CERT_FILE": str(self.certificate), "FLAGGER_IMAP_PASSWORD": PASSWORD}

    @property
    def log(self):
        return (self.site / "dovecot.log").read_text()

    def start(self):
        command = ["/usr/sbin/dovecot", "-F", "-c", self.site / "dovecot.conf"]
        self.process = subprocess.Popen(command, start_new_session=True)

        def answers():
            assert self.process.poll() is None, "Dovecot did not start"
            with contextlib.suppress(ConnectionError):
                return self.client()

        wait_until(answers)

    def stop(self):
        while self._clients:
            self._clients.popitem()[1].shutdown()
        os.killpg(self.process.pid, 9)
        self.process.wait()
        (self.site / "run/master.pid").unlink(missing_ok=True)

    def close(self):
        self.stop()
        shutil.rmtree(self.site, ignore_errors=True)

    def admin(self, *arguments):
        subprocess.run(["doveadm", "-c", self.site / "dovecot.conf", *arguments], check=True)

    def client(self, login=LOGINS[0]):
        if login not in self._clients:
            context = ssl.create_default_context(cafile=self.certificate)
            client = imaplib.IMAP4_SSL("127.0.0.1", self.port, ssl_context=context)
            client.socket().setsockopt(6, 1, 1)  # TCP_NODELAY
            client.login(login, PASSWORD)
            self._clients[login] = client
        return self._clients[login]

    def add(self, raw, folder="INBOX", flags=None, age=0, login=LOGINS[0]):
        assert self.client(login).append(folder, flags, time.time() - age, raw)[0] == "OK"
        return raw

    def fill(self, mails, times=1):
        """Put many mails straight into the inbox's Maildir, each so many times."""
        self.client().select()
        folder = self.site / "home" / LOGINS[0] / "mail/cur"
        for raw in mails:
            first, *copies = (folder / f"{next(_numbers):09}.M1.test:2," for _ in range(times))
            first.write_bytes(raw)
            first.chmod(0o644)
            for copy in copies:
                copy.hardlink_to(first)

    def count(self, folder, login=LOGINS[0]):
        return int(self.client(login).select(folder, readonly=True)[1][0])

    def _fetch(self, folder, login):
        if not self.count(folder, login):
            return []
        found = self.client(login).uid("FETCH", "1:*", "(FLAGS BODY.PEEK[])")[1]
        return [each for each in found if isinstance(each, tuple)]

    def mails(self, folder="INBOX", login=LOGINS[0]):
        """Each mail, with its flags."""
        return [
            (raw, {flag.decode() for flag in imaplib.ParseFlags(head)} - {"\\Recent"})
            for head, raw in self._fetch(folder, login)
        ]

    def holds(self, folder="INBOX", login=LOGINS[0]):
        return [raw for raw, _ in self.mails(folder, login)]

    def move(self, raw, source, target, login=LOGINS[0], by_copy=False):
        (head,) = (head for head, each in self._fetch(source, login) if each == raw)
        uid, client = re.search(rb"UID (\d+)", head)[1].decode(), self.client(login)
        client.select(source)
        assert client.uid("COPY" if by_copy else "MOVE", uid, target)[0] == "OK"
        if by_copy:
            client.uid("STORE", uid, "+FLAGS", r"(\Deleted)")
            client.expunge()
