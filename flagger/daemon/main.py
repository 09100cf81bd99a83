"""Puts `run` together: the listeners that were asked for, and a runner for each source.

Each runner has a thread. The main thread is left with signals, reloads and the watchdog.
"""

import contextlib
import os
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from flagger import disk
from flagger.config import Settings
from flagger.daemon.runner import Runner
from flagger.daemon.service import Service
from flagger.errors import ConfigError
from flagger.sinks.log import LogSink
from flagger.sinks.queues import QueueSink
from flagger.sinks.sink import Sink
from flagger.sources.source import Source
lazy from flagger.daemon.listening import listening
lazy from flagger.redis.connection import shards
lazy from flagger.redis.entries import StreamSink
lazy from flagger.redis.following import Follower
lazy from flagger.redis.source import StreamSource
lazy from flagger.sinks.junk import JunkSink
lazy from flagger.sinks.notifications import Notifications
lazy from flagger.sources.followed import FollowedFile
lazy from flagger.sources.imap.account import accounts
lazy from flagger.sources.imap.source import ImapSource
lazy from flagger.sources.inbox.source import InboxSource
lazy from flagger.sources.stdin import StdinSource


class RunMode(NamedTuple):
    """What only the command line can say."""

    stdin: bool
    inbox: bool
    imap: bool
    follow: bool
    no_inbox: bool
    once: bool
    cursor_file: Path | None


def run(service: Service, mode: RunMode) -> None:
    """Serve until a signal says stop, or until a source ends."""
    settings = service.config.settings
    # A one-off run shares its config with the daemon, whose addresses are taken.
    listens = bool(settings.spamd or settings.milter or settings.http) and not (
        mode.once or service.dry_run
    )
    if mode.no_inbox and not listens:
        raise ConfigError("--no-inbox leaves nothing to do without --spamd, --milter or --http")
    with contextlib.ExitStack() as stack:
        if settings.notify and not service.dry_run:
            service.notifications = Notifications(service.config)
            stack.callback(service.notifications.close)
        if listens:
            stack.enter_context(listening(service))
        pairs = _sources_and_sinks(service, mode, listens)
        _supervise(service, [Runner(service, *pair, mode.once or mode.stdin) for pair in pairs])


def _sources_and_sinks(service: Service, mode: RunMode, listens: bool) -> list[tuple[Source, Sink]]:
    config, settings = service.config, service.config.settings
    is_named = mode.stdin or mode.inbox or mode.imap or mode.follow or mode.no_inbox
    if settings.redis and not (is_named or service.dry_run):
        return _streams(service, mode.once)
    mailboxes: list[tuple[Source, Sink]] = []
    if settings.imap and (mode.imap or not is_named):
        sink = LogSink() if service.dry_run else JunkSink(service.meter)
        mailboxes = [(ImapSource(each, service.dry_run), sink) for each in accounts(config)]
    named = mailboxes + (_followed(service) if mode.follow or not is_named else [])
    is_all = mode.imap or mode.follow
    return named + ([] if is_all else _queued(service, mode, listens or bool(named)))


def _followed(service: Service) -> list[tuple[Source, Sink]]:
    config = service.config
    paths = dict.fromkeys(map(config.path, config.settings.follow))
    if service.dry_run:
        return [(FollowedFile(path, None), LogSink()) for path in paths]
    if paths:
        service.keep_queues(create=True)
    state = config.path(config.settings.state)
    return [(FollowedFile(path, state), _queue_sink(service)) for path in paths]


def _queue_sink(service: Service) -> QueueSink:
    return QueueSink(lambda: service.queues, service.meter, service.is_stopping)


def _queued(service: Service, mode: RunMode, has_other_work: bool) -> list[tuple[Source, Sink]]:
    """Return the inbox or stdin, with the queues."""
    config, settings = service.config, service.config.settings
    has_inbox = settings.inbox != Settings().inbox or config.inbox.exists()
    if mode.no_inbox or (has_other_work and not has_inbox and not mode.stdin):
        service.keep_queues(create=False)
        return []
    queues = _queue_sink(service)
    if not service.dry_run:
        service.keep_queues(create=True)
    if mode.stdin:
        if service.dry_run:
            return [(StdinSource(), LogSink())]
        return [(StdinSource(mode.cursor_file), queues)]

    if service.dry_run:
        return [(InboxSource(lambda: service.config, None), LogSink())]
    if not mode.once:
        disk.make_folder(config.inbox)
    return [(InboxSource(lambda: service.config, queues.recover), queues)]


def _streams(service: Service, once: bool) -> list[tuple[Source, Sink]]:

    name = service.details["worker"] = (
        f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
    )
    follower, sink = Follower(service), StreamSink(lambda: service.config, service.meter)
    return [(StreamSource(shard, name, follower, once), sink) for shard in shards(service.config)]


def _supervise(service: Service, runners: list[Runner]) -> None:
    service.runners, signals = runners, service.signals
    if not runners:
        service.opened()
    service.attend()
    with ThreadPoolExecutor(len(runners) or 1) as threads:
        running = [threads.submit(runner.run) for runner in runners]
        for future in running:
            future.add_done_callback(lambda _: signals.wake())
        try:
            while not signals.stop:
                done = [future for future in running if future.done()]
                if done and (done == running or any(future.exception() for future in done)):
                    break
                service.wait()
        finally:
            signals.stop = True
            service.notifier.stopping()
            for runner in runners:
                runner.source.wakeup.wake()
    for future in running:
        future.result()
