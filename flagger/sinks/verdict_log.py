"""`QUEUES/verdicts.log`: the verdict records of routed files, rotated by size."""

import itertools
from pathlib import Path

from flagger import disk

ROTATE_AT_BYTES = 32 << 20
KEPT = 4


def append(queues: Path, records: bytes) -> None:
    path = queues / "verdicts.log"
    with disk.locked_folder(queues):
        if path.exists() and path.stat().st_size >= ROTATE_AT_BYTES:
            _rotate(path)
        with open(path, "a+b", opener=disk.private_opener) as log:
            if size := log.tell():
                # A crash or a full disk may have cut the last record short.
                log.seek(size - 1)
                if log.read(1) != b"\n":
                    log.write(b"\n")
            log.write(records)


def _rotate(path: Path) -> None:
    generations = [path, *(path.with_name(f"{path.name}.{n}") for n in range(1, KEPT + 1))]
    for newer, older in reversed(list(itertools.pairwise(generations))):
        if newer.exists():
            newer.replace(older)
