"""The command line. Commands import what they need lazily, so `--help` is quick."""

import gc
import importlib
import io
import os
import sys

import click

from flagger.cli import learn
from flagger.cli.terminal import warn
from flagger.errors import FlaggerError, describe

_COMMANDS = """check compare corrections dictionary evaluate filter init learn retrain rollback run
    status token"""


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="flagger")
def flagger() -> None:
    """Score mail, chat and log messages, and route spam and flagged ones to queues."""


for name in _COMMANDS.split():
    flagger.add_command(importlib.import_module(f"flagger.cli.{name}").command)
flagger.add_command(learn.forget)


def main() -> None:
    """Run the command line, and turn a user's error into one line and an exit code."""
    # No work here is dense algebra, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # By default the collector walks each batch or corpus many times over, and finds nothing.
    gc.set_threshold(50_000, 50)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        flagger(prog_name="flagger")
    except (FlaggerError, OSError) as error:
        warn(describe(error))
        sys.exit(error.exit_code if isinstance(error, FlaggerError) else 1)
