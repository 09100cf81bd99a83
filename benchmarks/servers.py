"""Times the HTTP and spamd servers side by side with rspamd and SpamAssassin's spamd.

    python benchmarks/servers.py CORPORA [--work DIR]

Needs Debian's `rspamd`, `redis-server` and `spamd`, and root for a network namespace that has only
loopback. The peers run as `nobody`, who must be able to enter DIR. Each rate is the best of three
runs, except spamd's, which is one run on a sample.
"""

import argparse
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import corpora
import numpy as np
from client import connect, exchange, http_request, is_whole, spamd_request
from speed import FLAGGER, shell

HTTP, SPAMD, REDIS, RSPAMD, RSPAMD_CONTROLLER, SPAMASSASSIN = range(11330, 11336)
LISTEN = f"--spamd 127.0.0.1:{SPAMD} --http 127.0.0.1:{HTTP}"
SPAMASSASSIN_MAILS = 300
RSPAMD_CONFIG = f"""
options {{
  filters = ""; url_tld = "$SHAREDIR/effective_tld_names.dat"; hs_cache_dir = "$DBDIR";
  classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
  dns {{ nameserver = ["127.0.0.1"]; }}
}}
logging {{ type = "console"; level = "error"; }}
actions {{ reject = 15; }}
group "statistics" {{ symbols {{ BAYES_SPAM {{ weight = 5.1; }} BAYES_HAM {{ weight = -3; }} }} }}
classifier "bayes" {{
  tokenizer {{ name = "osb"; }}
  backend = "redis"; servers = "127.0.0.1:{REDIS}"; new_schema = true;
  min_learns = 1; min_tokens = 1;
  statfile {{ symbol = "BAYES_HAM"; spam = false; }}
  statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
}}
worker "normal" {{ bind_socket = "127.0.0.1:{RSPAMD}"; count = 2; }}
worker "controller" {{ bind_socket = "127.0.0.1:{RSPAMD_CONTROLLER}"; secure_ip = "127.0.0.1"; }}
"""


@contextmanager
def serving(name, command, port):
    """Runs a server, logging to NAME.log, and enters once it listens."""
    with open(f"{name}.log", "wb") as log:
        server = subprocess.Popen(shlex.split(command), stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                connect(port).close()
                break
            except ConnectionRefusedError:
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{name} did not start:\n{Path(f'{name}.log').read_text()}")
                time.sleep(0.1)
        yield
    finally:
        server.terminate()
        server.wait()


def flagger_answer(reply):
    assert reply.startswith(b"HTTP/1.1 200"), reply
    return json.loads(reply.partition(b"\r\n\r\n")[2])


def flagger_says_spam(reply):
    return flagger_answer(reply)["verdict"] == "spam"


def rspamd_says_spam(reply):
    """None where Bayes was too unsure to add a symbol."""
    answer = json.loads(reply.partition(b"\r\n\r\n")[2])
    assert not answer.get("is_skipped", True), reply
    symbols = answer.get("symbols", {})
    return "BAYES_SPAM" in symbols if {"BAYES_SPAM", "BAYES_HAM"} & set(symbols) else None


def spamd_says_spam(reply):
    answer = re.match(rb"SPAMD/\S+ 0 EX_OK\r\n.*Spam: (True|False) ;", reply, re.DOTALL)
    assert answer, reply
    return answer[1] == b"True"


def rate(name, port, requests, says_spam, truth, runs=3, keep_alive=False):
    """Mails a second. Every reply is checked, after the clock has stopped."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        replies = exchange(port, requests, keep_alive=keep_alive)
        times.append(time.perf_counter() - start)
        verdicts = [says_spam(reply) for reply in replies]
        assert verdicts.count(None) < len(verdicts) / 4, f"{name} is not classifying"
    right = np.mean([bool(verdict) == spam for verdict, spam in zip(verdicts, truth, strict=True)])
    print(f"{name}: {right:.1%} of {len(truth):,} right, {verdicts.count(None)} undecided")
    return len(requests) / min(times)


def time_rspamd(mails, truth):
    folder = Path("rspamd").absolute()
    folder.mkdir(exist_ok=True)
    shutil.chown(folder, "nobody")
    (folder / "rspamd.conf").write_text(RSPAMD_CONFIG)
    trained, place = (folder / "dump.rdb").exists(), shlex.quote(str(folder))
    redis = f"redis-server --bind 127.0.0.1 --port {REDIS} --dir {place} --save ''"
    folders = " ".join(f"--var {name}DIR={place}" for name in ("DB", "RUN", "LOG", "LOCAL_CONF"))
    rspamd = f"rspamd -f -u nobody -g nogroup -c {place}/rspamd.conf {folders}"
    with serving("redis", redis, REDIS):
        shell(f"until redis-cli -p {REDIS} ping | grep -q PONG; do sleep 0.1; done")
        with serving("rspamd", rspamd, RSPAMD):
            if not trained:
                for label in "spam", "ham":
                    paths = sorted(Path("train", label).iterdir())
                    lessons = [http_request(f"/learn{label}", path.read_bytes()) for path in paths]
                    replies = exchange(RSPAMD_CONTROLLER, lessons, connections=2)
                    learned = sum(b'"success":true' in reply for reply in replies)
                    print(f"rspamd learned {learned:,} of {len(paths):,} {label} mails")
                shell(f"redis-cli -p {REDIS} save >/dev/null")
            requests = [http_request("/checkv2", mail) for mail in mails]
            return rate("rspamd", RSPAMD, requests, rspamd_says_spam, truth)


def time_spamassassin(mails, truth):
    folder = Path("spamassassin").absolute()
    place = shlex.quote(str(folder))
    site = f"-L --siteconfigpath={place}"
    if not (folder / "trained").exists():
        folder.mkdir(exist_ok=True)
        for plugins in Path("/etc/spamassassin").glob("*.pre"):
            shutil.copy(plugins, folder)
        settings = f"bayes_path {folder}/bayes\nbayes_auto_learn 0\nbayes_auto_expire 0\n"
        (folder / "local.cf").write_text(settings)
        shutil.chown(folder, "nobody")
        learn = f"HOME={place} setpriv --reuid nobody sa-learn {site}"
        shell(f"{learn} --spam train/spam && {learn} --ham train/ham")
        (folder / "trained").touch()
    user = f"-x -u nobody --helper-home-dir={place}"
    children = "--min-children 2 --max-children 2 --max-conn-per-child 10000"
    command = f"spamd {site} {user} {children} -s null --listen 127.0.0.1:{SPAMASSASSIN}"
    with serving("spamd", command, SPAMASSASSIN):
        warm_up = exchange(SPAMASSASSIN, [spamd_request(mail, "SYMBOLS") for mail in mails[-8:]])
        assert all(b"BAYES_" in reply for reply in warm_up), "spamd is not using Bayes"
        requests = [spamd_request(mail) for mail in mails]
        return rate("spamd", SPAMASSASSIN, requests, spamd_says_spam, truth, runs=1)


def time_latency(count=3000):
    delays = []
    with connect(HTTP) as connection:
        for number in range(count):
            text = b'{"text": "are we still on for lunch at %d"}' % number
            request, reply = http_request("/v1/check", text, True, "application/json"), b""
            start = time.perf_counter()
            connection.sendall(request)
            while not is_whole(reply) and (data := connection.recv(4096)):
                reply += data
            delays.append(time.perf_counter() - start)
            flagger_answer(reply)
    p50, p99 = np.quantile(delays, [0.5, 0.99]) * 1e3
    print(f"One short text over HTTP: p50 {p50:.2f} ms, p99 {p99:.2f} ms")


def count_faults(mails, connections=500):
    """Compares the answers under many connections with those of `flagger check`."""
    Path("test").mkdir(exist_ok=True)
    for number, mail in enumerate(mails):
        Path("test", f"{number}.eml").write_bytes(mail)
    lines = subprocess.check_output(f"{FLAGGER} check --json --model mail.npz test", shell=True)
    expected = {int(Path(row["path"]).stem): row for row in map(json.loads, lines.splitlines())}

    def http_agrees(reply, row):
        answer = flagger_answer(reply)
        return answer["verdict"] == row["verdict"] and abs(answer["score"] - row["score"]) < 1e-6

    def spamd_agrees(reply, row):
        return spamd_says_spam(reply) == (row["verdict"] == "spam")

    for name, port, requests, agrees in (
        ("HTTP", HTTP, [http_request("/v1/check", mail, True) for mail in mails], http_agrees),
        ("spamd", SPAMD, [spamd_request(mail) for mail in mails], spamd_agrees),
    ):
        wrong = missing = 0
        for number, reply in enumerate(exchange(port, requests, connections, port == HTTP)):
            try:
                wrong += not agrees(reply, expected[number])
            except AssertionError, ValueError:
                missing += 1
        print(
            f"{name}, {connections} connections, {len(mails):,} mails: "
            f"{wrong} wrong, {missing} missing"
        )


def compare(folder):
    corpora.save_mails(corpora.mails(folder, "spamassassin", "train"), "train")
    test = sorted(corpora.mails(folder, "spamassassin", "test"))
    random.Random(0).shuffle(test)
    mails, truth = [raw for _, _, raw in test], [label == "spam" for _, label, _ in test]

    rspamd = "rspamd", time_rspamd(mails, truth)
    spamd = "spamd", time_spamassassin(mails[:SPAMASSASSIN_MAILS], truth[:SPAMASSASSIN_MAILS])

    shell(f"{FLAGGER} retrain --force --model mail.npz train >/dev/null")
    table = ["| Server | Mails a second | Peer | Ratio |", "|---|---|---|---|"]
    with serving("flagger", f"{FLAGGER} run --no-inbox --model mail.npz {LISTEN}", HTTP):
        for name, port, keep_alive, (peer, theirs) in (
            ("HTTP, a connection for each mail", HTTP, False, rspamd),
            ("HTTP, keep-alive", HTTP, True, rspamd),
            ("spamd protocol", SPAMD, False, spamd),
        ):
            if port == HTTP:
                requests = [http_request("/v1/check", mail, keep_alive) for mail in mails]
            else:
                requests = [spamd_request(mail) for mail in mails]
            says_spam = flagger_says_spam if port == HTTP else spamd_says_spam
            ours = rate(f"flagger, {name}", port, requests, says_spam, truth, keep_alive=keep_alive)
            table.append(f"| {name} | {ours:,.0f} | {peer} {theirs:,.0f} | {ours / theirs:.1f}× |")
        time_latency()
        count_faults(mails)
    print("", *table, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--work", type=Path, help="keep the trained peers here for the next run")
    arguments = parser.parse_args()
    if not os.environ.get("BENCHMARK_UNSHARED"):
        os.environ["BENCHMARK_UNSHARED"] = "1"
        os.execvp("unshare", ["unshare", "-n", sys.executable, "-u", *sys.argv])
    shell("ip link set lo up")
    folder = arguments.corpora.resolve()
    with tempfile.TemporaryDirectory() as temporary:
        os.chmod(temporary, 0o755)
        work = arguments.work or Path(temporary)
        work.mkdir(exist_ok=True)
        os.chdir(work)
        compare(folder)


if __name__ == "__main__":
    main()
