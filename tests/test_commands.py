import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import CLEAN_TEXT, FLAGGER, ROOT, SAMPLES, SPAM_TEXT, flagger, mail, queued, records

from flagger.model.file import load_model
from flagger.model.metadata import STARTER

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def test_filter_keeps_the_order_of_a_large_stream(model):
    lines = [f"{SPAM_TEXT if n % 3 else CLEAN_TEXT} {n}" for n in range(100_000)]
    found = records(flagger("filter", "--model", model, stdin="\n".join(lines).encode()).stdout)
    assert [record["message"] for record in found] == lines
    assert [r["verdict"] for r in found] == ["spam" if n % 3 else "clean" for n in range(100_000)]
    assert list(found[0]) == ["verdict", "score", "model", "message"]


def test_only_is_a_grep(model):
    spam = SPAM_TEXT.encode()
    stream = spam + b" \xff\r\n" + CLEAN_TEXT.encode() + b"\n" + spam
    done = flagger("filter", "--model", model, "--only", "spam", stdin=stream)
    assert done.stdout == spam + b" \xff\r\n" + spam
    assert b"clean, unsure" in flagger("filter", "--only", "spma", code=2).stderr


def test_one_line_on_an_open_pipe_gets_its_verdict_and_a_closed_reader_is_no_error():
    with subprocess.Popen([*FLAGGER, "filter"], bufsize=0, **PIPES) as process:
        process.stdin.write(b"hello\n")
        assert json.loads(process.stdout.readline())["message"] == "hello"
        process.stdout.close()
        process.stdin.write(b"again\n")
        assert (process.wait(30), process.stderr.read()) == (0, b"")


def test_sigterm_ends_a_filter_whose_reader_has_stalled():
    Path("lines").write_text("some words on a line\n" * 2_000_000)
    with (
        open("lines") as lines,
        subprocess.Popen([*FLAGGER, "filter"], **PIPES | {"stdin": lines}) as process,
    ):
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
        assert os.lseek(lines.fileno(), 0, os.SEEK_CUR) < 10_000_000


def test_cuts_in_the_config_beat_the_models(model):
    Path("config.yaml").write_text("thresholds: {upper: {spam: 1}}")
    done = flagger("filter", "--model", model, stdin=SPAM_TEXT.encode())
    assert records(done.stdout)[0]["verdict"] == "unsure"


def test_check_scores_folders_and_tables_in_order_and_moves_nothing(model):
    Path("mail").mkdir()
    names = [f"mail/{n:03}.eml" for n in range(600)]
    for name in names:
        Path(name).write_bytes(mail(SPAM_TEXT))
    Path("rows.csv").write_text(f"id,text\n1,{CLEAN_TEXT}\n")
    found = records(flagger("check", "--json", "--model", model, "mail", "rows.csv").stdout)
    assert [r["path"] for r in found] == [*names, "rows.csv:2"]
    assert [r["verdict"] for r in found] == ["spam"] * 600 + ["clean"]
    assert len(os.listdir("mail")) == 600


def test_explain_names_the_words_and_keeps_escapes_off_the_terminal(model):
    Path("a\x1b[2J.txt").write_text("claim your viagra \x1b[2J at lunch")
    printed = flagger("check", "--explain", "--model", model, ".").stdout.decode()
    assert re.search(
        r"towards spam:.*\+\S+  word: viagra.*towards clean:.*word: lunch", printed, re.S
    )
    assert "\x1b" not in printed


def test_explain_colours_the_text_on_a_terminal(model):
    Path("a.txt").write_text("viagra \x1b]0;title\x07 lunch")
    ours, theirs = os.openpty()
    subprocess.run(
        [*FLAGGER, "check", "--explain", "--model", model, "a.txt"], stdout=theirs, check=True
    )
    printed = os.read(ours, 1 << 16).decode()
    assert re.search(r"\x1b\[31m\S*viagra.*\\x1b\]0;title\\x07.*\x1b\[32m\S*lunch", printed)


def test_the_starter_sorts_the_samples_and_status_counts_them():
    shutil.copytree(SAMPLES, "in")
    flagger("run", "--inbox", "in", "--queues", "queues", "--once")
    assert os.listdir("in") == []
    assert queued(verdict="spam") and queued(verdict="clean") and not queued(verdict="failed")
    status = json.loads(flagger("status", "--json").stdout)
    counts = [e.read_bytes().count(b"\n") if e.suffix == ".jsonl" else 1 for e in queued()]
    assert sum(queue["depth"] for queue in status["queues"].values()) == sum(counts)
    assert b"the starter" in flagger("status").stdout


def test_the_starter_spares_present_day_and_foreign_messages():
    lines = (ROOT / "data/starter/clean-check.jsonl").read_bytes()
    found = records(flagger("filter", "--format", "jsonl", stdin=lines).stdout)
    assert {record["verdict"] for record in found} == {"clean", "unsure"}


def test_the_starter_is_small_and_holds_no_address_or_phone_number():
    spellings = load_model(STARTER).dictionary.spellings()
    assert STARTER.stat().st_size < 15_000_000
    assert not [s for s in spellings if re.search(r"[b-z]\w*\s*@|(?:[1-9]\D*){5}", s)]


def newer_format(content):
    with zipfile.ZipFile(newer := io.BytesIO(), "w") as archive:
        archive.writestr("facts.json", '{"format": 99}')
    return newer.getvalue()


def flipped_bit(content):
    return content[:-5000] + bytes([content[-5000] ^ 1]) + content[-4999:]


@pytest.mark.parametrize(
    "spoil, message",
    [(lambda c: c[:9000], b"damaged"), (flipped_bit, b"damaged"), (newer_format, b"upgrade")],
)
def test_a_bad_model_is_refused(model, spoil, message):
    Path("bad.npz").write_bytes(spoil(model.read_bytes()))
    assert message in flagger("filter", "--model", "bad.npz", code=1).stderr


def test_a_missing_model_is_an_error():
    assert b"absent.npz" in flagger("filter", "--model", "absent.npz", code=1).stderr


def test_scoring_never_imports_scikit_learn():
    done = flagger(
        "filter", stdin=b"x", command=[sys.executable, "-X", "importtime", "-m", "flagger"]
    )
    assert b"numba" in done.stderr
    assert b"sklearn" not in done.stderr


def test_a_truncated_kernel_cache_costs_only_a_compilation():
    first = flagger("filter", stdin=b"x", env=os.environ).stdout
    shutil.copytree(ROOT / "flagger", "flagger")  # with the cache, and found first
    cached = list(Path("flagger").rglob("records.*.nb?"))
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert cached
    assert flagger("filter", stdin=b"x", env=os.environ).stdout == first
    assert any(path.stat().st_size > 100 for path in cached)
