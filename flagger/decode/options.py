"""What a user says to settle how a file or record is read."""

import msgspec


class ReadOptions(msgspec.Struct, frozen=True):
    text_fields: tuple[str, ...] = ()
    label_column: str | None = None
    encoding: str | None = None


def options_for(
    format: str,
    text_fields: tuple[str, ...],
    label_column: str | None = None,
    encoding: str | None = None,
) -> ReadOptions:
    """Return the options that these settings mean. The journal's records name their own text."""
    return ReadOptions(() if format == "journal" else text_fields, label_column, encoding)
