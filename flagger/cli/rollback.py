"""`rollback`: makes the previous model, or the starter, live again."""

from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.cli.options import publishing
from flagger.config import load_config
from flagger.errors import ModelError
lazy from flagger.model.file import load_model
lazy from flagger.model.metadata import STARTER
lazy from flagger.state import model_store


@click.command("rollback")
@click.option("--starter", is_flag=True, help="Go back to the starter model instead.")
@options.publish
@options.broker
@options.common
def command(starter: bool, publish: bool, config: Path | None, **flags: Any) -> None:
    """Go back to the previous model, or if there is none, the starter. A second undoes it."""

    loaded = load_config(config, **flags)
    live = loaded.model
    previous = model_store.previous_path(live)
    if not live.exists() and (starter or not previous.exists()):
        raise ModelError(f"there is no previous model: nothing has been trained at {live}")
    with publishing(loaded, publish), model_store.changing(live):
        wanted = previous if previous.exists() and not starter else STARTER
        restored, content = load_model(wanted), wanted.read_bytes()
        if not live.exists() or live.read_bytes() != content:
            model_store.restore(live, content)
        name = "The starter model" if content == STARTER.read_bytes() else "Model"
        click.echo(f"{name} {restored.metadata.id} is live at {live}.")
