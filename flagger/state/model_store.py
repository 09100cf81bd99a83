"""The live model file, the one before it and the last retrain's note. All are replaced whole."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from flagger import disk


class RetrainNote(msgspec.Struct):
    """Records what the last retrain did, and why."""

    time: float
    outcome: str
    """The outcome is replaced, unchanged, refused or failed."""
    reason: str


def previous_path(model: Path) -> Path:
    """Return where the model before this one is kept, for `rollback`."""
    return model.with_name(f"{model.name}.previous")


@contextlib.contextmanager
def changing(model: Path) -> Iterator[None]:
    """Let one process at a time change the model."""
    disk.make_folder(model.parent)
    with disk.locked_folder(model.parent):
        yield


def install(model: Path, content: bytes, keep_previous: bool) -> None:
    """Replace a model file atomically, and if asked, keep the old one as the previous model."""
    if keep_previous:
        disk.replace_file(previous_path(model), model.read_bytes())
    disk.replace_file(model, content)


def restore(model: Path, wanted: bytes) -> None:
    """Make an earlier model live, and keep the one that was live as the previous one."""
    # The wanted model goes in first, so that a crash can only cost the unwanted one.
    unwanted = model.read_bytes() if model.exists() else None
    disk.replace_file(model, wanted)
    if unwanted is not None:
        disk.replace_file(previous_path(model), unwanted)


def note_retrain(path: Path, outcome: str, reason: str) -> None:
    """Leave a note for `status`, if that can be done: a full disk may be what it is about."""
    note = RetrainNote(time.time(), outcome, reason.encode(errors="replace").decode())
    with contextlib.suppress(OSError):
        disk.replace_file(path, msgspec.json.encode(note))


def last_retrain(path: Path) -> RetrainNote | None:
    """Return the last retrain's note, if there is one that can be read."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=RetrainNote)
    return None
