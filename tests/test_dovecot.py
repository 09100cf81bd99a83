"""The files of deploy/dovecot in a real Dovecot, driven as a mail client would."""

import contextlib
import imaplib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import (
    CLEAN_TEXT,
    ROOT,
    SPAM_TEXT,
    flagger,
    free_port,
    mail,
    records,
    taught,
    wait_until,
)

SERVICE, MAIL_USER = 4240, 4244
PLUGIN = Path("/usr/lib/dovecot/modules/sieve/lib90_sieve_imapsieve_plugin.so")

pytestmark = [
    pytest.mark.skipif(
        not (PLUGIN.exists() and Path("/usr/lib/dovecot/imap").exists()),
        reason="needs dovecot-imapd and dovecot-sieve",
    ),
    pytest.mark.skipif(
        os.geteuid() != 0 or subprocess.run(["unshare", "-m", "true"]).returncode != 0,
        reason="needs root and mount namespaces",
    ),
]

CONFIG = """
base_dir = {site}/run
state_dir = {site}/run
log_path = {site}/dovecot.log
protocols = imap
listen = 127.0.0.1
ssl = no
auth_username_chars =
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid={user} gid={user} home={site}/home/%u
}}
service imap-login {{
  inet_listener imap {{
    port = {port}
  }}
}}
!include {site}/sieve/95-flagger-2.3.conf
"""

# Dovecot runs no mail process as root, and Python and the code may lie in a folder that only root
# can enter, so a private mount namespace shows them again under the site folder.
START = """
for pair in "python {python}" "packages {packages}" "code/flagger {code}"; do
    mkdir -p "${{pair%% *}}"
    mount --bind -o ro "${{pair#* }}" "${{pair%% *}}"
done
install -d -o {service} -g {service} -m 2770 state
install -m 0640 -g {service} {model} state/model.npz
install -d -o {user} -g {user} home
sievec -c dovecot.conf sieve
exec /usr/sbin/dovecot -F -c dovecot.conf
"""

LAUNCHER = """#!/bin/sh
export LD_LIBRARY_PATH={site}/python/lib PYTHONPATH={site}/code:{site}/packages
exec {site}/python/bin/python3 -m flagger "$@"
"""


def install(site, port):
    places = {
        "/etc/dovecot/flagger": site / "sieve",
        "/etc/flagger": site,
        "/opt/flagger/bin": site,
        "groups = flagger": f"groups = {SERVICE}",
    }
    for file in shutil.copytree(ROOT / "deploy/dovecot", site / "sieve").iterdir():
        text = file.read_text()
        for shipped, here in places.items():
            text = text.replace(shipped, str(here))
        file.write_text(text)
    (site / "dovecot.conf").write_text(CONFIG.format(site=site, port=port, user=MAIL_USER))
    (site / "config.yaml").write_text("state: state\n")
    (site / "flagger").write_text(LAUNCHER.format(site=site))
    (site / "flagger").chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX,go-w", site], check=True)


class Server:
    def __init__(self, site, client):
        self.site, self.client = site, client

    def add(self, folder, content):
        assert self.client.append(folder, None, None, content)[0] == "OK"

    def count(self, folder):
        return int(self.client.select(folder)[1][0])

    def move(self, source, target, command="MOVE"):
        before, moved = self.count(target), self.count(source)
        assert self.client.uid(command, "1:*", target)[0] == "OK"
        assert self.count(target) == before + moved > before

    def labels(self):
        if not (file := self.site / "state/examples.db").exists():
            return []
        with contextlib.closing(sqlite3.connect(file)) as examples:
            return [label for (label,) in examples.execute("SELECT label FROM examples")]

    def check(self, content, user="ann@example.org"):
        Path("mail.eml").write_bytes(content)
        config = self.site / "config.yaml"
        done = flagger("check", "--config", config, "--user", user, "--json", "mail.eml")
        (record,) = records(done.stdout)
        return record["verdict"], record.get("correction")

    def log(self):
        return (self.site / "dovecot.log").read_text()


@pytest.fixture
def server(model, request):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder)
        install(site, port)
        places = {"python": sys.base_prefix, "packages": Path(pytest.__file__).parents[1]}
        users = {"service": SERVICE, "user": MAIL_USER}
        script = START.format(code=ROOT / "flagger", model=model, **places, **users)
        process = subprocess.Popen(["unshare", "-m", "sh", "-ec", script], cwd=site, umask=0o022)

        def connect():
            assert process.poll() is None, "Dovecot did not start"
            with contextlib.suppress(ConnectionRefusedError):
                return imaplib.IMAP4("127.0.0.1", port, timeout=60)

        try:
            with wait_until(connect) as client:
                client.login(f'"{getattr(request, "param", "ann")}"', "secret")
                for name in "Junk", "Trash", '"Deleted Items"', "Archive":
                    client.create(name)
                yield Server(site, client)
        finally:
            process.terminate()
            process.wait(60)
            with contextlib.suppress(FileNotFoundError):
                print((site / "dovecot.log").read_text())


def test_dragging_into_junk_teaches_spam_and_dragging_out_teaches_clean(server):
    missed = mail(CLEAN_TEXT)
    server.add("INBOX", missed)
    server.move("INBOX", "Junk")
    assert server.labels() == ["spam"]
    assert server.check(missed) == ("spam", True)
    assert server.check(missed, "bob@example.org") == ("clean", None)
    server.move("Junk", "INBOX", "COPY")
    assert server.labels() == ["clean"]
    assert server.check(missed) == ("clean", True)
    assert (server.site / "state/examples.db").stat().st_gid == SERVICE
    assert "Error" not in server.log()


@pytest.mark.parametrize("server", ["--text=$(id);x@example.org"], indirect=True)
def test_a_login_is_neither_a_flag_nor_shell_text(server):
    server.add("INBOX", mail(CLEAN_TEXT))
    server.move("INBOX", "Junk")
    assert taught(cwd=server.site) == [("--text=$(id);x@example.org", "spam")]


def test_emptying_junk_and_other_moves_teach_nothing(server):
    for trash in "Trash", '"Deleted Items"':
        server.add("Junk", mail(SPAM_TEXT))
        server.move("Junk", trash)
    server.add("INBOX", mail(CLEAN_TEXT))
    server.move("INBOX", "Archive")
    assert server.labels() == []
    assert "Error" not in server.log()


def test_a_failure_to_learn_is_logged_and_the_mail_still_moves(server):
    (server.site / "state").chmod(0o750)
    server.add("INBOX", mail(SPAM_TEXT))
    server.move("INBOX", "Junk")
    wait_until(lambda: "could not learn a mail as spam" in server.log(), 10)
    (server.site / "flagger").unlink()
    server.add("Junk", mail((CLEAN_TEXT + "\n") * 5000))  # more than a pipe holds
    server.move("Junk", "INBOX")
    wait_until(lambda: "could not learn a mail as clean" in server.log(), 10)
    assert server.labels() == []
