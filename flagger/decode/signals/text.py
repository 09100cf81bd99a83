"""The signals of links in a text that is no mail. Only a text with a link costs any Python."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter

import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.signals import brands, signal_line
from flagger.decode.signals.hosts import Host, describe_host, has_familiar_ending
from flagger.decode.spans import Bytes, Ints, Spans, pack
from flagger.jit import at, kernel, step

_MOST_HOSTS = 32
_HOST_BYTES = 253
_BYTES_SEARCHED = 2000
_IN_HOST = np.array([chr(byte).isalnum() or chr(byte) in "-." for byte in range(256)])
_IN_HOST[0x80:] = False
_IN_LOGIN = _IN_HOST | np.isin(np.arange(256), list(b"@:%_~!$&*+="))
_SEED, _MIXER = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D
_DOT, _SLASH, _AT, _COLON = b"./@:"


def with_link_signals(batch: Batch) -> Batch:
    """Return the batch with a line of signals as the fields of each text that has a link."""
    texts, fields = batch.texts, batch.fields
    room = min(_MOST_HOSTS * len(texts.ends), int((texts.ends - texts.starts).sum()) // 4)
    found = np.empty((4, room + 1), np.int64)
    if not (count := _find_hosts(texts, fields, found)):
        return batch
    rows, host_starts, host_ends, checksums = found[:, :count]
    _, first, same = np.unique(checksums, return_index=True, return_inverse=True)
    hosts = [texts.data[host_starts[n] : host_ends[n]].tobytes() for n in first.tolist()]
    known = list(map(_line_whatever_the_text, hosts))
    lines, line_of = [b"", *(line or b"" for line in known)], np.zeros(len(texts.ends), np.int64)
    is_trusted = np.array([bool(line) for line in known])[same]
    line_of[rows[is_trusted]] = 1 + same[is_trusted]
    # These come second, so that adding a well-known link hides no other.
    depends = np.array([line is None for line in known])[same]
    others = zip(rows[depends].tolist(), same[depends].tolist(), strict=True)
    for row, group in itertools.groupby(others, itemgetter(0)):
        text = texts.item(row)[:_BYTES_SEARCHED].decode(errors="replace")
        signals = (each for _, host in group for each in _link_signals(_host(hosts[host]), text))
        line_of[row] = len(lines)
        lines.append(signal_line(dict.fromkeys(signals)).encode())
    added, kept = pack(lines), fields.data[: fields.ends.max()]
    starts = np.where(line_of, added.starts[line_of] + len(kept), fields.starts)
    ends = np.where(line_of, added.ends[line_of] + len(kept), fields.ends)
    data = np.concatenate([kept, added.data])
    data.flags.writeable = False  # as all other texts are, which spares compiling kernels twice
    return batch._replace(fields=Spans(data, starts, ends))


def _link_signals(host: Host, text: str) -> Iterator[str]:
    yield "link-unknown"
    yield from (f"link-{trait}" for trait in host.traits)
    words = " ".join(w for w in text.split() if "/" not in w and host.domain not in w.lower())
    if named := brands.named_in(words):
        yield f"link-not-the-brands={named[0]}"
    elif len(host.name) > 3 and host.name in "".join(brands.words_of(words)):
        yield "link-named"


def _host(written: bytes) -> Host:
    return describe_host(written.decode(errors="replace").strip("/@").lower())


@lru_cache(1 << 14)
def _line_whatever_the_text(written: bytes) -> bytes | None:
    """Return b"" if this is no link, and None if its signals depend on the text around it."""
    name = written.decode(errors="replace").lower()
    ending = name.strip("/").rpartition(".")[2]
    if ending.isdigit():
        # Without a slash, a version number is likelier than an address.
        is_link = name.count(".") == 3 and ("/" in name or "@" in name)
    elif name.startswith(("/", "@", "www.")) or (name.endswith("/") and ending.isalpha()):
        is_link = True
    else:
        # "Done.It works" only lacks a blank.
        is_link = has_familiar_ending(name) and not written.rpartition(b".")[2].istitle()
    if not is_link:
        return b""
    host = _host(written)
    return signal_line([f"link-{host.traits[0]}"]).encode() if host.is_trusted else None


@kernel
def _find_hosts(texts: Spans, fields: Spans, found: Ints) -> int:
    """Write the row, bounds and checksum of each word that may be a host. Returns their number."""
    data, count = texts.data, 0
    for row in range(len(texts.ends)):
        first, last = texts.starts[row], texts.ends[row]
        if fields.ends[row] > fields.starts[row] or not _has_inner_dot(data, first, last):
            continue
        most, dot = min(count + _MOST_HOSTS, found.shape[1]), first + 1
        while dot < last - 2 and count < most:
            if data[at(dot)] == _DOT and _is_inner_dot(data, dot):
                start, dot, is_host = _word_around(data, first, dot, last)
                found[0, count], found[1, count], found[2, count] = row, start, dot
                checksum = _SEED
                for place in range(start, dot):
                    checksum = (checksum ^ checksum >> 29 ^ data[at(place)]) * _MIXER
                found[3, count] = checksum
                count += is_host
            dot += 1
    return count


@step
def _has_inner_dot(data: Bytes, first: int, last: int) -> bool:
    """This is written so that it is vectorised."""
    text, found = data[first:last], np.uint8(0)
    for place in range(len(text) - 3):
        around = min(text[at(place)], text[at(place + 2)])
        found |= np.uint8((text[at(place + 1)] == _DOT) & (around >= ord("0")))
    return bool(found)


@step
def _is_inner_dot(data: Bytes, place: int) -> bool:
    return bool((data[at(place - 1)] >= ord("0")) & (data[at(place + 1)] >= ord("0")))


@step
def _word_around(data: Bytes, first: int, dot: int, last: int) -> tuple[int, int, bool]:
    """Return a dotted word's bounds, with the slash on either side that makes it a link."""
    start, end, floor = dot, dot + 1, max(first, dot - _HOST_BYTES)
    while start > floor and _IN_HOST[data[at(start - 1)]] and data[at(start - 1)] != _DOT:
        start -= 1
    # Korean text runs up to a link without a blank, so only a whole label may be in Hangul.
    if start == dot:
        while start > floor and data[at(start - 1)] >= 0x80:
            start -= 1
    end = _host_end(data, end, last)
    has_scheme = start - 1 > first and data[at(start - 1)] == _SLASH == data[at(start - 2)]
    if has_scheme and end < last and data[at(end)] in (_AT, _COLON):
        # `https://bank.com@other.top` leads to the second.
        for place in range(end, min(end + _HOST_BYTES, last - 1)):
            if not _IN_LOGIN[data[at(place)]]:
                break
            if data[at(place)] == _AT and _IN_HOST[data[at(place + 1)]]:
                start = place + 1
        end = _host_end(data, max(start, end), last)
    has_path = end < last and data[at(end)] == _SLASH
    is_address = (start > first and data[at(start - 1)] == ord("@")) or (
        end < last and data[at(end)] == ord("@")
    )
    is_named = data[at(end - 1)] >= ord("A") and data[at(end - 2)] >= ord("A") and end > dot + 2
    is_host = start != dot and end - start <= _HOST_BYTES and (has_scheme or not is_address)
    return start - has_scheme, end + has_path, is_host and (is_named or has_scheme or has_path)


@step
def _host_end(data: Bytes, place: int, last: int) -> int:
    while place < last and _IN_HOST[data[at(place)]] and not _ends_word(data, place, last):
        place += 1
    return place


@step
def _ends_word(data: Bytes, place: int, last: int) -> bool:
    """A dot that no letter or digit follows is punctuation."""
    if data[at(place)] != _DOT:
        return False
    return bool(
        place + 1 == last or not _IN_HOST[data[at(place + 1)]] or data[at(place + 1)] == _DOT
    )
