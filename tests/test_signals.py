"""Signals: who sent a message and where it links."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flagger, multipart, records

import flagger as api
from flagger.decode.batch import Batch
from flagger.decode.mail import read_message
from flagger.decode.signals import signal_details
from flagger.decode.signals.text import with_link_signals
from flagger.message import Message


def mail(*headers, sender="Shop <hi@shop.com>", subject="Hello", body="Hello there"):
    head = [*headers, f"From: {sender}", "To: ann@home.org", f"Subject: {subject}"]
    return "\n".join([*head, "Content-Type: text/html; charset=utf-8", "", body]).encode()


def of_mail(raw):
    return signal_details(read_message(raw).fields)


def of_text(text):
    return signal_details(with_link_signals(Batch.of([Message(text.encode())])).fields.item(0))


def link(target, text="here"):
    return f'<a href="{target}">{text}</a>'


@pytest.mark.parametrize(
    "signal, with_it, without_it",
    [
        ("brand-in-name", "PayPal <a@notice.net>", "PayPal <a@mail.paypal.co.uk>"),
        ("brand-in-name", "P a y P a l <a@notice.net>", "Pal Payroll <a@notice.net>"),
        ("brand-in-name", "𝐏𝐚𝐲𝐏𝐚𝐈 <a@notice.net>", "PayPal <a@paypal.de>"),
        ("brand-in-name", "Chase Alerts <a@notice.net>", "Chase Hill School <a@notice.net>"),
        ("brand-in-name", "Amazon <a@amazon.top>", "Amazon <a@amazon.fr>"),
        ("brand-in-name", "네이버 보안 <a@naver.com>", "네이버 보안 <a@navercorp.com>"),
        ("brand-in-name", '"a@paypal.com" <a@notice.net>', "Notice <a@notice.net>"),
        ("brand-in-name", "PаyPаl <a@notice.net>", "Раиса Орлова <a@notice.net>"),
        ("brand-in-name", "ᴘᴀʏᴘᴀʟ <a@notice.net>", "ᴘᴀʏᴘᴀʟ <a@paypal.com>"),
        ("sender-known", "a@paypal.com (a@notice.net)", "PayPal <a@notice.net> (a@paypal.com)"),
        ("sender-known", '"a@notice.net" <a@paypal.com>', '<"a@paypal.com"@notice.net>'),
        ("sender-known", f"{'a ' * 300}<a@paypal.com>", f'"a@paypal.com{" a" * 300}" <a@b.net>'),
        ("name-in-domain", "Blue Fern <a@bluefern.co.uk>", "Blue Fern <a@fern.other.co.uk>"),
        ("name-not-in-address", "Blue Fern <a@other.com>", "Blue Fern <fern@gmail.com>"),
        ("name-is-other-address", "home.org <a@other.com>", "other.com <a@other.com>"),
        ("free-mail-as-organisation", "Help Desk <a@gmail.com>", "Help Desk <a@firm.com>"),
        ("sender-free-hosting", "a@thing.firebaseapp.com", "a@thing.firm.com"),
        ("sender-look-alike", "a@netf1ix-billing.com", "a@netflix.com"),
        ("sender-random", "a@xkqzvbtr.com", "a@rightstuff.com"),
        ("sender-risky-ending", "a@firm.top", "a@firm.kr"),
        ("sender-official", "a@tax.go.kr", "a@go.kr.com"),
        ("no-sender", "The Bank", "The Bank <a@bank.com>"),
    ],
)
def test_signals_of_the_sender(signal, with_it, without_it):
    assert signal in of_mail(mail(sender=with_it))
    assert signal not in of_mail(mail(sender=without_it))


@pytest.mark.parametrize(
    "signal, with_it, without_it",
    [
        ("links-to-sender", link("https://www.shop.com/a"), link("https://shop.com.other.net")),
        ("links-elsewhere", link("https://other.net"), link("https://u1.ct.sendgrid.net/c")),
        ("mail-link-address", "see http://203.0.113.7/a", "see http://shop.com/203.0.113.7"),
        ("mail-link-free-hosting", link("https://a.pages.dev"), '<img src="https://a.pages.dev">'),
        ("mail-link-shortener", link("https://www.google.com/url?q=https://bit.ly/a"), "bit"),
        (
            "link-misleads",
            link("https://other.net", "www.bank.com"),
            link("https://click.shop.com", "www.bank.com"),
        ),
        ("many-links", "".join(link(f"https://shop.com/{n}") for n in range(8)), link("/") * 8),
    ],
)
def test_signals_of_a_mails_links(signal, with_it, without_it):
    assert signal in of_mail(mail(body=with_it))
    assert signal not in of_mail(mail(body=without_it))


def test_only_the_receiving_servers_authentication_counts():
    ours, forged = "Authentication-Results: mx; spf=fail", "Authentication-Results: b; dmarc=pass"
    assert {"auth-failed", "auth-passed"} & of_mail(mail(ours, forged)).keys() == {"auth-failed"}


def test_a_topic_counts_only_from_a_stranger():
    subject = "Your parcel is waiting"
    assert "parcel-from-stranger" in of_mail(mail(sender="Post <a@other.net>", subject=subject))
    assert "parcel-from-stranger" not in of_mail(mail(sender="DHL <a@dhl.de>", subject=subject))


def test_a_page_attached_to_hardly_any_text():
    page = b"Content-Type: text/html\nContent-Disposition: attachment; filename=a.HTM\n\n<p>Sign in"
    assert {"attachment-lure", "attachment-risky"} <= of_mail(
        multipart("mixed", b"\nSee", page)
    ).keys()


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Pay at https://usps-fees.top/a.", {"look-alike", "risky-ending", "compound", "unknown"}),
        ("USPS: pay at harbour.net", {"not-the-brands", "unknown"}),
        ("USPS: track at tools.usps.com/go", {"known"}),
        ("Harbour Dental: book at harbourdental.com", {"named", "unknown"}),
        ("확인하세요bit.ly/a", {"shortener", "unknown"}),
        ("youtube.com/a and bit.ly/a", {"shortener", "unknown"}),
        ("http://203.0.113.7/a", {"address", "unknown"}),
        ("Done.It works...me too, e.g. v1.2.3.4 or 3.50, a.txt, ann@home.org", set()),
    ],
)
def test_signals_of_links_in_a_text(text, expected):
    assert of_text(text).keys() == {f"link-{name}" for name in expected}


@given(st.lists(st.text("ab1./@:- 가\n", max_size=30) | st.just("bit.ly/a"), max_size=6))
def test_a_texts_signals_do_not_depend_on_its_neighbours(texts):
    messages = [*(Message(text.encode()) for text in texts), read_message(mail())]
    together = with_link_signals(Batch.of(messages)).fields.items()
    assert together == [with_link_signals(Batch.of([m])).fields.item(0) for m in messages]


@given(st.text(max_size=40), st.text(max_size=40))
def test_any_header_and_link_can_be_read(header, target):
    headers = [f"{name}: {header!r}" for name in ("Reply-To", "DKIM-Signature")]
    body = link(f"https://{target}", f"www.{target}")
    assert "mail" in of_mail(mail(*headers, sender=f"{header!r} <a@{target!r}>", body=body))


NOTICE = "We noticed a new sign-in to your account. If this was not you, {} to review it."


def test_the_starter_tells_a_notice_from_its_copy_and_says_why():
    for name, host in ("real", "paypal.com"), ("copy", "account-review.top"):
        body = NOTICE.format(link(f"https://{host}/activity", "go here"))
        raw = mail(sender=f"PayPal <service@{host}>", subject="New sign-in", body=body)
        Path(name).write_bytes(raw)
    real, copy = records(flagger("check", "--json", "real", "copy").stdout)
    assert (real["verdict"], copy["verdict"]) == ("clean", "spam")
    said = flagger("check", "--explain", "copy").stdout.decode()
    assert "signal: says PayPal, sent from another domain" in said


def test_forged_reassurance_does_not_save_a_copy():
    forged = (
        *("Authentication-Results: mx; dmarc=pass", "DKIM-Signature: d=account-review.top"),
        *("List-Unsubscribe-Post: One-Click", "List-Post: <a@b.org>", "In-Reply-To: <a@b.org>"),
    )
    body = NOTICE.format(link("https://account-review.top/activity"))
    raw = mail(*forged, sender="PayPal <a@account-review.top>", subject="Re: sign-in", body=body)
    assert api.load().classify(raw) == "spam"


def test_a_trained_model_learns_from_signals():
    words = [f"{a}{b}" for a in ("mon", "tal", "vor", "pes", "lun") for b in ("ia", "ero", "ux")]
    texts = [f"see https://{word}.{ending}/a" for word in words for ending in ("top", "com")]
    model = api.train(texts, ["spam", "clean"] * len(words))
    clues = {clue.term: clue.weight for clue in model.explain("see https://new.xyz/a").clues}
    assert clues["links to a domain with an ending that fraud favours"] > 0


def test_the_starter_judges_a_foreign_language_by_its_signals():
    texts = [
        "Przesyłka czeka na odbiór, proszę dopłacić brakującą kwotę",
        "Przesyłka czeka na odbiór, proszę dopłacić brakującą kwotę https://dhl-doplata.top/a",
        "明天下午我们一起去图书馆看书好吗",
        "ok",
    ]
    found = records(flagger("filter", stdin="\n".join(texts).encode()).stdout)
    assert [record["verdict"] for record in found] == ["unsure", "spam", "unsure", "clean"]


@pytest.mark.parametrize(
    "reports", [("mx; dmarc=fail", "mx; dmarc=pass"), ("mx; spf=none (a; dmarc=pass); dmarc=fail",)]
)
def test_a_pass_that_the_sender_wrote_does_not_undo_a_failure(reports):
    signals = of_mail(mail(*(f"Authentication-Results: {report}" for report in reports)))
    assert "auth-failed" in signals


@pytest.mark.parametrize("login", ["usps.com", "usps.com:x", "usps.com@usps.com"])
def test_a_login_before_the_host_is_not_the_host(login):
    assert of_text(f"see https://{login}@other.top/a") == of_text("see https://other.top/a")
    assert "link-known" in of_text("see https://usps.com:443/a@other.top")


def test_a_form_is_a_link_and_an_address_may_be_hexadecimal():
    assert "mail-link-address" in of_mail(mail(body='<form action="http://0xC0000201/">Go</form>'))


def test_a_report_full_of_open_quotes_is_read_in_good_time():
    report = 'Authentication-Results: mx; dmarc=fail "' + '\\"' * 100_000
    assert "auth-failed" in of_mail(mail(report))
