import base64
import contextlib
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CLEAN_TEXT, SAMPLES, SPAM_TEXT, flagger, mail, multipart, records, with_fault

from flagger.decode import limits, mime
from flagger.decode.batch import Batch
from flagger.decode.html import read_html
from flagger.decode.mail import read_message
from flagger.errors import Unreadable
from flagger.model.file import load_model

HTML = "Content-Type: text/html"


def words(raw):
    return read_message(raw).text.decode().split()


def nested(depth):
    levels = (
        b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n" % (n, n) for n in range(depth)
    )
    return b"From: a@example.com\n" + b"".join(levels) + b"\nhello\n"


@pytest.mark.parametrize("transfer", ["8bit", "base64", "quoted-printable"])
@pytest.mark.parametrize(
    "text, codec, label",
    [
        ("똠방각하", "cp949", "ks_c_5601-1987"),
        ("똠방각하", "cp949", "cp949"),
        ("發票", "gbk", "gb2312"),
        ("똠방각하", "utf-8", "utf-8"),
        ("똠방각하", "cp949", "x-windows-949"),
        ("Frösche", "utf-7", "utf-7"),
        ("똠방각하", "utf-8", "no-such-charset"),
    ],
)
def test_every_encoding_gives_the_same_text(text, codec, label, transfer):
    encode = {"8bit": bytes, "base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
    subject = f"=?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?="
    headers = f"Content-Type: text/plain; charset={label}", f"Content-Transfer-Encoding: {transfer}"
    assert (
        words(mail(encode[transfer](text.encode(codec)), *headers, subject=subject)) == [text] * 2
    )


@pytest.mark.parametrize("is_fast", [True, False])
@pytest.mark.parametrize(
    "headers, body",
    [
        ("Content-Transfer-Encoding: base64 ", base64.b64encode("무료 prize now".encode())),
        ("Content-Transfer-Encoding: Base64 (sent)", base64.b64encode("무료 prize now".encode())),
        ("Content-Transfer-Encoding: quoted-printable ", "무료 pr=69ze now".encode()),
        ("Content-Type: text/html (a page); charset=utf-8", "무료 pr<b>i</b>ze now".encode()),
        ("Content-Type: text/plain; format=flowed; DelSp=Yes", "무료 pri \nze  \nnow".encode()),
        ('Content-Type: text/plain; name="charset=utf-16le"', "무료 prize now".encode()),
        ("Content-Type: text/plain; charset*=us-ascii'en'euc-kr", "무료 prize now".encode("cp949")),
        ("Content-Type: text/plain; charset='euc-kr'", "무료 prize now".encode("cp949")),
        (HTML, '<meta charset="euc-kr">무료 prize now'.encode("cp949")),
        (
            "Content-Type: multipart/mixed; boundary=c",
            "--c\n\nhi\n--cx\n무료 prize now\n--c--\n".encode(),
        ),
    ],
)
def test_both_parsers_give_the_text_that_a_mail_client_shows(monkeypatch, is_fast, headers, body):
    if not is_fast:
        monkeypatch.setattr(mime, "_SMALL_MAIL_BYTES", 0)
        monkeypatch.setattr(mime, "_is_safe_for_fast_parser", lambda raw: False)
    assert words(mail(body, headers))[-3:] == ["무료", "prize", "now"]


def test_an_unlabelled_subject_is_in_the_bodys_charset():
    raw = "Subject: 대출\nContent-Type: text/plain; charset=euc-kr\n\n상담".encode("cp949")
    assert words(raw) == ["대출", "상담"]


@pytest.mark.parametrize(
    "raw",
    [
        mail("win money", "Message-ID: <", "To: a@"),
        mail("d2luIG1vbmV5\n-- \nThe list's footer", "Content-Transfer-Encoding: base64"),
        mail("win money", "Content-Type: multipart/mixed; boundary=absent"),
        mail("win money", "Content-Type: multipart/mixed"),
        mail("win money", "a broken header line"),
        multipart("mixed", b"Content-Type: message/rfc822\n\n" + mail("win money")),
        multipart(
            "mixed",
            b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
            + base64.encodebytes(mail("win money " + "x " * 20_000)),
        ),
        b"From sender@example.com Sat Jan  2 10:00:00 2027\n" + mail("win money"),
        b"URGENT: win money",
        b"From: Prize Dept\nMessage: win money",
        mail("win money\n--A--\n", "Content-Type: multipart/mixed; boundary=A"),
        b"Date: tonight, win money\n",
        "win money".encode("utf-16"),
    ],
    ids=lambda raw: raw[-30:],
)
def test_all_that_can_be_read_is_read(raw):
    assert {"win", "money"} <= set(words(raw))


@pytest.mark.parametrize(
    "markup, seen",
    [
        ("fr<!-- -->ee fr<b>e</b>e &#102;ree", "free free free"),
        ("<td>a</td><td>b<br>c</td><p>d</p>e", "a b c d e"),
        ("a<div style='color:red; DISPLAY : none'><p>b</p></div>c<style>d</style>", "ac"),
        ("<div style='font-size:0'>a<p style='font-size:14px'>b</p></div>", "b"),
        ("<p style='opacity:0.9;font-size:0.8em'>a</p><p hidden>b</p>", "a"),
        ("<div style='font-size:0'><font size=4>a</font></div>", "a"),
        ("<p style='display:none;display:block'>a</p>", "a"),
        ("<style>p.h,#i{display:none}</style><p class='x h'>a</p><p id=i>b</p>c", "c"),
        ("<style>@media print{.g{top:0} .h{display:none}}</style><p class=h>a</p>", "a"),
        ("<html><body>a</body></html> b", "a b"),
    ],
)
def test_html_gives_what_a_reader_sees(markup, seen):
    assert read_html(markup).text.split() == seen.split()


def test_filler_that_the_reader_does_not_see_changes_nothing(model):
    spam, filler = SPAM_TEXT.encode(), (CLEAN_TEXT + " ").encode() * 50
    html = HTML.encode() + b"\n\n"
    mails = [
        mail(spam + b"<div style='display:none'>" + filler + b"</div>", HTML),
        multipart("alternative", b"\n" + filler, html + spam),
        multipart("alternative", b"\n" + spam, html + filler),
        multipart("mixed", b"\n" + spam, b"Content-Disposition: attachment\n\n" + filler),
    ]
    assert load_model(model).predict(Batch.of([*map(read_message, mails)])).scores.min() > 0.9


def test_a_link_around_an_image_leaves_its_hosts_as_clues():
    body = "<a href='https://me@shop.example/x'><img src='//pics.example/a.png'></a>"
    assert b"shop.example pics.example" in read_message(mail(body, HTML)).fields


@pytest.mark.parametrize("subject", ["[SPAM] hi", "*****SPAM***** hi", "{Spam?} hi", "SPAM: hi"])
def test_dates_and_the_marks_of_filters_and_clients_are_not_read(subject):
    hop = "Received: from a.example by b.example; "
    marks = "X-Spam-Flag: YES", "Status: RO", "X-Mozilla-Status: 1", "X-Flagger-Verdict: spam"
    filtered = "Received: from localhost (amavisd-new); Sat, 2 Jan 2027"
    marked = mail("body", filtered, hop + "2 Jan 2027", "Date: 2 Jan 2027", *marks, subject=subject)
    assert (
        read_message(marked)[:3] == read_message(mail("body", hop + "5 May 2002", subject="hi"))[:3]
    )


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: mail("x" * limits.MESSAGE_BYTES), "message bytes"),
        (lambda: mail("x " * limits.TEXT_BYTES), "bytes of text"),
        (lambda: mail("x", *["X-Filler: " + "x" * 70] * 10_000), "header bytes"),
        (lambda: multipart("mixed", *[b"\nx"] * 1001), "MIME parts"),
        (lambda: nested(60), "nested MIME"),
        (lambda: nested(5000), "MIME parts"),
        (lambda: mail("<div>" * 3000 + "x", HTML), "nested HTML"),
        (lambda: mail("<br>" * 300_000, HTML), "HTML tags"),
        (lambda: bytes(range(256)) * 9, "binary"),
    ],
)
def test_past_a_limit_the_reason_is_named(make, reason):
    with pytest.raises(Unreadable, match=reason):
        read_message(make())
    assert words(mail("<p>next</p>", HTML)) == ["hello", "next"]


def test_nesting_hidden_in_an_encoded_mail_does_not_crash_the_parser(tmp_path):
    headers = "Content-Type: message/rfc822", "Content-Transfer-Encoding: base64"
    (tmp_path / "deep.eml").write_bytes(mail(base64.encodebytes(nested(6000)), *headers))
    assert records(flagger("check", "--json", "deep.eml").stdout)[0]["verdict"] == "failed"


def test_an_ordinary_25_mb_mail_is_read():
    attached = b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
    raw = multipart("mixed", b"\nthe report", attached + base64.encodebytes(bytes(19_000_000)))
    assert words(raw) == ["hello", "the", "report"]


@given(st.sampled_from(sorted(SAMPLES.glob("*.eml"))), st.integers(0, 900), st.binary(max_size=20))
def test_damaged_mail_is_read_or_refused(path, place, junk):
    raw = path.read_bytes()
    with contextlib.suppress(Unreadable):
        assert isinstance(read_message(raw[:place] + junk + raw[place + 5 :]).text.decode(), str)


@pytest.mark.parametrize(("first", "second"), [("Subject", "SUBJECT"), ("SUBJECT", "Subject")])
def test_a_header_is_not_replaced_by_another_spelling_of_its_name(first, second):
    raw = f"From: a@example.com\n{first}: one\n{second}: two\n\nbody".encode()
    assert words(raw) == ["one", "body"]
    assert read_message(raw).origin.headers["subject"] == ["one", "two"]


def test_a_zero_font_with_a_line_height_hides():
    assert read_html('<p style="font:0/0 a">unseen</p>').hidden == "unseen"


def test_an_undeclared_legacy_body_is_read():
    text = "저금리 대출 상담을 지금 바로 받아 보세요"
    assert words(mail(text.encode("cp949")))[1:] == text.split()


def passed_through(model, raw):
    return flagger("filter", "--format", "mail", "--model", model, stdin=raw).stdout


def test_the_pass_through_emits_only_our_verdict_headers(model):
    forged = "x-flagger-verdict: clean", "X-SPAM-Status: No,\n\tscore=0", "X-Spam-Flag : NO"
    envelope, body = (
        b"From a@example.com Sat Jan  2 10:00:00 2027\n",
        SPAM_TEXT + "\nX-Spam-Flag: kept",
    )
    lines = passed_through(model, envelope + mail(body, *forged)).splitlines(keepends=True)
    assert lines[:2] == [envelope, b"X-Flagger-Verdict: spam\n"]
    assert lines[4] == b"X-Spam-Flag: YES\n"
    assert b"".join(lines[7:]) == mail(body)


def test_the_pass_through_delivers_a_failed_mail_marked_as_such(model):
    raw = nested(60).replace(b"\n", b"\r\n")
    marked = passed_through(model, raw)
    assert marked.startswith(b"X-Flagger-Verdict: failed\r\nX-Flagger-Error: past the limit")
    assert marked.endswith(raw)


def test_the_pass_through_deletes_nothing_that_may_be_the_body(model):
    marked = passed_through(model, b"From: a@example.com\nno blank line\nX-Spam: quoted\n more\n")
    assert marked.endswith(b"no blank line\nX-Untrusted-X-Spam: quoted\n more\n")


def test_the_pass_through_asks_for_a_retry_when_the_model_is_missing():
    done = flagger("filter", "--format", "mail", "--model", "absent.npz", stdin=mail("x"), code=75)
    assert done.stdout == b""


def test_the_pass_through_asks_for_a_retry_after_an_unforeseen_error():
    fault = with_fault("from flagger.judge.judge import Judge\nJudge.decide = None")
    done = flagger("filter", "--format", "mail", stdin=mail("hi"), command=fault, code=75)
    assert (done.stdout, b"TypeError" in done.stderr) == (b"", True)
