"""`evaluate`: measures a model on labelled data."""

import json
from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.config import load_config
lazy from flagger.cli.terminal import Console, evaluation_lines
lazy from flagger.disk import private_opener
lazy from flagger.training.corpus import parse_sources
lazy from flagger.training.evaluate import evaluate
lazy from flagger.training.report import report_page


@click.command("evaluate")
@click.argument("specs", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--report", type=options.PATH, metavar="FILE.html", help="Also write a page of charts."
)
@click.option(
    "--replay",
    is_flag=True,
    help="Measure the model's recipe: in arrival order, train on the past and score what follows.",
)
@options.labelled_data
@options.common
def command(
    specs: tuple[str, ...],
    as_json: bool,
    report: Path | None,
    replay: bool,
    text_fields: tuple[str, ...],
    config: Path | None,
    model: Path | None,
    **reading: Any,
) -> None:
    """Measure a model on labelled data. A SOURCE is as for `retrain`."""
    loaded = load_config(config, model=model, text_fields=text_fields)

    console = Console(to_stderr=as_json)
    evaluation = evaluate(loaded, parse_sources(loaded, specs, **reading), replay, console)
    console.say(*([] if as_json else evaluation_lines(evaluation)))
    if as_json:
        click.echo(json.dumps(evaluation.as_json()))
    if report:
        # It quotes messages, so it is as private as the queues.
        with open(report, "w", encoding="utf-8", opener=private_opener) as page:
            page.write(report_page(evaluation))
