import json
import time
from pathlib import Path
from typing import Any

import click
import msgspec

from flagger.cli import options
from flagger.cli.terminal import harmless, warn
from flagger.config import Config, check_verdict_names, load_config
from flagger.errors import FlaggerError, describe
from flagger.message import FIXED_VERDICTS
lazy from flagger.model.metadata import STARTER, live_path, read_metadata
lazy from flagger.redis.connection import shards
lazy from flagger.redis.publication import published
lazy from flagger.redis.streams import progress
lazy from flagger.sinks.backlog import backlog
lazy from flagger.sinks.folders import Queues
lazy from flagger.sources.inbox.folder import watched_folder
lazy from flagger.state import traffic
lazy from flagger.state.model_store import RetrainNote, last_retrain
lazy from flagger.state.traffic import Drift


@click.command("status")
@click.option("--inbox", type=options.PATH, metavar="DIR", help="The inbox to look at.")
@click.option("--queues", type=options.PATH, metavar="DIR", help="The queues to look at.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.broker
@options.common
def command(as_json: bool, config: Path | None, **flags: Any) -> None:
    """Show the live model, the last retrain, any drift, and what waits in each queue."""

    loaded = load_config(config, **flags)
    path = live_path(loaded)
    metadata = read_metadata(path)
    check_verdict_names(loaded, metadata.labels, warn)
    cuts = metadata.thresholds.overridden(loaded.settings.thresholds)
    inbox = backlog(watched_folder(loaded.inbox))
    queues = {queue.path.name: backlog(queue.new) for queue in Queues(loaded.queues).existing()}
    streams = _streams(loaded, FIXED_VERDICTS + metadata.labels) if loaded.settings.redis else {}
    retrain, drift = last_retrain(loaded.retrain_note), _drift(loaded)
    if as_json:
        model = {"id": metadata.id, "path": str(path), "recipe": metadata.recipe}
        model |= {"examples": metadata.examples, "upper": cuts.upper, "lower": cuts.lower}  # type: ignore[dict-item]
        depths = {name: waiting._asdict() for name, waiting in queues.items()}
        found: dict[str, object] = {"model": model, "inbox": inbox._asdict(), "queues": depths}
        found["retrain"] = msgspec.to_builtins(retrain)
        found["drift"] = None if isinstance(drift, str) else drift._asdict()
        click.echo(json.dumps(found | ({"redis": streams} if streams else {})))
        return
    age = _duration(time.time() - path.stat().st_mtime)
    lines = [
        f"config     {loaded.file or 'none; using the defaults'}",
        f"model      {metadata.id}, "
        + ("the starter" if path == STARTER else f"{path}, {age} old"),
        f"recipe     {metadata.recipe}",
        "examples   " + ", ".join(f"{count:,} {name}" for name, count in metadata.examples.items()),
        f"cuts       {cuts}",
        *(f"source     {source}" for source in metadata.sources),
        f"retrain    {_retrain_line(retrain) if retrain else 'none yet'}",
        f"drift      {f'unknown: {drift}' if isinstance(drift, str) else _drift_line(drift)}",
        "",
        f"{'':10} {'waiting':>9}  oldest",
    ]
    for name, (depth, oldest) in [("inbox", inbox), *queues.items()]:
        lines.append(f"{name:10} {depth:9}  {'-' if oldest is None else _duration(oldest)}")
    for prefix, each in streams.items():
        lines += [
            "",
            f"{prefix}:in  lag {each['lag']:,}, pending {each['pending']:,}",
            "outputs    " + ", ".join(f"{n:,} {name}" for name, n in each["outputs"].items()),
            f"published  {each['published'] or 'no model'}",
            *(f"worker     {name}, model {id}" for name, id in each["workers"].items()),
        ]
    click.echo("\n".join(map(harmless, lines)))


def _retrain_line(note: RetrainNote) -> str:
    return f"{note.outcome}, {_duration(time.time() - note.time)} ago: {note.reason}"


def _drift(config: Config) -> Drift | str:
    """The drift, or else why it is not known."""

    if not config.settings.traffic_sample:
        return "traffic_sample is 0"
    try:
        return traffic.drift(config.traffic) or "too few messages in the last day, or before it"
    except (FlaggerError, OSError) as error:
        return describe(error)


def _drift_line(drift: Drift) -> str:
    shares = (
        f"{name} {drift.recent[name]:.0%} in the last day, {drift.earlier[name]:.0%} before"
        for name in drift.drifting
    )
    return f"yes: {'; '.join(shares)}" if drift.drifting else "no"


def _streams(config: Config, verdicts: tuple[str, ...]) -> dict[str, Any]:

    found = {}
    for shard in shards(config):
        offered = published(shard)
        found[shard.prefix] = progress(shard, verdicts)._asdict() | {
            "published": offered and offered.id
        }
    return found


def _duration(seconds: float) -> str:
    for unit, size in ("d", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
