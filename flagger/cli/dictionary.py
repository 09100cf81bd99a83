"""`dictionary`: lists a model's terms."""

import json
from pathlib import Path

import click

from flagger.cli import options
from flagger.cli.terminal import harmless, write_out
from flagger.config import load_config
lazy from flagger.model import explain
lazy from flagger.model.file import load_model
lazy from flagger.model.metadata import live_path


@click.command("dictionary")
@click.option("--strongest", is_flag=True, help="The strongest terms for each label and for clean.")
@click.option("--top", type=click.IntRange(0), default=30, help="How many; 0 for all. Default: 30.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each term.")
@options.common
def command(
    strongest: bool, top: int, as_json: bool, config: Path | None, model: Path | None
) -> None:
    """List the model's most frequent terms, with their counts, idf and weights."""

    live = load_model(live_path(load_config(config, model=model)))
    labels = live.metadata.labels
    lists = (
        {side: explain.strongest(live, side, top or None) for side in (*labels, "clean")}
        if strongest
        else {"": explain.most_frequent(live, top or None)}
    )
    header = f"{'count':>9}{'messages':>9}{'idf':>7}" + "".join(f" {name:>9}" for name in labels)
    lines = []
    for side, entries in lists.items():
        if as_json:
            towards = {"towards": side} if side else {}
            lines += [json.dumps(towards | entry._asdict()) for entry in entries]
            continue
        lines += [f"Towards {side}:"] * bool(side) + [f"{header}  term"]
        for kind, term, count, messages, idf, weights in entries:
            shown = "".join(f" {weight:+9.3f}" for weight in weights.values())
            lines.append(f"{count:9}{messages:9}{idf:7.2f}{shown}  {kind}: {harmless(term)}")
    write_out("".join(f"{line}\n" for line in lines).encode())
