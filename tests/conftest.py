import os
import random
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import CLEAN_WORDS, SPAM_WORDS, Daemon, flagger

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where everything is installed, as in CI, a skip would hide a gap.

    Only what no install can give is excused: the privileges for booting systemd, and gensim.
    """
    report = yield
    is_excused = any(each in str(report.longrepr) for each in ("cannot boot systemd", "gensim"))
    if report.skipped and os.environ.get("FLAGGER_NO_SKIPS") and not is_excused:
        report.outcome, report.longrepr = "failed", f"may not be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "FLAGGER_CONFIG", "NOTIFY_SOCKET":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def examples():
    """Rows of label and text that any recipe separates."""
    choose = random.Random(0)
    shared = ["the", "you", "and", "for", "with", "this", "that", "have", "please", "today"]
    return [
        (label, " ".join(choose.sample(words, 4) + choose.sample(shared, 3)))
        for _ in range(150)
        for label, words in (("spam", SPAM_WORDS), ("ham", CLEAN_WORDS))
    ]


@pytest.fixture(scope="session")
def models(tmp_path_factory, examples):
    """A model of `examples`, and one with their labels swapped."""
    folder = tmp_path_factory.mktemp("models")
    table = folder / "examples.csv"
    table.write_text("label,text\n" + "".join(f"{label},{text}\n" for label, text in examples))
    flagger("retrain", "--model", folder / "right.npz", table, cwd=folder)
    swap = "--label", "spam=clean", "--label", "ham=spam"
    flagger("retrain", "--model", folder / "swapped.npz", *swap, table, cwd=folder)
    return folder / "right.npz", folder / "swapped.npz"


@pytest.fixture(scope="session")
def model(models):
    return models[0]


@pytest.fixture
def daemon():
    started = []

    def start(*arguments, ready=True, **options):
        started.append(Daemon(*arguments, **options))
        if ready:
            started[-1].wait_for("ready")
        return started[-1]

    yield start
    for running in started:
        running.kill()


@pytest.fixture(params=["one mount", "two mounts"])
def queues(request, tmp_path):
    if request.param == "one mount":
        yield tmp_path / "queues"
        return
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs /dev/shm as a second mount")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder) / "queues"


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture(scope="session")
def columns(examples):
    return [text for _, text in examples], [label for label, _ in examples]
