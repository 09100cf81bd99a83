"""Times `run --imap` on a Dovecot over TLS, and the milter beside the spamd protocol.

    python benchmarks/mailbox_and_milter.py CORPORA

Needs Debian's `dovecot-imapd`, and root. The model is the starter. Exits 1 if a bar is missed.
"""

import argparse
import contextlib
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpora
import numpy as np
from client import exchange, spamd_request

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from imap_server import Dovecot
from support import SAMPLES, Daemon, flagger, wait_until

CONNECTIONS = 8


def packet(command, data=b""):
    return struct.pack(">I", len(data) + 1) + command + data


def milter_request(mail):
    """One SMTP session with one mail, as Postfix passes it on."""
    head, _, body = mail.replace(b"\r\n", b"\n").partition(b"\n\n")
    headers = (line.partition(b":") for line in re.split(rb"\n(?![ \t])", head))
    body = body.replace(b"\n", b"\r\n")
    return b"".join(
        [
            packet(b"O", struct.pack(">III", 6, 0x1FF, 0x1FFFFF)),
            packet(b"C", b"mail.example.com\0004\0\031192.0.2.1\0"),
            packet(b"H", b"mail.example.com\0"),
            packet(b"M", b"<sender@example.com>\0"),
            packet(b"R", b"<ann@example.org>\0"),
            *(packet(b"L", b"%s\0%s\0" % (name, value)) for name, _, value in headers),
            *(packet(b"B", body[at : at + 65535]) for at in range(0, len(body), 65535)),
            packet(b"E"),
            packet(b"Q"),
        ]
    )


def time_doors(mails):
    """Return the best rate of five turns each, with a connection for each mail."""
    daemon = Daemon("--no-inbox", "--milter", 0, "--spamd", 0)
    requests = {
        "milter": [milter_request(mail) for mail in mails],
        "spamd": [spamd_request(mail, "PROCESS", "User: ann@example.org") for mail in mails],
    }
    rates = dict.fromkeys(requests, 0)
    try:
        for door in [*requests] * 5:
            port, started = daemon.address(door)[1], time.perf_counter()
            replies = exchange(port, requests[door], CONNECTIONS)
            rates[door] = max(rates[door], len(mails) / (time.perf_counter() - started))
            assert all(b"X-Flagger-Verdict" in reply for reply in replies)
    finally:
        daemon.kill()
    return rates


def time_backlog(server, mails):
    server.fill(mails)
    server.mails()  # so that Dovecot has indexed them, as in a mailbox that is in use
    started = time.perf_counter()
    flagger("run", "--once", "--imap", server.url(), "--imap-backlog")
    seconds = time.perf_counter() - started
    assert server.count("INBOX") + server.count("Junk") == len(mails)
    print(f"Backlog: {server.count('Junk'):,} of {len(mails):,} mails moved in {seconds:.1f} s")
    return len(mails) / seconds


def time_new_mail(server, count=20):
    """Return the times from the start of an APPEND until the mail is in Junk."""
    daemon, delays = Daemon("--imap", server.url()), []
    spam = (SAMPLES / "mail-lottery-award.eml").read_bytes()
    try:
        daemon.wait_for("ready")
        for number in range(count):
            time.sleep(0.5)
            started = time.perf_counter()
            server.add(b"Received: by host%d\r\n" % number + spam)
            wait_until(lambda: len(daemon.events("junked")) > number)  # noqa: B023
            delays.append(time.perf_counter() - started)
    finally:
        daemon.kill()
    return delays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    folder = parser.parse_args().corpora.resolve()
    names = "spamassassin", "csdmc"
    mails = [raw for name in names for _, _, raw in corpora.mails(folder, name, "test")]
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        subprocess.run([sys.executable, "-m", "flagger", "filter"], input=b"", check=True)
        rates = time_doors(mails)
        with contextlib.closing(Dovecot()) as server:
            os.environ |= server.environment
            backlog, delays = time_backlog(server, mails), time_new_mail(server)
    print("| Work | Figure | Bar |\n|---|---|---|")
    print(f"| A new mail is in Junk | median {np.median(delays):.2f} s, ", end="")
    print(f"at most {max(delays):.2f} s | 1 s |")
    print(f"| A backlog, with start-up | {backlog:,.0f} mails a second | 300 |")
    print(f"| The milter | {rates['milter']:,.0f} mails a second | spamd: {rates['spamd']:,.0f} |")
    sys.exit(int(max(delays) > 1 or backlog < 300 or rates["milter"] < rates["spamd"]))


if __name__ == "__main__":
    main()
