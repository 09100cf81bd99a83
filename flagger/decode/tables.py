"""Finds the texts and labels in a CSV or TSV table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from flagger.decode import labels
from flagger.decode.delimited import Row, split_rows
from flagger.decode.json_text import TEXT_NAMES
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable

_HEADER_WITHIN = 20


class TableRow(NamedTuple):
    line: int
    text: str | Unreadable
    label: str | None


class _Layout(NamedTuple):
    texts: list[int]
    label: int | None
    width: int


def read_table(content: str, options: ReadOptions, labelled: bool) -> Iterator[TableRow]:
    """Raises Unreadable, naming the flag that settles it, where the columns are ambiguous."""
    wanted = [_name(column) for column in (*options.text_fields, options.label_column) if column]

    def names_columns(row: Row) -> bool:
        names = {_name(cell) for cell in row.cells}
        if any(name in names and not name.isdecimal() for name in wanted):
            return True
        has_label = bool(names.intersection(labels.LABEL_NAMES))
        is_data = any(labels.is_usual(cell) for cell in row.cells) and not names.intersection(
            TEXT_NAMES
        )
        return any(map(_is_text_name, names)) and (has_label or not labelled) and not is_data

    rows, delimiter = split_rows(content, names_columns)
    if not rows:
        return
    start, has_header = _named_header(rows, names_columns) or _find_start(rows)
    header, body = (rows[start].cells, rows[start + 1 :]) if has_header else ([], rows[start:])
    layout = _find_layout(header, body, options, labelled, rows[start].line)
    if labelled:
        for row in rows[:start]:
            yield TableRow(row.line, Unreadable("a title above the table"), None)
    for row in body:
        if row.cells == header:
            yield TableRow(row.line, Unreadable("the header, repeated"), None)
        else:
            yield _read_row(row, layout, delimiter)


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _is_text_name(name: str) -> bool:
    return name in TEXT_NAMES or name.endswith(("_text", "_body", "_content"))


def _width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _column(rows: Sequence[Row], index: int) -> list[str]:
    return [row.cells[index] for row in rows if index < len(row.cells)]


def _holds_labels(values: list[str]) -> bool:
    return 2 * sum(map(labels.is_usual, values[:2000])) >= len(values[:2000]) > 0 or (
        len({labels.tidy(value) for value in values[:2000]} - {""})
        in range(2, 1 + len(values) // 3)
        and len(set(values)) <= 50
        and max(map(len, values)) <= 64
    )


def _named_header(rows: list[Row], names_columns: Callable[[Row], bool]) -> tuple[int, bool] | None:
    """Only titles, which are narrower, may stand above it; else it is a row of data."""
    for start, row in enumerate(rows[:_HEADER_WITHIN]):
        narrower = all(_width(title.cells) < _width(row.cells) for title in rows[:start])
        has_label = any(_name(cell) in labels.LABEL_NAMES for cell in row.cells)
        if (narrower or has_label) and names_columns(row):
            return start, True
    return None


def _find_start(rows: list[Row]) -> tuple[int, bool]:
    """Where a table with no usual column names starts, and whether with a header."""
    start = next((n for n, row in enumerate(rows[:_HEADER_WITHIN]) if _width(row.cells) > 1), 0)
    if 2 * sum(_width(row.cells) > 1 for row in rows) < len(rows):
        return 0, False
    first, rest = rows[start].cells, rows[start + 1 :]
    fits = [
        labels.is_usual(cell) or labels.tidy(cell) in set(map(labels.tidy, values))
        for index, cell in enumerate(first)
        if _holds_labels(values := _column(rest, index))
    ]
    return start, bool(fits) and not any(fits)


def _find_layout(
    header: list[str], body: list[Row], options: ReadOptions, labelled: bool, line: int
) -> _Layout:
    names = [_name(cell) for cell in header[: _width(header)]]
    widths = Counter(_width(row.cells) for row in body)
    usual = [
        width for width, count in widths.items() if count >= len(body) / 10 and width > labelled
    ]
    width = len(names) or min(usual, default=1)
    choices = (
        f"the columns are {', '.join(map(repr, header[:width]))}" if names else f"1 to {width}"
    )

    def chosen(column: str, flag: str) -> int:
        if _name(column) in names:
            return names.index(_name(column))
        if column.isdecimal() and 1 <= int(column) <= max(widths, default=0):
            return int(column) - 1
        raise Unreadable(f"line {line}: no column {column!r} for {flag}; {choices}")

    def only(candidates: list[int], what: str) -> int:
        if len(candidates) != 1:
            amount = "more than one column could be" if candidates else "no column looks like"
            raise Unreadable(
                f"line {line}: {amount} the {what}; name it with --{what}-column ({choices})"
            )
        return candidates[0]

    texts = [chosen(column, "--text-column") for column in options.text_fields]
    label = None
    if options.label_column:
        label = chosen(options.label_column, "--label-column")
    elif labelled:
        label = only(_label_candidates(names, body, width, texts), "label")
    if not texts:
        texts = [only(_text_candidates(names, body, width, label), "text")]
        if "subject" in names and names.index("subject") not in (label, *texts):
            texts.insert(0, names.index("subject"))
    return _Layout(texts, label, max(width, len(header), max(texts) + 1, (label or 0) + 1))


def _label_candidates(names: list[str], body: list[Row], width: int, texts: list[int]) -> list[int]:
    if names.count("label") == 1:
        return [names.index("label")]
    free = [index for index in range(width) if index not in texts]
    named = [index for index in free if names and names[index] in labels.LABEL_NAMES]
    return named or [index for index in free if _holds_labels(_column(body, index))]


def _text_candidates(names: list[str], body: list[Row], width: int, label: int | None) -> list[int]:
    if names.count("text") == 1:
        return [names.index("text")]
    free = [index for index in range(width) if index != label]
    named = [index for index in free if names and _is_text_name(names[index])]
    words = {
        index: sum(max(len(cell.split()) - 1, 0) for cell in _column(body[:2000], index))
        for index in named or free
    }
    return [index for index in words if 3 * words[index] >= max(words.values())]


def _read_row(row: Row, layout: _Layout, delimiter: str) -> TableRow:
    cells = row.cells + [""] * (layout.width - len(row.cells))
    if (surplus := _width(cells) - layout.width) > 0:
        # Delimiters that nobody quoted: they are in the text.
        text = layout.texts[-1]
        cells[text : text + surplus + 1] = [delimiter.join(cells[text : text + surplus + 1])]
    label = None if layout.label is None else cells[layout.label]
    return TableRow(row.line, "\n".join(map(cells.__getitem__, layout.texts)), label)
