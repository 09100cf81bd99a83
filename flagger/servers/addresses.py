"""Listening addresses, as users write them."""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
lazy import asyncio

lazy import structlog

from flagger.errors import ConfigError, FlaggerError

BACKLOG = 4096
_HOST_AND_PORT = re.compile(r"(?:(?:\[([^\]]+)\]|([^:/]*)):)?([0-9]{1,5})")
_SOCKET_MODE = 0o660


def parse_address(text: str) -> tuple[str, int] | str:
    """A host and port, or the path of a Unix socket."""
    if "://" not in text and ("/" in text or text.startswith("unix:") or text.endswith(".sock")):
        return text.removeprefix("unix:")
    if (found := _HOST_AND_PORT.fullmatch(text)) and int(found[3]) < 1 << 16:
        return found[1] or found[2] or "127.0.0.1", int(found[3])
    raise ConfigError(
        f"{text!r} is no address: give a port, host:port, [IPv6]:port or a path such as ./my.sock"
    )


@contextlib.contextmanager
def bound(text: str, locate: Callable[[str], Path]) -> Iterator[socket.socket]:
    address = parse_address(text)
    with contextlib.ExitStack() as stack:
        try:
            if isinstance(address, str):
                listener = stack.enter_context(_unix_socket(locate(address)))
            else:
                family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
                listener = stack.enter_context(socket.create_server(address, family=family))
            listener.listen(BACKLOG)
        except OSError as error:
            raise FlaggerError(f"cannot listen on {text}: {error.strerror or error}") from None
        yield listener


@contextlib.contextmanager
def _unix_socket(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(FileNotFoundError):
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            if path.is_socket():  # of a daemon that was killed
                path.unlink()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        try:
            os.chmod(path, _SOCKET_MODE)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def name_of(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return str(listener.getsockname())
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_local(listener: socket.socket) -> bool:
    """Whether only this machine can reach it."""
    is_unix = listener.family == socket.AF_UNIX
    return is_unix or ipaddress.ip_address(listener.getsockname()[0]).is_loopback


class Clients:
    """Says who may use a protocol that has no passwords: this machine, and these networks."""

    def __init__(self, listener: socket.socket, networks: Sequence[str]) -> None:
        self._is_local, self._log = is_local(listener), structlog.get_logger()
        try:
            self._networks = [ipaddress.ip_network(each, strict=False) for each in networks]
        except ValueError as error:
            raise ConfigError(f"spamd_clients: {error}") from None
        if not self._is_local and not networks:
            self._log.warning("only this machine may ask until spamd_clients names a network")

    def admit(self, transport: asyncio.BaseTransport) -> bool:
        """Tell whether a connection may ask, and log one that may not."""
        if self._is_local:
            return True
        peer = ipaddress.ip_address(transport.get_extra_info("peername")[0])
        if peer.is_loopback or any(peer in network for network in self._networks):
            return True
        self._log.warning("refused a client that is not in spamd_clients", client=str(peer))
        return False
