from functools import partial
from pathlib import Path

import click
from msgspec.structs import replace

from flagger.cli import options
from flagger.cli.terminal import warn, write_out
from flagger.config import load_config
from flagger.message import EVERYONE
lazy from flagger.cli import checking
lazy from flagger.judge.live import load_judge


@click.command("check")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--json", "as_json", is_flag=True, help="Print verdict records.")
@click.option("--explain", is_flag=True, help="Show what pushed the score each way.")
@options.user("Apply this user's corrections too.")
@options.text_fields
@options.encoding
@options.common
def command(
    paths: tuple[str, ...],
    as_json: bool,
    explain: bool,
    user: str | None,
    text_fields: tuple[str, ...],
    encoding: str | None,
    config: Path | None,
    model: Path | None,
) -> None:
    """Score files, folders, mboxes or the rows of a table. Moves nothing."""

    loaded = load_config(config, model=model, text_fields=text_fields)
    view = checking.as_json if as_json else checking.as_text
    reading = replace(loaded.settings.read_options, encoding=encoding)
    judge = load_judge(loaded, warn)
    describe = partial(view, judge, user or EVERYONE, explain)
    for report in checking.check_paths(paths, reading, describe, judge.needs_origins):
        write_out(report)
