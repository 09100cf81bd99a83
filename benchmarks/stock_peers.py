"""Untrained peers: each gives every message's score, and its verdict at the default cut.

SpamAssassin and rspamd take raw mails and run their stock local rules, without Bayes. They need
root, for a network namespace that has only loopback. The other two take UTF-8 texts and run in
the interpreter that $PEERS_PYTHON names, as alt-profanity-check pins its own scikit-learn.
"""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from client import exchange, http_request, spamd_request
from servers import RSPAMD, SPAMASSASSIN, serving

# A lookup that fails can add to the score, so whatever would look something up is off.
RSPAMD_OFF = "arc asn bimi dkim dkim_signing dmarc fuzzy_check rbl rspamd_update spf"
RSPAMD_OVERRIDES = {f"{module}.conf": "enabled = false;" for module in RSPAMD_OFF.split()} | {
    "hfilter.conf": "helo_enabled = false; hostname_enabled = false; from_enabled = false;",
    "phishing.conf": "phishtank_enabled = false; openphish_enabled = false;",
    "options.inc": """filters = "chartable,regexp"; disable_hyperscan = true; task_timeout = 0;
        dns { nameserver = ["127.0.0.1"]; timeout = 0.01; retransmits = 1; }""",
    "logging.inc": 'type = "console"; level = "error";',
    "worker-normal.inc": f'bind_socket = "127.0.0.1:{RSPAMD}"; count = 2; task_timeout = 0;',
}
PROFANITY = "import profanity_check as p; answer = zip(p.predict_prob(texts), p.predict(texts))"
KORCEN = "from korcen import korcen; answer = [(korcen.check(text),) * 2 for text in texts]"


def spamassassin(mails):
    options = "-L -x -u nobody -s stderr --max-children 2 --cf 'use_bayes 0' --helper-home-dir=."
    # spamd reads whole lines, and would wait for the end of the last.
    requests = [spamd_request(mail.removesuffix(b"\n") + b"\n") for mail in mails]
    with serving("spamd", f"spamd {options} --listen 127.0.0.1:{SPAMASSASSIN}", SPAMASSASSIN):
        replies = exchange(SPAMASSASSIN, requests, connections=2)
    for number, reply in enumerate(replies):
        if not (answer := re.search(rb"Spam: (True|False) ; (\S+) /", reply)):
            sys.exit(f"no score for mail {number}: {reply!r}")
        yield float(answer[2]), answer[1] == b"True"  # Decided before the score is rounded.


def rspamd(mails):
    Path("override.d").mkdir()
    for name, settings in RSPAMD_OVERRIDES.items():
        Path("override.d", name).write_text(settings + "\n")
    folders = " ".join(f"--var '{n}DIR={Path.cwd()}'" for n in ("DB", "RUN", "LOG", "LOCAL_CONF"))
    with serving("rspamd", f"rspamd -f -u nobody -g nogroup {folders}", RSPAMD):
        replies = exchange(RSPAMD, [http_request("/checkv2", m) for m in mails], connections=2)
    for number, reply in enumerate(replies):
        answer = json.loads(reply.partition(b"\r\n\r\n")[2].decode(errors="replace") or "{}")
        if "score" not in answer:
            sys.exit(f"no score for mail {number}: {reply!r}")
        yield answer["score"], answer["action"] in ("add header", "rewrite subject", "reject")


def ask(command, messages, needs, folder=None):
    """Sends pickled messages to a command whose last line is the JSON of (score, verdict) pairs."""
    if not shutil.which(command[0]):
        raise RuntimeError(f"{command[0]} is missing. {needs}")
    if not messages:
        return [], []
    done = subprocess.run(command, input=pickle.dumps(messages), capture_output=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(f"{done.stderr.decode(errors='replace')}{needs}")
    pairs = json.loads(done.stdout.splitlines()[-1])
    return [float(score) for score, _ in pairs], [bool(verdict) for _, verdict in pairs]


def mail_peer(program, packages, mails):
    """Runs this file in a new network namespace, which the server and its client then share."""
    needs = f"{program} needs root and: apt-get install {packages} iproute2"
    if not (shutil.which(program) and shutil.which("ip")):
        raise RuntimeError(needs)
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        return ask(["unshare", "--net", sys.executable, __file__, program], mails, needs, folder)


def text_peer(package, code, texts):
    script = (
        "import json, pickle, sys\n"
        "texts = [text.decode(errors='replace') for text in pickle.load(sys.stdin.buffer)]\n"
        f"{code}\nprint(json.dumps([(float(score), bool(flag)) for score, flag in answer]))"
    )
    needs = f"$PEERS_PYTHON must name a Python that has had: pip install {package}"
    return ask([os.environ.get("PEERS_PYTHON", sys.executable), "-I", "-c", script], texts, needs)


PEERS: dict[str, Callable[[list[bytes]], tuple[list[float], list[bool]]]] = {
    "SpamAssassin": partial(mail_peer, "spamd", "spamassassin spamd"),
    "rspamd": partial(mail_peer, "rspamd", "rspamd"),
    "alt-profanity-check": partial(text_peer, "alt-profanity-check", PROFANITY),
    "korcen": partial(text_peer, "korcen", KORCEN),
}

if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    scan = {"spamd": spamassassin, "rspamd": rspamd}[sys.argv[1]]
    print(json.dumps(list(scan(pickle.load(sys.stdin.buffer)))))
