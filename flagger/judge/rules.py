"""The config's rules. RE2 takes time linear in the text, whatever the pattern."""

import contextlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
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
_MOST_MEMORY = 64 << 20
# What can only match at the very start or end of a value, even in multi-line mode.
_WHOLE_VALUE_ANCHOR = re.compile(r"\\[Az]|\(\?\w*-")


class Rules:
    """The stage that applies the config's rules."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        by_values = defaultdict[object, list[int]](list)
        for number, rule in enumerate(rules):
            by_values[rule.header, rule.field, rule.verdict == CLEAN].append(number)
        exact = list(map(_compile, rules))
        self._groups = [_Group(numbers, rules, exact) for numbers in by_values.values()]
        self.labels = sorted({rule.verdict for rule in rules} - {CLEAN, UNSURE})

    def overrule(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Give each message the verdict of the first rule that it matches."""
        for row, rule in self.first_matches(decoded).items():
            verdicts.overrule(row, rule.verdict, ("rule", rule.name))

    def first_matches(self, decoded: Decoded) -> dict[int, Rule]:
        """Return the first rule that each row matches."""
        batch, found = decoded.batch, dict[int, int]()
        texts = None
        for group in self._groups:
            if (rule := self._rules[group.numbers[0]]).header or rule.field:
                rows, values = _values(rule, decoded)
            else:
                texts = texts or batch.texts.items()
                rows = [*range(batch.size), *batch.owners.tolist()]
                # Text that the reader does not see can condemn a mail, and cannot excuse it.
                values = texts[: batch.size] if rule.verdict == CLEAN else texts
            for start in range(0, len(values), _VALUES_AT_ONCE):
                some = values[start : start + _VALUES_AT_ONCE]
                for place, number in group.matches(some, b"\n".join(some)):
                    row = rows[start + place]
                    found[row] = min(found.get(row, number), number)
        return {row: self._rules[number] for row, number in found.items()}


class _Group:
    """Holds rules that look at the same values.

    A call costs more than a short search, so one call first rules out many rules for many values.
    """

    def __init__(self, numbers: list[int], rules: Sequence[Rule], exact: Sequence[Any]) -> None:
        self.numbers, self._rules, self._exact = numbers, rules, exact

    @cached_property
    def _may_match(self) -> Any:
        patterns = [self._rules[number].match for number in self.numbers]
        # A quotation may be left open, and would swallow the next pattern.
        if not any(_WHOLE_VALUE_ANCHOR.search(each) or r"\Q" in each for each in patterns):
            options = re2.Options()
            options.log_errors, options.never_capture, options.max_mem = False, True, _MOST_MEMORY
            with contextlib.suppress(re2.error):
                return re2.compile("|".join(f"(?m:{p})" for p in patterns).encode(), options).search
        return lambda _: True

    @cached_property
    def _halves(self) -> list[_Group]:
        middle = len(self.numbers) // 2
        halves = self.numbers[:middle], self.numbers[middle:]
        return [_Group(half, self._rules, self._exact) for half in halves]

    def matches(self, values: list[bytes], joined: bytes) -> Iterator[tuple[int, int]]:
        """Yield the place of each value and the number of each rule that matches it."""
        if not self._may_match(joined):
            return
        if len(self.numbers) > 1:
            for half in self._halves:
                yield from half.matches(values, joined)
        else:
            hits = map(self._exact[self.numbers[0]].search, values)
            yield from ((place, self.numbers[0]) for place, hit in enumerate(hits) if hit)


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
