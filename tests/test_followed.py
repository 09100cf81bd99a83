"""`run --follow` across rotation, truncation and restarts."""

import gzip
import itertools
import os
import shutil
import time
from collections import Counter
from pathlib import Path

import pytest
from support import flagger, queued, records, wait_until

LOG = Path("app.log")


class Writer:
    def __init__(self):
        self.numbers, self.written = itertools.count(), Counter()

    def write(self, path=LOG, count=3):
        lines = [f"line {next(self.numbers)}" for _ in range(count)]
        self.written.update(lines)
        with open(path, "a") as file:
            file.writelines(f"{line}\n" for line in lines)
        time.sleep(0.02)  # so that each file has a time of its own

    def is_delivered(self):
        found = (r["message"] for entry in queued() for r in records(entry.read_bytes()))
        return Counter(found) == self.written


def shift():
    """Compress the rotated files and renumber them, as logrotate does."""
    for number in 3, 2:
        if Path(f"app.log.{number}.gz").exists():
            os.rename(f"app.log.{number}.gz", f"app.log.{number + 1}.gz")
    if (first := Path("app.log.1")).exists():
        Path("app.log.2.gz").write_bytes(gzip.compress(first.read_bytes()))
        shutil.copystat(first, "app.log.2.gz")
        first.unlink()


def rename():
    shift()
    LOG.rename("app.log.1")


def copy_and_truncate():
    shift()
    shutil.copy(LOG, "app.log.1")
    LOG.write_bytes(b"")


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_rotations_while_it_is_stopped_leave_no_gap_and_repeat_nothing(model, rotate):
    Path("app.log.1").write_text("from before the first run\n")
    writer = Writer()
    for rotations in 0, 1, 3, 0, 1:
        writer.write()
        for _ in range(rotations):
            rotate()
            writer.write(count=9)
        flagger("run", "--once", "--follow", LOG, "--model", model)
        assert writer.is_delivered()


def test_it_follows_a_file_that_appears_is_rotated_and_is_emptied(model, daemon):
    writer, running = Writer(), daemon("--follow", LOG, "--model", model)
    for change in rename, copy_and_truncate, rename, LOG.unlink, lambda: LOG.write_bytes(b""):
        writer.write()
        wait_until(writer.is_delivered, 20)
        change()
        if change is rename:
            writer.write()
            wait_until(writer.is_delivered, 20)
            writer.write("app.log.1")  # its program has yet to reopen the log
    with LOG.open("a", buffering=1) as file:
        file.write("a line in ")
        file.flush()
        time.sleep(0.3)
        assert running.stop() == 0
        file.write("two writes\n")
    writer.written["a line in two writes"] += 1
    flagger("run", "--once", "--follow", LOG, "--model", model)
    assert writer.is_delivered()


def test_a_copy_that_lacks_the_last_lines_and_a_dated_name_are_both_known(model):
    writer = Writer()
    writer.write(count=200)
    shutil.copy(LOG, "copy")
    writer.write()
    for rotate in (
        lambda: None,
        lambda: (os.rename("copy", "app.log.1"), LOG.write_bytes(b"")),
        lambda: (writer.write(), LOG.rename("app-2027-01-08.log")),
    ):
        rotate()
        writer.write()
        flagger("run", "--once", "--follow", LOG, "--model", model)
        assert writer.is_delivered()


def test_what_is_no_file_is_refused(model):
    LOG.mkdir()
    assert b"cannot follow" in flagger("run", "--follow", LOG, "--model", model, code=2).stderr
