import gzip
import json
import mailbox
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import mail, maildir

from flagger.decode.options import ReadOptions
from flagger.errors import DataError
from flagger.training.corpus import parse_source, read_corpus

ROWS = [
    ("ham", "See you at lunch, then"),
    ("spam", 'Win a "free" prize; call now'),
    ("ham", "내일 점심 같이 먹을까요"),
    ("spam", "저금리 대출 상담 받으세요"),
    ("ham", "Thanks for the notes"),
    ("spam", "Claim your cash today"),
]
EXPECTED = [("clean" if label == "ham" else label, text) for label, text in ROWS]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def table(form="{},{}", header="label,text\n", quote=quoted, rows=ROWS):
    return header + "".join(form.format(label, quote(text)) + "\n" for label, text in rows)


def corpus(*specs, renames=None, **options):
    return read_corpus(
        parse_source(s, Path(), ReadOptions(**options), renames or {}) for s in specs
    )


def read(content, name="data.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = corpus(name, **options)
    return [(label, m.text.decode()) for label, m in zip(found.labels, found.messages, strict=True)]


SAVED = {
    "clean": table(),
    "semicolons": table("{};{}", "label;text\n"),
    "excel's sep line": table("{};{}", "sep=;\nlabel;text\n"),
    "byte-order mark": table().encode("utf-8-sig"),
    "utf-16 tabs": table("{}\t{}", "label\ttext\n").encode("utf-16"),
    "cp949": table().encode("cp949"),
    "crlf": table().replace("\n", "\r\n"),
    "cr": table().replace("\n", "\r"),
    "title row": table(header="Messages, as exported\n\nLabel , Text\n"),
    "empty rows": table("{},{}\n,\n"),
    "no header": table(header=""),
    "no header, no quotes": table(header="", quote=str),
    "no quotes, label last": table("{1},{0}", "text,label\n", str),
    "unusual names": table("7,{1},{0}", "id,what was said,judged as\n"),
    "empty columns": table("{},{},,,", "v1,v2,,,\n"),
    "label case": table().replace("spam,", "SPAM ,", 1).replace("ham,", "Not Spam,", 1),
    "bare quotes in tabs": table("{}\t{}", "", str),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize("form", ["{}\t{}", "{},{}"])
def test_bare_quotes_swallow_no_rows(form):
    rows = [("ham", '"so it begins'), ("spam", "win now"), ("ham", 'so it ends"')]
    assert [text for _, text in read(table(form, "A title\n", str, rows))] == [
        text for _, text in rows
    ]


def test_one_bad_byte_spoils_only_itself():
    assert read(table().encode().replace(b"Thanks", b"\xffThanks"))[:4] == EXPECTED[:4]


def test_a_json_array_reads_like_json_lines():
    content = json.dumps([{"label": label, "text": text} for label, text in ROWS], indent=2)
    assert read(content, "data.json") == EXPECTED


def test_a_compressed_mbox_is_read_as_one():
    entry = b"From a@example.com Sat Jan  2 10:00:00 2027\n" + mail("one\ntwo\n\n")
    Path("box.gz").write_bytes(gzip.compress(entry * 3))
    assert [m.text.split() for m in corpus("spam=box.gz").messages] == [
        [b"hello", b"one", b"two"]
    ] * 3


def test_latin_1_is_read_as_such():
    assert read(table(rows=[("spam", "Win £100 at the café")]).encode("latin-1"))[0][1].endswith(
        "café"
    )


@given(st.lists(st.text('ab ,;"\n한').filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_properly_quoted_text_comes_back_exactly(texts, delimiter):
    rows = [("spam", text) for text in texts]
    assert read(table("{}" + delimiter + "{}", f"label{delimiter}text\n", rows=rows)) == rows


def test_an_ambiguous_table_names_the_flag_that_settles_it():
    content = table("{0},{1},{1}", "label,body,comment\n")
    with pytest.raises(DataError, match=r"data\.csv: line 1: .*--text-column"):
        read(content)
    assert read(content, text_fields=("Comment",)) == EXPECTED


def test_json_text_may_be_nested_and_several_fields():
    record = {"post": {"title": "a", "parts": ["b"]}, "meta": {"bad": True}}
    options = {"text_fields": ("post.title", "post.parts.0"), "label_column": "meta.bad"}
    assert read(json.dumps(record), "data.jsonl", **options) == [("flagged", "a\nb")]


def test_every_skipped_row_is_accounted_for():
    Path("data.csv").write_text("label,text\nham,fine\n,no label\nspam,\nlabel,text\n")
    assert corpus("data.csv").skipped == {
        "no label": [f"{Path.cwd()}/data.csv:3"],
        "no text": [f"{Path.cwd()}/data.csv:4"],
        "the header, repeated": [f"{Path.cwd()}/data.csv:5"],
    }


def test_label_values_can_be_renamed():
    content = "text,label\nfirst one,1\nsecond one,0.0\n"
    assert [label for label, _ in read(content)] == ["flagged", "clean"]
    assert [label for label, _ in read(content, renames={"1": "spam"})] == ["spam", "clean"]


@pytest.mark.parametrize("label", ["../up", "unsure", "a/b", ".hidden"])
def test_a_label_must_be_a_safe_folder_name(label):
    with pytest.raises(DataError, match="cannot be a label"):
        read(f"label,text\n{label},some text\n")


def test_folders_maildirs_mboxes_and_lines_are_sources():
    box = maildir("tree/ham")
    (box / "cur" / "1").write_bytes(mail("read"))
    (box / "tmp" / "2").write_bytes(mail("unfinished"))
    (maildir(box / ".Junk") / "new" / "3").write_bytes(mail("junk"))
    Path("tree/spam").mkdir()
    Path("tree/spam/a.txt").write_text("one\nmessage")
    Path("lines.txt").write_text("first\n\nsecond\n")
    mbox = mailbox.mbox("mbox")
    for body in "From here on", "more":
        mbox.add(mail(body))
    mbox.close()
    found = corpus("tree", "spam=tree/ham/.Junk", "flagged=lines.txt", "ham=mbox")
    assert [
        (label, m.text.strip()) for label, m in zip(found.labels, found.messages, strict=True)
    ] == [
        ("clean", b"hello\nread"),
        ("spam", b"one\nmessage"),
        ("spam", b"hello\njunk"),
        ("flagged", b"first"),
        ("flagged", b"second"),
        ("clean", b"hello\nFrom here on"),
        ("clean", b"hello\nmore"),
    ]


def test_each_label_may_have_a_column_of_its_own():
    names = "text", "is_spam", "abuse", "has_link"
    rows = [("a b", 0, 0, 1), ("c d", 1, 0, 0), ("e f", 1, 0, 1), ("g h", 1, 1, 0)]
    expected = [("clean", "a b"), ("spam", "c d"), ("spam", "e f"), ("abuse,spam", "g h")]
    content = "\n".join(",".join(map(str, row)) for row in [names, *rows])
    assert read(content) == expected
    assert read(json.dumps([dict(zip(names, r, strict=True)) for r in rows]), "a.json") == expected
    assert [label for label, _ in read(content, label_column="abuse")].count("clean") == 3


@pytest.mark.parametrize("header", ["id,label\n", "key,label\n", ""])
@pytest.mark.parametrize("form", ["{}", "a{}f", "2027-01-0{}"])
def test_a_table_with_no_text_is_refused(header, form):
    rows = "".join(f"{form.format(n)},{label}\n" for n, (label, _) in enumerate(ROWS))
    with pytest.raises(DataError, match="no column looks like the text"):
        read(header + rows)
