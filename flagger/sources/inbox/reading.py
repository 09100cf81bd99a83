"""Reads claimed files. Reader processes load this, so it imports nothing of the judge."""

from typing import NamedTuple

from flagger import disk
from flagger.decode.files import read_single
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable, describe
from flagger.message import Message

Reading = Message | Unreadable | None
"""What a file holds. None stands for several messages, or for a file that has gone."""


class Folder(NamedTuple):
    """Where the files in hand are read."""

    descriptor: int
    prefix: str
    """It is `new/` in a Maildir, which tells the decoder that a file was delivered as one mail."""


def read_claims(folder: Folder, names: list[str], options: ReadOptions) -> list[Reading]:
    """Read these files of a folder."""
    return [_read(folder, name, options) for name in names]


def read_for_another_process(
    folder: Folder, names: list[str], options: ReadOptions, with_origins: bool
) -> list[tuple[bytes, ...] | Reading]:
    """Give messages as plain tuples, which are several times quicker to send."""
    parts = slice(None if with_origins else Message._fields.index("origin"))
    readings = (_read(folder, name, options) for name in names)
    return [each[parts] if isinstance(each, Message) else each for each in readings]  # type: ignore[misc]


def _read(folder: Folder, name: str, options: ReadOptions) -> Reading:
    try:
        with disk.open_regular(name, folder.descriptor) as file:
            return read_single(folder.prefix + name, file, options)
    except Unreadable as error:
        return error
    except FileNotFoundError:
        return None
    except OSError as error:
        return Unreadable(describe(error))
