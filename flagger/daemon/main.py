"""Starts the listeners that were asked for, and the loop that suits the source."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from flagger.config import Settings
from flagger.daemon.service import Service
from flagger.errors import ConfigError


class Wishes(NamedTuple):
    """What only the command line can say."""

    stdin: bool
    inbox: bool
    no_inbox: bool
    once: bool
    cursor_file: Path | None


def run(service: Service, wishes: Wishes) -> None:
    config = service.config
    settings = config.settings
    # A one-off run shares its config with the daemon, whose addresses are taken.
    listens = (settings.spamd or settings.http) and not (wishes.once or service.dry_run)
    if wishes.no_inbox and not listens:
        raise ConfigError("--no-inbox leaves nothing to do without --spamd or --http")
    has_inbox = settings.inbox != Settings().inbox or config.inbox.exists()
    with contextlib.ExitStack() as stack:
        if listens:
            from flagger.daemon.listening import listening

            stack.enter_context(listening(service))
        if wishes.stdin:
            from flagger.daemon.stdin_loop import StdinLoop

            StdinLoop(service, wishes.cursor_file).run()
        elif service.dry_run:
            from flagger.daemon.dry_run import watch_inbox

            watch_inbox(service, wishes.once)
        elif settings.redis and not (wishes.inbox or wishes.no_inbox):
            from flagger.daemon.worker import work

            work(service, wishes.once)
        elif wishes.no_inbox or (listens and not has_inbox):
            _only_listen(service)
        else:
            from flagger.daemon.inbox_loop import InboxLoop

            InboxLoop(service, wishes.once).run()


def _only_listen(service: Service) -> None:
    service.prepare_queues(create=False)
    service.announce(None)
    while not service.signals.stop:
        service.wait()
    service.notifier.stopping()
