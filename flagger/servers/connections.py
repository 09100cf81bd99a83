"""Bounds what clients can hold: time, descriptors and memory."""

import asyncio
import contextlib
import resource
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Protocol

import structlog

from flagger.decode import limits
from flagger.errors import FlaggerError, Refusal, describe
from flagger.servers.addresses import BACKLOG

log = structlog.get_logger()

PATIENCE_SECONDS = 20
_GRACE_SECONDS = 2
# The turns of the loop between a request's arrival and the start of its handler.
_TURNS_TO_START = 4
_MOST_CONNECTIONS = 2000
_ACCEPTED_AT_ONCE = 12
# Bodies that are past the small size share the room, so that small ones are never turned away.
_SMALL_BODY_BYTES = 64 << 10
_ROOM_BYTES = 512 * limits.MIB


def too_large() -> Refusal:
    return Refusal(413, str(limits.past_limit(limits.MESSAGE_BYTES, "bytes in a request")))


def too_slow() -> Refusal:
    return Refusal(408, f"the request did not arrive within {PATIENCE_SECONDS} seconds")


def own_fault(error: Exception) -> Refusal:
    # Of an unforeseen error only the type is logged: its words may quote a message.
    is_foreseen = isinstance(error, FlaggerError | OSError)
    log.error("cannot answer", error=describe(error) if is_foreseen else type(error).__name__)
    return Refusal(503, "a fault on flagger's side; see its log")


class Server(Protocol):
    async def start(self) -> Callable[[], asyncio.Protocol]:
        """Returns what makes the protocol for each connection."""


class Connections:
    """A connection that has made no headway for a while is cut, as is the stalest of too many."""

    def __init__(self) -> None:
        self._last_headway: dict[Any, float] = {}
        """By transport, the stalest first."""
        self._patience: dict[Any, float] = {}
        self._held_bytes = 0
        self._asking: dict[Any, bool] = {}
        """The transports with a request under way, and whether they have sent all they will."""
        # The rest of the descriptors are for the inbox and the queues.
        self._most = min(_MOST_CONNECTIONS, _raise_descriptor_limit() * 2 // 3)

    async def serve(
        self, servers: Sequence[tuple[socket.socket, Server]], stop: asyncio.Event
    ) -> None:
        accepting = [await self._accept(listener, server) for listener, server in servers]
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
            self._cut_stale()
        for server in accepting:
            server.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline and self._is_answering():
            await asyncio.sleep(0.01)

    async def _accept(self, listener: socket.socket, server: Server) -> asyncio.Server:
        protocol = await server.start()
        accepting = await asyncio.get_running_loop().create_server(
            lambda: _Watched(protocol(), self), sock=listener, backlog=_ACCEPTED_AT_ONCE
        )
        listener.listen(BACKLOG)  # asyncio has one number for both
        return accepting

    def _is_answering(self) -> bool:
        just_now = time.monotonic() - _GRACE_SECONDS / 4
        return bool(self._asking) or any(
            last > just_now or transport.get_write_buffer_size()
            for transport, last in self._last_headway.items()
        )

    def opened(self, transport: Any) -> None:
        self._last_headway[transport] = time.monotonic()
        if len(self._last_headway) > self._most:
            self._cut(next(iter(self._last_headway)))

    def closed(self, transport: Any) -> None:
        self._last_headway.pop(transport, None)
        self._patience.pop(transport, None)

    def be_patient(self, transport: Any, seconds: float) -> None:
        """Let a connection stay silent for this long."""
        self._patience[transport] = seconds

    def hold(self, more: int, size: int) -> bool:
        """Count more bytes of a request, which now has `size`. Tell whether there is room."""
        self._held_bytes += more
        return size <= _SMALL_BODY_BYTES or self._held_bytes <= _ROOM_BYTES

    @contextlib.contextmanager
    def answering(self, transport: Any) -> Iterator[None]:
        """Keep a connection, and the server, open until the block has answered its request."""
        self._asking[transport] = False
        self.headway(transport)
        try:
            yield
        finally:
            if self._asking.pop(transport, False):
                asyncio.get_running_loop().call_soon(transport.close)
            self.headway(transport)

    def half_closed(self, transport: Any, turns: int = _TURNS_TO_START) -> None:
        """Close it, but only after answering any request that it has sent."""
        if transport in self._asking:
            self._asking[transport] = True
        elif turns:
            asyncio.get_running_loop().call_soon(self.half_closed, transport, turns - 1)
        else:
            transport.close()

    def headway(self, transport: Any) -> None:
        if self._last_headway.pop(transport, None):
            self._last_headway[transport] = time.monotonic()

    def _cut_stale(self) -> None:
        # The grace lets a protocol send its own timeout first.
        now = time.monotonic() - _GRACE_SECONDS
        for transport, last in list(self._last_headway.items()):
            if last < now - self._patience.get(transport, PATIENCE_SECONDS):
                self._cut(transport)

    def _cut(self, transport: Any) -> None:
        self.closed(transport)
        transport.abort()

    @contextlib.asynccontextmanager
    async def body(
        self,
        transport: Any,
        read: Callable[[int], Awaitable[bytes]],
        length: int | None,
        has_arrived: bool = False,
    ) -> AsyncIterator[bytes]:
        """Up to `length` bytes, or else to the end. They count as held until the block ends."""
        if length is not None and length > limits.MESSAGE_BYTES:
            raise too_large()
        wanted = limits.MESSAGE_BYTES + 1 if length is None else length
        pieces, size = [], 0
        with self.answering(transport), contextlib.ExitStack() as stack:
            stack.callback(lambda: self.hold(-size, 0))
            try:
                async with asyncio.timeout(None if has_arrived else PATIENCE_SECONDS):
                    while size < wanted and (piece := await read(min(wanted - size, limits.MIB))):
                        pieces.append(piece)
                        size += len(piece)
                        if not self.hold(len(piece), size):
                            raise Refusal(503, "too many large requests at once; try again")
            except TimeoutError:
                raise too_slow() from None
            if size > limits.MESSAGE_BYTES:
                raise too_large()
            self.headway(transport)
            whole = b"".join(pieces)
            pieces.clear()
            yield whole


def _raise_descriptor_limit() -> int:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class _Watched(asyncio.Protocol):
    """Another protocol, with its connection on the list."""

    def __init__(self, inner: asyncio.Protocol, connections: Connections) -> None:
        self._inner = inner
        self._connections = connections

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._connections.opened(transport)
        self._inner.connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.closed(self._transport)
        self._inner.connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> bool:
        if not self._inner.eof_received():
            self._connections.half_closed(self._transport)
        return True

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
