"""Turns the rows of a CSV file, a TSV file or a sheet into records, and finds their labels."""

import bisect
import contextlib
import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from flagger.decode import labels, limits
from flagger.decode.json_text import TEXT_NAMES, record_text
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable

_HEADER_WITHIN = 20
_WORDS_IN_A_NAME = 2
_DELIMITERS = "\t,;|"
_SAMPLE_LINES = 500
_SAMPLE_CHARS = 100_000
_SAMPLE_ROWS = 2000
_MOST_COLUMNS = 16_384  # as in Excel
_QUOTED = re.compile(r'"([^"]*+(?:""[^"]*+)*)"')
_ID_NAME = re.compile(r"(?:.*_)?(?:id|index|uuid)")
_NO_TEXT = re.compile(r"[\W\d_]*+|[^\s\d]*+\d\S*+")

csv.field_size_limit(limits.MESSAGE_BYTES)


class Row(NamedTuple):
    line: int
    cells: list[str]


Entry = tuple[int, Any, str | None]
"""A line's number, its record or the Unreadable that says why it has none, and its label."""


class _Layout(NamedTuple):
    texts: list[int]
    label: int | None
    width: int
    flagged: list[str] | None
    """Each row's label, where there is a column for each label."""


def read_table(content: str, options: ReadOptions, labelled: bool) -> Iterator[Entry]:
    """Read CSV or TSV text as `read_rows` does."""
    rows, delimiter = _split_rows(content, partial(_names_columns, options, labelled))
    return read_rows(rows, options, labelled, delimiter)


def read_rows(
    rows: list[Row], options: ReadOptions, labelled: bool, delimiter: str = " "
) -> Iterator[Entry]:
    """Give a record of all the cells of each row, from which `record_text` gets the row's text.

    Raises Unreadable, naming the flag that settles it, where the columns are ambiguous.
    """
    if not rows:
        return
    names_columns = partial(_names_columns, options, labelled)
    start, has_header = _named_header(rows, names_columns) or _find_start(rows, labelled)
    header, body = (rows[start].cells, rows[start + 1 :]) if has_header else ([], rows[start:])
    repeats = [row.line for row in body if row.cells == header]
    body = [row for row in body if row.cells != header] if repeats else body
    texts, label, width, flagged = _find_layout(header, body, options, labelled, rows[start].line)
    keys = _keys(header, width)
    _limit_repeated_names(keys, body)
    is_flat = _reads_flat(keys, texts, options)
    if labelled:
        yield from ((row.line, Unreadable("a title above the table"), None) for row in rows[:start])
        yield from ((line, Unreadable("the header, repeated"), None) for line in repeats)
    text_keys, label_key = [keys[index] for index in texts], None if label is None else keys[label]
    for number, (line, cells) in enumerate(body):
        if len(cells) > width and (surplus := _width(cells) - width) > 0:
            # Delimiters that nobody quoted: they are in the text.
            text = slice(texts[-1], texts[-1] + surplus + 1)
            cells[text] = [delimiter.join(cells[text])]
        record: dict[str, Any] = dict(zip(keys, cells, strict=False))
        if len(cells) < width:
            record |= {key: "" for key in text_keys if key not in record}
        value = flagged[number] if flagged else label_key and record.get(label_key, "")
        if not is_flat:
            record = {"text": "\n".join(map(record.__getitem__, text_keys)), "row": record}
        yield line, record, value


def _limit_repeated_names(keys: list[str], body: list[Row]) -> None:
    """Each record repeats the header, so a long one could make a small file huge."""
    if sum(map(len, keys)) * len(body) > limits.MESSAGE_BYTES:
        size = sum(len(cells) + len("".join(cells)) for _, cells in body)
        most = limits.MESSAGE_BYTES + limits.EXPANSION * size
        limits.enforce(sum(map(len, keys)) * len(body), most, "bytes of repeated column names")


def _keys(header: list[str], width: int) -> list[str]:
    """A column with no name of its own goes by its number."""
    keys: dict[str, None] = {}
    for number, cell in enumerate(header + [""] * (width - len(header)), 1):
        key = cell.strip() or str(number)
        while key in keys:
            key += f"_{number}"
        keys[key] = None
    return list(keys)


def _reads_flat(keys: list[str], texts: list[int], options: ReadOptions) -> bool:
    """Whether a record of the cells by name gives the text, also when that is empty."""
    full = list(map(str, range(len(keys))))
    for cells in full, ["" if index in texts else cell for index, cell in enumerate(full)]:
        try:
            text = record_text(dict(zip(keys, cells, strict=True)), options.text_fields)
        except Unreadable:
            return False
        if text.decode() != "\n".join(map(cells.__getitem__, texts)):
            return False
    return True


def _names_columns(options: ReadOptions, labelled: bool, row: Row) -> bool:
    names = set(map(_name, set(row.cells[:_MOST_COLUMNS])))
    wanted = [_name(column) for column in (*options.text_fields, options.label_column) if column]
    if any(name in names and not name.isdecimal() for name in wanted):
        return True
    if not any(map(_is_text_name, names)):
        return False
    is_data = names.isdisjoint(TEXT_NAMES) and any(map(labels.is_usual, row.cells))
    # With a column for each label, none is called `label`.
    if "text" in names and len(names - {""}) > 2 and not any(map(str.isdecimal, names)):
        return True
    return not is_data and not (labelled and names.isdisjoint(labels.LABEL_NAMES))


def _name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _is_text_name(name: str) -> bool:
    return name in TEXT_NAMES or name.endswith(("_text", "_body", "_content"))


def _width(cells: list[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _columns(rows: Sequence[Row]) -> dict[int, list[str]]:
    """The values of each column in a sample of the rows."""
    columns = defaultdict(list)
    for row in rows[:_SAMPLE_ROWS]:
        for index, cell in enumerate(row.cells[:_MOST_COLUMNS]):
            columns[index].append(cell)
    return columns


def _holds_labels(values: list[str]) -> bool:
    if len(counts := Counter(values)) > 50:
        return 2 * sum(map(labels.is_usual, values)) >= len(values)
    usual = sum(count for value, count in counts.items() if labels.is_usual(value))
    return 2 * usual >= len(values) > 0 or (
        len(set(map(labels.tidy, counts)) - {""}) in range(2, 1 + len(values) // 3)
        and max(map(len, counts)) <= 64
    )


def _named_header(rows: list[Row], names_columns: Callable[[Row], bool]) -> tuple[int, bool] | None:
    """Only titles, which are narrower, may stand above it; else it is a row of data."""
    for start, row in enumerate(rows[:_HEADER_WITHIN]):
        narrower = all(_width(title.cells) < _width(row.cells) for title in rows[:start])
        has_label = any(_name(c) in labels.LABEL_NAMES for c in set(row.cells[:_MOST_COLUMNS]))
        if (narrower or has_label) and names_columns(row):
            return start, True
    return None


def _find_start(rows: list[Row], labelled: bool) -> tuple[int, bool]:
    """Where a table with no usual column names starts, and whether with a header.

    Outside training, a row that is in doubt is a message: else it would never get a verdict.
    """
    start = next((n for n, row in enumerate(rows[:_HEADER_WITHIN]) if _width(row.cells) > 1), 0)
    if 2 * sum(_width(row.cells) > 1 for row in rows[:_SAMPLE_ROWS]) < len(rows[:_SAMPLE_ROWS]):
        return 0, False
    first, columns = rows[start].cells[:_MOST_COLUMNS], _columns(rows[start + 1 :])
    fits = [
        labels.is_usual(cell) or labels.tidy(cell) in set(map(labels.tidy, values))
        for index, cell in enumerate(first)
        if _holds_labels(values := columns[index])
    ]
    has_header = bool(fits) and not any(fits)
    if labelled:
        return start, has_header
    is_sure = any(map(labels.is_usual, rows[-1].cells[:_MOST_COLUMNS])) or all(
        len(cell.split()) <= _WORDS_IN_A_NAME for cell in first
    )
    return (start, True) if has_header and is_sure else (0, False)


def _find_layout(
    header: list[str], body: list[Row], options: ReadOptions, labelled: bool, line: int
) -> _Layout:
    limits.enforce(len(header), _MOST_COLUMNS, "columns")
    names = [_name(cell) for cell in header[: _width(header)]]
    widths = Counter(_width(row.cells) for row in body)
    usual = [
        width for width, count in widths.items() if count >= len(body) / 10 and width > labelled
    ]
    width = len(names) or min(usual, default=1)
    limits.enforce(width, _MOST_COLUMNS, "columns")
    choices = (
        f"the columns are {', '.join(map(repr, header[: min(width, 50)]))}"
        if names
        else f"1 to {width}"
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
    label = flagged = None
    if options.label_column:
        label = chosen(options.label_column, "--label-column")
    elif labelled and not (flagged := labels.from_flags(_named_columns(names, body))):
        label = only(_label_candidates(names, body, width, texts), "label")
    if not texts:
        texts = [only(_text_candidates(names, body, width, label), "text")]
        if "subject" in names and names.index("subject") not in (label, *texts):
            texts.insert(0, names.index("subject"))
    width = max(width, len(header), max(texts) + 1, (label or 0) + 1)
    return _Layout(texts, label, width, flagged)


def _named_columns(names: list[str], body: list[Row]) -> dict[str, list[str]]:
    if len(names) < 3 or "label" in names:
        return {}
    return {
        name: [cells[index] if index < len(cells) else "" for _, cells in body]
        for index, name in enumerate(names[:100])
        if name
    }


def _label_candidates(names: list[str], body: list[Row], width: int, texts: list[int]) -> list[int]:
    if names.count("label") == 1:
        return [names.index("label")]
    free = [index for index in range(width) if index not in texts]
    named = [index for index in free if names and names[index] in labels.LABEL_NAMES]
    columns = _columns([] if named else body)
    return named or [index for index in free if _holds_labels(columns[index])]


def _text_candidates(names: list[str], body: list[Row], width: int, label: int | None) -> list[int]:
    if names.count("text") == 1:
        return [names.index("text")]
    free = [index for index in range(width) if index != label]
    columns = _columns(body)
    free = [index for index in free if not _holds_addresses(columns[index])]
    named = [index for index in free if names and _is_text_name(names[index])]
    free = [index for index in free if _may_be_text(names[index] if names else "", columns[index])]
    words = {
        index: sum(max(len(cell.split()) - 1, 0) for cell in columns[index])
        for index in named or free
    }
    most = max(words.values(), default=0)
    return [index for index in words if 3 * words[index] >= most]


def _holds_addresses(values: list[str]) -> bool:
    filled = [value for value in map(str.strip, values) if value]
    return 2 * sum("@" in value[1:] and " " not in value for value in filled) > len(filled)


def _may_be_text(name: str, values: list[str]) -> bool:
    """Ids, numbers, dates and labels are not."""
    if _ID_NAME.fullmatch(name) or name in labels.LABEL_NAMES:
        return False
    return not all(_NO_TEXT.fullmatch(value) or labels.is_usual(value) for value in values)


def _split_rows(text: str, names_columns: Callable[[Row], bool]) -> tuple[list[Row], str]:
    """The rows that are not empty, and the delimiter.

    The right delimiter is the one that yields a header, or else the most rows of one width.
    """
    lines = io.StringIO(text, newline="").readlines()
    enough = bisect.bisect(list(accumulate(map(len, lines[:_SAMPLE_LINES]))), _SAMPLE_CHARS)
    sample = lines[: max(enough, _HEADER_WITHIN)]

    def merit(delimiter: str) -> tuple[bool, float]:
        rows = list(_rows(sample, delimiter))
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        regularity = max(widths.values(), default=0) / max(len(rows), 1)
        # A label before each text is regular too, however many commas the texts hold.
        labels = Counter(row.cells[0] for row in rows if len(row.cells) > 1)
        repetition = (labels.total() - len(labels)) / max(len(rows), 1)
        return any(map(names_columns, rows[:20])), regularity + repetition

    present = [d for d in _DELIMITERS if d == "\t" or any(d in line for line in sample)]
    delimiter = max(present, key=merit)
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
                if "".join(cells).strip():
                    yield Row(start + 1, cells)
                start = end
            else:
                return
        # On the lines that a stray quote ran over, a quote is just a character, unless it encloses
        # a whole cell. The last of them may begin a proper row.
        for line in lines[start : max(start + 1, first + reader.line_num - 1)]:
            cells = line.rstrip("\r\n").split(delimiter)
            cells = [_unquoted(cell) for cell in cells] if line.count('"') > 1 else cells
            start += 1
            if "".join(cells).strip():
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
