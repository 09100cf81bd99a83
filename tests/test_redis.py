"""Workers on real Redis servers. FLAGGER_MESSAGES sets the size of the runs under kills."""

import base64
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import socket
import sqlite3
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import redis
from support import (
    CLEAN_TEXT,
    IMPATIENT_WORKER,
    LABELLED,
    OLD_LABELS,
    OLD_MESSAGES,
    RELEASED,
    ROOT,
    SPAM_TEXT,
    RedisServer,
    corrected,
    delivered,
    flagger,
    free_port,
    mail,
    records,
    taught,
    teach,
    wait_until,
    with_fault,
)

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")

MESSAGES = int(os.environ.get("FLAGGER_MESSAGES", "60000"))
IN = "{flagger}:in"


@pytest.fixture
def servers():
    started = []

    def start(*options, **client):
        started.append(RedisServer(*options, **client))
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture
def broker(servers):
    return servers()


def drain(broker, model, **options):
    return flagger("run", "--once", "--redis", broker.url, "--model", model, **options)


def test_each_kind_of_entry_comes_out_whole_with_the_verdict_of_filter(broker, model):
    raw = mail(SPAM_TEXT.encode() + b"\xff")
    ids = broker.add(
        {"text": SPAM_TEXT},
        {"text": CLEAN_TEXT + "\r\nmore\n", "room": b"\xff", "record": "forged"},
        {"json": json.dumps({"id": 7, "text": SPAM_TEXT}, indent=1)},
        {"mail": raw},
        {"text": "똠방각하 안녕하세요".encode("cp949")},
        {"text": ""},
        {"json": "{"},
        {"txet": "a"},
        {"text": "a", "mail": "b"},
        {"text": "a" * (9 << 20)},
        {str(n): "" for n in range(5000)},
    )
    drain(broker, model)
    outputs = broker.outputs()
    spam, clean, record, mailed, korean, empty, *failed = (outputs[id] for id in ids)
    filtered = records(flagger("filter", "--model", model, stdin=SPAM_TEXT.encode()).stdout)
    assert spam == (filtered[0], {})
    assert (clean[0]["verdict"], clean[0]["message"]) == ("clean", CLEAN_TEXT + "\r\nmore\n")
    assert clean[1] == {b"room": b"\xff", b"input.record": b"forged"}
    assert record[0] == filtered[0] | {"message": {"id": 7, "text": SPAM_TEXT}}
    assert (mailed[0]["verdict"], mailed[1]) == ("spam", {b"mail": raw})
    assert (korean[0]["message"], empty[0]["message"]) == ("똠방각하 안녕하세요", "")
    assert [record["verdict"] for record, _ in failed] == ["failed"] * 5
    assert (failed[1][1], len(failed[3][1][b"text"])) == ({b"txet": b"a"}, 9 << 20)
    assert (broker.client.xlen(IN), os.listdir()) == (0, [str(broker.port)])


def test_input_is_trimmed_only_once_every_group_has_finished_with_it(broker, model):
    broker.client.xgroup_create(IN, "archive", 0, mkstream=True)
    ids = broker.add(*[{"text": CLEAN_TEXT}] * 9)
    broker.client.xreadgroup("archive", "one", {IN: ">"}, count=5)
    for acknowledged, left in (ids[:2], 7), (ids[2:5], 4):
        broker.client.xack(IN, "archive", *acknowledged)
        drain(broker, model)
        assert broker.client.xlen(IN) == left
    assert len(broker.outputs()) == 9


def test_retention_and_discard_apply_to_the_outputs(broker, model):
    Path("config.yaml").write_text("{discard: [clean], retention: {spam: 1h}}")
    for name in "spam", "unsure":
        broker.client.xadd("{flagger}:" + name, {"old": ""}, id="1-1")
    broker.add({"text": CLEAN_TEXT}, {"text": SPAM_TEXT})
    drain(broker, model)
    lengths = [broker.client.xlen("{flagger}:" + n) for n in ("in", "clean", "spam", "unsure")]
    assert lengths == [0, 0, 1, 1]


def test_an_output_that_cannot_be_written_loses_nothing(broker, model, daemon):
    broker.client.set("{flagger}:spam", "in the way")
    ids = broker.add(*({"text": text} for text in [CLEAN_TEXT, SPAM_TEXT] * 5))
    impatient = with_fault(IMPATIENT_WORKER)
    for _ in range(5):
        drain(broker, model, command=impatient, code=1)
    worker = daemon("--redis", broker.url, "--model", model, command=impatient)
    assert "{flagger}:spam" in worker.wait_for("cannot deliver")[0]["error"]
    broker.client.delete("{flagger}:spam")
    wait_until(lambda: not broker.client.xlen(IN))
    assert broker.outputs().keys() == set(ids)
    assert not broker.client.exists("{flagger}:failed")


def test_a_full_broker_is_still_drained(broker, model):
    ids = broker.add(*[{"text": SPAM_TEXT}] * 100)
    broker.client.config_set("maxmemory", 1)
    drain(broker, model)
    assert broker.outputs().keys() == set(ids)


STALL = """
import signal
import sqlite3
from flagger.redis.streams import Consumer
finish = Consumer.finish
def stalling(self, results):
    Consumer.finish = finish
    os.kill(os.getpid(), signal.SIGSTOP)
    return finish(self, results)
Consumer.finish = stalling
"""


def test_what_two_workers_both_handled_comes_out_once(broker, model, daemon):
    ids = broker.add(*[{"text": SPAM_TEXT}] * 5)
    arguments = "--redis", broker.url, "--model", model
    stalled = daemon(*arguments, command=with_fault(STALL), ready=False)
    os.waitpid(stalled.process.pid, os.WUNTRACED)
    drain(broker, model, command=with_fault(IMPATIENT_WORKER))
    assert broker.outputs().keys() == set(ids)
    stalled.send(18)
    ids += broker.add({"text": CLEAN_TEXT})
    wait_until(lambda: not broker.client.xlen(IN))
    assert (stalled.stop(), broker.outputs().keys()) == (0, set(ids))


def node_port():
    """A node also takes the port 10,000 above its own, which Redis 6 cannot be told to change."""
    while True:
        port = free_port() - 10_000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def cluster_of_three(servers, *options):
    nodes = [servers(*options, "--cluster-enabled", "yes", port=node_port()) for _ in range(3)]
    for number, node in enumerate(nodes):
        node.client.execute_command("CLUSTER ADDSLOTS", *range(16384)[5462 * number :][:5462])
        node.client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[0].port)
    for node in nodes:
        wait_until(lambda n=node: n.client.cluster("info")["cluster_state"] == "ok")
    return dict(zip(("{b}", "{c}", "{a}"), nodes, strict=True))


@pytest.mark.parametrize("slots", ["+cluster|slots", "-cluster"])
def test_a_cluster_works_with_the_documented_acl(servers, model, slots):
    """Without its last word, Redis 6 denies all of CLUSTER."""
    rules = re.search("`(~{flagger}.*?)`", (ROOT / "docs/workers.md").read_text())[1]
    rules = rules.replace("+cluster|slots", slots).replace("{flagger}", "{?}").split()
    nodes = cluster_of_three(servers)
    for prefix, node in nodes.items():
        node.client.execute_command("ACL SETUSER", "worker", "on", ">secret", *rules)
        node.add({"text": SPAM_TEXT}, key=f"{prefix}:in")
    url = nodes["{a}"].url.replace("//", "//worker:secret@")
    flags = "--redis", url, "--model", model, *(f"--redis-prefix={name}" for name in "abc")
    flagger("run", "--once", *flags)
    found = json.loads(flagger("status", "--json", *flags).stdout)["redis"]
    assert [found[prefix]["outputs"]["spam"] for prefix in nodes] == [1, 1, 1]


@pytest.mark.parametrize(("read", "unread"), [(900, 0), (900, 250), (250, 900), (0, 450)])
def test_the_lag_is_our_own_beside_a_slower_group(broker, read, unread):
    def lag():
        found = json.loads(flagger("status", "--json", "--redis", broker.url).stdout)
        return found["redis"]["{flagger}"]["lag"]

    for group in "archive", "flagger":
        broker.client.xgroup_create(IN, group, 0, mkstream=True)
    if ids := broker.add(*[{"text": CLEAN_TEXT}] * read):
        broker.client.xreadgroup("flagger", "one", {IN: ">"})
        broker.client.xack(IN, "flagger", *ids[:-5])
    ids = broker.add(*[{"text": CLEAN_TEXT}] * (unread + 1))
    assert lag() == unread + 1
    broker.client.xdel(IN, ids[unread // 2])  # now no version of Redis can tell
    assert lag() == unread


@pytest.mark.parametrize("layout", ["one server", "cluster"])
def test_every_id_comes_out_once_under_kills_and_a_restart(servers, model, daemon, layout):
    durable = "--appendonly", "yes", "--appendfsync", "always"
    is_cluster = layout == "cluster"
    nodes = cluster_of_three(servers, *durable) if is_cluster else {"{a}": servers(*durable)}
    prefixes = [f"--redis-prefix={prefix.strip('{}')}" for prefix in nodes]
    # The long run waits as long for a dead worker's entries as users do.
    command = with_fault("" if "FLAGGER_MESSAGES" in os.environ else IMPATIENT_WORKER)
    choose, sent, failures = random.Random(0), Counter(), []

    def start():
        arguments = "--redis", nodes["{a}"].url, "--model", model, *prefixes
        return daemon(*arguments, command=command, ready=False)

    def produce(size=MESSAGES // 60):
        for first, prefix in zip(range(0, MESSAGES, size), itertools.cycle(nodes)):
            numbers = range(first, min(first + size, MESSAGES))
            texts = ({"text": f"{(SPAM_TEXT, CLEAN_TEXT)[n % 2]} {n}"} for n in numbers)
            with restarting:
                try:
                    nodes[prefix].add(*texts, key=f"{prefix}:in")
                except redis.RedisError as error:
                    failures.append(error)
            sent.update(numbers)
            time.sleep(0.1)

    workers, restarting = [start() for _ in range(3)], threading.Lock()
    (producer := threading.Thread(target=produce)).start()
    for kills in itertools.count(1):
        time.sleep(choose.uniform(0.3, 0.9))
        # A kill counts for most while entries are in hand, so it waits for that.
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline and not pending(nodes["{a}"], "{a}"):
            pass
        workers.pop(choose.randrange(3)).kill()
        workers.append(start())
        if kills == 4:
            with restarting:
                nodes["{a}"].kill()
                nodes["{a}"].start()
                wait_until(lambda: pending(nodes["{a}"], "{a}") is not None)
        if kills > 4 and not producer.is_alive():
            break
    wait_until(lambda: not any(n.client.xlen(f"{p}:in") for p, n in nodes.items()), 120)
    outputs = [record for p, n in nodes.items() for record, _ in n.outputs(p).values()]
    received = Counter(int(record["message"].split()[-1]) for record in outputs)
    assert (failures, len(sent), received == sent) == ([], MESSAGES, True)
    assert {record["verdict"] for record in outputs} == {"spam", "clean"}
    print(f"{layout}: {len(outputs):,} messages out once each, under {kills} kills")


def pending(node, prefix):
    try:
        return node.client.xpending(f"{prefix}:in", "flagger")["pending"]
    except redis.RedisError:
        return None


def test_a_worker_waits_for_the_broker_and_outlives_its_loss(broker, model, daemon):
    broker.kill()
    worker = daemon("--redis", broker.url, "--model", model, ready=False)
    for times in 1, 2:
        wait_until(lambda n=times: len(worker.events("cannot deliver")) == n)
        broker.start()
        assert broker.judge(SPAM_TEXT)["verdict"] == "spam"
        broker.kill()
    assert worker.stop() == 0
    assert b"refused" in drain(broker, model, code=1).stderr


def test_a_published_model_reaches_workers_and_a_damaged_one_does_not(broker, model, daemon):
    def status():
        output = flagger("status", "--json", "--config", "trainer/config.yaml").stdout
        found = json.loads(output)
        return found["model"]["id"], found["redis"]["{flagger}"]

    def all_use_the_trainers_model():
        id, streams = status()
        return [*streams["workers"].values(), streams["published"]] == [id] * 3

    Path("trainer").mkdir()
    Path("trainer/config.yaml").write_text(f"redis: {broker.url}")
    trainer = "--config", "trainer/config.yaml", "--publish"
    broker.add({"text": "waiting"})
    assert (status()[1]["lag"], status()[1]["pending"]) == (1, 0)
    first = daemon("--redis", broker.url, "--http", "0")
    flagger("retrain", *trainer, "--force", "--model", "trainer/state/model.npz", LABELLED)
    daemon("--redis", broker.url)
    wait_until(all_use_the_trainers_model)
    id = status()[0]
    assert broker.judge(SPAM_TEXT)["model"] == id
    scraped = first.http("/metrics")[1]
    assert scraped.count(f'flagger_redis_worker_info{{model="{id}"') == 2
    assert 'flagger_redis_lag{prefix="{flagger}"} 0.0' in scraped
    broker.client.hset("{flagger}:_model", mapping={"content": b"damaged", "time": 9e9})
    first.wait_for("model refused")
    assert broker.judge(SPAM_TEXT)["model"] == id
    shutil.copy(model, "trainer/state/model.npz.previous")
    flagger("rollback", *trainer)
    wait_until(all_use_the_trainers_model)
    assert status()[0] != id


def test_corrections_reach_every_store_and_the_latest_wins(broker, model, daemon):
    def verdict_becomes(verdict):
        wait_until(lambda: broker.judge(CLEAN_TEXT)["verdict"] == verdict)

    def teach(site, *arguments):
        Path(site).mkdir(exist_ok=True)
        return flagger(*arguments, "--redis", broker.url, "--text", CLEAN_TEXT, cwd=site).stdout

    worker = daemon("--redis", broker.url, "--model", model, "--http", "0")
    flagger("learn", "stale", "--text", CLEAN_TEXT)
    shutil.copytree("state", "offline/state")
    teach("one", "learn", "spam")
    flagger("forget", "--redis", broker.url, "--text", "another", cwd="offline")
    verdict_becomes("spam")
    worker.http("/v1/learn", {"text": CLEAN_TEXT, "label": "abuse"}, True)
    wait_until(lambda: b"abuse" in broker.client.hvals("{flagger}:_corrections")[0])
    assert b"1 moved" in teach("one", "learn", "spam")
    verdict_becomes("spam")
    assert b"Forgot 1" in teach("two", "forget")
    verdict_becomes("clean")
    assert b"Forgot 0" in teach("one", "forget")
    assert broker.client.hlen("{flagger}:_examples") == 0
    teach("one", "learn", "spam")
    verdict_becomes("spam")
    broker.client.flushall()
    wait_until(lambda: broker.client.hlen("{flagger}:_examples"))
    assert broker.judge(CLEAN_TEXT)["correction"]


def sync(broker, site="."):
    Path(site).mkdir(exist_ok=True)
    flagger("learn", "spam", "--redis", broker.url, "--text", "sync", "--user", "sync", cwd=site)
    flagger("forget", "--redis", broker.url, "--text", "sync", cwd=site)


def test_the_keys_of_the_first_release_are_read_whole(broker, model):
    released = json.loads((RELEASED / "examples-schema-1.json").read_text())
    for key, value in released["broker"].items():
        if isinstance(value, str):
            broker.client.set(key, value)
        for field in value if isinstance(value, dict) else ():
            broker.client.hset(key, base64.b64decode(field), base64.b64decode(value[field]))
    sync(broker)
    assert len(taught()) == 6
    assert corrected(model, *OLD_MESSAGES[1:]) == OLD_LABELS[1:]


def test_a_users_correction_is_shared_whole_and_stays_that_users(broker, model):
    raw, later = delivered(SPAM_TEXT), delivered(f"{SPAM_TEXT} again")
    Path("far").mkdir()
    teach("clean", raw, "ann", "--redis", broker.url, cwd="far")
    assert broker.client.exists("{flagger}:_corrections", "{flagger}:_examples") == 0
    sync(broker)
    assert (corrected(model, later, user="ann"), corrected(model, raw)) == (["clean"], [None])
    exports = {flagger("corrections", "--json", cwd=site).stdout for site in (".", "far")}
    assert len(exports) == 1
    flagger("forget", "--redis", broker.url, "-", stdin=raw)
    assert broker.client.exists("{flagger}:_user_examples", "{flagger}:_raw") == 0
    sync(broker, "far")
    assert b"lottery" not in Path("far/state/examples.db").read_bytes()


def test_only_changes_are_exchanged_unless_an_older_flagger_made_one(broker):
    teach("spam", delivered(SPAM_TEXT), None, "--redis", broker.url)
    sync(broker)
    sync(broker, "far")
    broker.client.config_resetstat()
    teach("abuse", b"go away", None, "--redis", broker.url, cwd="far")
    sync(broker)
    assert taught() == [(None, "spam"), (None, "abuse")]
    assert "cmdstat_hgetall" not in broker.client.info("commandstats")
    (key,) = broker.client.hkeys("{flagger}:_raw")
    broker.client.hset("{flagger}:_corrections", key, f"{time.time_ns()} ")
    broker.client.hdel("{flagger}:_examples", key)
    broker.client.set("{flagger}:_changed", "as 0.1 forgets")
    sync(broker, "far")
    sync(broker)
    assert (taught(), broker.client.exists("{flagger}:_raw")) == ([(None, "abuse")], 0)


def test_a_worker_goes_on_while_its_corrections_are_locked(broker, model, daemon):
    flagger("learn", "spam", "--text", "first")
    worker = daemon("--redis", broker.url, "--model", model)
    Path("far").mkdir()
    with contextlib.closing(sqlite3.connect("state/examples.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        teach("abuse", CLEAN_TEXT.encode(), None, "--redis", broker.url, cwd="far")
        for _ in range(20):
            assert broker.judge(CLEAN_TEXT)["verdict"] == "clean"
            time.sleep(0.1)
    wait_until(lambda: broker.judge(CLEAN_TEXT)["verdict"] == "abuse")
    assert worker.events("cannot") == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_is_verified_and_the_password_is_never_shown(servers, model):
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert {names}"
    subprocess.run(make.split(), check=True, capture_output=True)
    port, secret = free_port(), "s3cret word"
    tls = "--tls-port", port, "--tls-cert-file", "../cert", "--tls-key-file", "../key"
    broker = servers(*tls, "--tls-auth-clients", "no", "--requirepass", secret, password=secret)
    url = f"rediss://localhost:{port}?ssl_ca_certs=cert"

    def run(url, code, **environment):
        broker.url = url
        said = drain(broker, model, code=code, env=os.environ | environment).stderr
        assert b"s3cret" not in said
        return said

    broker.add({"text": SPAM_TEXT})
    assert b"password" in run(url.replace("//", "//:s3cret@"), 2)
    assert b"must be like" in run(url.replace("//", "//:s3cret/x@"), 2)
    assert b"certificate" in run(url.partition("?")[0], 1, FLAGGER_REDIS_PASSWORD=secret)
    run(url, 0, FLAGGER_REDIS_PASSWORD=secret)
    Path("password").write_text(f"\ufeff{secret}\r\n")
    Path("config.yaml").write_text("redis_password_file: password")
    run(url, 0)
    assert len(broker.outputs()) == 1
