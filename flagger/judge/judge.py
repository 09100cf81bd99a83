"""The judge: the model's verdicts, and then each stage that may change them."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial

from flagger.config import Settings
from flagger.decode.batch import Decoded
from flagger.decode.records import decode_lines
from flagger.errors import Unreadable
from flagger.judge.corrections import Corrections
from flagger.judge.sampling import Sampler
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, FAILED, FIXED_VERDICTS, Message
from flagger.model.model import Model
lazy from flagger.features.log_lines import read_log_lines
lazy from flagger.judge.rules import Rules

Stage = Callable[[Decoded, Verdicts], None]
"""It sees a batch's verdicts so far, and may overrule any. Several threads call it at once."""

# Anchored where the program's name stands, so that no text inside a line can claim to be ours.
_OUR_LOG_LINE = re.compile(
    rb"(?:<\d+>)?(?:(?:\w{3} +\d+ [\d:.]+|\d{4}-[\dT:.+Z-]+) \S+ )?flagger(?:\[\d+\])?: "
    rb'|\{"verdict":"[^"]*","score":[^,]*,"model":"|\{"logger": "flagger", '
)


class Judge:
    """A model with all that can overrule it. It is safe to use from several threads."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        corrections: Corrections | None = None,
        sampler: Sampler | None = None,
        bursts: Stage | None = None,
    ) -> None:
        self._bursts = bursts
        self.model = model
        self.settings = settings
        self.thresholds = model.metadata.thresholds.overridden(settings.thresholds)
        self.corrections = corrections
        rules = None
        if settings.rules:
            rules = Rules(settings.rules)
        labels = (part.labels for part in (rules, corrections) if part)
        self.verdict_names = tuple(dict.fromkeys(itertools.chain(model.verdicts, *labels)))
        self.labels = self.verdict_names[len(FIXED_VERDICTS) :]
        self.needs_origins = bool(rules or corrections)
        # A later stage beats an earlier one.
        stages: list[Stage | None] = [
            corrections.overrule if corrections else None,
            rules.overrule if rules else None,
            _spare_our_log if settings.reads_logs or model.novelty else None,
            _fail_the_unreadable,
            partial(sampler.offer, model) if sampler else None,
        ]
        self._stages = [stage for stage in stages if stage]

    def decide(self, decoded: Decoded, is_traffic: bool = False) -> Verdicts:
        """Give each message of a batch its verdict. Only new traffic counts towards bursts."""
        batch, model, lines, readings = decoded.batch, self.model, None, None
        if model.metadata.features.unit == "log" and model.novelty:
            records = decoded.records or [message.origin.record for message in decoded.messages]
            lines = read_log_lines(batch.texts, records)
            readings = batch._replace(texts=lines.templates)
        codes, scores, _, label_scores, is_above = model.predict(batch, self.thresholds, readings)
        columns = codes, scores, label_scores, is_above
        verdicts = Verdicts(model.metadata.id, self.verdict_names, *columns, log_lines=lines)
        if is_traffic and self._bursts and not model.novelty:
            self._bursts(decoded, verdicts)
        for stage in self._stages:
            stage(decoded, verdicts)
        return verdicts

    def messages(
        self, messages: Sequence[Message | Unreadable], users: Sequence[str] = ()
    ) -> Verdicts:
        """Judge single messages. `users` says whose each one is, where that is known."""
        return self.decide(Decoded.of(messages, users))

    def warm_up(self) -> None:
        """Load the compiled kernels now, and not under the first message."""
        decoded = decode_lines(b"warm up\n", are_json=False)
        self.decide(decoded).line_records(decoded)


def _spare_our_log(decoded: Decoded, verdicts: Verdicts) -> None:
    """An alert about our own alert would go round for ever."""
    batch = decoded.batch
    texts, is_mail = batch.texts.items(), batch.is_mail
    for row in verdicts.rows(set(verdicts.names) - {CLEAN}).tolist():
        if _OUR_LOG_LINE.match(texts[row]) and not is_mail[row]:
            verdicts.overrule(row, CLEAN, ("rule", "flagger's own log"))


def _fail_the_unreadable(decoded: Decoded, verdicts: Verdicts) -> None:
    for row, error in decoded.errors.items():
        verdicts.overrule(row, FAILED, ("error", error))
