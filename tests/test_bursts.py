"""Raids and floods, corrections that reach edited copies, and notifications."""

import json
import random
import string
import subprocess
from pathlib import Path

import pytest
from endpoint import Endpoint
from support import (
    CLEAN_TEXT,
    SPAM_TEXT,
    corrected,
    delivered,
    flagger,
    free_port,
    queued,
    records,
    teach,
    wait_until,
)

RAID = "the garden meeting has moved so everyone come home for dinner instead"


def raid(count, chance):
    def edited():
        words, noise = RAID.split(), "".join(chance.choices(string.ascii_lowercase, k=5))
        place = chance.randrange(len(words))
        words[place : place + chance.randint(0, 1)] = [noise] * (chance.random() < 0.7)
        return " ".join(words)

    return [{"user": {"id": number}, "text": edited()} for number in range(count)]


def lines(sent):
    return "".join(json.dumps(each) + "\n" for each in sent).encode()


def filtered(model, sent):
    return records(flagger("filter", "--model", model, "--format=jsonl", stdin=lines(sent)).stdout)


def test_a_raid_and_a_flood_are_held_and_everyday_chat_is_not(model):
    chance = random.Random(0)
    everyday = ["lol", "good morning everyone", "ㅋㅋㅋㅋ", "새해 복 많이 받으세요", "ha" * 40, ""]
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(500)]
    chat = [
        {"user": f"u{chance.randrange(200)}", "text": text}
        for _ in range(2000)
        for text in (chance.choice(everyday), " ".join(chance.sample(words, 7)))
    ]
    bad = raid(300, chance) + [{"user": "f", "text": "thanks for lunch"}] * 100
    found = filtered(model, chance.sample(chat + bad, len(chat + bad)))
    held = [each for each in found if "burst" in each]
    assert len(held) > 0.95 * len(bad)
    assert all(each["message"] in bad and each["verdict"] != "clean" for each in held)


def test_a_records_own_time_and_the_settings_decide(model):
    sent = raid(20, random.Random(0))
    slow = [each | {"timestamp": f"2027-01-04T10:{n:02}:00Z"} for n, each in enumerate(sent)]
    assert not any("burst" in each for each in filtered(model, slow))
    posts = [{"by": ["a"], "ts": 1.8e9 + n / 2, "text": "k" * (n + 1)} for n in range(70)]
    assert not any("burst" in each for each in filtered(model, posts))
    Path("config.yaml").write_text("bursts: {author_field: by.0}")
    assert [each["burst"] for each in filtered(model, posts)][-1] == 70
    Path("config.yaml").write_text("bursts: {window: 0s}")
    assert not any("burst" in each for each in filtered(model, sent))


def test_a_live_raid_is_held_from_its_eighth_author_and_a_rule_wins(model, daemon):
    Path("config.yaml").write_text("rules: [{name: staff, match: official, verdict: clean}]")
    server = daemon("--model", model, "--http", "0")
    found = [server.http("/v1/check", {"author": n, "text": RAID})[1] for n in range(9)]
    assert [each.get("burst") for each in found] == [None] * 7 + [8, 9]
    assert [each["verdict"] for each in found] == ["clean"] * 7 + ["unsure"] * 2
    staff = server.http("/v1/check", {"author": "s", "text": f"{RAID} official"})[1]
    assert staff["verdict"] == "clean"


def test_a_correction_covers_copies_with_one_word_added_dropped_or_changed(model):
    teach("spam", RAID.encode())
    teach("spam", b"you are such a stupid gardener honestly")
    covered = [f"{RAID} now", RAID.replace("garden ", ""), RAID.replace("dinner", "LUNCH")]
    others = [
        RAID.replace("dinner", "lunch").replace("garden", "train"),
        f"{RAID} https://example.org",
        "you are such a lovely gardener honestly",
    ]
    assert corrected(model, *map(str.encode, covered + others)) == ["spam"] * 3 + [None] * 3
    teach("clean", f"{RAID} please".encode())
    assert corrected(model, covered[0].encode(), RAID.encode()) == [None, "spam"]


def test_an_edited_mail_is_covered_only_for_the_same_sender_and_user(model):
    teach("spam", delivered(RAID), "ann")
    edited, other = delivered(f"{RAID} now"), delivered(f"{RAID} now", author="bob@example.org")
    assert corrected(model, edited, other, user="ann") == ["spam", None]
    assert corrected(model, edited, user="bob") == [None]
    teach("spam", delivered(RAID, "Authentication-Results: mx; dmarc=fail"), "cy")
    assert corrected(model, edited, user="cy") == [None]


def start(daemon, model, url):
    flags = "--stdin", "--format=jsonl", "--model", model, "--notify", url
    return daemon(*flags, stdin=subprocess.PIPE, bufsize=0)


def test_a_raid_is_one_notification_that_outlasts_429_and_500(model, daemon):
    with Endpoint(429, 500) as endpoint:
        running = start(daemon, model, endpoint.url.replace("//", "//ann:pass%40word@"))
        for each in [*raid(100, random.Random(0)), {"text": SPAM_TEXT}, {"text": CLEAN_TEXT}]:
            running.process.stdin.write(lines([each]))
        (digest,) = wait_until(lambda: endpoint.taken)
        running.wait_for("notified")
        assert digest["count"] == digest["bursts"] + 1 == sum(digest["verdicts"].values()) > 80
        assert len(digest["records"]) == 20
        assert "id" in digest["records"][0]["message"]["user"]
        (first, headers), (second, _), _ = endpoint.heard
        assert second - first >= 3
        assert headers["Authorization"] == "Basic YW5uOnBhc3NAd29yZA=="

        running.process.stdin.write(lines([{"text": SPAM_TEXT}]))
        wait_until(lambda: len(queued(verdict="spam")) == 2)
        assert (running.stop(), [each["count"] for each in endpoint.taken[1:]]) == (0, [1])
        assert "s3cret" not in running.log.read_text()


@pytest.mark.parametrize("answers", [[None], [302] * 99, "down"])
def test_routing_goes_on_without_the_endpoint_and_a_crash_loses_nothing(model, daemon, answers):
    url = f"http://127.0.0.1:{(port := free_port())}/s3cret"
    with Endpoint(*answers, port=0 if answers == "down" else port) as endpoint:
        running = start(daemon, model, url)
        for count in 1, 2:
            running.process.stdin.write(lines([{"text": SPAM_TEXT}]))
            wait_until(lambda: len(queued(verdict="spam")) == count)  # noqa: B023
            wait_until(lambda: endpoint.heard or running.events("cannot notify"))
        running.kill()
    assert "s3cret" not in running.log.read_text()
    with Endpoint(port=port) as endpoint:
        flagger("run", "--stdin", "--model", model, "--notify", url)
        assert [each["verdicts"] for each in endpoint.taken] == [{"spam": 2}]


def test_through_apprise_a_users_text_stays_text(model):
    text = f"@everyone <!channel> **{SPAM_TEXT}** [a](https://bad.example) \x1b[2J\u202e"
    with Endpoint() as endpoint:
        flags = "--stdin", "--model", model, "--notify", endpoint.url.replace("http", "json")
        flagger("run", *flags, stdin=text.encode())
        (sent,) = endpoint.taken
    assert (sent["title"], SPAM_TEXT in sent["message"]) == ("flagger: 1 spam", True)
    assert set("@<*[/.\x1b\u202e").isdisjoint(sent["message"])
    for url in "nonsense://s3cret", "https://:x/s3cret":
        said = flagger("run", "--check", "--notify", url, code=2).stderr
        assert (b"notify URL" in said, b"s3cret" in said) == (True, False)
