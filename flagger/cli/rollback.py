from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.cli.publishing import publishing
from flagger.config import load_config
from flagger.errors import ModelError


@click.command("rollback")
@options.publish
@options.broker
@options.common
def command(publish: bool, config: Path | None, **flags: Any) -> None:
    """Go back to the previous model. A second rollback undoes the first."""
    from flagger.model.file import load_model
    from flagger.transport import model_store

    loaded = load_config(config, **flags)
    live = loaded.model
    previous = model_store.previous_path(live)
    if not previous.exists():
        raise ModelError(f"there is no previous model: {previous} does not exist")
    with publishing(loaded, publish), model_store.changing(live):
        restored = load_model(previous)
        model_store.swap_with_previous(live)
        click.echo(f"Model {restored.facts.id} is live at {live}.")
