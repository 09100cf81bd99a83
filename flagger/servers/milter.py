"""The milter protocol of Postfix and Sendmail, up to version 6.

A mail server keeps a connection for each SMTP session, and sends each mail as packets: a length,
a command letter and its data. Only the mail's end needs a real answer.
"""

import asyncio
import re
import socket
import struct
import time
from collections import Counter
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from typing import Any, cast

import structlog

from flagger.config import Settings
from flagger.decode import limits
from flagger.decode.files import read_bytes
from flagger.errors import Refusal
from flagger.judge.marking import VERDICT_HEADER
from flagger.judge.marks import Marks, recipient
from flagger.servers.addresses import Clients
from flagger.servers.batcher import RequestBatcher, log_check
from flagger.servers.connections import Connections, own_fault

log = structlog.get_logger()

_VERSION = 6
_ADD_HEADERS, _CHANGE_HEADERS, _QUARANTINE = 0x01, 0x10, 0x20
_NO_END_OF_HEADERS, _NO_UNKNOWN, _NO_DATA, _LEADING_BLANK = 0x40, 0x100, 0x200, 0x100000
# Each command that expects an answer, with the option by which the mail server does without.
_NO_ANSWER = {"L": 0x80, "C": 0x1000, "H": 0x2000, "M": 0x4000, "R": 0x8000, "T": 0x10000}
_NO_ANSWER |= {"U": 0x20000, "N": 0x40000, "B": 0x80000}
_OPTIONS = sum(_NO_ANSWER.values()) | _NO_END_OF_HEADERS | _NO_UNKNOWN | _NO_DATA | _LEADING_BLANK
_LONGEST_PACKET = 2 * limits.MIB
# An SMTP client may dawdle for this long, and must not get its mail through unchecked by that.
_PATIENCE_SECONDS = 7200
_HEAD = struct.Struct(">IB")
_MACROS = {b"j", b"i", b"{tls_version}"}
_EXTENSION = re.compile(r"\+[^@]*(?=@)")


def _packet(command: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data) + 1) + command + data


_CONTINUE, _TRY_AGAIN = _packet(b"c"), _packet(b"t")
_REJECT = _packet(b"y", b"550 5.7.1 This mail was taken for spam\0")
_HOLD = _packet(b"q", b"flagger took it for spam\0")


class Milter:
    """Serves one listening socket."""

    def __init__(
        self, batcher: RequestBatcher, connections: Connections, listener: socket.socket
    ) -> None:
        clients = Clients(listener, batcher.daemon.config.settings.spamd_clients)
        self._session = partial(_Session, batcher, connections, clients)

    async def start(self) -> Callable[[], asyncio.Protocol]:
        return self._session


class _Mail:
    """Holds what has come of one mail."""

    def __init__(self, sender: bytes = b"<>") -> None:
        self.sender = sender
        self.recipients: list[bytes] = []
        self.headers: list[bytes] = []
        """Each is a name and a value, and both end in a zero byte."""
        self.body: list[bytes] = []
        self.size = 0
        self.is_refused = False

    def forged_marks(self) -> Counter[bytes]:
        """Count the sender's own verdict headers, by lower-case name."""
        names = (each.partition(b"\0")[0] for each in self.headers if each[:1] in b"Xx")
        return Counter(name.lower() for name in names if VERDICT_HEADER.match(name + b":"))

    def user(self) -> str:
        """One verdict serves all recipients, so only a single one's corrections can apply."""
        if len(self.recipients) != 1:
            return ""
        address = self.recipients[0].strip(b"<>").decode(errors="surrogateescape")
        return recipient(_EXTENSION.sub("", address, count=1), log.warning)


class _Session(asyncio.Protocol):
    def __init__(self, batcher: RequestBatcher, connections: Connections, clients: Clients) -> None:
        self._batcher, self._connections, self._clients = batcher, connections, clients
        self._input = b""
        self._actions = self._options = 0
        self._macros: dict[bytes, bytes] = {}
        self._client = self._greeting = b"unknown"
        self._mail = _Mail()
        self._answering: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not self._clients.admit(transport):
            self._transport.abort()

    def connection_lost(self, _error: Exception | None) -> None:
        self._next_mail()

    def pause_writing(self) -> None:
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        data, start = self._input + data, 0
        self._connections.headway(self._transport)
        try:
            while not self._answering and len(data) - start > 4:
                length, command = _HEAD.unpack_from(data, start)
                if not 0 < length <= _LONGEST_PACKET:
                    raise Refusal(400, "this is not the milter protocol")
                if (end := start + 4 + length) > len(data):
                    break
                self._follow(chr(command), data[start + 5 : end])
                start = end
            self._input = data[start:]
            if len(self._input) > 2 * _LONGEST_PACKET:
                raise Refusal(400, "the client does not wait for its answers")
        except (Refusal, struct.error) as error:
            self._batcher.daemon.meter.failure("request")
            log.warning("closed a milter connection", error=str(error))
            self._transport.abort()

    def _follow(self, command: str, data: bytes) -> None:
        mail = self._mail
        match command:
            case "L":
                self._keep(mail.headers, data)
            case "B":
                self._keep(mail.body, data)
            case "E":
                self._keep(mail.body, data)
                self._answering = asyncio.create_task(self._answer())
            case "D":
                pairs = zip(*[iter(data[1:].split(b"\0"))] * 2, strict=False)
                self._macros |= {name: value for name, value in pairs if name in _MACROS}
            case "M":
                self._next_mail(data.partition(b"\0")[0])
            case "R":
                # Two are as good as many.
                mail.recipients = [*mail.recipients[:1], data.partition(b"\0")[0]]
            case "C":
                name, _, rest = data.partition(b"\0")
                address = rest[3:].rstrip(b"\0")
                self._client = b"%s [%s]" % (b"unknown" if name[:1] == b"[" else name, address)
            case "H":
                self._greeting = data.rstrip(b"\0")
            case "O":
                self._negotiate(*struct.unpack_from(">III", data))
            case "A" | "K":
                self._next_mail()
            case "Q":
                self._transport.close()
            case _ if command not in _NO_ANSWER:
                raise Refusal(400, "this is not the milter protocol")
        if command in _NO_ANSWER and not self._options & _NO_ANSWER[command]:
            self._transport.write(_CONTINUE)

    def _negotiate(self, version: int, actions: int, options: int) -> None:
        if ~actions & (_ADD_HEADERS | _CHANGE_HEADERS):
            raise Refusal(400, "the mail server does not let milters change headers")
        self._actions = actions & (_ADD_HEADERS | _CHANGE_HEADERS | _QUARANTINE)
        self._options = options & _OPTIONS
        terms = struct.pack(">III", min(version, _VERSION), self._actions, self._options)
        self._connections.be_patient(self._transport, _PATIENCE_SECONDS)
        self._transport.write(_packet(b"O", terms))

    def _keep(self, pieces: list[bytes], piece: bytes) -> None:
        """Of a mail past the limit, only enough is kept for it to fail."""
        mail = self._mail
        if mail.size <= limits.MESSAGE_BYTES and not mail.is_refused:
            pieces.append(piece)
            mail.size += len(piece)
            mail.is_refused = not self._connections.hold(len(piece), mail.size)

    def _next_mail(self, sender: bytes = b"<>") -> None:
        self._connections.hold(-self._mail.size, 0)
        self._mail = _Mail(sender)

    def _as_delivered(self, mail: _Mail) -> bytes:
        """Add the two headers that the mail server writes, and does not show to milters."""
        macros, only = self._macros, mail.recipients[0] if len(mail.recipients) == 1 else b""
        protocol = b"ESMTPS" if macros.get(b"{tls_version}") else b"ESMTP"
        lines = [
            b"Return-Path: %s\n" % mail.sender,
            b"Received: from %s (%s)\n" % (self._greeting, self._client),
            b"\tby %s (Postfix) with %s id %s"
            % (macros.get(b"j", b""), protocol, macros.get(b"i", b"")),
            b"\n\tfor %s" % only if only else b"",
            b"; %s\n" % formatdate().encode(),
        ]
        colon = b":" if self._options & _LEADING_BLANK else b": "
        headers = b"\n".join([each[:-1].replace(b"\0", colon, 1) for each in mail.headers] + [b""])
        return b"".join([*lines, headers, b"\n", *mail.body])

    async def _answer(self) -> None:
        with self._connections.answering(self._transport):
            try:
                packets = await self._judge(self._mail)
            except Exception as error:
                self._batcher.daemon.meter.failure("request")
                if not isinstance(error, Refusal):
                    own_fault(error)
                packets = [_TRY_AGAIN]
            self._transport.write(b"".join(packets))
        self._next_mail()
        self._answering = None
        if self._input:
            self.data_received(b"")

    async def _judge(self, mail: _Mail) -> list[bytes]:
        if mail.is_refused:
            raise Refusal(503, "too many large mails at once")
        batcher, started, user = self._batcher, time.perf_counter(), mail.user()
        message = await batcher.read(partial(read_bytes, self._as_delivered(mail)), mail.size)
        answer = await batcher.ask("milter", [message], mail.size, user, started)
        (verdict,) = answer.verdicts
        marks = Marks(answer.judge, verdict)
        action = _action(batcher.daemon.config.settings, verdict.score) if marks.is_spam else None
        details: dict[str, Any] = {"action": action} if action else {}
        log_check(self._transport, user, answer, **details)
        if action == "reject":
            return [_REJECT]
        # From the last one down, since each deletion renumbers those after it.
        packets = [
            _packet(b"m", struct.pack(">I", index) + name + b"\0\0")
            for name, count in mail.forged_marks().items()
            for index in range(count, 0, -1)
        ]
        blank = " " if self._options & _LEADING_BLANK else ""
        for name, value in reversed(marks.headers_as_spamd().items()):
            header = f"{name}\0{blank}{value}\0".encode("ascii", "backslashreplace")
            packets.append(_packet(b"i", bytes(4) + header))
        return [*packets, *[_HOLD] * bool(action and self._actions & _QUARANTINE), _CONTINUE]


def _action(settings: Settings, score: float) -> str | None:
    bars = {"reject": settings.milter_reject, "hold": settings.milter_hold}
    return next((name for name, bar in bars.items() if bar is not None and score > bar), None)
