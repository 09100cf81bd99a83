"""Splits CSV or TSV text into rows, as spreadsheets and people write it."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from flagger.decode import labels, limits

_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 500
_QUOTED = re.compile(r'"([^"]*+(?:""[^"]*+)*)"')

csv.field_size_limit(limits.MESSAGE_BYTES)


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str, names_columns: Callable[[Row], bool]) -> tuple[list[Row], str]:
    """The rows that are not empty, and the delimiter.

    The right delimiter is the one that yields a header, or else the most rows of one width.
    """
    lines = io.StringIO(text, newline="").readlines()

    def merit(delimiter: str) -> tuple[bool, float]:
        rows = list(_rows(lines[:_SAMPLE_LINES], delimiter))
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        regularity = max(widths.values(), default=0) / max(len(rows), 1)
        # A label before each text is regular too, however many commas the texts hold.
        labels = Counter(row.cells[0] for row in rows if len(row.cells) > 1)
        repetition = (labels.total() - len(labels)) / max(len(rows), 1)
        return any(map(names_columns, rows[:20])), regularity + repetition

    delimiter = max(_DELIMITERS, key=merit)
    return list(_rows(lines, delimiter)), delimiter


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    # Typed by hand as `ham, "text"`. Otherwise a space after a stray comma belongs to the text.
    spaced = all(f"{delimiter} " in line for line in lines[:50] if delimiter in line)
    start = 0
    while start < len(lines):
        first, rest = start, map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=spaced)
        with contextlib.suppress(csv.Error):
            for cells in reader:
                end = first + reader.line_num
                if end - start > 1 and _are_whole_rows(lines[start:end], delimiter):
                    break
                if any(map(str.strip, cells)):
                    yield Row(start + 1, cells)
                start = end
            else:
                return
        # On this line a quote is just a character, unless it encloses a whole cell.
        cells = [_unquoted(cell) for cell in lines[start].rstrip("\r\n").split(delimiter)]
        start += 1
        if any(map(str.strip, cells)):
            yield Row(start, cells)


def _are_whole_rows(lines: list[str], delimiter: str) -> bool:
    """Whether two stray quotes have enclosed lines that are rows in their own right."""
    rows = [line.split(delimiter) for line in lines[:20] if line.strip()]
    if min(map(len, rows)) < 2:
        return False
    is_regular = delimiter == "\t" and len({len(cells) for cells in rows}) == 1
    return is_regular or any(all(labels.is_usual(cells[n]) for cells in rows) for n in (0, 1, -1))


def _unquoted(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell
