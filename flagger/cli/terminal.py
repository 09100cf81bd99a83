"""Keeps users' text from driving the terminal."""

import os
import re
import sys

import click

from flagger.disk import write_all

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(text: object) -> None:
    """Say on stderr what went wrong."""
    click.echo(f"flagger: {harmless(str(text))}", err=True)


def write_out(data: bytes | memoryview) -> None:
    """Write results at once. When the reader has had enough, as `head` does, leave quietly."""
    try:
        write_all(sys.stdout.fileno(), data)
    except BrokenPipeError:
        os._exit(0)
