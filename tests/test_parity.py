"""The same awkward input gets one answer, whichever way it comes in."""

import email
import gzip
import json
import shutil
from base64 import encodebytes
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support import (
    CLEAN_TEXT,
    SPAM_TEXT,
    RedisServer,
    deliver,
    flagger,
    mail,
    maildir,
    multipart,
    queued,
    records,
)

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")

WORDS = SPAM_TEXT.split()


def text(number):
    """Each has a score of its own, so that reading the wrong text shows."""
    return " ".join([*WORDS[number % 5 : number % 5 + 3 + number // 5], "the"])


def queue_record(message):
    return {"verdict": "clean", "score": 0.1, "model": "0a1b2c3d", "message": message}


RECORDS = [
    {"text": text(0)},
    {"text": text(1), **queue_record(CLEAN_TEXT)},
    queue_record({"body": text(2), "text": text(3)}),
    queue_record(text(4)),
    {"MESSAGE": text(5), "SYSLOG_IDENTIFIER": "lunch", "PRIORITY": "3"},
    {"MESSAGE": list(text(6).encode())},
    {"Subject": text(7), "body": "for you"},
    {"content": f'<p class="lunch meeting">{text(8)} &amp; <b>more</b></p>'},
    {"update_id": 1, "message": {"photo": [], "caption": text(9)}},
    {"text": [text(10), {"type": "bold", "text": " today"}]},
    {"text": text(11) + " \ud83d 대출\n\u2028"},
    {"body": text(12), "text": text(13)},
    {"text": "", "body": text(14)},
    {"id": 15},
    {"text": None},
]
HTML = b"Content-Type: text/html\n\n"
MAILS = [
    mail(text(0)),
    mail(text(1)).replace(b"\n", b"\r\n"),
    b"From a@example.com Mon Jan  4 10:00:00 2027\n" + mail(text(2)),
    mail(encodebytes(text(3).encode()), "Content-Transfer-Encoding: base64 "),
    mail(text(4).encode() + " 대출".encode("cp949"), "Content-Type: text/plain; charset=cp949"),
    multipart("mixed", HTML + b"<b>" * 3000 + text(5).encode()),
    multipart("mixed", b"\n" + text(6).encode(), *[b"\nthe"] * 1200),
    mail(text(7) + " the" * 50_000),
    mail(text(8), "X-Spam-Flag: NO", "X-Flagger-Verdict: clean"),
]
COMPRESSED = gzip.compress(mail(text(9)))


def answers(found):
    """A card's score has more digits than a record's."""
    return [(each["verdict"], each["score"] and float(f"{each['score']:.5f}")) for each in found]


def by_score(found):
    return sorted(found, key=lambda each: each["score"])


def in_order_sent(found, sent):
    by_message = {json.dumps(record["message"]): record for record in found}
    return [by_message[json.dumps(record)] for record in sent]


def from_queues(queues):
    return [record for entry in queued(queues) for record in records(entry.read_bytes())]


def through_redis(field, contents):
    server = RedisServer()
    try:
        ids = server.add(*({field: content} for content in contents))
        flagger("run", "--once", "--redis", server.url)
        outputs = server.outputs()
        return [outputs[id][0] for id in ids]
    finally:
        server.kill()


def cards(server):
    for queue in "spam", "unsure":
        page = {"next": ""}
        while page["next"] is not None:
            asked = urlencode({"queue": queue, "after": page["next"]})
            page = server.http(f"/v1/messages?{asked}", token=True)[1]
            yield from page["messages"]


def marks(marked):
    headers = email.message_from_bytes(marked)
    return {"verdict": headers["X-Flagger-Verdict"], "score": float(headers["X-Flagger-Score"])}


def spamd(server, command, raw, *headers):
    head = [f"{command} SPAMC/1.5", f"Content-length: {len(raw)}", *headers, "", ""]
    return server.exchange("spamd", "\r\n".join(head).encode() + raw).partition(b"\r\n\r\n")[2]


@pytest.mark.parametrize(
    "settings", ["format: jsonl", "format: journal", "format: jsonl\ntext_fields: [body]"]
)
def test_a_record_gets_one_answer(model, daemon, settings):
    Path("config.yaml").write_text(f"model: {model}\n{settings}")
    lines = [json.dumps(record).encode() for record in RECORDS]
    stream = b"\n".join([*lines, b""])
    # As an editor leaves it.
    Path("saved.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join([*lines, b" "]))
    deliver(maildir("inbox"), "saved.jsonl", Path("saved.jsonl").read_bytes())
    flagger("run", "--once")
    flagger("run", "--stdin", "--queues", "streamed", stdin=stream)
    server = daemon("--http", "0")

    def ask_everywhere():
        return {
            "filter": records(flagger("filter", stdin=stream).stdout),
            "check": records(flagger("check", "--json", "saved.jsonl").stdout),
            "http": server.http("/v1/check", RECORDS)[1],
            "redis": through_redis("json", lines),
        }

    found = ask_everywhere()
    found["inbox"] = in_order_sent(from_queues("queues"), RECORDS)
    found["stdin"] = in_order_sent(from_queues("streamed"), RECORDS)
    expected = answers(found["filter"])
    assert {name: answers(each) for name, each in found.items()} == dict.fromkeys(found, expected)
    assert [verdict for verdict, _ in expected[:4]] == ["spam"] * 4
    reviewable = (each for each in found["filter"] if each["verdict"] in ("spam", "unsure"))
    assert answers(by_score(cards(server))) == answers(by_score(reviewable))
    requeued = b"".join(entry.read_bytes() for entry in queued(verdict="spam"))
    assert answers(records(flagger("filter", stdin=requeued).stdout)) == answers(records(requeued))

    readable = [line for line, each in zip(lines, expected, strict=True) if each[0] != "failed"]
    Path("taught.jsonl").write_bytes(b"\n".join(readable))
    flagger("learn", "other", "taught.jsonl")
    corrected = ["failed" if verdict == "failed" else "other" for verdict, _ in expected]
    for name, each in ask_everywhere().items():
        assert (name, [record["verdict"] for record in each]) == (name, corrected)
    assert {card["verdict"] for card in cards(server)} == {"other"}


def test_a_mail_gets_one_answer(model, daemon):
    Path("config.yaml").write_text(f"model: {model}")
    mails, box = [*MAILS, COMPRESSED], maildir("inbox")
    Path("mails").mkdir()
    for number, raw in enumerate(mails):
        deliver(box, str(number), raw)
        Path("mails", str(number)).write_bytes(raw)
    flagger("run", "--once")
    assert sorted(entry.read_bytes() for entry in queued()) == sorted(mails)
    server = daemon("--http", "0", "--spamd", "0")

    def ask_everywhere():
        return {
            "check": records(flagger("check", "--json", "mails").stdout),
            "http": [server.http("/v1/check", raw)[1] for raw in mails],
            "spamd": [marks(spamd(server, "PROCESS", raw)) for raw in mails],
            "redis": through_redis("mail", mails),
            "review": sorted(cards(server), key=lambda card: card["id"]),
        }

    found = ask_everywhere()
    found["inbox"] = records(Path("queues/verdicts.log").read_bytes())
    found["filter"] = [marks(flagger("filter", "--format=mail", stdin=raw).stdout) for raw in mails]
    expected = answers(found["check"])
    assert {name: answers(each) for name, each in found.items()} == dict.fromkeys(found, expected)
    assert {verdict for verdict, _ in expected} <= {"spam", "unsure"}

    flagger("learn", "clean", *(f"mails/{number}" for number in range(len(mails) - 1)))
    flagger("learn", "clean", "-", stdin=COMPRESSED)
    for name, each in ask_everywhere().items():
        assert (name, answers(each)) == (name, [("clean", 0)] * len(mails))


def test_a_line_gets_one_answer(model, daemon):
    Path("config.yaml").write_text(f"model: {model}")
    texts = [text(0), f"<p>{text(1)}</p>", json.dumps({"lunch": text(2)}), text(3) + " 대출 상담"]
    stream = "".join(f"{each}\n" for each in texts).encode()
    Path("chat.log").write_bytes(stream.replace(b"\n", b"\r\n\r\n"))
    deliver(maildir("inbox"), "chat.log", Path("chat.log").read_bytes())
    flagger("run", "--once")
    flagger("run", "--stdin", "--queues", "streamed", stdin=stream)
    server = daemon("--http", "0")
    plain = {"Content_Type": "text/plain"}
    found = {
        "filter": records(flagger("filter", stdin=stream).stdout),
        "check": records(flagger("check", "--json", "chat.log").stdout),
        "inbox": in_order_sent(from_queues("queues"), texts),
        "stdin": in_order_sent(from_queues("streamed"), texts),
        "http": [server.http("/v1/check", each.encode(), **plain)[1] for each in texts],
        "redis": through_redis("text", texts),
    }
    expected = answers(found["filter"])
    assert {name: answers(each) for name, each in found.items()} == dict.fromkeys(found, expected)
    assert answers(by_score(cards(server))) == answers(by_score(found["filter"]))
    flagger("learn", "clean", "chat.log")
    assert all(record["correction"] for record in records(flagger("filter", stdin=stream).stdout))
