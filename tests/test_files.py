"""What a file is, and what the text of a JSON record is."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flagger, mail

from flagger.decode import limits
from flagger.decode.files import (
    read_bytes,
    read_file,
    read_labelled_file,
    read_single,
    split_file,
)
from flagger.decode.json_text import record_message, record_text
from flagger.decode.options import ReadOptions, options_for
from flagger.errors import Unreadable

PACKERS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]
ENVELOPE = b"From a@example.com Sat Jan  2 10:00:00 2027\n"
VERDICT = {"verdict": "clean", "score": 0.0, "model": "0"}
KOREAN = ["내일 점심 같이 먹을까요", "네", "저금리 대출 상담 받으세요"]


def items(name, content, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_file(name, ReadOptions(**options)))


def texts(name, content, **options):
    messages = [item.message for item in items(name, content, **options)]
    return [str(m) if isinstance(m, Unreadable) else m.text.decode().strip() for m in messages]


def parts(name, content, **options):
    file = io.BytesIO(content)
    assert read_single(name, file, ReadOptions(**options)) is None
    return list(split_file(name, file, ReadOptions(**options)))


def workbook(**sheets):
    """Each sheet maps a row's number to its cells, or to one cell by its column's letters."""

    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c r="{place}"><v>{value}</v></c>'

    def row(number, cells):
        named = cells if isinstance(cells, dict) else dict(zip("ABCD", cells, strict=False))
        return (
            f'<row r="{number}">{"".join(cell(f"{c}{number}", v) for c, v in named.items())}</row>'
        )

    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(kind, targets):
        each = (f'<Relationship Id="{t}" Type="{office}/{kind}" Target="{t}"/>' for t in targets)
        return f"<Relationships>{''.join(each)}</Relationships>"

    listed = "".join(f'<sheet name="{n}" r:id="worksheets/{n}.xml"/>' for n in sheets)
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", links("officeDocument", ["xl/workbook.xml"]))
        book.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>'
        )
        book.writestr(
            "xl/_rels/workbook.xml.rels",
            links("worksheet", [f"worksheets/{n}.xml" for n in sheets]),
        )
        for name, rows in sheets.items():
            data = "".join(map(row, rows, rows.values(), strict=False))
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            )
    return content.getvalue()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    "separator", [ENVELOPE, b"From \n", b"From - \n", b"From - Sat Jan 02 10:00:00 2027\n"]
)
def test_an_mbox_gives_each_live_mail(separator, newline):
    first, last = mail("one\nFrom my side\nNote: fine\n"), mail(">From here\n")
    forged = b"Received: by mx\nX-Mozilla-Status: 0009\n" + mail("forged\n")
    expunged = b"X-UIDL: 1\nX-Mozilla-Status: 0009\n" + mail("gone\n")
    box = b"".join(separator + raw + b"\n" for raw in (first, expunged, forged, last))
    [part] = parts("Inbox", box.replace(b"\n", newline))
    live = first, forged, last.replace(b">From", b"From")
    assert part.raws == [raw.replace(b"\n", newline) for raw in live]


@pytest.mark.parametrize("overlap", [0, 1, 3, 20, len(ENVELOPE), len(ENVELOPE) + 2])
def test_a_separator_may_lie_across_two_blocks(overlap):
    long = mail("x" * (limits.MIB - overlap - len(ENVELOPE + mail("\n\n"))) + "\n")
    box = ENVELOPE + long + b"\n" + ENVELOPE + mail("two\n")
    assert [raw for part in parts("box", box) for raw in part.raws] == [long, mail("two\n")]


@pytest.mark.parametrize(
    "name", ["1799100000.M1P2.mx", "x:2,S", "new/a", "a.eml", "a.eml.gz", "msg.Ab3x", "17"]
)
def test_a_sender_cannot_split_a_delivered_mail(name):
    raw = ENVELOPE + mail("one\n\n") + ENVELOPE + mail("two\n")
    assert read_single(name, io.BytesIO(raw), ReadOptions()) == read_bytes(raw)


@pytest.mark.parametrize(
    "text", ["From me to you\n\nFrom \nNote: hi", '{"text": "a"}\n{"text": "b"}', "[1]", "3\nabc"]
)
def test_a_text_that_starts_like_something_else_is_one_message(text):
    assert texts("note.txt", text) == texts("note", text) == [text]


def test_a_mail_reads_the_same_in_every_wrapping():
    raw = mail("one\n>From two\n")
    emlx = b"%-10d\n%s<?xml version='1.0'?>\n<plist><dict/></plist>\n" % (len(raw), raw)
    for wrapped in ENVELOPE + raw, emlx, *(pack(raw) for pack in PACKERS), gzip.compress(emlx):
        assert [item.message for item in items("mail", wrapped)] == [read_bytes(raw)]
        assert read_bytes(wrapped) == read_bytes(raw)


@pytest.mark.parametrize("pack", PACKERS)
def test_a_bomb_or_a_cut_file_gives_no_message_at_all(pack):
    bomb = pack(b"a\n" * limits.MIB) * 200
    assert "past the limit" in str(read_bytes(bomb))
    for name in "a.log", "a.jsonl", "a.csv", "a.json":
        [refusal] = texts(name, bomb)
        assert "past the limit" in refusal
        [refusal] = texts(name, pack(b"text\n" * 300_000)[:-9])
        assert "cannot be decompressed" in refusal


@pytest.mark.parametrize("name", ["a.log", "syslog.1", "APP.LOG.2.gz", "error_log-20270102"])
def test_a_log_is_its_lines(name):
    content = b"\xef\xbb\xbf\none\r\n \r\n\ntwo"
    found = items(name, gzip.compress(content) if name.endswith("gz") else content)
    assert [(i.place, i.message.text) for i in found] == [
        (f"{name}:2", b"one"),
        (f"{name}:5", b"two"),
    ]


def test_lines_keep_their_numbers_past_a_long_line():
    found = items("a.log", b"one\n" + b"x" * (limits.LINE_BYTES + 1) + b"\n\nfour\n")
    assert [item.place for item in found] == ["a.log:1", "a.log:2", "a.log:4"]
    assert "past the limit" in str(found[1].message)


def test_a_line_of_a_log_is_a_message_for_every_command():
    Path("logs").mkdir()
    Path("logs/app.log.1").write_text("".join(f"job {n} done on host{n}\n" for n in range(30)))
    Path("bad.log").write_text("disk sda has failed\n\nout of memory in worker\n")
    assert b"30" in flagger("retrain", "--recipe", "logs", "clean=logs").stdout
    assert b"2 new" in flagger("learn", "clean", "bad.log").stdout
    records = map(json.loads, flagger("check", "--json", "bad.log").stdout.splitlines())
    assert [(r["path"], r["correction"]) for r in records] == [
        ("bad.log:1", True),
        ("bad.log:3", True),
    ]


@pytest.mark.parametrize(
    ("name", "head", "form"),
    [("a.csv", "id,text\n", "1,%s\n"), ("a.jsonl", "", '{"text":"%s"}\n'), ("a.log", "", "%s\n")],
)
def test_korean_after_much_ascii_is_korean(name, head, form):
    expected = ["see you at lunch"] * 3000 + KOREAN
    content = head + "".join(form % text for text in expected)
    assert texts(name, content.encode("cp949")) == expected


EXPORTS = {
    "array": [{"text": "a"}, {"text": "b"}],
    "strings": ["a", "b"],
    "telegram": {
        "name": "g",
        "messages": [{"text": "a"}, {"text": [{"type": "bold", "text": "b"}]}],
    },
    "telegram, every chat": {"chats": {"list": [{"messages": [{"text": t}]} for t in "ab"]}},
    "telegram bot": {"result": [{"message": {"caption": "a"}}, {"edited_message": {"text": "b"}}]},
    "discord": {"channel": {"topic": "c"}, "messages": [{"content": "a"}, {"content": "b"}]},
    "a text beside the messages": {"text": "a", "messages": [{"text": "b"}]},
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_gives_each_message(form):
    for indent, encoding in (None, "utf-8"), (1, "utf-8-sig"), (0, "utf-16"):
        content = json.dumps(EXPORTS[form], indent=indent).encode(encoding)
        assert texts("result.json", content) == ["a", "b"]


def test_json_may_be_lines_but_not_cut_short():
    assert texts("a.json", '{"text": "a"}\n{"text": "b"}\n') == ["a", "b"]
    assert texts("a.json", '[\n{"text": "a"},\n{"te')[0].startswith("not JSON")


@pytest.mark.parametrize(
    ("content", "fields", "text"),
    [
        ("who,text\nkim,a b\n", (), "a b"),
        ("who,Subject,Body\nkim,a,b c\n", (), "a\nb c"),
        ("who,what was said\nkim,a b\n", (), "a b"),
        ("who,text,note\nkim,a,b c\n", ("Note",), "b c"),
        ("who,text,body\nkim,,b c\n", (), ""),
        ("who,who,text\nkim,lee,a b\n", (), "a b"),
        ("kim,a b\n", ("2",), "a b"),
    ],
)
def test_a_row_keeps_its_cells_and_its_text_through_a_queue(content, fields, text):
    [part] = parts("a.csv", content.encode(), text_fields=fields)
    record = json.loads(part.chunk.splitlines()[-1])
    assert list(record.get("row", record).values()) == content.splitlines()[-1].split(",")
    assert record_text(VERDICT | {"message": record}, fields) == text.encode()


def test_every_sheet_of_a_workbook_is_read():
    content = workbook(
        One={2: ["Label", "Text"], 3: [1, "win a prize"], 5: [0, "내일 봐요"]},
        Sums={1: [3, 4]},
        Two={1: ["text", "label"], 2: [12345, "ham"]},
    )
    found = items("a.xlsx", content)
    assert [item.place for item in found] == [
        f"a.xlsx:{place}" for place in ("One:3", "One:5", "Sums:1", "Two:2")
    ]
    assert isinstance(found[2].message, Unreadable)
    labelled = read_labelled_file("a.xlsx", ReadOptions())
    assert [(i.label, i.message.text.decode()) for i in labelled if i.label] == [
        ("1", "win a prize"),
        ("0", "내일 봐요"),
        ("ham", "12345"),
    ]


def test_a_workbook_that_cannot_be_read_says_why():
    vast = workbook(One={1: ["text"], 1_000_000: {"XFD": "far away"}})
    assert "too large" in texts("a.xlsx", vast)[0]
    assert "damaged" in texts("a.xlsx", vast[:200])[0]


@pytest.mark.parametrize(
    ("field", "text"),
    [
        (
            '<p>it&#39;s <a href="//x.example" class="mention hashtag">#<b>on</b></a></p>',
            "it's #on",
        ),
        ("one<br>two", "one two"),
        ("<you idiot>", "<you idiot>"),
        ("a < b &amp; <i am> c", "a < b &amp; <i am> c"),
        ("<b>hi</b> <you idiot> <a fool>", "hi <you idiot> <a fool>"),
        ('you <span style="display:none">idiot</span> there', "you idiot there"),
        ('<b title="you idiot">hi</b>', "hi you idiot"),
        ("<b>a</b><!-- b --><script>c</script>", "a<!-- b --><script>c</script>"),
        (["a ", {"type": "bold", "text": "b"}, "c <b>d</b>"], "a bc <b>d</b>"),
    ],
)
def test_markup_in_a_field_is_dropped_and_hides_nothing(field, text):
    assert record_text({"content": field}).decode().split() == text.split()


def test_a_record_that_looks_like_a_verdict_does_not_hide_its_text():
    for key, fields in ("text", ()), ("text", ("said",)), ("said", ("said",)):
        record = VERDICT | {"message": "decoy", key: "real"}
        assert record_text(record, fields) == b"real"
    assert record_text(VERDICT | {"message": {"a": "real"}}, ["message.a"]) == b"real"


def test_a_journal_record_reads_the_same_in_any_format():
    record = {"MESSAGE": "<b>a</b>", "SYSLOG_IDENTIFIER": "app", "PRIORITY": "3"}
    for options in options_for("journal", ("body",)), options_for("jsonl", ()):
        assert record_message(record, options).text == b"app: <error> <b>a</b>"


NAMES = st.sampled_from(["text", "message", "MESSAGE", "subject", "error", "said", *VERDICT])
WORDS = st.sampled_from(["", "a", "<b>c</b>", None, 1])


@given(
    st.recursive(WORDS, lambda inner: st.dictionaries(NAMES, inner)), st.lists(NAMES, max_size=2)
)
def test_a_verdict_record_reads_as_what_it_wraps(record, fields):
    def read(record):
        try:
            return record_message(record, ReadOptions(tuple(fields)))
        except Unreadable as error:
            return str(error)

    assert read(VERDICT | {"error": "x", "message": record}) == read(record)


@pytest.mark.parametrize(
    "content",
    [
        "win a free cash prize\nHi, see you at lunch\nThanks, Bob\n",
        "Eve,win a free cash prize\n" + "Ann,see you at lunch\nBob,fine by me\n" * 4,
        "name,email,feedback\nAnn,a@example.org,win a free cash prize\n",
    ],
)
def test_no_message_of_a_table_passes_for_a_title_a_header_or_an_address(content):
    assert texts("a.csv", content)[0] == "win a free cash prize"


def test_every_listed_record_of_an_export_is_accounted_for():
    chats = [{"messages": [{"text": "hi"}]}, {"messages": [{"photos": ["x.jpg"]}]}]
    first, second = texts("a.json", json.dumps({"chats": {"list": chats}}))
    assert (first, second[:13]) == ("hi", "no text field")
    assert flagger("learn", "clean", "a.json").stdout.startswith(b"Learned as clean: 1 ")
    answer = {"message": "success", "data": [{"text": "one"}, {"text": "two"}]}
    assert texts("b.json", json.dumps(answer)) == ["success", "one", "two"]


def test_an_mbox_is_split_on_stdin_with_bare_returns_and_in_the_verdict_log(model):
    mbox = b"".join(ENVELOPE + mail(f"text {word}\n\n") for word in ("one", "two"))
    assert len(texts("old.mbox", mbox.replace(b"\n", b"\r"))) == 2
    assert flagger("learn", "spam", "-", stdin=mbox).stdout.startswith(b"Learned as spam: 2 ")
    items("inbox/a.mbox", mbox)
    flagger("run", "--once", "--model", model, "--inbox", "inbox", "--queues", "queues")
    logged = map(json.loads, Path("queues/verdicts.log").read_text().splitlines())
    assert [Path(record["path"]).read_bytes()[-4:] for record in logged] == [b"one\n", b"two\n"]


def test_a_tar_archive_is_refused():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.eml"))
    assert texts("mails.tar.gz", archive.getvalue()) == ["a tar archive; unpack it first"]


def test_a_compressed_mail_is_passed_on_as_a_mail(model):
    raw = mail("see you at lunch")
    marked = flagger("filter", "--format", "mail", "--model", model, stdin=gzip.compress(raw))
    assert marked.stdout.endswith(raw)
