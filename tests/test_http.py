import asyncio
import base64
import contextlib
import json
import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openapi_spec_validator
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import (
    CLEAN_TEXT,
    FLAGGER,
    SPAM_TEXT,
    deliver,
    flagger,
    mail,
    maildir,
    queued,
    records,
    wait_until,
    with_fault,
)

RFC822 = {"Content_Type": "message/rfc822"}


@pytest.fixture
def server(model, daemon):
    return daemon("--model", model, "--http", "0")


def metrics(server):
    families = text_string_to_metric_families(server.http("/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_check_gives_what_the_command_line_does(model, server):
    texts = [SPAM_TEXT, CLEAN_TEXT, "", "안녕 \ud83d"]
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    expected = records(flagger("filter", "--format", "jsonl", "--model", model, stdin=lines).stdout)
    for record in expected:
        del record["message"]
        record["scores"] = {"spam": record["score"]}
    assert server.http("/v1/check", [{"text": text} for text in texts]) == (200, expected)
    assert server.http("/v1/check", {"text": SPAM_TEXT}) == (200, expected[0])
    assert server.http("/v1/check", lines.splitlines()[0]) == (200, expected[0])
    assert server.http("/v1/check", []) == (200, [])
    many = server.http("/v1/check", [SPAM_TEXT, CLEAN_TEXT] * 5000)[1]
    assert many == expected[:2] * 5000
    encoded = mail(base64.b64encode(SPAM_TEXT.encode()), "Content-Transfer-Encoding: base64")
    assert server.http("/v1/check", encoded, **RFC822)[1]["verdict"] == "spam"
    assert not Path("inbox").exists()


def test_a_bad_request_names_its_fault(server):
    for body, status, words in [
        (b'{"text": ', 400, "not JSON"),
        (b"", 400, "empty"),
        ({"txet": "a"}, 422, "no text field"),
        (b"[" * 100_000, 400, "nested"),
        ({"text": "a", "more": [[]] * 1_000_000}, 413, "brackets"),
        (b'["\xff"]', 400, "UTF-8"),
        ([""] * 100_001, 413, "100,000"),
    ]:
        found, answer = server.http("/v1/check", body)
        assert (found, words in answer["error"]) == (status, True)
    assert server.http("/v1/check", [{}, SPAM_TEXT])[1][0]["verdict"] == "failed"
    assert (server.http("/v1/check")[0], server.http("/v2")[0]) == (405, 404)
    head = b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection(server.address("http"), timeout=10) as line:
        line.sendall(head + b"Content-Length: 99999999999\r\n\r\n")
        assert b" 413 " in line.recv(99)
    assert b'"verdict"' in server.exchange("http", head + b"Content-Length: 2\r\n\r\nhi")
    assert b" 400 " in server.exchange("http", b"nonsense\r\n\r\n", close=False)
    assert server.events("cannot") == []


def test_learning_needs_the_token_and_applies_at_once(server):
    example = {"text": CLEAN_TEXT, "label": "abuse"}
    assert server.http("/v1/learn", example)[0] == 401
    assert server.http("/v1/learn", example, Authorization="Bearer wrong")[0] == 401
    assert server.http("/v1/learn", example, True) == (200, {"new": 1, "moved": 0, "known": 0})
    assert server.http("/v1/check", example)[1]["verdict"] == "abuse"
    assert server.http("/v1/learn?label=ham", mail(SPAM_TEXT), True, **RFC822)[1]["new"] == 1
    assert server.http("/v1/check", mail(SPAM_TEXT))[1]["correction"]
    for bad in {"text": "a"}, {"text": "a", "label": "../x"}, {"text": " ", "label": "spam"}:
        assert server.http("/v1/learn", [{"text": "b", "label": "spam"}, bad], True)[0] == 422
    assert "correction" not in server.http("/v1/check", {"text": "b"})[1]
    token = flagger("token").stdout.decode().strip()
    assert stat.S_IMODE(os.stat("state/token").st_mode) == 0o600
    assert token == Path("state/token").read_text().strip()
    assert token not in server.log.read_text()


def test_other_sites_cannot_drive_it(model, daemon):
    Path("config.yaml").write_text("{http: 0, http_hosts: [review.example.org]}")
    server, text = daemon("--model", model), {"text": "a"}
    for headers in (
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
        {"Host": "example.com"},
        {"Host": "localhost.example.com:80"},
    ):
        assert server.http("/v1/check", text, True, **headers)[0] == 403
    assert server.http("/v1/check", text, Origin="http://localhost:1", Host="localhost:1")[0] == 200
    assert server.http("/v1/check", text, Host="review.example.org")[0] == 401
    assert server.http("/v1/check", text, True, Host="review.example.org")[0] == 200


ON_A_NETWORK = """
ip link set lo up
ip address add 192.0.2.1/32 dev lo
{flagger} run --model {model} --http 0.0.0.0:80 --spamd 0.0.0.0:783 2>log &
trap "kill $!" EXIT
until grep -q ready log; do sleep 0.1; done
status() {{ curl --noproxy '*' -s -o /dev/null -w '%{{http_code}} ' "$@"; }}
for path in healthz readyz "" metrics openapi.json v1/queues; do status 192.0.2.1/$path; done
status 127.0.0.1/v1/check -d '"a"'
status 192.0.2.1/v1/check -d '["a"]' -H "Authorization: Bearer $(cat state/token)"
status 192.0.2.1/ -u any:$(cat state/token)
for host in 127.0.0.1 192.0.2.1; do echo lunch | spamc -x -d $host >/dev/null; printf "$? "; done
"""


@pytest.mark.skipif(
    subprocess.run("unshare -n ip link set lo up && which curl spamc", shell=True).returncode != 0,
    reason="needs network namespaces, ip, curl and spamc",
)
@pytest.mark.parametrize("clients, code", [("[]", "74"), ("[192.0.2.0/24]", "0")])
def test_on_a_network_all_but_health_is_guarded(model, clients, code):
    Path("config.yaml").write_text(f"spamd_clients: {clients}")
    script = ON_A_NETWORK.format(flagger=" ".join(FLAGGER), model=model)
    output = subprocess.check_output(["unshare", "-n", "sh", "-c", script], text=True, timeout=90)
    assert output.split() == f"200 200 401 401 401 401 401 200 200 0 {code}".split()


def test_health_metrics_and_the_openapi_document(model, daemon):
    box = maildir("inbox")
    server = daemon("--model", model, "--http", "0")
    assert (server.http("/healthz")[0], server.http("/readyz")[0]) == (200, 200)
    document = server.http("/openapi.json")[1]
    openapi_spec_validator.validate(document)
    assert document["paths"].keys() >= {"/v1/check", "/v1/learn", "/metrics", "/readyz"}
    deliver(box, "one", mail(SPAM_TEXT))
    server.http("/v1/check", [CLEAN_TEXT, CLEAN_TEXT, {}])
    wait_until(lambda: ("flagger_messages_total", "inbox", "spam") in metrics(server))
    found = metrics(server)
    assert found["flagger_messages_total", "http", "clean"] == 2
    assert found["flagger_messages_total", "http", "failed"] == 1
    assert (found["flagger_score_bucket", "0.5"], found[("flagger_score_count",)]) == (2, 3)
    assert found["flagger_latency_seconds_count", "http"] == found["flagger_queue_depth", "spam"]
    assert found["flagger_queue_oldest_age_seconds", "spam"] > 0
    assert found[("flagger_model_age_seconds",)] > 0
    os.rename("queues/spam", "aside")
    Path("queues/spam").touch()
    deliver(box, "two", mail(SPAM_TEXT))
    wait_until(lambda: server.http("/readyz")[0] == 503)
    assert metrics(server)["flagger_failures_total", "delivery"] > 0
    assert server.stop() == 0


def test_it_is_ready_again_as_soon_as_its_inbox_is_back(model, daemon):
    maildir("inbox")
    server = daemon("--model", model, "--http", "0")
    os.rename("inbox", "aside")
    wait_until(lambda: server.http("/readyz")[0] == 503)
    os.rename("aside", "inbox")
    wait_until(lambda: server.http("/readyz")[0] == 200, 20)


def test_500_connections_at_once_each_get_their_own_answer(model, daemon):
    server = daemon("--model", model, "--http", "0", "--spamd", "0")
    addresses = server.address("http"), server.address("spamd")
    heads = (
        b"POST /v1/check HTTP/1.0\r\nContent-Length: %d\r\n\r\n",
        b"PROCESS SPAMC/1.5\r\nContent-length: %d\r\n\r\n",
    )
    mails = [mail(f"{(SPAM_TEXT, CLEAN_TEXT)[n % 3 > 0]} {'x' * n}") for n in range(500)]
    for number, content in enumerate(mails):
        Path(f"{number}.eml").write_bytes(content)
    check = flagger("check", "--json", "--model", model, *(f"{n}.eml" for n in range(500)))
    scores = [line.split(b",")[1].partition(b":")[2] for line in check.stdout.splitlines()]

    async def ask_all():
        lines = [await asyncio.open_connection(*addresses[n % 2]) for n in range(500)]
        for number, (_, writer) in enumerate(lines):
            writer.write(heads[number % 2] % len(mails[number]) + mails[number])
        answers = [await reader.read() for reader, _ in lines]
        for _, writer in lines:
            writer.close()
        return answers

    assert all(map(bytes.__contains__, asyncio.run(ask_all()), scores, strict=False))


IMPATIENT = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
from flagger.servers import connections
connections.PATIENCE_SECONDS = 2
"""


def test_slow_and_idle_clients_time_out_and_hold_up_nobody(model, daemon):
    box = maildir("inbox")
    server = daemon("--model", model, "--http", "0", "--spamd", "0", command=with_fault(IMPATIENT))
    addresses = {protocol: server.address(protocol) for protocol in ("http", "spamd")}
    with contextlib.ExitStack() as stack:

        def connect(protocol, sent=b""):
            line = stack.enter_context(socket.create_connection(addresses[protocol], timeout=30))
            line.sendall(sent)
            return line

        for _ in range(300):
            connect("http"), connect("spamd")
        deliver(box, "one", mail(SPAM_TEXT))
        wait_until(queued)
        assert server.http("/v1/check", {"text": SPAM_TEXT})[0] == 200
        post = b"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
        waiting = [
            (connect("http"), b""),
            (connect("http", post), b""),
            (connect("http", post + b"\r\nslow"), b"HTTP/1.1 408"),
            (connect("spamd"), b"SPAMD/1.1 79"),
            (connect("spamd", b"CHECK SPAMC/1.5\r\n\r\nslow"), b"SPAMD/1.1 79"),
        ]
        assert [line.recv(12) for line, _ in waiting] == [start for _, start in waiting]
    assert server.events("cannot") == []


def test_nothing_listens_unless_asked_and_mistakes_are_named(model, daemon):
    running = daemon("--model", model)
    descriptors = Path(f"/proc/{running.process.pid}/fd").iterdir()
    assert not [link for link in descriptors if "socket" in str(link.resolve())]
    assert b"is no address" in flagger("run", "--http", "http://localhost", code=2).stderr
    assert b"nothing to do" in flagger("run", "--no-inbox", code=2).stderr
    without_extra = with_fault("import sys; sys.modules['aiohttp'] = None")
    assert b'".[http]"' in flagger("run", "--http", "0", command=without_extra, code=1).stderr
    assert daemon("--http", "0", "--no-inbox").events("ready")[0]["source"] is None


def test_large_requests_that_never_end_hold_up_no_smaller_one(model, daemon):
    server = daemon("--model", model, "--http", "0", "--spamd", "0")
    huge, large = (mail(SPAM_TEXT + " the" * words) for words in (400_000, 50_000))
    assert server.http("/v1/check", huge)[1]["verdict"] == "spam"
    (reader,) = server.children()
    os.kill(reader, signal.SIGSTOP)
    with ThreadPoolExecutor(4) as threads:
        held = [threads.submit(server.http, "/v1/check", huge) for _ in range(4)]
        for raw in large, mail(SPAM_TEXT):
            assert server.http("/v1/check", raw)[1]["verdict"] == "spam"
            assert b"Spam: True" in server.exchange("spamd", b"CHECK SPAMC/1.5\r\n\r\n" + raw)
        assert not any(each.done() for each in held)
        os.kill(reader, signal.SIGKILL)
        assert [each.result()[1]["verdict"] for each in held] == ["spam"] * 4
