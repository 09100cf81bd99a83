"""The config's rules. RE2 takes time linear in the text, whatever the pattern."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import re2

from flagger.config import Rule
from flagger.decode.batch import Decoded
from flagger.decode.json_text import MISSING, find_field
from flagger.decode.mime import header_text
from flagger.errors import ConfigError
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, UNSURE, is_label

_VALUES_AT_ONCE = 64
# What can only match at the very start or end of a value, even in multi-line mode.
_WHOLE_VALUE_ANCHOR = re.compile(r"\\[Az]|\(\?\w*-")


class Rules:
    """The stage that applies the config's rules."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [(rule, _Pattern(rule)) for rule in rules]
        self.labels = sorted({rule.verdict for rule in rules} - {CLEAN, UNSURE})

    def overrule(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Give each message the verdict of the first rule that it matches."""
        for row, rule in self.first_matches(decoded).items():
            verdicts.overrule(row, rule.verdict, ("rule", rule.name))

    def first_matches(self, decoded: Decoded) -> dict[int, Rule]:
        """Return the first rule that each row matches."""
        batch, found = decoded.batch, dict[int, Rule]()
        texts = None
        for rule, pattern in self._rules:
            if rule.header or rule.field:
                rows, values = _values(rule, decoded)
            else:
                texts = texts or batch.texts.items()
                rows = [*range(batch.size), *batch.owners.tolist()]
                # Text that the reader does not see can condemn a mail, and cannot excuse it.
                values = texts[: batch.size] if rule.verdict == CLEAN else texts
            for place in pattern.places_in(values):
                found.setdefault(rows[place], rule)
        return found


class _Pattern:
    def __init__(self, rule: Rule) -> None:
        self._exact = _compile(rule)
        # A call costs more than a short search, so one call first rules out many values.
        loose = "" if _WHOLE_VALUE_ANCHOR.search(rule.match) else f"(?m){rule.match}"
        self._in_any = re2.compile(loose.encode())

    def places_in(self, values: list[bytes]) -> Iterator[int]:
        for start in range(0, len(values), _VALUES_AT_ONCE):
            some = values[start : start + _VALUES_AT_ONCE]
            if len(some) == 1 or self._in_any.search(b"\n".join(some)):
                yield from itertools.compress(itertools.count(start), map(self._exact.search, some))


def _compile(rule: Rule) -> Any:
    def wrong(problem: str) -> ConfigError:
        return ConfigError(f"rule {rule.name!r}: {problem}")

    if rule.verdict not in (CLEAN, UNSURE) and not is_label(rule.verdict):
        raise wrong("its verdict must be clean, unsure, or a label such as spam")
    if rule.header and rule.field:
        raise wrong("give header or field, not both")
    if rule.header and rule.header.lower().startswith(("x-spam", "x-flagger")):
        raise wrong(f"any sender can write {rule.header}, so it is never trusted")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(rule.match.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise wrong(f"its match is not an RE2 pattern: {cause}") from None


def _values(rule: Rule, decoded: Decoded) -> tuple[list[int], list[bytes]]:
    """Each value of the rule's header or field, and the row that it is from."""
    if rule.header:
        name, headers = rule.header.lower(), (m.origin.headers for m in decoded.messages)
        found: Iterable[Any] = ([*map(header_text, each.get(name, ()))] for each in headers)
    else:
        records = decoded.records or [message.origin.record for message in decoded.messages]
        found = map(find_field, records, itertools.repeat(str(rule.field)))
    rows, values = [], []
    for row, value in enumerate(found):
        for item in () if value is MISSING else value if isinstance(value, list) else (value,):
            text = str(item) if type(item) in (str, int) else json.dumps(item)
            rows.append(row)
            values.append(text.encode("utf-8", "replace"))
    return rows, values
