"""SpamAssassin's network protocol, up to version 1.5: one request on each connection."""

import asyncio
import contextlib
import io
import os
import re
import socket
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import structlog

from flagger.decode import limits
from flagger.decode.files import read_bytes
from flagger.errors import ConfigError, DataError, Refusal, Unreadable
from flagger.judge.marking import marked
from flagger.judge.marks import REQUIRED_POINTS, Marks, recipient
from flagger.message import CLEAN, EVERYONE, SPAM, Message, user_name
from flagger.model.explain import explain
from flagger.servers.addresses import Clients
from flagger.servers.batcher import Answer, RequestBatcher, log_check, weight
from flagger.servers.connections import (
    PATIENCE_SECONDS,
    Connections,
    own_fault,
    too_slow,
)
from flagger.state import store

log = structlog.get_logger()

_FIRST_LINE = re.compile(
    rb"(CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL|PING|SKIP) SPAMC/(\d\.\d)\s*"
)
_BLANK_LINE = re.compile(rb"\n\r?\n")
_MOST_HEADERS = 100
_REPORTED_CLUES = 10
# spamc always names a user, by default the account that it runs as. These two are no mailboxes.
_NO_USERS = "root", "nobody"
_EXIT_CODES = {
    400: (os.EX_PROTOCOL, "EX_PROTOCOL"),
    403: (os.EX_NOPERM, "EX_NOPERM"),
    408: (79, "EX_TIMEOUT"),
    413: (os.EX_DATAERR, "EX_DATAERR"),
    422: (os.EX_DATAERR, "EX_DATAERR"),
    501: (os.EX_UNAVAILABLE, "EX_UNAVAILABLE"),
    503: (os.EX_TEMPFAIL, "EX_TEMPFAIL"),
}
_OK = b"SPAMD/1.1 0 EX_OK\r\n"


class _Request(NamedTuple):
    command: str
    version: float
    headers: dict[str, str]

    @property
    def user(self) -> str | None:
        """The name that the client gave, as yet unchecked."""
        name = self.headers.get("user")
        return None if name in _NO_USERS else name


class Spamd:
    def __init__(
        self, batcher: RequestBatcher, connections: Connections, listener: socket.socket
    ) -> None:
        self._batcher = batcher
        self._connections = connections
        self._clients = Clients(listener, batcher.daemon.config.settings.spamd_clients)

    async def start(self) -> Callable[[], asyncio.Protocol]:
        return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._converse)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            try:
                await self._serve(reader, writer)
                return
            except Refusal as error:
                refusal = error
            except ConnectionError:
                raise
            except Exception as error:
                refusal = own_fault(error)
            self._batcher.daemon.meter.failure("request")
            code, name = _EXIT_CODES[refusal.status]
            writer.write(f"SPAMD/1.1 {code} {name} ({refusal})\r\n".encode())
            writer.write_eof()
            # Closing with input unread would reset the connection, and the reason with it.
            while await reader.read(limits.MIB):
                pass

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request = await _read_head(reader)
        if request is None or request.command == "SKIP":
            return
        if request.command == "PING":
            writer.write(b"SPAMD/1.5 0 PONG\r\n")
            return
        self._admit(writer, request)
        length = _length(request)
        read: Callable[[int], Awaitable[bytes]] = reader.read
        if "compress" in request.headers:
            length, read = None, _Inflating(reader).read
        async with self._connections.body(writer.transport, read, length) as mail:
            if length not in (None, len(mail)):
                raise Refusal(400, f"Content-length is {length}, but {len(mail)} bytes came")
            batcher, size = self._batcher, weight(mail)
            if request.command == "TELL":
                message = await batcher.read(partial(read_bytes, mail, keep_raw=True), size)
                writer.write(await asyncio.to_thread(self._tell, request, message))
            else:
                started, user = time.perf_counter(), recipient(request.user, log.warning)
                message = await batcher.read(partial(read_bytes, mail), size)
                answer = await batcher.ask("spamd", [message], size, user, started)
                writer.write(await batcher.run(lambda: _reply(request, mail, answer), size))
                log_check(writer.transport, user, answer)
            await writer.drain()

    def _admit(self, writer: asyncio.StreamWriter, request: _Request) -> None:
        if not self._clients.admit(writer.transport):
            raise Refusal(403, "this client is not in spamd_clients")
        if request.command == "TELL" and not self._batcher.daemon.config.settings.allow_tell:
            raise Refusal(501, "TELL is off; start flagger with --allow-tell")

    def _tell(self, request: _Request, mail: Message | Unreadable) -> bytes:
        """Nothing is ever reported to a remote database."""
        learns, forgets = ("local" in request.headers.get(name, "") for name in ("set", "remove"))
        label = {"spam": SPAM, "ham": CLEAN}.get(request.headers.get("message-class", ""))
        if learns and (forgets or label is None):
            raise Refusal(400, "Set: local needs a Message-class of spam or ham, and no Remove")
        try:
            user = None if request.user is None else user_name(request.user)
            message = store.teachable(mail, "the mail")
        except (ConfigError, DataError) as error:
            raise Refusal(422, str(error)) from None
        examples, done = self._batcher.daemon.config.examples, b""
        if learns and label:
            counts = store.learn(examples, label, [message], user or EVERYONE)
            done = b"" if counts["already known"] else b"DidSet: local\r\n"
        elif forgets and store.forget(examples, [message], user):
            done = b"DidRemove: local\r\n"
        return _OK + done + b"\r\n"


async def _read_head(reader: asyncio.StreamReader) -> _Request | None:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            if not (line := await reader.readline()):
                return None
            if not (first := _FIRST_LINE.fullmatch(line)):
                raise Refusal(400, "expected a line such as CHECK SPAMC/1.5")
            request = _Request(first[1].decode(), float(first[2]), {})
            has_headers = request.version >= (1.5 if request.command in ("PING", "SKIP") else 1.1)
            for _ in range(_MOST_HEADERS):
                if not has_headers or not (line := (await reader.readline()).strip().lower()):
                    return request
                name, colon, value = line.decode(errors="surrogateescape").partition(":")
                if not colon:
                    raise Refusal(400, "a header line has no colon")
                request.headers[name.strip()] = value.strip()
    except TimeoutError:
        raise too_slow() from None
    except ValueError:
        raise Refusal(400, "a header line is too long") from None
    raise Refusal(400, "too many header lines")


def _length(request: _Request) -> int | None:
    length = request.headers.get("content-length")
    if length is not None and not re.fullmatch("[0-9]{1,18}", length):
        raise Refusal(400, "Content-length is not a number of bytes")
    if request.headers.get("compress", "zlib") != "zlib":
        raise Refusal(400, "the only compression is zlib")
    return None if length is None else int(length)


class _Inflating:
    """Piece by piece, so that the limits on a body apply to its true size."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._zlib = zlib.decompressobj()

    async def read(self, n: int) -> bytes:
        await asyncio.sleep(0)
        packed = self._zlib.unconsumed_tail
        with contextlib.suppress(zlib.error):
            while not (piece := self._zlib.decompress(packed, n)) and not self._zlib.eof:
                if not (packed := await self._reader.read(n)):
                    raise zlib.error
            return piece
        raise Refusal(400, "the body is not whole zlib data")


def _reply(request: _Request, mail: bytes, answer: Answer) -> bytes:
    command, marks = request.command, Marks(answer.judge, answer.verdicts[0])
    verdict = f"Spam: {marks.is_spam} ; {marks.points} / {REQUIRED_POINTS}\r\n".encode()
    if command == "CHECK":
        return _OK + verdict + b"\r\n"
    is_mail = command in ("PROCESS", "HEADERS")
    if is_mail:
        body = _marked(mail, marks, only_headers=command == "HEADERS")
    elif command == "SYMBOLS":
        body = marks.symbols.encode() + b"\r\n" * (request.version < 1.3)
    else:
        body = _report(marks, answer) if marks.is_spam or command == "REPORT" else b""
    length = b"Content-length: %d\r\n" % len(body)
    # Before 1.3 a reply has one header, and Exim still counts on that.
    if request.version >= 1.3:
        return b"".join([_OK, length, verdict, b"\r\n", body])
    if is_mail and request.version < 1.2:
        return b"SPAMD/1.0 0 EX_OK\r\n" + body
    return b"".join([_OK, length if is_mail else verdict, b"\r\n", body])


def _marked(mail: bytes, marks: Marks, only_headers: bool) -> bytes:
    # The client goes on from its own copy's first blank line, so all up to there is sent.
    if only_headers and (blank := _BLANK_LINE.search(mail)):
        mail = mail[: blank.end()]
    return b"".join(marked(io.BytesIO(mail), marks.headers_as_spamd()))


def _report(marks: Marks, answer: Answer) -> bytes:
    """Plain ASCII, since mail servers copy it into a header."""
    (message,), ((verdict, _, note, _),) = answer.messages, answer.verdicts
    lines = [f"flagger: {verdict} ({marks.points} points, {REQUIRED_POINTS} required)"]
    if note:
        lines.append(f"{note[0]}: {note[1]}")
    elif isinstance(message, Message):
        clues = explain(answer.judge.model, message, answer.judge.thresholds).clues[
            :_REPORTED_CLUES
        ]
        lines += [f"{clue.weight:+6.2f} {clue.field}: {clue.term[:50]}" for clue in clues]
    # Postal adds up the rows below the dashes, so the first holds all the points.
    lines += [" pts rule name              description", "---- " + "-" * 22 + " " + "-" * 50]
    for symbol, points in zip(marks.symbols.split(","), (marks.points, 0), strict=False):
        lines.append(f"{points:4.1f} {symbol:22} flagger's verdict is {verdict}")
    return b"".join(line.encode("unicode_escape") + b"\n" for line in lines)
