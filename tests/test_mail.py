import base64
import contextlib
import quopri
import shutil
import sqlite3
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CLEAN_TEXT,
    RELEASED,
    SAMPLES,
    SPAM_TEXT,
    corrected,
    flagger,
    mail,
    multipart,
    with_fault,
)

from flagger.decode import limits, mime
from flagger.decode.batch import Batch
from flagger.decode.html import read_html
from flagger.decode.mail import read_message
from flagger.errors import Unreadable
from flagger.message import field_of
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
def test_awkward_mime_gives_the_text_that_a_mail_client_shows(headers, body):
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
        multipart("mixed", b"win money", b"Content-Type: image/gif"),
        multipart("mixed", b"Content-Type: message/rfc822\n\n" + mail("win money")),
        multipart(
            "mixed",
            b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
            + base64.encodebytes(mail("win money " + "x " * 20_000)),
        ),
        b"From sender@example.com Sat Jan  2 10:00:00 2027\n" + mail("win money"),
        mail("d2luIG1vbmV5", "Content-Transfer-Encoding: base64").replace(b"\n", b"\r"),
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
        ("<p hidden>a<p>b<ul><li hidden>c<li>d</ul>", "b d"),
        ("<ul><li hidden>a<ul><li>b</ul>c</ul>d", "d"),
        ("<table><tr><td hidden><b>a<td>b<tr hidden><td>c<tr><td>d</table>e", "b d e"),
        ("<div hidden><table><tr><td></div>a</table></div>b", "b"),
        ("<b><div hidden></b>a</div>b", "b"),
        ("<font style=font-size:0>a<div></font>b", "b"),
        ("<div hidden/>a</div>b<img hidden>c", "bc"),
        ("<noscript><b>a</b></noscript> <svg><style/><g hidden/><text>b</text></svg>", "a b"),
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
        (lambda: b"x " * limits.TEXT_BYTES, "bytes of text"),
        (lambda: bytes(range(256)) * 9, "binary"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_reason(make, reason):
    with pytest.raises(Unreadable, match=reason):
        read_message(make())


SPAM = SPAM_TEXT.encode()
HTML_PART = HTML.encode() + b"\n\n"


def in_base64(body, *headers):
    head = "\n".join([*headers, "Content-Transfer-Encoding: base64"])
    return head.encode() + b"\n\n" + base64.encodebytes(body)


def attached(body, kind, name):
    part = in_base64(body, f'Content-Type: {kind}; name="{name}"')
    return multipart("mixed", b"\n" + CLEAN_TEXT.encode(), part)


FILLED = {
    "header": lambda: mail(SPAM, *["X-Filler: " + "x" * 70] * 10_000),
    "parameter": lambda: mail(
        b"--c\n" + in_base64(SPAM), f"Content-Type: multipart/mixed; a={'x' * 9000}; boundary=c"
    ),
    "subject": lambda: mail(
        "", subject=f"{'. ' * 9000}=?utf-8?b?{base64.b64encode(SPAM).decode()}?="
    ),
    "empty parts": lambda: multipart("mixed", *[b""] * 9000, in_base64(SPAM), *[b""] * 9),
    "image parts": lambda: multipart("mixed", *[b"Content-Type: image/gif\n"] * 3000, b"\n" + SPAM),
    "nesting": lambda: nested(6000).removesuffix(b"\nhello\n") + in_base64(SPAM),
    "encoded nesting": lambda: mail(
        base64.encodebytes(nested(6000) + SPAM),
        *("Content-Type: message/rfc822", "Content-Transfer-Encoding: base64"),
    ),
    "no blank lines": lambda: nested(6000).replace(b"\n\n", b"\n") + SPAM,
    "false footer": lambda: mail(
        b"\n--\n" + base64.encodebytes(SPAM), "Content-Transfer-Encoding: base64"
    ),
    "dashed lines": lambda: multipart("mixed", b"\n" + b"--\n" * 150_000, b"\n" + SPAM),
    "blank lines": lambda: mail(b"\n" * 1_100_000 + SPAM, "a broken line"),
    "blanks": lambda: mail(b" " * 9_000_000 + SPAM),
    "dots in a file": lambda: attached(b". " * 2_000_000 + SPAM, "a/b", "x.txt"),
    "dots": lambda: mail(b". " * 4_500_000 + SPAM),
    "unclosed tags": lambda: mail(b"<font>" * 2100 + SPAM + b"<b>" * 2000, HTML),
    "tags": lambda: mail(b"<br>" * 250_000 + SPAM, HTML),
    "tags in a file": lambda: attached(b"<i></i>" * 200_000 + SPAM, "a/b", "x.html"),
    "comment": lambda: mail(SPAM + b"<!--" + b"\ncontent-type: a/b" * 1001 + b"-->", HTML),
    "classes": lambda: mail(
        f"<style>.h{{display:none}}</style><p class='{'x ' * 30}h'>{CLEAN_TEXT * 50}</p>"
        + SPAM_TEXT,
        HTML,
    ),
}


@pytest.mark.parametrize("filler", FILLED)
def test_filler_never_buys_delivery(model, filler):
    assert load_model(model).predict(Batch.of([read_message(FILLED[filler]())])).scores[0] > 0.9


def test_a_long_digest_and_a_large_table_are_read_whole():
    posts = (
        multipart("alternative", b"\npost%d" % n, HTML_PART + b"post%d" % n) for n in range(400)
    )
    posts = [b"\n" + post.replace(b"cut", b"inner") for post in posts]
    assert words(multipart("digest", *posts))[1:] == [f"post{n}" for n in range(400)]
    table = read_message(mail(b"12,ab\n" * 1_700_000 + b"last", "Content-Type: text/csv"))
    assert table.other_readings[-1].endswith(b"last")
    assert max(map(len, [table.text, *table.other_readings])) <= limits.TEXT_BYTES


PAGE = b"<a href='https://pay.example/'>free <b>pri</b>ze, now</a>"
EVENT = (
    b'BEGIN:VCALENDAR\r\nUID:7\r\nDESCRIPTION;ALTREP="cid:a":free\\npri\r\n ze\\, now\r\n'
    b"URL:https://pay.example/\r\nATTACH;VALUE=BINARY:AAAA\r\nEND:VCALENDAR\r\n"
)
DRAWING = (
    b"<svg><title/><a xlink:href='https://pay.example/'><text>free</text>"
    b"<text><![CDATA[prize, now]]></text></a><script>var a</script></svg>"
)


@pytest.mark.parametrize(
    "body, kind, name",
    [
        (PAGE, "application/octet-stream", "Bill.HTM"),
        (PAGE, "application/pdf", "=?utf-8?q?bill=2Ehtml?="),
        (PAGE, "application/xhtml+xml", ""),
        (mail(PAGE, HTML), "application/octet-stream", "fwd.eml"),
        (DRAWING, "image/svg+xml", ""),
        (DRAWING, "application/octet-stream", "a.svg"),
        (EVENT, "application/ics", ""),
        (EVENT, "application/octet-stream", "a.ics"),
    ],
)
def test_the_text_and_links_of_attached_pages_mails_and_invitations_are_read(body, kind, name):
    message = read_message(attached(body, kind, name))
    (reading,) = message.other_readings
    assert reading.replace(b"https://pay.example/", b"").split()[1:] == b"free prize, now".split()
    assert field_of(message, "link") == "pay.example"


def test_each_link_is_kept_with_the_text_shown_for_it():
    page = "<a href=/1>my <i hidden>x</i>bank<img src=/2></a> and <a href=/3>next<a href=/4>last"
    links = read_message(mail(page, HTML)).origin.links
    assert links == [("/1", "my bank"), ("/2", None), ("/3", "next"), ("/4", "last")]


QUOTED = "https%3A%2F%2Fpay.example%2Fa"


@pytest.mark.parametrize(
    "link",
    [
        f"https://nam12.safelinks.protection.outlook.com/?url={QUOTED}&data=1",
        f"https://www.google.co.kr/url?sa=t&url={QUOTED}",
        "https://www.google.com/amp/s/pay.example/a",
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__pay.example_a&d=Dw",
        "https://urldefense.com/v3/__https://pay.example/a__;!!Ab$",
        f"https://linkprotect.cudasvc.com/url?a={QUOTED}&c=E",
        f"https://secure-web.cisco.com/1abc/{QUOTED}",
        f"https://l.facebook.com/l.php?u={quote('https://google.com/url?q=' + QUOTED, '')}",
    ],
)
def test_a_wrapped_link_counts_as_the_link_inside(link):
    assert field_of(read_message(mail(f'<a href="{link}">x</a>', HTML)), "link") == "pay.example"
    assert words(mail(f"see <{link}> now")) == ["hello", "see", "<https://pay.example/a>", "now"]


@pytest.mark.parametrize(
    "link, host",
    [
        (f"https://google.com.evil.example/url?q={QUOTED}", "google.com.evil.example"),
        (f"https://google.com@evil.example/url?q={QUOTED}", "evil.example"),
        (f"https://evil.example\\@google.com/url?q={QUOTED}", "evil.example"),
        (f"https://evil.example/https://google.com/url?q={QUOTED}", "evil.example"),
        (f"https://sites.google.com/url?q={QUOTED}", "sites.google.com"),
        (f"https://google.com/url?q={QUOTED}&url=//evil.example", "google.com"),
        (f"https://google.com/search?q={QUOTED}", "google.com"),
        ("https://a@pay.example@EVIL.%65xample./", "evil.example"),
        ("https://pаy.example/", "xn--py-7kc.example"),
        ("https://XN--py-7kc.example/", "xn--py-7kc.example"),
    ],
)
def test_a_host_has_one_spelling_and_borrows_no_other_name(link, host):
    assert field_of(read_message(mail(f'<a href="{link}">x</a>', HTML)), "link") == host


def test_a_host_in_a_text_has_one_spelling():
    assert words(mail("https://www.xn--py-7kc.example/")) == words(mail("https://www.pаy.example/"))


@st.composite
def mime_trees(draw, depth=0):
    part = EmailMessage()
    if depth < 3 and draw(st.booleans()):
        children = draw(st.lists(mime_trees(depth + 1), min_size=1, max_size=3))
        if draw(st.booleans()):
            part.set_content(children[0])
            return part
        # Each boundary starts with those around it.
        part["Content-Type"] = f'multipart/mixed; boundary="=b{"b" * depth}"'
        part.set_payload(children)
        part.preamble = part.epilogue = draw(st.sampled_from([None, "unseen"]))
        return part
    pieces = st.sampled_from(["\n", "--", "--=bx", "=", " ", "a: b", "무료", "prize" * 9])
    part.set_content(
        "".join(draw(st.lists(pieces))),
        subtype=draw(st.sampled_from(["plain", "html"])),
        charset=draw(st.sampled_from(["utf-8", "euc-kr"])),
        cte=draw(st.sampled_from(["8bit", "base64", "quoted-printable"])),
        filename=draw(st.sampled_from([None, "a b.csv", "청구서" * 12])),
    )
    return part


@given(mime_trees(), st.sampled_from(["\n", "\r\n"]))
def test_the_standard_librarys_parser_finds_the_same_parts(tree, newline):
    raw = tree.as_bytes(policy=policy.default.clone(linesep=newline))
    theirs = message_from_bytes(raw, policy=policy.default).walk()
    assert [(p.content_type, p.filename, p.text.split()) for p in mime.parse_mail(raw).parts] == [
        (p.get_content_type(), p.get_filename(""), p.get_content().split())
        for p in theirs
        if not p.is_multipart()
    ]


def test_an_ordinary_25_mb_mail_is_read():
    head = b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
    raw = multipart("mixed", b"\nthe report", head + base64.encodebytes(bytes(19_000_000)))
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
    raw = mail("x" * limits.MESSAGE_BYTES).replace(b"\n", b"\r\n")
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


@pytest.mark.parametrize("undo", [("forget", "-"), ("learn", "clean", "-")])
def test_a_correction_from_0_1_finds_its_mail_though_that_is_now_read_otherwise(model, undo):
    hop = "Received: from a.example by b.example with ESMTP id {}; Sat, 2 Jan 2027"
    raw, other = (mail(EVENT, hop.format(id), "Content-Type: text/calendar") for id in "12")
    fields = read_message(raw).fields.replace(b"\nLpay.example", b"")
    Path("state").mkdir()
    shutil.copy(RELEASED / "examples-schema-1.db", "state/examples.db")
    with contextlib.closing(sqlite3.connect("state/examples.db")) as database, database:
        row = bytes(32), "spam", b"hello\n" + EVENT, fields
        database.execute("INSERT INTO examples VALUES (?, ?, ?, ?)", row)
    assert corrected(model, raw, other) == ["spam", None]
    flagger(*undo, stdin=raw)
    assert corrected(model, raw) == [None if undo[0] == "forget" else "clean"]
    assert b"hello\nBEGIN:VCALENDAR" not in Path("state/examples.db").read_bytes()
