"""What `retrain`, `rollback`, `learn` and `forget` have to do with a broker."""

import contextlib
from collections.abc import Iterator

import click

from flagger.config import Config
from flagger.errors import FlaggerError


def share_corrections(config: Config) -> None:
    from flagger.redis.connection import shards
    from flagger.redis.sharing import share

    for shard in shards(config):
        share(config.examples, shard)


@contextlib.contextmanager
def sharing_corrections(config: Config) -> Iterator[None]:
    """Before the change too, so that it can overrule what was taught elsewhere."""
    if not config.settings.redis:
        yield
        return
    from flagger.redis.connection import BrokerError

    with contextlib.suppress(BrokerError):
        share_corrections(config)
    yield
    try:
        share_corrections(config)
    except BrokerError as error:
        raise FlaggerError(f"done here, but the workers have not been told: {error}") from None


@contextlib.contextmanager
def publishing(config: Config, is_wanted: bool) -> Iterator[None]:
    """Publishes whichever model is live after the block."""
    if is_wanted:
        share_corrections(config)
    yield
    if is_wanted:
        from flagger.model.metadata import live_path
        from flagger.redis.connection import shards
        from flagger.redis.publication import publish

        found = shards(config)
        id = publish(found, live_path(config))
        click.echo(f"Published model {id} to {', '.join(map(str, found))}.")
