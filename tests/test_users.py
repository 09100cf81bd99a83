"""Corrections belong to a user, and reach only what is like them."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CLEAN_TEXT, SPAM_TEXT, corrected, delivered, flagger, mail, taught, teach

from flagger.decode.mail import read_message
from flagger.decode.spans import pack
from flagger.features.fuzzy_hash import fuzzy_hash, fuzzy_text
from flagger.features.hashed import fuzzy_hashes
from flagger.state.store import key_of, read_examples

HTML = "Content-Type: text/html"
PASSED = "Authentication-Results: mx.example.org; spf=pass; dkim=pass header.d=shop.example"
FAILED = "Authentication-Results: mx.example.org;\n spf=pass; dkim=fail header.d=shop.example"
NEWSLETTER, NEXT_ISSUE = delivered(SPAM_TEXT), delivered(f"{SPAM_TEXT} and spring tulips")


def notice(number, host="shop.example", *headers, **sender):
    body = f"Your sign-in code is {number}. <a href='https://{host}/{number}'>Was this not you?</a>"
    return delivered(body, *headers, HTML, **sender)


def test_two_users_who_disagree_on_a_newsletter_each_get_their_own_way(model):
    teach("spam", NEWSLETTER, "Ann@Example.org")
    teach("clean", NEWSLETTER, "bob")
    mails = NEWSLETTER, NEXT_ISSUE
    assert corrected(model, *mails, user="ann@example.ORG") == ["spam", None]
    assert corrected(model, *mails, user="bob@example.org") == ["clean", "clean"]
    for other in None, "ann", "ann@example.net":
        assert corrected(model, *mails, user=other) == [None, None]
    marking = "filter", "--format", "mail", "--model", model, "--user"
    assert b"Verdict: clean" in flagger(*marking, "bob", stdin=NEXT_ISSUE).stdout
    assert b"Verdict: spam" in flagger(*marking, "cy", stdin=NEXT_ISSUE).stdout


def test_a_users_own_beats_everyones_and_forget_erases_for_one_or_all(model):
    for user in "ann", "bob":
        teach("clean", NEWSLETTER, user)
    teach("abuse", NEWSLETTER)
    assert corrected(model, NEWSLETTER, user="ann") == ["clean"]
    assert b"Forgot 1" in flagger("forget", "--user", "ann", "-", stdin=NEWSLETTER).stdout
    assert corrected(model, NEWSLETTER, NEXT_ISSUE, user="ann") == ["abuse", None]
    assert taught() == [("bob", "clean"), (None, "abuse")]
    assert b"DKIM-Signature" in Path("state/examples.db").read_bytes()
    assert b"Forgot 2" in flagger("forget", "-", stdin=NEWSLETTER).stdout
    assert corrected(model, NEWSLETTER, NEXT_ISSUE, user="bob") == [None, None]
    left = b"".join(path.read_bytes() for path in Path("state").iterdir())
    assert [word for word in (b"DKIM-Signature", b"shop.example", b"lottery") if word in left] == []


def test_a_junked_code_reaches_only_that_users_codes_until_one_is_rescued(model):
    teach("spam", notice(1111), "ann")
    assert corrected(model, notice(2222), user="bob") == [None]
    assert corrected(model, notice(2222), user="ann") == ["spam"]
    teach("clean", notice(2222), "ann")
    assert corrected(model, notice(3333), notice(1111), user="ann") == ["clean", "spam"]
    text = "Your verification code for the library is %d"
    teach("spam", text.encode() % 1)
    assert corrected(model, text.encode() % 2) == ["spam"]
    teach("clean", text.encode() % 2)
    assert corrected(model, text.encode() % 3) == [None]


@pytest.mark.parametrize(
    "phish",
    [
        lambda number: notice(number, "shop-login.example"),
        lambda number: notice(number, author="news@sh0p.example"),
        lambda number: notice(number, "shop.example", "Reply-To: help@elsewhere.example"),
        lambda number: notice(number, "shop.example", FAILED),
    ],
)
def test_a_junked_phishing_copy_reaches_its_like_and_not_the_real_notice(model, phish):
    teach("spam", phish(1))
    assert corrected(model, phish(2), notice(3, "shop.example", PASSED)) == ["spam", None]


def test_a_link_in_plain_text_must_have_the_same_host_too(model):
    text = b"Your parcel is waiting, see https://track%d.example/%d"
    teach("spam", text % (1, 5))
    assert corrected(model, text % (1, 6), text % (2, 5)) == ["spam", None]


def test_a_rescue_covers_the_sender_and_no_forgery_of_it(model):
    teach("clean", delivered(CLEAN_TEXT, PASSED), "ann")
    assert corrected(model, NEWSLETTER, delivered(SPAM_TEXT, PASSED), user="ann") == ["clean"] * 2
    forgeries = [
        delivered(SPAM_TEXT, signer="evil.example"),
        delivered(SPAM_TEXT, signer=None),
        delivered(SPAM_TEXT, envelope="evil.example"),
        delivered(SPAM_TEXT, envelope=None, signer=None),
        delivered(SPAM_TEXT, "DKIM-Signature: d=evil.example", PASSED),
        delivered(SPAM_TEXT, FAILED, PASSED),
        delivered(SPAM_TEXT, PASSED, "Authentication-Results: mx.example.org; dmarc=fail"),
        delivered(SPAM_TEXT, "Authentication-Results: spf=softfail (from afar)"),
        delivered(SPAM_TEXT, "Authentication-Results: mx.example.org; dkim=none"),
        delivered(SPAM_TEXT, "From: news@shop.example", author="boss@example.org"),
        delivered(SPAM_TEXT, author="x@shop.example").replace(b"The Shop", b'"news@shop.example"'),
    ]
    assert corrected(model, *forgeries, user="ann") == [None] * len(forgeries)


def test_neither_a_bare_from_nor_ones_own_address_is_ever_covered(model):
    def from_(author, body):
        return delivered(body, author=author, envelope="example.org", signer=None)

    teach("clean", mail(CLEAN_TEXT))
    for author in "ann@example.org", "bob@example.org":
        teach("clean", from_(author, CLEAN_TEXT))
    later = mail(SPAM_TEXT), *(from_(f"{name}@example.org", SPAM_TEXT) for name in ("ann", "bob"))
    assert corrected(model, *later, user="cy") == [None, None, "clean"]
    assert corrected(model, *later, user="bob") == [None, None, None]


def test_junking_a_senders_mail_ends_the_cover_for_that_user(model):
    teach("clean", delivered(CLEAN_TEXT))
    teach("spam", NEWSLETTER, "ann")
    assert corrected(model, NEXT_ISSUE, user="ann") == [None]
    assert corrected(model, NEXT_ISSUE, user="bob") == ["clean"]
    teach("spam", NEWSLETTER)
    assert corrected(model, NEXT_ISSUE, user="bob") == [None]


@pytest.mark.parametrize(
    "name, cause", [("", b"1 to 254"), ("a" * 255, b"1 to 254"), ("a\x1b[2J", b"control")]
)
def test_a_bad_name_teaches_nothing_and_never_holds_a_mail_up(model, name, cause):
    for command in ["learn", "spam"], ["forget"], ["check"]:
        assert cause in flagger(*command, "--user", name, "-", stdin=NEWSLETTER, code=2).stderr
    assert not Path("state").exists()
    done = flagger("filter", "--format", "mail", "--model", model, "--user", name, stdin=NEWSLETTER)
    assert b"X-Flagger-Verdict: spam" in done.stdout


def test_a_name_is_only_ever_a_name(model):
    names = ["../../x", "--json", "$(touch y); '\"", "철수"]
    for name in names:
        teach("clean", NEWSLETTER, name)
    assert taught() == [(name, "clean") for name in names]
    assert taught("--user", "철수") == [("철수", "clean")]
    assert sorted(map(str, Path().rglob("*"))) == ["state", "state/examples.db"]


@pytest.mark.skipif(not shutil.which("spamc"), reason="needs spamc")
def test_spamc_names_the_user_and_its_service_accounts_stand_for_everyone(model, daemon):
    server = daemon("--model", model, "--spamd", "0", "--allow-tell")

    def spamc(user, *flags, raw=NEWSLETTER):
        command = ["spamc", "-x", "-p", str(server.address("spamd")[1]), "-u", user, *flags]
        return subprocess.run(command, input=raw, capture_output=True, timeout=60).stdout

    spamc("Änn", "-L", "ham")
    assert spamc("änn", "-y", raw=NEXT_ISSUE) == b"FLAGGER_CLEAN,FLAGGER_CORRECTION"
    assert spamc("bob", "-y") == spamc("b" * 300, "-y") == b"FLAGGER_SPAM"
    assert server.events("checking a mail without its user")
    spamc("b" * 300, "-L", "spam")
    spamc("root", "-L", "spam")
    assert spamc("nobody", "-y") == spamc("bob", "-y") == b"FLAGGER_SPAM,FLAGGER_CORRECTION"
    assert taught() == [("änn", "clean"), (None, "spam")]
    spamc("änn", "-L", "forget")
    assert taught() == [(None, "spam")]


def test_http_takes_the_user_from_the_query_alone(model, daemon):
    server, rfc822 = daemon("--model", model, "--http", "0"), {"Content_Type": "message/rfc822"}
    server.http("/v1/learn?label=clean&user=Ann", NEWSLETTER, True, **rfc822)
    server.http("/v1/learn", {"text": "hello", "label": "spam", "user": "an author"}, True)
    assert taught() == [("ann", "clean"), (None, "spam")]
    answers = [server.http(f"/v1/check{q}", NEXT_ISSUE, **rfc822) for q in ("?user=ann", "")]
    assert [record["verdict"] for _, record in answers] == ["clean", "spam"]
    status, problem = server.http("/v1/check?user=a%0Ab", {"text": "hello"})
    assert (status, "control" in problem["error"]) == (422, True)


def test_training_reads_only_what_users_do_not_dispute():
    def from_(name, body="hello"):
        return delivered(body, author=f"{name}@shop.example")

    lessons = [
        (from_("agreed"), {"ann": "spam", "bob": "spam"}, "spam"),
        (b"a disputed text", {"ann": "spam", "bob": "clean"}, None),
        (b"a settled text", {"ann": "spam", "bob": "abuse", None: "clean"}, "clean"),
        (from_("disputed", "one"), {"ann": "spam"}, None),
        (from_("disputed", "two"), {"bob": "clean"}, None),
        (from_("disputed", "three"), {None: "spam"}, "spam"),
        (from_("mixed", "one"), {"ann": "spam"}, "spam"),
        (from_("mixed", "two"), {"ann": "clean"}, "clean"),
    ]
    for raw, labels, _ in lessons:
        for user, label in labels.items():
            teach(label, raw, user)
    kept = [(read_message(raw), label) for raw, _, label in lessons if label]
    expected = sorted((key_of(m), label, m.text, m.fields) for m, label in kept)
    assert [example[:4] for example in read_examples(Path("state/examples.db"))] == expected


@given(st.lists(st.text().map(str.encode) | st.sampled_from([b"\xff a", b"\xea\xb0", b"\xc3("])))
def test_the_kernel_sums_a_gist_as_learn_does(texts):
    expected = [fuzzy_hash(fuzzy_text(text.decode(errors="replace"))) for text in texts]
    assert fuzzy_hashes(pack(texts)).tolist() == expected
