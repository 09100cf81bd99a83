"""Every supported Python gives the same scores."""

import importlib
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import LABELLED, SAMPLES, flagger, queued, records

import flagger as package

OTHER_PYTHON = os.environ.get("FLAGGER_OTHER_PYTHON")


def test_no_pattern_has_a_possessive_group():
    """Python matched them wrongly before 3.11.5, and Debian 12 ships 3.11.2."""
    names = [module.name for module in pkgutil.walk_packages(package.__path__, "flagger.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    found = [v.pattern for m in modules for v in vars(m).values() if isinstance(v, re.Pattern)]
    patterns = [p.decode("latin-1") if isinstance(p, bytes) else p for p in found]
    assert len(patterns) > 20
    assert [p for p in patterns if re.search(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+", p)] == []


@pytest.mark.skipif(not OTHER_PYTHON, reason="needs $FLAGGER_OTHER_PYTHON, with flagger installed")
def test_the_daemon_gives_the_same_scores_on_another_python():
    flagger("retrain", "--model", "trained.npz", LABELLED)
    versions, logs = set(), []
    for name, python in ("ours", sys.executable), ("theirs", OTHER_PYTHON):
        versions.add(subprocess.check_output([python, "--version"]))
        for flags in [], ["--model", "trained.npz"]:
            shutil.copytree(SAMPLES, "inbox/new", dirs_exist_ok=True)
            for folder in "inbox/tmp", "inbox/cur":
                os.makedirs(folder, exist_ok=True)
            flagger("run", "--once", *flags, command=[python, "-m", "flagger"])
            assert Path("queues/spam/new/mail-lottery-award.eml") in queued()
            routed = records(Path("queues/verdicts.log").read_bytes())
            logs.append({record["path"]: record["score"] for record in routed})
            os.rename("queues", f"{name}-{len(flags)}")
    assert len(versions) == 2
    assert len(logs[0]) > 30
    for ours, theirs in zip(logs[:2], logs[2:], strict=True):
        assert ours == pytest.approx(theirs, abs=1e-6)


@pytest.mark.skipif(not OTHER_PYTHON, reason="needs $FLAGGER_OTHER_PYTHON, with flagger installed")
def test_another_python_learns_without_a_warning():
    for arguments in (
        ["learn", "spam", SAMPLES / "mail-stock-tip.eml"],
        ["check", SAMPLES],
        ["filter"],
        ["retrain", LABELLED],
        ["status"],
    ):
        done = flagger(*arguments, stdin=b"hello\n", command=[OTHER_PYTHON, "-m", "flagger"])
        assert done.stderr == b""
    assert b"corrections: 1)" in done.stdout
