"""`learn` and `forget`. Mail clients call these, so they load no model."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.cli.options import sharing_corrections
from flagger.config import Config, load_config
from flagger.errors import Unreadable
from flagger.message import EVERYONE, Message
lazy from flagger.decode.files import STDIN, Item, read_file
lazy from flagger.decode.folders import files_of
lazy from flagger.decode.json_text import parse_json, record_text
lazy from flagger.decode.labels import label_to_teach
lazy from flagger.decode.options import options_for
lazy from flagger.state import store
lazy from flagger.state.store import teachable

_paths = click.argument("paths", nargs=-1, metavar="PATH...")
_texts = click.option("--text", "texts", multiple=True, help="The message itself. Repeatable.")


@click.command("learn")
@click.argument("label")
@_paths
@_texts
@options.user("Correct it for this user alone. Default: for everyone.")
@options.broker
@options.common
def command(
    label: str,
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    user: str | None,
    config: Path | None,
    **flags: Any,
) -> None:
    """Correct a verdict: at once, and for the next retrain. A PATH of - is stdin."""

    name = label_to_teach(label)
    loaded = load_config(config, **flags)
    with sharing_corrections(loaded):
        messages = _messages(loaded, paths, texts)
        counts = store.learn(loaded.examples, name, messages, user or EVERYONE)
        click.echo(f"Learned as {name}: " + ", ".join(f"{n} {what}" for what, n in counts.items()))


@click.command("forget")
@_paths
@_texts
@options.user("Erase only this user's correction. Default: every user's.")
@options.broker
@options.common
def forget(
    paths: tuple[str, ...],
    texts: tuple[str, ...],
    user: str | None,
    config: Path | None,
    **flags: Any,
) -> None:
    """Erase a learned message. Its influence on the model ends at the next retrain."""

    loaded = load_config(config, **flags)
    with sharing_corrections(loaded):
        count = store.forget(loaded.examples, _messages(loaded, paths, texts), user)
        click.echo(f"Forgot {count}.")


def _messages(config: Config, paths: tuple[str, ...], texts: tuple[str, ...]) -> Iterator[Message]:

    if not paths and not texts:
        raise click.UsageError("name a PATH, or - for stdin, or give --text")
    items = [
        Item("--text", Message(_text_of_line(text.encode(errors="replace")))) for text in texts
    ]
    reading = options_for(config.settings.format, config.settings.text_fields)
    for file in [STDIN] * (STDIN in paths) + files_of([path for path in paths if path != STDIN]):
        found = list(read_file(file, reading, keep_raw=True))
        # A chat export also lists photos and people joining.
        items += [item for item in found if not _is_empty(item.message)] or found
    for place, message, _ in items:
        yield teachable(message, "stdin" if place == STDIN else place)


def _is_empty(message: Message | Unreadable) -> bool:
    if isinstance(message, Unreadable):
        return str(message).startswith("no text field")
    return not message.fields and not message.text.strip()


def _text_of_line(line: bytes) -> bytes:
    """The line itself, unless it is a journal record."""

    with contextlib.suppress(Unreadable):
        if isinstance(record := parse_json(line), dict) and "MESSAGE" in record:
            return record_text(record)
    return line
