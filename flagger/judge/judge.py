"""The one pipeline: messages or lines in, verdicts out."""

import base64
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from flagger.config import LineFormat, Settings
from flagger.decode import limits
from flagger.decode.batch import Batch
from flagger.decode.journal import is_our_line
from flagger.decode.json_text import record_text
from flagger.decode.lines import Chunk, LongLine
from flagger.decode.records import Records, read_items, read_json, read_lines
from flagger.errors import Unreadable
from flagger.judge.corrections import Corrections
from flagger.judge.sampling import Sampler
from flagger.judge.verdicts import Judged, JudgedLines, JudgedLongLine, Verdicts, member
from flagger.message import CLEAN, FAILED, FIXED_VERDICTS, Message
from flagger.model.model import Model


class Judge:
    """A model with all that can overrule it. Safe to use from several threads.

    A rule beats a correction, which beats the model.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        corrections: Corrections | None = None,
        sampler: Sampler | None = None,
    ) -> None:
        self.model = model
        self.settings = settings
        self.thresholds = model.metadata.thresholds.overridden(settings.thresholds)
        self.corrections = corrections
        self.sampler = sampler
        self._rules = None
        if settings.rules:
            from flagger.judge.rules import Rules

            self._rules = Rules(settings.rules)
        labels = (part.labels for part in (self._rules, self.corrections) if part)
        self.verdicts = tuple(dict.fromkeys(itertools.chain(model.verdicts, *labels)))
        self.needs_origins = bool(self._rules or self.corrections)
        self.labels = self.verdicts[len(FIXED_VERDICTS) :]

    def warm_up(self) -> None:
        """Load the compiled kernels now, and not under the first message."""
        self.chunk(b"warm up\n", "lines").records()

    def messages(
        self, messages: Sequence[Message | Unreadable], users: Sequence[str] = ()
    ) -> Verdicts:
        """Judge messages. `users` says whose each one is, where that is known."""
        errors = {row: str(m) for row, m in enumerate(messages) if isinstance(m, Unreadable)}
        readable = [Message(b"") if isinstance(m, Unreadable) else m for m in messages]
        origins = [message.origin for message in readable] if self._rules else []
        headers, records = [o.headers for o in origins], [o.record for o in origins]
        return self._batch(
            Batch.of(readable), errors, readable.__getitem__, headers, records, users
        )

    def chunk(self, chunk: Chunk, format: LineFormat | None = None) -> Judged:
        """Judge lines, in the settings' format unless another is given."""
        if isinstance(chunk, LongLine):
            too_long = limits.past_limit(limits.LINE_BYTES, "bytes in a line")
            return JudgedLongLine(self.messages([too_long]), chunk)
        return self._records(read_lines(chunk), format or self.settings.format)

    def items(self, items: list[bytes], is_json: bool) -> JudgedLines:
        """Judge texts or JSON records that came one by one."""
        is_log = self.settings.format in ("log", "journal")
        format: LineFormat = "log" if is_log else "lines"
        if is_json:
            format = "journal" if self.settings.format == "journal" else "jsonl"
        return self._records(read_items(items, is_json), format)

    def _records(self, records: Records, format: LineFormat) -> JudgedLines:
        started, fields = time.perf_counter(), self.settings.text_fields
        if format == "jsonl":
            read_json(records, (lambda r: record_text(r, fields)) if fields else record_text)
        elif format == "journal":
            read_json(records, record_text)

        def message(row: int) -> Message:
            return Message(records.texts.item(row))

        verdicts = self._batch(
            Batch.of_texts(records.texts), records.errors, message, [], records.parsed
        )
        verdicts.started = started
        if format in ("log", "journal"):
            # An alert about our own alert would go round for ever.
            texts = records.texts.items()
            for row in verdicts.rows(set(self.verdicts) - {CLEAN, FAILED}).tolist():
                if is_our_line(texts[row]):
                    verdicts.overrule(row, CLEAN, ("rule", "flagger's own log"))
        return _judged(verdicts, records)

    def refuse(self, line: bytes, reason: Unreadable) -> Judged:
        """A `failed` record for one line, without parsing it."""
        return _judged(self.messages([reason]), read_lines(line))

    def _batch(
        self,
        batch: Batch,
        errors: dict[int, str],
        message: Callable[[int], Message],
        headers: Sequence[Mapping[str, Sequence[str]]],
        records: Sequence[Any],
        users: Sequence[str] = (),
    ) -> Verdicts:
        codes, scores, *_ = self.model.predict(batch, self.thresholds)
        verdicts = Verdicts(self.model.metadata.id, self.verdicts, codes, scores, {})
        if self.corrections:
            for row, label in self.corrections.apply(batch, message, users):
                verdicts.overrule(row, label, ("correction", True))
        if self._rules:
            for row, rule in self._rules.first_matches(batch, headers, records).items():
                verdicts.overrule(row, rule.verdict, ("rule", rule.name))
        for row, error in errors.items():
            verdicts.overrule(row, FAILED, ("error", error))
        if self.sampler:
            self.sampler.offer(self.model, batch, verdicts)
        return verdicts


def _judged(verdicts: Verdicts, records: Records) -> JudgedLines:
    extras = {
        row: member("base64", base64.b64encode(original).decode())
        for row, original in records.originals.items()
    }
    lines, messages = records.lines, records.messages
    return JudgedLines(verdicts, lines, messages, records.is_json, records.texts, extras)
