import os
from collections import Counter
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support import (
    CLEAN_TEXT,
    DIE_AT_STEP,
    SPAM_TEXT,
    delivered,
    flagger,
    mail,
    maildir,
    queued,
    queued_line,
    records,
    taught,
    with_fault,
)


@pytest.fixture
def unsure():
    return maildir("queues/unsure") / "new"


@pytest.fixture
def server(model, daemon):
    return daemon("--model", model, "--http", "0")


def listed(server, queue="unsure", search="", **more):
    after = ""
    while after is not None:
        asked = urlencode({"queue": queue, "search": search, "after": after, **more})
        status, page = server.http(f"/v1/messages?{asked}", token=True)
        assert status == 200
        yield from page["messages"]
        after = page["next"]


def decide(server, id, label, queue="unsure"):
    return server.http("/v1/decide", {"queue": queue, "id": id, "label": label}, True)


def test_a_decision_moves_and_teaches_and_undo_takes_both_back(server, unsure):
    name = os.fsdecode(b"a #%\xff.eml")
    (unsure / name).write_bytes(mail(SPAM_TEXT))
    (card,) = listed(server)
    assert any(pull > 0 and word in SPAM_TEXT for word, pull in card["pieces"])
    ticket = decide(server, card["id"], "clean")[1]
    assert queued() == [Path("queues/clean/new", name)]
    assert server.http("/v1/check", mail(SPAM_TEXT))[1]["verdict"] == "clean"
    assert decide(server, card["id"], "clean")[0] == 404
    assert server.http("/v1/undo", ticket, True) == (200, {"queue": "unsure", "id": card["id"]})
    assert (unsure / name).read_bytes() == mail(SPAM_TEXT)
    assert "correction" not in server.http("/v1/check", mail(SPAM_TEXT))[1]
    decide(server, card["id"], "spam")
    assert list(listed(server, "spam")) == []
    ticket = decide(server, card["id"], "spam", queue="spam")[1]
    assert (queued(), os.listdir("queues/spam/cur")) == ([], [name])
    Path("queues/spam/cur", name).unlink()
    assert server.http("/v1/undo", ticket, True)[0] == 409
    assert server.http("/v1/check", mail(SPAM_TEXT))[1]["correction"]


def test_an_undo_does_not_erase_a_colleagues_later_decision(server, unsure):
    (unsure / "a").write_bytes(mail(SPAM_TEXT))
    ticket = decide(server, "a", "spam")[1]
    decide(server, "a", "clean", queue="spam")
    assert server.http("/v1/undo", ticket, True)[0] == 409
    assert server.http("/v1/check", mail(SPAM_TEXT))[1]["verdict"] == "clean"


def test_an_undo_leaves_a_later_decision_on_the_same_text_whole(server, unsure):
    for name in "ab":
        (unsure / name).write_text(CLEAN_TEXT)
    first, second = (decide(server, name, "spam")[1] for name in "ab")
    assert (server.http("/v1/undo", first, True)[0], taught()) == (200, [(None, "spam")])
    assert (server.http("/v1/undo", second, True)[0], taught()) == (200, [])


def test_a_decision_does_not_apply_to_a_later_file_of_the_same_name(server, unsure):
    (unsure / "a").write_text(CLEAN_TEXT)
    (card,) = listed(server)
    (unsure / "a").write_text("")
    assert decide(server, card["id"], "clean")[0] == 404
    assert decide(server, "a", "sapm")[0] == 422
    assert decide(server, "a", "clean")[0] == 200
    assert (queued(), Path("state/examples.db").exists()) == ([Path("queues/clean/new/a")], False)


def test_one_record_leaves_a_batch_and_the_others_stay(server, unsure):
    lines = [queued_line(number, f"{CLEAN_TEXT} {'z' * number}") for number in range(60)]
    (unsure / "batch.jsonl").write_text("".join(lines))
    seen = []
    for card in listed(server):
        seen.append(card["id"])
        if len(seen) in (1, 25):
            ticket = decide(server, card["id"], "spam")[1]
    assert len(set(seen)) == len(seen) == 60
    assert (unsure / "batch.jsonl").read_text() == "".join(lines[:35] + lines[36:59])
    moved = [record for entry in queued(verdict="spam") for record in records(entry.read_bytes())]
    assert {(r["verdict"], r["message"]["id"]) for r in moved} == {("spam", 35), ("spam", 59)}
    server.http("/v1/undo", ticket, True)
    back = [text for entry in unsure.iterdir() for text in entry.read_text().splitlines(True)]
    assert sorted(back) == sorted(lines[:59])


def test_an_id_cannot_name_a_path_and_reading_needs_the_token(server, unsure):
    secret = Path("secret").absolute()
    secret.write_text("secret words")
    (unsure / "link").symlink_to(secret)
    os.mkfifo(unsure / "fifo")
    for id in "../../../secret", "..%2F..%2F..%2Fsecret", str(secret), "link", "fifo", "..", "\0":
        assert decide(server, id, "clean")[0] == 404
        assert list(listed(server, search=id)) == []
    assert decide(server, "secret", "clean", queue="../..")[0] == 404
    assert server.http("/v1/messages?queue=unsure&after=zz", token=True)[0] == 400
    assert server.http("/v1/messages?queue=unsure")[0] == server.http("/v1/queues")[0] == 401
    assert secret.exists()


RAID = "this server is dead, everyone come over to the nightowl lounge instead"


def found(server, search):
    return [(card["queue"], card["state"], card["name"]) for card in listed(server, "", search)]


def test_search_finds_any_message_by_words_from_any_field(server, unsure):
    lines = [queued_line(f"m{n}.", f"{CLEAN_TEXT} {n}", author=f"user{n}") for n in range(3000)]
    (unsure / "chat.jsonl").write_text("".join(lines))
    (unsure / "한글.eml").write_bytes(
        mail("특가대출상담 Needlework", "Message-ID: <abc@x.example>")
    )
    (maildir("queues/failed") / "new" / "broken").write_bytes(b"\0\xff shattered")
    (maildir("queues/clean") / "cur" / "read:2,S").write_text("already consumed")
    mine = [("unsure", "waiting", "한글.eml")]
    (card,) = listed(server, search="한글.eml")
    for search in "대출  NEEDLE", "sender@example.com needlework", "<abc@x.example>", card["id"]:
        assert found(server, search) == mine
    for search in "대상", "needle missing", '"', "*", "🙂", "NEAR(a b) OR":
        assert found(server, search) == []
    for search in "m512.", "user512 lunch":
        assert [card["headers"]["author"] for card in listed(server, search=search)] == ["user512"]
    assert found(server, "shattered") == [("failed", "waiting", "broken")]
    assert found(server, "consumed") == [("clean", "taken", "read:2,S")]
    for label in "clean", "spam", "spam", "clean":
        (card,) = listed(server, "", "needlework")
        assert server.http("/v1/decide", {"keys": [card["key"]], "label": label}, True)[0] == 200
        assert found(server, "needlework") == [(label, "reviewed", "한글.eml")]
        assert taught() == [(None, label)]


def test_copies_are_one_card_one_correction_and_one_undo(server, unsure):
    lines = [queued_line(n, f"{RAID} {'xyz'[n % 3] * n}") for n in range(60)]
    files = {f"{n}.jsonl": lines[n] * 2 for n in range(20)}
    files["batch.jsonl"] = "".join([*lines[20:], other := queued_line(99, CLEAN_TEXT)])
    files |= {f"{n}.txt": f"{RAID} {n}" for n in range(5)}
    files["link.txt"] = f"{RAID} https://example.org"
    files |= {name: delivered(RAID, author=f"{name}@shop.example").decode() for name in "ab"}
    for name, content in files.items():
        (unsure / name).write_text(content)
    page = server.http("/v1/messages?queue=unsure&grouped=1", token=True)[1]
    assert sorted(card["copies"] for card in page["messages"]) == [1, 1, 1, 1, 85]
    (unsure / "late.txt").write_text(RAID)
    assert server.http("/v1/queues", token=True)[1]["queues"]["unsure"] == 90
    key = max(page["messages"], key=lambda card: card["copies"])["key"]
    asked = {"queue": "unsure", "grouped": True, "upto": page["upto"], "keys": [key]}
    ticket = server.http("/v1/decide", asked | {"label": "spam"}, True)[1]
    assert (ticket["messages"], taught()) == (85, [(None, "spam")])
    assert set(os.listdir(unsure)) == {"batch.jsonl", "link.txt", "late.txt", "a", "b"}
    assert (unsure / "batch.jsonl").read_text() == other
    assert server.http("/v1/decide", asked | {"label": "clean"}, True)[0] == 404
    assert server.http("/v1/undo", ticket, True)[0] == 200
    back = Counter(line for entry in unsure.iterdir() for line in entry.read_text().splitlines())
    assert back == Counter("\n".join([*map(str.rstrip, files.values()), RAID]).splitlines())
    assert (queued(verdict="spam"), taught()) == ([], [])


def test_the_index_outlives_a_restart_and_damage_and_follows_deletions(model, daemon, unsure):
    for name in "first", "second":
        (unsure / name).write_text(f"{name}word {CLEAN_TEXT}")
    server = daemon("--model", model, "--http", "0")
    decide(server, "first", "spam")
    second = daemon("--model", model, "--http", "0", "--no-inbox")
    assert len(found(second, "lunch")) == 2
    server.kill(), second.kill()
    (unsure / "second").unlink()
    server = daemon("--model", model, "--http", "0")
    assert found(server, "lunch") == [("spam", "reviewed", "first")]
    server.kill()
    Path("state/review.db").write_bytes(b"rubbish" * 1000)
    assert len(found(daemon("--model", model, "--http", "0"), "lunch")) == 1


def test_most_useful_first_is_what_is_in_doubt_and_unlike_what_was_taught(server, unsure):
    doubtful = ["win cash lunch meeting", "lunch meeting cash win", "prize garden bonus dinner"]
    texts = [*doubtful, *[f"{CLEAN_TEXT} {n}" for n in range(30)], *[SPAM_TEXT] * 5]
    (unsure / "a.jsonl").write_text("".join(map(queued_line, range(38), texts, strict=True)))
    cards = list(listed(server, "", order="useful"))
    first = {card["headers"]["id"] for card in cards[:2]}
    assert len(cards) == 20 and first in ({"0", "2"}, {"1", "2"})


def test_a_crash_at_any_step_of_a_decision_loses_and_repeats_nothing(model, daemon, unsure):
    (unsure / "batch.jsonl").write_text("".join(queued_line(n, f"text {n}") for n in range(25)))
    flagger("token")
    for step in range(1, 25):
        dying = with_fault(DIE_AT_STEP.format(step=step))
        server = daemon("--model", model, "--http", "0", "--no-inbox", command=dying)
        try:
            survived = decide(server, next(listed(server))["id"], "clean")
        except HTTPException, ConnectionError:
            survived = False
        server.kill()
        maildir(f"box{step}")
        flagger("run", "--once", "--model", model, "--inbox", f"box{step}")
        ids = Counter(r["message"]["id"] for e in queued() for r in records(e.read_bytes()))
        assert ids == Counter(range(25))
        if survived:
            break
    assert 5 < step < 24
