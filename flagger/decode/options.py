"""What a user says to settle how a file is read."""

import msgspec


class ReadOptions(msgspec.Struct, frozen=True):
    text_fields: tuple[str, ...] = ()
    label_column: str | None = None
    encoding: str | None = None
