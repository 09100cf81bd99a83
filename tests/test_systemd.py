"""The units of deploy/ under a real systemd and journald, installed by the guides' own commands."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from numba.core.caching import InTreeCacheLocator
from support import ROOT, SPAM_TEXT, flagger, mail, records, wait_until
from test_docs import blocks, needs

pytestmark = needs("systemctl", "redis-server", "spamc", "curl")

NAMESPACES = "--pid", "--mount", "--net", "--uts", "--ipc", "--cgroup"
CONFIG = "/etc/flagger/config.yaml"
QUEUES = "/var/lib/flagger/queues"
SPAM = mail(SPAM_TEXT + "\n")

# With no network, the environment of the tests takes the place of what pip would fetch.
PIP = """
printf '/srv/clone\\n/srv/packages\\n' > $(echo /opt/flagger/lib/*/site-packages)/tests.pth
sed '1c #!/opt/flagger/bin/python' /srv/scripts/flagger > /opt/flagger/bin/flagger
chmod +x /opt/flagger/bin/flagger
"""


class Machine:
    def __init__(self, pid):
        self.enter = ["nsenter", f"--target={pid}", *NAMESPACES, "--root", "--wd"]
        self.root = Path(f"/proc/{pid}/root")

    def path(self, name):
        return self.root / name.lstrip("/")

    def attempt(self, commands, stdin=b""):
        command = [*self.enter, "bash", "-o", "pipefail", "-ec", f"cd /srv/clone\n{commands}"]
        environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "NUMBA_CACHE_DIR": "/var/cache/root",
        }
        return subprocess.run(
            command, input=stdin, capture_output=True, env=environment, umask=0o022, timeout=200
        )

    def run(self, commands, stdin=b""):
        done = self.attempt(commands, stdin)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def log(self, unit):
        return self.run(f"journalctl --sync; journalctl --output=cat --unit={unit}")

    def configure(self, settings):
        self.path(CONFIG).write_text((ROOT / "deploy/config.yaml").read_text() + settings)

    def route(self, name, content=SPAM):
        """One user delivers a mail and another takes it. Returns its queue."""
        self.run(
            f"runuser -u writer -- sh -c 'umask 027; cat > /var/lib/flagger/inbox/{name}'", content
        )
        (found,) = wait_until(lambda: list(self.path(QUEUES).glob(f"*/new/{name}")))
        queue = found.parents[1].name
        take = f"cd {QUEUES}/{queue}; mv new/{name} cur/; cat cur/{name}"
        assert self.run(f"runuser -u reader -- sh -ec '{take}'") == content.decode().strip()
        return queue


def cannot(reason):
    pytest.skip(f"cannot boot systemd without {reason}")


@contextlib.contextmanager
def own_cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    top = next((place for _, place, kind, *_ in mounts if kind == "cgroup2"), None)
    ours = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    if not top or not os.access(top + ours, os.W_OK):
        cannot("the right to make a cgroup")
    group = Path(tempfile.mkdtemp(prefix="flagger-test-", dir=top + ours))
    group.chmod(0o755)
    try:
        yield group
    finally:
        wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


@contextlib.contextmanager
def booted(cache):
    unshare = ["unshare", *NAMESPACES, "--kill-child"]
    if os.geteuid() != 0 or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        cannot("root, with the right to make namespaces")
    layers = Path("layers").absolute()
    layers.mkdir()
    overlay = "mount -t tmpfs t $0; cd $0; mkdir u w r; mount -t overlay -o $1 o r"
    probe = [*unshare, "sh", "-ec", overlay, layers, "lowerdir=/,upperdir=u,workdir=w"]
    if subprocess.run(probe, capture_output=True).returncode:
        cannot("the right to mount an overlay")
    shown = ROOT, "/srv/clone", Path(pytest.__file__).parents[1], "/srv/packages"
    shown += Path(sys.executable).parent, "/srv/scripts", cache, "/var/cache"
    python = os.path.realpath(sys.base_prefix)
    shown += (python, python) * python.startswith("/opt/")  # the boot empties that folder
    if python.startswith(("/home/", "/root/")):
        pytest.skip("needs a Python outside the home folders, where the units can see it")
    with own_cgroup() as group:
        join = ["sh", "-ec", 'echo $$ > $0/cgroup.procs; exec "$@"', group]
        boot = ["bash", ROOT / "tests/boot.sh", layers, *shown]
        process = subprocess.Popen([*join, *unshare, *boot], stdin=subprocess.DEVNULL)

        def first_process():
            assert process.poll() is None
            with contextlib.suppress(FileNotFoundError):
                return (group / "init.scope/cgroup.procs").read_text().split()

        try:
            # systemd makes that cgroup, so the real root is out of reach by now.
            pids = wait_until(first_process)
            status = {pid: Path(f"/proc/{pid}/status") for pid in pids}
            (pid,) = (p for p in pids if f"PPid:\t{process.pid}\n" in status[p].read_text())
            machine = Machine(pid)
            wait_until(lambda: machine.attempt("systemctl is-system-running").returncode == 0)
            try:
                yield machine
            finally:
                print(machine.attempt("journalctl --lines=40 --no-hostname").stdout.decode())
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def cache(tmp_path_factory, model):
    """It holds the kernels that are compiled already, but for a small one, to save time."""
    flagger("filter", stdin=b"compiles what scoring needs")
    folder = tmp_path_factory.mktemp("cache")
    folder.chmod(0o755)
    for path in ROOT.glob("flagger/**/__pycache__/*.nb[ic]"):
        source = "/srv/clone" / path.parents[1].relative_to(ROOT) / "any.py"
        for user in () if path.name.startswith("records.") else ("flagger", "root"):
            place = folder / user / InTreeCacheLocator.get_suitable_cache_subpath(str(source))
            place.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, place)
    return folder


@pytest.fixture
def machine(cache):
    with booted(cache) as machine:
        venv, pip, rest = blocks("docs/operations.md")[0].split("\n", 2)
        assert "pip install" in pip
        venv = venv.replace("python3.15", os.path.realpath(sys.executable))
        machine.run(f"useradd writer; useradd reader; {venv} --without-pip\n{PIP}\n{rest}")
        yield machine


def test_the_daemon_routes_restarts_reloads_and_retrains(machine):
    assert machine.show("flagger", "SubState") == "running"
    assert '"event": "ready"' in machine.log("flagger")
    assert machine.route("first") == "spam"
    assert machine.attempt(f"runuser -u nobody -- ls {QUEUES}").returncode
    machine.run("runuser -u writer -- sh -c 'umask 077; echo hi > /var/lib/flagger/inbox/private'")
    wait_until(lambda: "no permission to read" in machine.log("flagger"))

    machine.run("systemctl kill --signal=KILL flagger")
    assert machine.route("after-a-kill") == "spam"
    assert machine.show("flagger", "NRestarts") == "1"
    assert os.listdir(machine.path("/var/lib/flagger/inbox")) == ["private"]

    for settings, cause in BAD_SETTINGS.items():
        machine.configure(settings)
        assert machine.attempt("systemctl reload flagger").returncode
        assert cause in machine.log("flagger")
    machine.configure("rules: [{name: all, match: lottery, verdict: held}]")
    machine.run("systemctl reload flagger")
    wait_until(lambda: '"reloaded"' in machine.log("flagger"))
    assert machine.route("after-a-reload") == "held"
    assert machine.show("flagger", "NRestarts") == "1"

    machine.configure("")
    machine.run("install -m 0644 data/labelled.csv /var/lib/flagger/")
    machine.run(blocks("docs/operations.md")[1])
    wait_until(lambda: '"new model"' in machine.log("flagger"))
    assert machine.show("flagger-retrain.timer", "SubState") == "waiting"
    # A night that was missed is made up for when the timer starts.
    machine.run("""
        systemctl stop flagger-retrain.timer
        touch -d '3 days ago' /var/lib/systemd/timers/stamp-flagger-retrain.timer
        mkdir /etc/systemd/system/flagger-retrain.timer.d; cd $_
        printf '[Timer]\nRandomizedDelaySec=0\n' > now.conf
        systemctl daemon-reload; systemctl start flagger-retrain.timer
    """)
    wait_until(lambda: machine.show("flagger-retrain", "ExecMainCode") != "0")
    assert machine.show("flagger-retrain", "Result") == "success"


BAD_SETTINGS = {
    "setle: 3": "setle",
    "rules: [{name: unclosed, match: '(', verdict: spam}]": "unclosed",
    "model: /var/lib/flagger/gone.npz": "gone.npz",
}


def test_the_inbox_the_listeners_and_the_workers_share_one_config(machine):
    def broker(command):
        return machine.run(f"redis-cli --raw {command}")

    machine.configure("spamd: 783\nhttp: /run/flagger/http.sock\nredis: redis://127.0.0.1\n")
    machine.run(blocks("docs/operations.md")[2])
    machine.run("systemd-run --unit=broker redis-server --bind 127.0.0.1 --save ''")
    machine.path("/etc/flagger/worker-1.env").write_text("OPTIONS=--http 9101\n")
    machine.run(blocks("docs/workers.md")[1])

    assert machine.route("beside-workers") == "spam"
    assert machine.run("spamc -x -y -d 127.0.0.1", SPAM) == "FLAGGER_SPAM"
    machine.run("curl -f --unix-socket /run/flagger/http.sock http://localhost/readyz")
    machine.run("curl -f http://127.0.0.1:9101/readyz")
    id = broker(f"XADD {{flagger}}:in '*' text '{SPAM_TEXT}'")
    wait_until(lambda: f"source\n{id}" in broker("XRANGE {flagger}:spam - +"))

    machine.run("install -m 0644 data/labelled.csv /var/lib/flagger/")
    machine.run(blocks("docs/operations.md")[1] + "systemctl start flagger-retrain")
    status = json.loads(machine.run(f"/opt/flagger/bin/flagger status --json --config {CONFIG}"))
    assert status["redis"]["{flagger}"]["published"] == status["model"]["id"]
    assert len(status["redis"]["{flagger}"]["workers"]) == 2

    machine.run("systemctl stop broker; systemctl reload flagger flagger-worker@1")
    machine.configure("redis: redis://127.0.0.1\nsetle: 3")
    assert machine.attempt("systemctl reload flagger-worker@1").returncode
    for unit in "flagger", "flagger-worker@1", "flagger-worker@2":
        assert (machine.show(unit, "SubState"), machine.show(unit, "NRestarts")) == ("running", "0")


# What a power cut and the next boot do to the journal: its file is set aside; a new id and clock.
REBOOT = """
systemctl stop flagger-journal
journalctl --sync
systemd-id128 new --uuid > /run/boot_id
mountpoint -q /proc/sys/kernel/random/boot_id || mount --bind /run/boot_id $_
cd /etc/systemd/system
mkdir -p systemd-journald.service.d flagger-journal.service.d
printf '[Service]\nEnvironment=LD_PRELOAD=%s FAKETIME={clock}\n' \
    /usr/lib/*/faketime/libfaketime.so.1 > systemd-journald.service.d/clock.conf
printf '[Service]\nBindReadOnlyPaths=/run/boot_id:/proc/sys/kernel/random/boot_id\n' \
    > flagger-journal.service.d/boot.conf
systemctl daemon-reload
systemctl reset-failed
cd /var/log/journal/*
mv system.journal $(printf 'system@%016x-%016x.journal~' $RANDOM $RANDOM)
systemctl restart systemd-journald
"""


@pytest.mark.skipif(not any(Path("/usr/lib").glob("*/faketime")), reason="needs libfaketime")
def test_the_journal_is_followed_with_no_gap(machine):
    # Each is a kind of its own, so none is held back as a repeat.
    unused = (f"fatal error in {a} {b}" for a in ("disk", "fan", "pump") for b in "ghijklmnopq")
    expected = []

    def write(count=1, name="app"):
        lines = [next(unused) for _ in range(count)]
        for line in lines:
            machine.run(f"logger --journald <<< $'SYSLOG_IDENTIFIER={name}\\nMESSAGE={line}'")
        # Under a false clock journald's timers stand still, so readers must be woken for it.
        machine.run("journalctl --sync; touch /var/log/journal/*/system.journal")
        return lines

    def queued():
        files = machine.path("/var/lib/flagger-journal/queues").glob("*/new/*")
        return [record["message"] for file in files for record in records(file.read_bytes())]

    def alerts():
        return [entry["MESSAGE"] for entry in queued() if entry.get("SYSLOG_IDENTIFIER") == "app"]

    def catch_up():
        expected.extend(write())
        wait_until(lambda: expected[-1] in alerts(), 40)
        assert sorted(alerts()) == sorted(expected)
        later = "journalctl --boot --after-cursor=$(cat /var/lib/flagger-journal/cursor)"
        wait_until(lambda: expected[-1] not in machine.run(later))

    def reboot(clock):
        machine.run(REBOOT.format(clock=clock))

    machine.run(blocks("docs/logs.md")[-1].replace("systemctl enable --now", "#"))
    write(2)  # from before the first start
    machine.run(blocks("docs/logs.md")[-1].splitlines()[-1])
    (our_own,) = write(name="flagger")
    catch_up()
    assert our_own not in [entry["MESSAGE"] for entry in queued()]

    for side in "flagger", "journalctl":
        machine.run(f"""
            for pid in $(cat /sys/fs/cgroup/system.slice/flagger-journal.service/cgroup.procs); do
                [[ $(cat /proc/$pid/comm) != {side} ]] || kill -KILL $pid
            done
        """)
        expected += write(2)
        catch_up()
    assert machine.show("flagger-journal", "NRestarts") == "2"
    machine.run("systemctl reload flagger-journal")

    # The first entry that a vacuum leaves is journald's own, so clean ones are kept from here on.
    machine.run("sed -i /^discard/d /etc/flagger/journal.yaml")
    machine.run("systemctl stop flagger-journal; journalctl --rotate")
    expected += write(2)
    machine.run("journalctl --vacuum-time=1us; systemctl start flagger-journal")
    catch_up()
    oldest = records(machine.run("journalctl --output=json"))[0]["__CURSOR"]
    assert oldest in [entry["__CURSOR"] for entry in queued()]

    reboot("+30d")
    machine.run("rm /var/lib/flagger-journal/boots")  # the first release kept only the cursor
    machine.run("systemctl start flagger-journal")
    catch_up()
    machine.run("systemctl stop flagger-journal")
    expected += write()
    reboot("+10d")  # a boot in which the unit does not run
    expected += write()
    reboot("+0")
    expected += write()
    machine.run("systemctl start flagger-journal")
    catch_up()
    machine.run("systemctl restart flagger-journal")
    catch_up()
