"""The CPU time that the costliest known inputs take to be decoded and scored, at 1 and 10 MB.

    python benchmarks/hostile.py [WORD ...]

With words, only the inputs whose names hold one are run. Exits 1 if a bar is missed.

To add an input, add a line to INPUTS: its file name says how it is read, and its function makes
about that many bytes.
"""

import argparse
import base64
import gzip
import itertools
import sys
import tempfile
import time
from pathlib import Path

from flagger.config import load_config
from flagger.decode.files import read_file
from flagger.decode.options import ReadOptions
from flagger.judge.live import load_judge

MB = 1_000_000
BAR_SECONDS = 0.25
# Ten times the input may take this many times as long, since it outgrows the processor's caches.
# A quadratic cost would grow a hundredfold.
BAR_GROWTH, FLOOR_SECONDS = 20, 0.1

HEAD = b"From: a@example.com\nMessage-ID: <1@example.com>\n"
HTML = HEAD + b"Content-Type: text/html\n\n"
MIXED = HEAD + b"Content-Type: multipart/mixed; boundary=b\n\n"
CALENDAR = HEAD + b"Content-Type: text/calendar\n\nBEGIN:VCALENDAR\n"
KOREAN = "저금리 대출 상담을 받아 보세요 ".encode("cp949")


def filled(start, *units, end=b""):
    """`start`, then equal shares of each unit over and over. A %d in a unit counts up."""

    def run(unit, size):
        if b"%d" not in unit:
            return unit * (size // len(unit))
        made, numbers = bytearray(), itertools.count()
        while len(made) < size:
            made += unit.replace(b"%d", b"%d" % next(numbers))
        return bytes(made)

    return lambda size: start + b"".join(run(unit, size // len(units)) for unit in units) + end


def in_base64_mails(size):
    mail = filled(MIXED, b"--x\n")(size // 3)
    for _ in range(4):
        encoded = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
        mail = HEAD + encoded + base64.encodebytes(mail)
    return mail


def with_long_hosts(size):
    host = ".".join(["".join(map(chr, range(0x4E00, 0x4E3C)))] * 4).encode()
    return filled(HTML, b"<a href=//%d" + host + b">")(size)


NESTING = b"Content-Type: multipart/mixed; boundary=%dx\n\n--%dx\n"
QUOTED_MAIL = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n"
GOOGLE = b"https://google.com/url?q="
RULES = (
    b"<style>" + b"".join(b".%c{font-size:0}" % c for c in b"abcdefghijklmnopqrst") + b"</style>"
)

INPUTS = {
    "short-headers.eml": filled(HEAD, b"a:\n", end=b"\nx"),
    "distinct-headers.eml": filled(HEAD, b"%d:\n", end=b"\nx"),
    "unknown-headers-first.eml": filled(b"", b"a:\n", end=HEAD + b"\nx"),
    "8-bit-headers.eml": filled(HEAD, b"a:\xff\n", end=b"\nx"),
    "8-bit-subjects.eml": filled(HEAD, b"subject:\xff\n", end=b"\nx"),
    "folded-header.eml": filled(HEAD + b"Subject: x\n", b" \n", end=b"\nx"),
    "received-headers.eml": filled(HEAD, b"Received:amavis;\n", end=b"\nx"),
    "from-headers.eml": filled(HEAD, b"from:=?a?q?x?=\n", end=b"\nx"),
    "content-headers.eml": filled(HEAD, b"content-type:\n", end=b"\nx"),
    "subject-marks.eml": filled(HEAD + b"Subject: spam", b"*", b"[spam ", end=b"\n\nx"),
    "encoded-words.eml": filled(HEAD + b"Subject: ", b"=?a?b?/w?=", end=b"\n\nx"),
    "encoded-words-charsets.eml": filled(HEAD + b"Subject: ", b"=?%d?q?=ff?=", end=b"\n\nx"),
    "encoded-words-unclosed.eml": filled(HEAD + b"Subject: ", b"=?a?q?", end=b"\n\nx"),
    "parameters.eml": filled(HEAD + b"Content-Type: text/plain", b";a=", end=b"\n\nx"),
    "parameter-sections.eml": filled(HEAD + b"Content-Type: a/b", b";name*%d=x", end=b"\n\nx"),
    "parameter-name.eml": filled(HEAD + b"Content-Type: a/b;=", b"a", b" ", end=b"\n\nx"),
    "nested-multiparts.eml": filled(HEAD, NESTING),
    "nested-then-blank-lines.eml": filled(HEAD, NESTING, b"\n"),
    "nested-then-dashed-lines.eml": filled(HEAD, NESTING, b"--x--\n"),
    "nested-without-blank-lines.eml": filled(HEAD, NESTING.replace(b"\n\n", b"\n")),
    "nested-mails.eml": filled(HEAD, b"Content-Type:message/rfc822\n\n"),
    "nested-base64-mails.eml": in_base64_mails,
    "nested-quoted-mails.eml": filled(
        HEAD + b"".join(NESTING % (n, n) + QUOTED_MAIL for n in range(9)), b"--x\n"
    ),
    "empty-parts.eml": filled(MIXED, b"--b\n"),
    "tiny-parts.eml": filled(MIXED, b"--b\nx\n"),
    "tiny-parts-with-headers.eml": filled(MIXED, b"--b\na:\n\nx\n"),
    "alternating-parts.eml": filled(MIXED, b"--b\ncontent-type:\n--b\n\xff\n"),
    "digest-parts.eml": filled(MIXED.replace(b"mixed", b"digest"), b"--b\n\n", b"--b\nx\n"),
    "short-multiparts.eml": filled(MIXED, b"--b\ncontent-type:multipart/;boundary=%d\n"),
    "distinct-parts.eml": filled(MIXED, b"--b\ncontent-type:;name=%d\n\nx\n"),
    "html-parts.eml": filled(MIXED, b"--b\ncontent-type:text/html\n\n<p>\n"),
    "calendar-parts.eml": filled(MIXED, b"--b\ncontent-type:text/calendar\n\nURL:x\n"),
    "attached-mails.eml": filled(MIXED, b"--b\ncontent-type:a/b;name=.eml\n\nx\n"),
    "digest.eml": filled(MIXED.replace(b"mixed", b"digest"), b"--b\n\n\nx\n"),
    "dashed-lines.eml": filled(MIXED + b"--b\n\n", b"--x\n"),
    "blank-lines.eml": filled(MIXED + b"--b\n\n", b"\n"),
    "base64-padding.eml": filled(HEAD + b"Content-Transfer-Encoding: base64\n\n", b"eA="),
    "base64-footer.eml": filled(HEAD + b"Content-Transfer-Encoding: base64\n\n\n--", b"\na"),
    "base64-blank-lines.eml": filled(HEAD + b"Content-Transfer-Encoding: base64\n\n", b"\n", b" "),
    "quoted-printable.eml": filled(
        HEAD + b"Content-Transfer-Encoding: quoted-printable\n\n", b"= \n"
    ),
    "charset-guess.eml": filled(HEAD + b"\n", KOREAN),
    "charset-guess-noise.eml": filled(HEAD + b"\n", bytes(range(128, 256))),
    "charset-guesses.eml": filled(MIXED, b"--b\n\n" + bytes(range(128, 256)) * 200 + b"\n"),
    "charset-tiny-parts.eml": filled(MIXED, b"--b\n\xff\n"),
    "charset-utf-7.eml": filled(HEAD + b"Content-Type: text/plain; charset=utf-7\n\n", b"+\xff"),
    "charset-meta.eml": filled(
        MIXED, b"--b\ncontent-type:text/html\n\n\xff" + b"<meta " * 600 + b"\n"
    ),
    "html-nested-inline.eml": filled(HTML, b"<b>"),
    "html-nested-blocks.eml": filled(HTML, b"<ul>"),
    "html-paragraphs.eml": filled(HTML, b"<p>"),
    "html-paragraphs-with-text.eml": filled(HTML, b"<p>x"),
    "html-list-items.eml": filled(HTML, b"<li>"),
    "html-anchors.eml": filled(HTML, b"<a>"),
    "html-cells.eml": filled(HTML + b"<table>", b"<td>"),
    "html-stray-end-tags.eml": filled(HTML + b"<i>", b"<div>", b"</i>"),
    "html-distinct-tags.eml": filled(HTML, b"<a%d>"),
    "html-attributes.eml": filled(HTML + b"<a", b" a%d", end=b">"),
    "html-hidden-tags.eml": filled(HTML + b"<i hidden>", b"<b a>"),
    "html-hidden-paragraphs.eml": filled(HTML + b"<div style=font:0>", b"<p>"),
    "html-entities.eml": filled(HTML, b"&a", b"&#1"),
    "html-comments.eml": filled(HTML, b"<!>", b"<!--"),
    "html-unclosed-style.eml": filled(HTML, b"<style ", b" "),
    "css-classes.eml": filled(HTML + RULES, b'<b class="a b c d e f g h i j k l m n o p q r s t">'),
    "css-inline.eml": filled(HTML, b"<b style=font:%d>"),
    "css-declarations.eml": filled(HTML + b"<b style='", b"font:0;", end=b"'>"),
    "css-rules.eml": filled(HTML + b"<style>", b".a%d{font:0}"),
    "css-selectors.eml": filled(HTML + b"<style>", b".a,", end=b"{font:0}"),
    "css-braces.eml": filled(HTML + b"<style>", b"{", b"}"),
    "css-sheets.eml": filled(HTML, b"<style>{</style>"),
    "links-distinct.eml": filled(HTML, b"<a href=%d>"),
    "links-one-host.eml": filled(HTML, b"<a href=//a/%d>"),
    "links-wrapped.eml": filled(HTML, b"<a href=//google.com/url?q=//a/%d>"),
    "links-wrapped-deeply.eml": filled(HTML + b"<a href=", GOOGLE, end=b">"),
    "links-long-hosts.eml": with_long_hosts,
    "links-at-signs.eml": filled(HTML + b"<a href=//", b"@", end=b">"),
    "links-wrapped-in-text.eml": filled(HEAD + b"\n", GOOGLE + b"//a "),
    "links-punycode-in-text.eml": filled(HEAD + b"\n", b"http://xn--" + b"a" * 50 + b"%d "),
    "links-short-in-text.eml": filled(HEAD + b"\n", b"http://xn-- "),
    "calendar-properties.eml": filled(CALENDAR, b"URL;:\n"),
    "calendar-parameters.eml": filled(CALENDAR + b"URL;", b'""'),
    "calendar-folds.eml": filled(CALENDAR + b"SUMMARY:", b"\n ", b"\\n"),
    "distinct-words.txt": filled(b"", b"w%d "),
    "one-word.txt": filled(b"", b"a"),
    "single-letters.txt": filled(b"", b"a "),
    "combining-marks.txt": filled(b"a", "\u0301\u0316".encode()),
    "expanding-characters.txt": filled(b"", "\ufdfa".encode()),
    "charset-guess.txt": filled(b"", KOREAN),
    "nested.json": filled(b"", b"[", b"]"),
    "many-keys.jsonl": filled(b"{", b'"%d":"x",', end=b'"a":1}\n'),
    "many-arrays.jsonl": filled(b'{"a":[', b"[],", end=b"1]}\n"),
    "escapes.jsonl": filled(b'{"text":"', b"\\ud800", end=b'"}\n'),
    "paragraphs.eml.gz": lambda size: gzip.compress(filled(HTML, b"<p>")(size)),
}


def seconds(judge, path):
    start = time.process_time()
    judge.messages([item.message for item in read_file(str(path), ReadOptions())])
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words or [""]
    judge, misses = load_judge(load_config(), print), 0
    print("| Input | 1 MB | 10 MB | |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in INPUTS.items():
            if not any(word in name for word in words):
                continue
            path = Path(folder, name)
            path.write_bytes(make(MB))
            small = min(seconds(judge, path) for _ in range(2))  # the first loads what it needs
            path.write_bytes(make(10 * MB))
            large = seconds(judge, path)
            path.unlink()
            is_miss = small > BAR_SECONDS or large > BAR_GROWTH * max(small, FLOOR_SECONDS)
            misses += is_miss
            print(f"| {name} | {small:.3f} | {large:.2f} | {'MISS' * is_miss} |", flush=True)
    sys.exit(misses > 0)


if __name__ == "__main__":
    main()
