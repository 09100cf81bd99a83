"""The model that `retrain --publish` leaves with the broker for the workers."""

import hashlib
import io
from pathlib import Path
from typing import NamedTuple

from flagger.errors import ModelError
from flagger.redis.connection import Shard
lazy from flagger.model.file import load_model
lazy from flagger.model.model import Model


class Publication(NamedTuple):
    time: float
    """By the broker's clock. Among several prefixes, the latest counts."""
    id: str
    sha256: str


def publish(shards: list[Shard], path: Path) -> str:
    """Returns the model's id."""
    content = path.read_bytes()
    id, sha256 = _load(path, content).metadata.id, hashlib.sha256(content).hexdigest()
    seconds, micros = map(int, shards[0].call("TIME"))
    for shard in shards:
        fields = "time", seconds + micros / 1e6, "id", id, "sha256", sha256, "content", content
        shard.call("HSET", shard.key("_model"), *fields)
    return id


def published(shard: Shard) -> Publication | None:
    time, id, sha256 = shard.call("HMGET", shard.key("_model"), *Publication._fields)
    try:
        return Publication(float(time), id.decode(), sha256.decode())
    except TypeError, ValueError, AttributeError:
        return None


def fetch(shard: Shard) -> Model:
    sha256, content = shard.call("HMGET", shard.key("_model"), "sha256", "content")
    if not content or hashlib.sha256(content).hexdigest().encode() != sha256:
        raise ModelError(f"{shard.key('_model')} does not match its checksum; publish it again")
    return _load(Path(shard.key("_model")), content)


def _load(name: Path, content: bytes) -> Model:

    return load_model(name, io.BytesIO(content))
