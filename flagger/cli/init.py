"""`init`: writes a config file and makes the folders."""

import shlex
from pathlib import Path

import click

from flagger.cli import options
from flagger.config import default_config_text, load_config
from flagger.disk import make_folder


@click.command("init")
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
@options.common
def command(folder: Path, config: Path | None, model: Path | None) -> None:
    """Write a commented config.yaml and the folders."""
    if config and folder != Path():
        raise click.UsageError("give either DIR or --config")
    file = config or folder / "config.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        click.echo(f"Kept the existing {file}.")
    else:
        file.write_text(default_config_text())
        click.echo(f"Wrote {file}.")
    loaded = load_config(file, model=model)
    for path in loaded.inbox, loaded.queues, loaded.model.parent:
        make_folder(path)
    click.echo(f"Next, put mail or text files into {loaded.inbox} and run:")
    click.echo(f"  flagger run --config {shlex.quote(str(file))}")
