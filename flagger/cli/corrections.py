"""`corrections`: lists and exports what was taught, and reads an export back."""

from pathlib import Path
from typing import IO, Any

import click

from flagger.cli import options
from flagger.cli.options import sharing_corrections
from flagger.cli.terminal import harmless, write_out
from flagger.config import load_config
lazy from flagger.message import Message
lazy from flagger.state import store
lazy from flagger.state.database import Correction
lazy from flagger.state.likeness import author_of
lazy from flagger.state.store import exported, imported, shown_date

_SHOWN_CHARS = 80


@click.command("corrections")
@click.option("--json", "as_json", is_flag=True, help="Export each one whole, as JSON Lines.")
@click.option(
    "--import", "export", type=click.File("rb"), metavar="FILE", help="Read an export back."
)
@options.user("List only this user's.")
@options.common
def command(
    as_json: bool, export: IO[bytes] | None, user: str | None, config: Path | None, **flags: Any
) -> None:
    """List what was taught, by whom and when, the oldest first."""

    if export and (as_json or user):
        raise click.UsageError("--import goes without --json and --user")
    loaded = load_config(config, **flags)
    if export:
        offered = list(imported(export, export.name))
        with sharing_corrections(loaded):
            taken = store.merge(loaded.examples, offered)
            click.echo(f"Imported {taken}; {len(offered) - taken} had the same or a later word.")
        return
    for correction in store.read_corrections(loaded.examples, user):
        write_out(exported(correction) if as_json else _line(correction))


def _line(correction: Correction) -> bytes:

    when = shown_date(correction.time)
    author = author_of(Message(correction.text, correction.fields))[:_SHOWN_CHARS]
    opening = " ".join(correction.text.decode(errors="replace").split())[:_SHOWN_CHARS]
    summary = f"{author}: {opening}" if author else opening
    line = f"{when:16}  {correction.label:8} {correction.user or '(everyone)':20} {summary}"
    return harmless(line).encode() + b"\n"
