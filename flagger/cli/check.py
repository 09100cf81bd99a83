from functools import partial
from pathlib import Path

import click

from flagger.cli import options
from flagger.cli.terminal import warn, write_out
from flagger.config import load_config
from flagger.message import EVERYONE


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
    from flagger.cli import verdict_views
    from flagger.daemon.checking import check_paths
    from flagger.decode.options import ReadOptions
    from flagger.judge.live import load_judge

    loaded = load_config(config, model=model, text_fields=text_fields)
    view = verdict_views.as_json if as_json else verdict_views.as_text
    reading = ReadOptions(loaded.settings.text_fields, encoding=encoding)
    judge = load_judge(loaded, warn)
    describe = partial(view, judge, user or EVERYONE, explain)
    for report in check_paths(paths, reading, describe, judge.needs_origins):
        write_out(report)
