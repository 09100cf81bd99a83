"""Times one worker beside loops that only read, copy and acknowledge, on a Redis of its own.

    python benchmarks/workers.py CORPORA

Needs `redis-server`. Each rate is the best of three rounds, from the first read to the empty input.
A round runs everything once, so that a slow minute of the machine falls on all alike.
"""

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import corpora
import redis
from speed import FLAGGER, distinct_lines, processor_seconds, shell

MESSAGES, MAILS, BATCH = 500_000, 20_000, 2000
IN = "{flagger}:in"
COPY = """
local count = #ARGV / 2
for n = 1, count do redis.call("XADD", KEYS[2], "*", "text", ARGV[count + n]) end
redis.call("XACK", KEYS[1], "flagger", unpack(ARGV, 1, count))
"""


def fill(client, field, values):
    client.flushall()
    for start in range(0, len(values), 10_000):
        with client.pipeline(transaction=False) as pipeline:
            for value in values[start : start + 10_000]:
                pipeline.xadd(IN, {field: value})
            pipeline.execute()


def copy_in_a_transaction(client, ids, texts):
    with client.pipeline() as pipeline:
        for text in texts:
            pipeline.execute_command("XADD", "{flagger}:out", "*", "text", text)
        pipeline.xack(IN, "flagger", *ids).execute()


def copy_in_a_script(client, ids, texts):
    client.eval(COPY, 2, IN, "{flagger}:out", *ids, *texts)


def time_loop(client, copy):
    client.xgroup_create(IN, "flagger", 0)
    start = time.perf_counter()
    while streams := client.xreadgroup("flagger", "loop", {IN: ">"}, count=BATCH):
        entries = streams[0][1]
        copy(client, [entry[0] for entry in entries], [entry[1][1] for entry in entries])
    return time.perf_counter() - start


def time_worker(client, server, model):
    """Its seconds, and the processor seconds of the worker and of the broker."""
    command = shlex.split(
        f"{FLAGGER} run --redis unix://{Path('socket').absolute()} --model {model}"
    )
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker:
        while not client.xinfo_groups(IN):
            time.sleep(0.002)
        start = time.perf_counter(), processor_seconds(worker.pid), processor_seconds(server.pid)
        while client.xlen(IN):
            time.sleep(0.01)
        end = time.perf_counter(), processor_seconds(worker.pid), processor_seconds(server.pid)
        worker.terminate()
    return [after - before for before, after in zip(start, end, strict=True)]


def compare(folder, client, server):
    lines = list(
        distinct_lines((r["text"] for r in corpora.texts(folder, "tweets", "test")), MESSAGES)
    )
    corpora.save_mails(corpora.mails(folder, "spamassassin", "train"), "train")
    mails = [raw for _, _, raw in corpora.mails(folder, "spamassassin", "test")]
    shell(f"{FLAGGER} retrain --model mail.npz train >/dev/null")
    source = shlex.quote(str(folder / "tweets" / "train.jsonl.xz"))
    shell(f"{FLAGGER} retrain --model text.npz {source} >/dev/null")

    entries = (
        ("text", lines, "text.npz"),
        ("json", [json.dumps({"id": n, "text": line}) for n, line in enumerate(lines)], "text.npz"),
        ("mail", [mails[n % len(mails)] for n in range(MAILS)], "mail.npz"),
    )
    loops, workers = defaultdict(list), defaultdict(list)
    for _ in range(3):
        for name, copy in ("MULTI", copy_in_a_transaction), ("a script", copy_in_a_script):
            fill(client, "text", lines)
            loops[name].append(time_loop(client, copy) / MESSAGES)
        for field, values, model in entries:
            fill(client, field, values)
            costs = time_worker(client, server, model)
            outputs = client.keys("{flagger}:[a-z]*")
            assert sum(map(client.xlen, outputs)) == len(values)
            costs.append(sum(client.memory_usage(key, 0) for key in outputs))
            workers[field].append([cost / len(values) for cost in costs])
    for name, times in loops.items():
        print(f"Read, copy and acknowledge with {name}: {1 / min(times):,.0f} a second")
    print("\n| Entry | A second | Worker CPU | Broker CPU | Output |\n|---|---|---|---|---|")
    for field, rounds in workers.items():
        seconds, worker, broker, size = min(rounds)
        processors = f"{worker * 1e6:.1f} µs | {broker * 1e6:.1f} µs"
        print(f"| `{field}` | {1 / seconds:,.0f} | {processors} | {size:,.0f} B |")


def main():
    folder = Path(sys.argv[1]).resolve()
    command = "redis-server --port 0 --unixsocket socket --save '' --logfile log"
    with (
        tempfile.TemporaryDirectory() as work,
        contextlib.chdir(work),
        subprocess.Popen(shlex.split(command)) as server,
    ):
        try:
            while not Path("socket").exists():
                time.sleep(0.05)
            client = redis.Redis(unix_socket_path="socket", protocol=2)
            # As in the worker, the library does not rework the answers.
            client.set_response_callback("XREADGROUP", lambda answer, **_: answer)
            compare(folder, client, server)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
