"""Starts flagger's processes by forking one that has done the imports, which are most of a start.

Each is still a process of its own, with its own files, environment and exit status.
"""

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from pathlib import Path

PRELOAD = """
import os
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
import flagger.cli
import gc, sklearn.linear_model, sklearn.metrics, sklearn.model_selection, structlog, yaml
import flagger.daemon.main, flagger.training.retrain
from flagger import config
from flagger.judge.judge import Judge
from flagger.model import file, metadata
Judge(file.load_model(metadata.STARTER), config.Settings()).warm_up()
gc.collect()
gc.freeze()
"""


def _read_at_start():
    return {k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "NUMBA", "LC_", "LD_"))}


_AT_START = _read_at_start()


def can_serve():
    """It runs one process at a time, and cannot change what Python reads as it starts."""
    return threading.current_thread() is threading.main_thread() and _read_at_start() == _AT_START


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    code = f"import runpy\nexec(runpy.run_path({__file__!r})['serve']({theirs.fileno()}), {{}})"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-c", code], pass_fds=[theirs.fileno()], cwd=Path(__file__).parents[1]
        )
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def run(code, arguments, stdin, cwd="."):
    """As subprocess.run of `python -c code`."""
    os.umask(umask := os.umask(0o22))
    request = json.dumps([code, arguments, os.path.abspath(cwd), dict(os.environ), umask])
    with contextlib.ExitStack() as stack:
        out, errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        status, theirs = map(stack.enter_context, socket.socketpair())
        reading, writing = os.pipe()
        files = [reading, out.fileno(), errors.fileno(), theirs.fileno()]
        socket.send_fds(_server(), [request.encode()], files)
        os.close(reading)
        theirs.close()
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.write(stdin)
        ended = int(status.recv(16))
        out.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(arguments, ended, out.read(), errors.read())


def serve(descriptor):
    """Returns only in a new process, with the code that it is to run."""
    exec(PRELOAD, {})
    with socket.socket(fileno=descriptor) as requests:
        while (received := socket.recv_fds(requests, 1 << 20, 4))[0]:
            request, (*streams, status) = received[:2]
            if not (child := os.fork()):
                os.close(status)
                return _become(streams, *json.loads(request))
            for each in streams:
                os.close(each)
            os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            os.close(status)
    return ""


def _become(streams, code, arguments, cwd, environment, umask):
    for number, each in enumerate(streams):
        os.dup2(each, number)
        os.close(each)
    sys.stdin = open(0, closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stderr = open(2, "w", 1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    signal.alarm(200)
    sys.argv = ["flagger", *arguments]
    return code
