"""`compare`: cross-validates the recipes on labelled data."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.config import load_config
from flagger.recipes import RECIPES, find_recipe
lazy from flagger.cli.terminal import Console
lazy from flagger.training.corpus import parse_sources, read_corpus
lazy from flagger.training.evaluate import compare
lazy from flagger.workers import worker_count

_COLUMNS: dict[str, Callable[[Any], str]] = {
    "accuracy": "{:.1%}".format,
    "ranking error": "{:.3g}".format,
    "messages/s": "{:,.0f}".format,
    "model size": lambda size: f"{size / 1e6:.1f} MB",
}


@click.command("compare")
@click.argument("specs", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "--recipe", "names", multiple=True, metavar="NAME", help="Default: all but logs. Repeatable."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each recipe.")
@options.labelled_data
@options.common
def command(
    specs: tuple[str, ...],
    names: tuple[str, ...],
    as_json: bool,
    text_fields: tuple[str, ...],
    config: Path | None,
    model: Path | None,
    **reading: Any,
) -> None:
    """Cross-validate the recipes on labelled data. A SOURCE is as for `retrain`."""
    loaded = load_config(config, model=model, text_fields=text_fields)
    recipes = [find_recipe(name) for name in names or RECIPES if names or name != "logs"]

    console = Console(to_stderr=as_json)
    corpus = read_corpus(parse_sources(loaded, specs, **reading), console.read_one)
    console.read_all(corpus)
    results = []
    for result in compare(corpus, recipes, worker_count()):
        results.append(result)
        console.fitting(len(results), len(recipes))
    console.say(
        *([] if as_json else ["", f"{'recipe':18}" + "".join(f"{c:>15}" for c in _COLUMNS)])
    )
    for result in results:
        figures = zip(_COLUMNS.values(), result[1:-1], strict=True)
        cells = "".join(f"{'-' if value is None else show(value):>15}" for show, value in figures)
        line = f"{result.recipe:18}{result.error or cells}"
        click.echo(json.dumps(result._asdict()) if as_json else line)
