"""`retrain`: rebuilds the live model."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from flagger.cli import options
from flagger.cli.options import publishing
from flagger.config import Config, load_config
from flagger.errors import ConfigError
from flagger.recipes import RECIPES
lazy from flagger.cli.terminal import Console, harmless
lazy from flagger.sources.imap.account import account_at, is_url, settings_for
lazy from flagger.sources.imap.download import download
lazy from flagger.training.corpus import parse_sources
lazy from flagger.training.retrain import Request, retrain


@click.command("retrain")
@click.argument("specs", nargs=-1, metavar="[SOURCE]...")
@click.option("--recipe", metavar="NAME", help=f"One of {', '.join(RECIPES)}.")
@click.option("--force", is_flag=True, help="Replace the live model even with a worse one.")
@click.option("--no-corrections", is_flag=True, help="Leave the stored corrections out.")
@options.publish
@options.broker
@options.imap_account
@options.labelled_data
@options.common
def command(
    specs: tuple[str, ...],
    recipe: str | None,
    force: bool,
    no_corrections: bool,
    publish: bool,
    label_column: str | None,
    encoding: str | None,
    renames: dict[str, str],
    config: Path | None,
    **flags: Any,
) -> None:
    """Rebuild the model.

    A SOURCE is a CSV, TSV or JSON Lines file of texts and labels, a folder with one subfolder
    per label, or LABEL=PATH for a folder, Maildir, mbox or file of lines. imaps://LOGIN@HOST is an
    account's inbox and Junk, and LABEL=imaps://LOGIN@HOST/FOLDER one folder. With no SOURCE, the
    live model's and the config's are read again. The stored corrections count too.
    """
    changes = options.take_imap_flags(flags)
    loaded = load_config(config, **flags)
    specs = tuple(each for spec in specs for each in _on_this_machine(loaded, spec, changes))
    sources = parse_sources(loaded, specs, label_column, encoding, renames)
    with publishing(loaded, publish):
        retrain(loaded, Request(sources, not specs, recipe, force, not no_corrections), Console())


def _on_this_machine(config: Config, spec: str, changes: dict[str, Any]) -> list[str]:
    """Return a source as it is, or if it is on an IMAP server, its fresh copies."""
    label, url = (None, spec) if is_url(spec) else spec.partition("=")[::2]
    if not is_url(url):
        return [spec]
    account = account_at(config, replace(settings_for(config, url), **changes), url)
    if account.folder and not label:
        raise ConfigError(f"give the folder {account.folder!r} a label, as in clean=imaps://...")
    copies = download(account, label, lambda line: click.echo(harmless(line)))
    return [f"{name}={folder}" for name, folder in copies]
