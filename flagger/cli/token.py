"""`token`: prints the secret that HTTP clients show."""

from pathlib import Path

import click

from flagger.cli import options
from flagger.config import load_config
lazy from flagger.state.token import read_token


@click.command("token")
@options.common
def command(config: Path | None, model: Path | None) -> None:
    """Print the token for the review page and the HTTP API."""

    click.echo(read_token(load_config(config, model=model).token))
