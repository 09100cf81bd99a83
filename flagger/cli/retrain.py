"""`retrain`: rebuilds the live model."""

from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.cli.options import publishing
from flagger.config import load_config
from flagger.recipes import RECIPES
lazy from flagger.cli.terminal import Console
lazy from flagger.training.corpus import parse_sources
lazy from flagger.training.retrain import Request, retrain


@click.command("retrain")
@click.argument("specs", nargs=-1, metavar="[SOURCE]...")
@click.option("--recipe", metavar="NAME", help=f"One of {', '.join(RECIPES)}.")
@click.option("--force", is_flag=True, help="Replace the live model even with a worse one.")
@click.option("--no-corrections", is_flag=True, help="Leave the stored corrections out.")
@options.publish
@options.broker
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
    per label, or LABEL=PATH for a folder, Maildir, mbox or file of lines. With none, the live
    model's sources and the config's are read again. The stored corrections count too.
    """
    loaded = load_config(config, **flags)

    sources = parse_sources(loaded, specs, label_column, encoding, renames)
    with publishing(loaded, publish):
        retrain(loaded, Request(sources, not specs, recipe, force, not no_corrections), Console())
