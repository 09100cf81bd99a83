"""Options that several commands share, and what the broker's options make them do."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from flagger.config import Config, LineFormat, seconds_in
from flagger.errors import FlaggerError
from flagger.message import user_name
lazy from flagger.model.metadata import live_path
lazy from flagger.redis import publication
lazy from flagger.redis.connection import BrokerError, shards
lazy from flagger.redis.sharing import share

Command = TypeVar("Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)


def common[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--config` and `--model` to a command."""
    config = click.option("--config", type=PATH, metavar="FILE", help="The config file.")
    model = click.option("--model", type=PATH, metavar="FILE", help="The model file.")
    return config(model(command))


def _known_encoding(_context: click.Context, _option: click.Parameter, name: str | None) -> Any:
    try:
        return name and codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding; try utf-8, cp1252 or cp949") from None


def _renames(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> Any:
    if not all(pair.rpartition("=")[0] and pair.rpartition("=")[2] for pair in pairs):
        raise click.BadParameter("expected VALUE=NAME, such as 1=spam")
    return dict(pair.rsplit("=", 1) for pair in pairs)


text_fields = click.option(
    *("--text-column", "--text-field", "text_fields"),
    multiple=True,
    metavar="NAME",
    help="The column (name or number) or JSON field (a.b for nested) with the text. Repeatable.",
)
encoding = click.option(
    "--encoding", callback=_known_encoding, metavar="NAME", help="Of tables and files of lines."
)


def _duration(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None:
        seconds_in(text)
    return text


LINE_FORMATS = list(get_args(LineFormat))
suppress_repeats = click.option(
    "--suppress-repeats",
    callback=_duration,
    metavar="TIME",
    help="Alert once for near-identical lines within this time, such as 5m, then give their count.",
)


def labelled_data[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that say how to read files of texts and labels."""
    column = click.option(
        "--label-column", metavar="NAME", help="The column or JSON field with the label."
    )
    renames = click.option(
        *("--label", "renames"),
        multiple=True,
        callback=_renames,
        metavar="VALUE=NAME",
        help="Read a label value as NAME, such as 1=spam. Repeatable.",
    )
    return text_fields(column(renames(encoding(command))))


def user(help: str) -> Callable[[Command], Command]:
    """Return the `--user` option, whose value is a checked name or None."""

    def checked(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
        return None if text is None else user_name(text)

    return click.option("--user", callback=checked, metavar="NAME", help=help)


def broker[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--redis` and `--redis-prefix` to a command."""
    url = click.option("--redis", metavar="URL", help="The Redis or Valkey broker.")
    prefixes = click.option(
        *("--redis-prefix", "redis_prefixes"),
        multiple=True,
        metavar="NAME",
        help="Use the streams {NAME}:in and so on. Repeatable. Default: flagger.",
    )
    return url(prefixes(command))


def imap_account[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the flags that say how to use an IMAP account. Each is one of its settings."""
    for option in (
        click.option("--imap-junk", metavar="FOLDER", help="The Junk folder, if it is not found."),
        click.option("--imap-oauth", is_flag=True, help="The password is an OAuth token."),
        click.option("--imap-password-command", metavar="COMMAND", help="It prints the password."),
        click.option(
            "--imap-password-file",
            type=PATH,
            metavar="FILE",
            help="It holds the password. Default: $FLAGGER_IMAP_PASSWORD does.",
        ),
    ):
        command = option(command)
    return command


def take_imap_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Remove the flags of an IMAP account, and return the settings that they give."""
    given = {name: flags.pop(name) for name in list(flags) if name.startswith("imap_")}
    return {
        name.removeprefix("imap_"): str(value.absolute()) if isinstance(value, Path) else value
        for name, value in given.items()
        if value
    }


publish = click.option(
    "--publish", is_flag=True, help="Then hand the model to the broker's workers."
)


def share_corrections(config: Config) -> None:
    """Exchange corrections with each of the broker's shards."""

    for shard in shards(config):
        share(config.examples, shard)


@contextlib.contextmanager
def sharing_corrections(config: Config) -> Iterator[None]:
    """Share corrections after the block, and before it so that it can overrule others'."""
    if not config.settings.redis:
        yield
        return

    with contextlib.suppress(BrokerError):
        share_corrections(config)
    yield
    try:
        share_corrections(config)
    except BrokerError as error:
        raise FlaggerError(f"done here, but the workers have not been told: {error}") from None


@contextlib.contextmanager
def publishing(config: Config, is_wanted: bool) -> Iterator[None]:
    """If that is wanted, publish whichever model is live after the block."""
    if is_wanted:
        share_corrections(config)
    yield
    if is_wanted:
        found = shards(config)
        id = publication.publish(found, live_path(config))
        click.echo(f"Published model {id} to {', '.join(map(str, found))}.")
