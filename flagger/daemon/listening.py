"""Runs the servers on a thread of their own, so that no client holds up the main loop."""

import asyncio
import contextlib
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from flagger.daemon.service import Service
from flagger.errors import import_extra
from flagger.servers import addresses, milter, spamd
from flagger.servers.batcher import RequestBatcher
from flagger.servers.connections import Connections, Server
lazy from flagger.servers.metrics import Metrics
lazy from flagger.servers.web.server import Web

# How long a thread waits for the interpreter while another is parsing a huge mail.
_SWITCH_SECONDS = 0.0005


@contextlib.contextmanager
def listening(service: Service) -> Iterator[None]:
    """The sockets accept connections from the start of the block."""
    config, batcher, connections = service.config, RequestBatcher(service), Connections()
    servers: list[tuple[socket.socket, Server]] = []
    with contextlib.ExitStack() as stack:

        def add(name: str, address: str, server: Callable[[socket.socket], Server]) -> None:
            listener = stack.enter_context(addresses.bound(address, config.path))
            service.details[name] = addresses.name_of(listener)
            servers.append((listener, server(listener)))

        if config.settings.spamd:
            add("spamd", config.settings.spamd, lambda on: spamd.Spamd(batcher, connections, on))
        if config.settings.milter:
            add(
                "milter", config.settings.milter, lambda on: milter.Milter(batcher, connections, on)
            )
        if config.settings.http:
            import_extra("aiohttp", "--http")
            import_extra("prometheus_client", "--http")

            service.meter = metrics = Metrics(service)
            stack.callback(metrics.volume.save)
            add("http", config.settings.http, lambda on: Web(batcher, connections, on, metrics))
        # These log a client's mistake with a traceback, which may quote its message.
        for library in "asyncio", "aiohttp.server":
            logging.getLogger(library).disabled = True
        sys.setswitchinterval(_SWITCH_SECONDS)
        loop, stop = asyncio.new_event_loop(), asyncio.Event()
        thread = stack.enter_context(ThreadPoolExecutor(1))
        serving = thread.submit(loop.run_until_complete, connections.serve(servers, stop))
        serving.add_done_callback(lambda _: service.signals.request_stop())
        try:
            yield
        finally:
            loop.call_soon_threadsafe(stop.set)
            serving.result()
