import json
import lzma
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from endpoint import Endpoint
from support import FLAGGER, RELEASED, flagger, queued, records, wait_until, with_fault

from flagger.decode.json_text import record_text
from flagger.decode.spans import pack
from flagger.features.log_lines import read_log_lines

QUIET = """\
Jan  2 10:00:01 web1 sshd[811]: Accepted publickey for deploy from 10.0.0.7 port 50122
Jan  2 10:00:02 web1 nginx[90]: "GET /a/b HTTP/1.1" 200 512
Jan  2 10:00:03 web1 kernel: parity error corrected at 0x7ffd12
"""


@pytest.fixture(autouse=True)
def quiet_week(in_empty_folder):
    Path("quiet.log").write_text(QUIET)
    flagger("retrain", "--recipe", "logs", "clean=quiet.log")


def filtered(format, lines, *flags):
    return flagger("filter", "--format", format, *flags, stdin="\n".join(lines).encode()).stdout


def journal(program, message, priority=6, **more):
    return json.dumps(
        {"SYSLOG_IDENTIFIER": program, "MESSAGE": message, "PRIORITY": str(priority), **more}
    )


NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
DOCKER = {"log": '{"level":"warn","msg":"slow"}\n', "stream": "stderr", "time": "2027-01-04T12:00Z"}
READINGS = {
    "job 550e8400-e29b-41d4 on fe80::1 took 1.5 ms, exit status=137 pid=4": (
        "job # on # took # exit status status-137 pid #"
    ),
    "\x1b[2m2027-01-04T12:00:00Z\x1b[0m \x1b[32mINFO\x1b[0m healthy": "INFO healthy",
    "<26>1 2027-01-04T21:00:00+09:00 web raid 55 - - degraded": "<crit> raid # degraded",
    "2027-01-04T12:00:00.1Z stderr F W0104 09:00:00.1  1 sync.go:4] late": "<warning> late",
    'ts=2027-01-04T12:00:00Z level=info msg="ok"': "ts # level info msg ok",
    'a.example - bo [04/Jan/2027:13:00:00 +0100] "GET /x HTTP/1.1" 502 9 "-" "Safari"': (
        "GET status-502"
    ),
    f"{NOON:.0f} to mail.example.com:25 at 08:00:00": "to # at #",
    json.dumps(DOCKER): "slow <warn>",
    json.dumps({"level": 50, "time": 1000 * NOON, "pid": 1, "msg": "no", "err": {"code": "E"}}): (
        "no <error> code E"
    ),
}


def test_lines_are_read_as_programs_write_them():
    lines = read_log_lines(pack([line.encode() for line in READINGS]))
    assert [each.decode() for each in lines.templates.items()] == list(READINGS.values())
    assert lines.times[1:].tolist() == [NOON] * (len(READINGS) - 1)


def verdicts(lines, format="log"):
    return [record["verdict"] for record in records(filtered(format, lines))]


def train_on(lines, name="more.log"):
    Path(name).write_text("\n".join(lines))
    flagger("retrain", "--force", "--recipe", "logs", f"clean={name}")


def test_a_declared_level_beats_a_guess_from_words():
    expected = {
        "INFO retrying the failed job": "unsure",
        'level=warn msg="error budget is low"': "unsure",
        '{"level":"info","msg":"cache warmed","error":null}': "unsure",
        "sync: completed with no errors": "unsure",
        "backup: finished, 0 errors, failed=0": "unsure",
        "backup: finished, 12 errors, 0 files": "flagged",
        "E0104 10:00:41.1 1 sync.go:41] the API server is away": "flagged",
        "<26>Jan  2 10:00:03 web1 kernel: parity error corrected at 0x1": "flagged",
        "<30>Jan  2 10:00:03 web1 app: No space left on device": "flagged",
    }
    assert dict(zip(expected, verdicts(expected), strict=True)) == expected


@pytest.mark.parametrize("format", ["log", "jsonl"])
def test_a_json_record_keeps_its_level_and_status(format):
    def record(level, status, **more):
        return json.dumps({"level": level, "msg": "request done", "status": status, **more})

    train_on([record("info", 200, user="ann")], "quiet.jsonl")
    lines = record("info", 200, user="bob"), record("error", 200), record("info", 503)
    assert verdicts(lines, format) == ["clean", "flagged", "flagged"]


def test_a_failure_never_passes_for_a_known_line():
    train_on(
        ["upstream connection 4711", "check db 12ms", "INFO GET /x 200 9ms", "INFO all is well"]
    )
    expected = {
        "upstream connection refused": "flagged",
        "check db timeout": "unsure",
        "INFO GET /y 500 12ms": "flagged",
        "数据库连接失败已重试3次": "unsure",
        "ORA-00600": "unsure",
        '{"message":"all is well","level":400,"level_name":"ERROR"}': "flagged",
        '{"message":"all is well","log":{"level":"error"}}': "flagged",
        "INFO all is well": "clean",
        "  + Exception Group Traceback (most recent call last):": "flagged",
        "check db 3ms": "clean",
        "  Error: cannot connect": "flagged",
    }
    assert dict(zip(expected, verdicts(expected), strict=True)) == expected


def test_the_end_of_summer_time_is_no_silence(monkeypatch):
    def beats(day, hours):
        return [f"2026-10-{day} {h:02}:{m:02}:00 beat" for h in hours for m in range(60)]

    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    train_on(beats(24, [1, 2, 3]))
    lines = "\n".join(beats(25, [1, 2, 2, 3])).encode()
    flagger("run", "--stdin", stdin=lines, env=os.environ)
    assert queued() == queued(verdict="clean") != []


def test_a_post_with_a_severity_is_no_log_record():
    for name in "text", "content":
        assert record_text({"severity": "critical", name: "hello"}) == b"hello"


def test_a_place_that_has_held_many_values_is_a_variable():
    names = "ann", "bob", "cy", "dee"
    train_on([*(f"sshd: bye to user {n} now" for n in names), "pod web-x1k is up", "db is up"])
    lines = "sshd: bye to user quinn now", "pod web-bcxfg is up", "db is down"
    assert verdicts([*lines, "sshd: bye to user FATAL now"]) == ["clean"] * 2 + [
        "unsure",
        "flagged",
    ]


TRACES = """\
2027-01-04 10:00:00,123 ERROR c.a.Orders - Request failed
java.lang.IllegalStateException: no order
\tat com.acme.Orders.load(Orders.java:42)
Caused by: java.sql.SQLException: closed
\t... 23 more
2027-01-04 10:00:01,000 INFO something new
Traceback (most recent call last):
  File "/app/main.py", line 10, in handler
    total = price / qty
KeyError: 1

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/app/main.py", line 12, in handler
ZeroDivisionError: division by zero
Jan  4 10:00:02 web1 app[7]: Traceback (most recent call last):
Jan  4 10:00:02 web1 app[7]:   File "/app/main.py", line 10, in handler
Jan  4 10:00:02 web1 app[7]:     total = price / qty
Jan  4 10:00:02 web1 app[7]: KeyError: 1
Jan  4 10:00:03 web1 sudo[5]:   deploy : COMMAND=/bin/bash
panic: runtime error: index out of range

goroutine 1 [running]:
main.main()
\t/app/main.go:5 +0x1d"""


def test_a_stack_trace_is_one_event_also_when_its_lines_come_one_by_one():
    lines = TRACES.splitlines()
    whole, single = records(filtered("log", lines)), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*FLAGGER, "filter", "--format", "log"], **pipes) as process:
        for line in lines:
            process.stdin.write(f"{line}\n".encode())
            single.append(json.loads(process.stdout.readline()))
    assert single == whole
    firsts = [n for n, r in enumerate(whole) if r["message"] and "continues" not in r]
    assert firsts == [0, 5, 6, 16, 20, 21]
    assert {r["verdict"] for r in whole if "continues" in r} == {"flagged"}
    twice = records(filtered("log", lines[:5] * 2, "--suppress-repeats", "5m"))
    assert [r.get("repeats") for r in twice] == [None] * 5 + [1]


def stamped(seconds, text):
    return f"{datetime.fromtimestamp(NOON + seconds, UTC).isoformat()} {text}"


def ordinary(start, end):
    lines = [stamped(t, f"beat: alive seq={t}") for t in range(start, end, 10)]
    lines += [stamped(t, f"sshd: Failed password port {t}") for t in range(start, end, 900)]
    return lines + [stamped(t, "sshd: closed") for t in range(start, end, 900)]


def test_a_surge_and_a_silence_are_one_alert_each_and_one_notification():
    train_on(sorted(ordinary(0, 7200)))
    attack = [stamped(8000 + 2 * n, "sshd: Failed password port 1") for n in range(276)]
    attack += [stamped(8010 + 2 * n, "sshd: closed") for n in range(276)]
    storm = [stamped(9000 + n, f"disk: write failed at {n}") for n in range(100)]
    later = [*ordinary(7200, 10_000), stamped(10_500, "sshd: closed"), *attack, *storm]
    lines = "".join(f"{line}\n" for line in sorted(later)).encode()
    with Endpoint() as endpoint:
        flagger("run", "--stdin", "--notify", endpoint.url, stdin=lines)
    found = [r for entry in queued() for r in records(entry.read_bytes())]
    surges = [(r["verdict"], r["surge"]["usual"]) for r in found if "surge" in r]
    assert surges == [("flagged", 0.2), ("unsure", 0.2)]
    (silence,) = [r for r in found if "silence" in r]
    assert silence["message"].endswith(" s] beat alive seq #")
    assert silence["silence"]["seconds"] >= 510
    assert sum(body["count"] for body in endpoint.taken) == 3
    assert len(records(filtered("log", sorted(later)))) == len(later)


def test_a_live_silence_is_told_without_another_line(daemon):
    train_on([stamped(t, "beat: alive") for t in range(20)])
    impatient = with_fault("import flagger.judge.incidents as i; i._SHORTEST_SILENCE = 0.1")
    running = daemon("--stdin", command=impatient, stdin=subprocess.PIPE, bufsize=0)
    running.process.stdin.write(f"{stamped(0, 'beat: alive')}\n".encode())
    assert "silence" in records(wait_until(lambda: queued(verdict="flagged"))[0].read_bytes())[0]


def test_a_model_of_the_first_release_reads_lines_as_it_did():
    Path("old.npz").write_bytes(lzma.decompress((RELEASED / "model-logs.npz.xz").read_bytes()))
    lines = [*QUIET.splitlines(), "kernel: I/O error", "useradd: new user"]
    found = records(filtered("log", lines, "--model", "old.npz"))
    assert [record["verdict"] for record in found] == ["clean"] * 3 + ["flagged", "unsure"]


def test_a_summary_names_the_records_that_it_stands_for():
    lines = [json.dumps({"id": n, "user": f"u{n}", "text": "fatal"}) for n in range(50)]
    _, summary = records(filtered("jsonl", lines, "--suppress-repeats", "5m"))
    assert (summary["ids"], summary["authors"][-1]) == (list(range(1, 50)), "u49")


def test_known_kinds_are_clean_and_new_ones_alert_by_their_severity():
    lines = [
        "Feb 11 23:59:59 web2 sshd[7]: Accepted publickey for deploy from 192.0.2.1 port 9",
        "Feb 11 23:59:59 web2 kernel: parity error corrected at 0xdeadbeef",
        'Feb 11 23:59:59 web2 nginx[1]: "GET /c/d HTTP/1.1" 502 0',
        "Feb 11 23:59:59 web2 kernel: I/O error on device sda1",
        "Feb 11 23:59:59 web2 useradd[5]: new user backdoor",
    ]
    found = [record["verdict"] for record in records(filtered("log", lines))]
    assert found == ["clean", "clean", "flagged", "flagged", "unsure"]


def test_journal_records_match_plain_training_lines_and_priority_counts():
    accepted = "Accepted publickey for deploy from 10.1.1.1 port 22"
    lines = [
        journal("sshd", accepted, _SYSTEMD_UNIT="ssh.service"),
        journal("cron", accepted),
        journal("smartd", "disk is getting warm", priority=2),
        journal("sshd", None),
    ]
    found = [record["verdict"] for record in records(filtered("journal", lines))]
    assert found == ["clean", "unsure", "flagged", "failed"]


def test_labels_are_used_too():
    Path("bad.log").write_text("useradd: new user backdoor added\nuseradd: new user toor added\n")
    flagger("retrain", "--recipe", "logs", "clean=quiet.log", "flagged=bad.log")
    found = records(
        filtered("log", ["useradd: new user toor added", "useradd: new user other added"])
    )
    assert found[0]["verdict"] == "flagged"
    assert found[1]["score"] > 0.6


def test_our_own_output_raises_no_alert():
    run = flagger("run", "--stdin", "--format", "log", stdin=b"fatal error")
    ours = [*run.stderr.decode().splitlines(), queued()[0].read_text().strip()]
    ours.append("Jan  2 10:00:01 web1 flagger[3]: cannot deliver, error")
    found = records(filtered("log", [*ours, "sshd: fatal error for user flagger: x"]))
    found += records(filtered("journal", [journal("flagger", "fatal error", priority=3)]))
    assert [record["verdict"] for record in found] == ["clean"] * len(ours) + ["flagged", "clean"]


def test_a_storm_is_one_alert_and_one_summary():
    storm = [f"disk: write failed on block {n}" for n in range(10_000)]
    first, summary = records(filtered("log", storm, "--suppress-repeats", "5m"))
    assert (first["message"], "repeats" in first, summary["repeats"]) == (storm[0], False, 9999)
    grepped = filtered("log", storm, "--suppress-repeats", "5m", "--only", "flagged").decode()
    assert grepped.splitlines() == [storm[0], f"[repeated 9999 times] {storm[0]}"]


def test_the_summary_comes_when_the_time_is_up_though_the_pipe_stays_open():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*FLAGGER, "filter", "--suppress-repeats", "1s"], **pipes) as process:
        process.stdin.write(b"fatal 1\nfatal 2\nfatal 3\n")
        assert [json.loads(process.stdout.readline()).get("repeats") for _ in range(2)] == [None, 2]


def test_the_cursor_is_that_of_the_last_delivered_record():
    lines = "\n".join(journal("app", "fatal", __CURSOR=f"c{n}") for n in range(3)).encode()
    flags = "--format", "journal", "--cursor-file", "cursor", "--suppress-repeats", "5m"
    flagger("run", "--stdin", *flags, stdin=lines + b"\n")
    assert (Path("cursor").read_text(), len(queued(verdict="flagged"))) == ("c2", 2)


@pytest.mark.parametrize(
    "normal, alarming",
    [
        ("2027-01-02T10:00:00Z INFO db: closed", "2027-01-03T10:00:00Z FATAL db: closed"),
        ("2027-01-02T10:00:00Z|INFO|db", "2027-01-03T10:00:00Z|FATAL|db"),
        ("app[1]: db1:connected", "app[1]: db1:FATAL:corrupted"),
    ],
)
def test_masking_never_hides_a_level(normal, alarming):
    Path("more.log").write_text(normal)
    flagger("retrain", "--recipe", "logs", "clean=quiet.log", "clean=more.log")
    assert [r["verdict"] for r in records(filtered("log", [normal, alarming]))] == [
        "clean",
        "flagged",
    ]


def test_a_correction_moves_a_whole_kind_at_the_next_retrain():
    flagger("learn", "clean", "--text", journal("smartd", "disk 1 failed", priority=3))
    Path("wrong.log").write_text("kernel: parity error corrected at 0x1\n")
    flagger("learn", "flagged", "wrong.log")
    flagger("retrain")
    lines = (
        journal("smartd", "disk 2 failed", 3),
        journal("kernel", "parity error corrected at 0x2"),
    )
    assert [r["verdict"] for r in records(filtered("journal", lines))] == ["clean", "flagged"]
