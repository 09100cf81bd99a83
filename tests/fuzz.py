"""Fuzzes the readers of users' bytes. Needs `pip install atheris`.

python tests/fuzz.py SCRATCH_FOLDER data/samples -max_total_time=600 -max_len=4096 -timeout=20

The input's length picks the file name and the wrapping, so that every sample is a valid seed.
"""

import contextlib
import gzip
import io
import json
import sys

import atheris

with atheris.instrument_imports(include=["flagger.decode"]):
    from flagger.decode import files, html, lines, links, mail, mime, records, tables
    from flagger.decode.options import ReadOptions
    from flagger.judge import marking

from flagger.config import load_config
from flagger.errors import Unreadable
from flagger.judge.live import load_judge

judge = load_judge(load_config(), print)

NAMES = "a", "a.eml", "a.mbox", "a.csv", "a.tsv", "a.json", "a.jsonl", "a.log", "a.emlx", "a.xlsx"
TYPES = b"text/html", b"text/calendar", b"image/svg+xml", b"multipart/digest; boundary=b", b"a/b;"
# Coverage cannot lead the fuzzer through regular expressions, so bytes also stand for these.
WORDS = """<table> <tr> <td> </table> <div> </div> <p> </p> <li> <ul> <b> </b> <svg> </a> <a\thref=
    <i\thidden> <font\tstyle=font:0> <style> </style> <style/> <noscript> <template> <body> .a{
    display:none} <p\tclass=a> https:// google.com/url?q= urldefense.com/v3/__ __; xn-- %2F
    =?utf-8?b? =?utf-7?q? ?= name*0*= .eml base64 quoted-printable content-type:
    content-transfer-encoding: message/rfc822 multipart/mixed;boundary= --b --
    DESCRIPTION: X-ALT-DESC; subject: from:"""
PIECES = [word.encode() for word in WORDS.replace("\n", " ").split(" ") if word] + [b"\n"] * 6


def read_as_mail(raw):
    try:
        judge.messages([message := mail.read_message(raw)])
    except Unreadable as error:
        assert error.__cause__ is None, "a parser raised something unforeseen"
        assert mail.mail_start(raw) is None, "a mail got no verdict"
    else:
        message.text.decode(), message.fields.decode()


def read_as_file(name, data):
    if files.read_single(name, io.BytesIO(data), ReadOptions()) is None:
        with contextlib.suppress(Unreadable):
            list(files.split_file(name, io.BytesIO(data), ReadOptions()))


def read_every_way(data):
    wordy = b"".join(PIECES[b % len(PIECES)] if b > 127 else bytes([b]) for b in data[:600])
    read_as_mail(data)
    for content in data, wordy:
        read_as_mail(b"Content-Type: %s\n\n%s" % (TYPES[len(data) % len(TYPES)], content))
    read_as_mail(b"Message-ID: 1\n" + wordy)
    text = wordy.decode()
    html.read_html(text), mime.header_text(text), links.hosts_of([text], 2000)
    read_as_file(NAMES[len(data) % len(NAMES)], data if len(data) % 7 else gzip.compress(data))
    assert b"X-Ours: 1" in b"".join(marking.marked(io.BytesIO(data), {"X-Ours": "1"}))
    for labelled in True, False:
        with contextlib.suppress(Unreadable):
            list(tables.read_table(data.decode(errors="replace"), ReadOptions(), labelled))
    for chunk in lines.frame([data]):
        for are_json in True, False:
            decoded = records.decode_lines(chunk, are_json)
            written = b"".join(judge.decide(decoded).line_records(decoded)).decode().splitlines()
            assert len(written) == chunk.count(b"\n") + (not chunk.endswith(b"\n"))
            assert all(json.loads(record, parse_int=float)["verdict"] for record in written)


atheris.Setup(sys.argv, read_every_way)
atheris.Fuzz()
