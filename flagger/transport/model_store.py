"""The live model file and the one before it. Each is replaced atomically."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from flagger.transport import disk


def previous_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.previous")


@contextlib.contextmanager
def changing(model: Path) -> Iterator[None]:
    """Let one process at a time change the model."""
    disk.make_folder(model.parent)
    with disk.locked_folder(model.parent):
        yield


def install(model: Path, content: bytes, keep_previous: bool) -> None:
    if keep_previous:
        disk.replace_file(previous_path(model), model.read_bytes())
    disk.replace_file(model, content)


def swap_with_previous(model: Path) -> None:
    # The wanted model goes in first, so that a crash can only cost the unwanted one.
    unwanted = model.read_bytes() if model.exists() else None
    disk.replace_file(model, previous_path(model).read_bytes())
    if unwanted is not None:
        disk.replace_file(previous_path(model), unwanted)
