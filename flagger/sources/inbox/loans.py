"""What an inbox lends: files that are one message each, or a larger file part by part."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from flagger import disk
from flagger.decode.batch import Decoded, InputLines
from flagger.decode.files import Lines, Mails, read_bytes, split_file
from flagger.decode.options import ReadOptions
from flagger.decode.records import decode_lines
from flagger.decode.spans import split_lines
from flagger.errors import Unreadable
from flagger.judge.judge import Judge
from flagger.sources.inbox.claims import Claims, CrashCounts
from flagger.sources.inbox.reading import Folder, Reading, read_claims
from flagger.sources.source import BLAME, CRASHES_TO_BLAME, WORTH_A_THREAD_BYTES, Loan
from flagger.workers import WorkerDied

Part = Lines | Mails
Trial = tuple[CrashCounts, Judge]
"""What is needed to try messages alone, after a crash that any of them may have caused."""


class WholeFiles(Loan):
    """Files that move as they are. Decoding sets those aside that cannot."""

    def __init__(
        self,
        claims: Claims,
        names: list[str],
        read: Callable[[], Sequence[Reading]],
        is_large: bool = False,
    ) -> None:
        super().__init__(names[0], is_large)
        self.claims, self.names, self._read = claims, names, read
        self.to_split: list[str] = []
        self.suspects: list[str] = []
        """The files that a reader process had when it died."""

    def place(self, row: int) -> str:
        return self.names[row]

    def decode(self) -> Decoded:
        try:
            found = dict(zip(self.names, self._read(), strict=True))
        except WorkerDied:
            self.suspects, found = self.names, {}
        self.to_split = [name for name, reading in found.items() if reading is None]
        self.names = [name for name, reading in found.items() if reading is not None]
        return Decoded.of([reading for reading in found.values() if reading is not None])


class FilePart(Loan):
    """Some of the messages of the file `name`, whose claim stays until its FileEnd.

    With no `options` its one message has crashed the process too often, and fails unread.
    """

    def __init__(
        self, claims: Claims, name: str, part: Part, first: int, options: ReadOptions | None
    ) -> None:
        super().__init__(name, _measure(part)[0] > WORTH_A_THREAD_BYTES)
        self.claims, self.part, self._options = claims, part, options
        self.first = first
        """The number of its first message in the file, from 1."""

    def place(self, row: int) -> str:
        return f"{self.name}:{self.first + row}"

    def decode(self) -> Decoded:
        if self._options:
            return _decode(self.part, self._options)
        decoded = Decoded.of([Unreadable(BLAME)])
        if isinstance(self.part, Lines):
            decoded.lines = decode_lines(self.part.chunk, are_json=False).lines
        return decoded


class FileEnd(Loan):
    """It follows the last part of the file `name`."""

    def __init__(self, claims: Claims, name: str) -> None:
        super().__init__(name)
        self.claims = claims


def read_alone(folder: Folder, name: str, options: ReadOptions, trial: Trial) -> Reading:
    """Read and judge one suspect, unless it has crashed the process too often."""
    crashes, judge = trial
    if crashes.count(name) >= CRASHES_TO_BLAME:
        return Unreadable(BLAME)
    with crashes.watching(name):
        (reading,) = read_claims(folder, [name], options)
        judge.messages([] if reading is None else [reading])
    return reading


def lend_parts(
    claims: Claims, folder: Folder, name: str, options: ReadOptions, trial: Trial | None
) -> Iterator[Loan]:
    """Lend a file of several messages. One that cannot be read to its end fails whole."""
    first = 1
    try:
        with disk.open_regular(name, folder.descriptor) as file:
            parts = split_file(folder.prefix + name, file, options)
            untried = zip(parts, itertools.repeat(False))
            for part, is_blamed in _tried(parts, name, options, trial) if trial else untried:
                yield FilePart(claims, name, part, first, None if is_blamed else options)
                first += _measure(part)[1]
    except FileNotFoundError:
        return
    except Unreadable as error:
        readings = [error]
        yield WholeFiles(claims, [name], lambda: readings)
    else:
        yield FileEnd(claims, name)


def _tried(
    parts: Iterator[Part], suspect: str, options: ReadOptions, trial: Trial
) -> Iterator[tuple[Part, bool]]:
    """Each part, and whether it is to blame. One in which the process died is taken apart."""
    crashes, judge = trial
    for number in itertools.count():
        with crashes.watching(suspect):
            if (part := next(parts, None)) is None:
                return
        died = crashes.count(key := f"{suspect}/{number}")
        if died and _measure(part)[1] > 1:
            yield from _tried(_singles(part), key, options, trial)
        elif died >= CRASHES_TO_BLAME:
            yield part, True
        else:
            with crashes.watching(key):
                judge.decide(_decode(part, options))
            yield part, False


def _measure(part: Part) -> tuple[int, int]:
    """Its bytes and its messages."""
    if isinstance(part, Mails):
        return sum(map(len, part.raws)), len(part.raws)
    if not isinstance(part.chunk, bytes):
        return 0, 1
    return len(part.chunk), part.chunk.count(b"\n", 0, -1) + 1


def _singles(part: Part) -> Iterator[Part]:
    if isinstance(part, Mails):
        return (part._replace(raws=[raw]) for raw in part.raws)
    assert isinstance(part.chunk, bytes)
    lines, originals = split_lines(part.chunk).items(), part.originals
    return (
        Lines(line, part.is_json, originals={0: originals[row]} if row in originals else {})
        for row, line in enumerate(lines)
    )


def _decode(part: Part, options: ReadOptions) -> Decoded:
    if isinstance(part, Mails):
        return Decoded.of([read_bytes(raw) for raw in part.raws])
    decoded = decode_lines(part.chunk, part.is_json, options.text_fields)
    if isinstance(decoded.lines, InputLines):
        decoded.lines.originals |= part.originals
    return decoded
