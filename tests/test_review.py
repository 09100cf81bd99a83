import json
import os
import shutil
import signal
from collections import Counter
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlencode

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from support import (
    CLEAN_TEXT,
    DIE_AT_STEP,
    SPAM_TEXT,
    flagger,
    mail,
    maildir,
    queued,
    records,
    wait_until,
    with_fault,
)


def line(number, text):
    record = {"verdict": "unsure", "score": 0.5, "model": "m", "message": {"id": number}}
    record["message"]["text"] = text
    return json.dumps(record, separators=(",", ":")) + "\n"


@pytest.fixture
def unsure():
    return maildir("queues/unsure") / "new"


@pytest.fixture
def server(model, daemon):
    return daemon("--model", model, "--http", "0")


def listed(server, queue="unsure", search=""):
    after = ""
    while after is not None:
        asked = urlencode({"queue": queue, "search": search, "after": after})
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


def test_a_decision_does_not_apply_to_a_later_file_of_the_same_name(server, unsure):
    (unsure / "a").write_text(CLEAN_TEXT)
    (card,) = listed(server)
    (unsure / "a").write_text("")
    assert decide(server, card["id"], "clean")[0] == 404
    assert decide(server, "a", "sapm")[0] == 422
    assert decide(server, "a", "clean")[0] == 200
    assert (queued(), Path("state/examples.db").exists()) == ([Path("queues/clean/new/a")], False)


def test_one_record_leaves_a_batch_and_the_others_stay(server, unsure):
    lines = [line(number, f"{CLEAN_TEXT} {'z' * number}") for number in range(60)]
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


def test_search_finds_an_id_or_text_among_100000(server, unsure):
    for batch in range(100):
        lines = (line(f"m{batch}-{n}.", f"{CLEAN_TEXT} {n}") for n in range(999))
        (unsure / f"{batch}.jsonl").write_text("".join(lines))
        (unsure / f"{batch}.eml").write_bytes(mail(f"대출 Needle{batch}x"))
    assert server.http("/v1/queues", token=True)[1]["queues"] == {"unsure": 100_000, "spam": 0}
    for search in "7.eml", "대출  NEEDLE7x":
        assert [card["id"][:6] for card in listed(server, search=search)] == ["7.eml#"]
    assert len(list(listed(server, search="m42-512."))) == 1


def test_a_crash_at_any_step_of_a_decision_loses_and_repeats_nothing(model, daemon, unsure):
    (unsure / "batch.jsonl").write_text("".join(line(n, f"text {n}") for n in range(25)))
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


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic disable-background-networking disable-sync"
    flags += " disable-component-update disable-dev-shm-usage no-proxy-server"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome


def test_the_page_in_a_browser(server, unsure, browser):
    def texts(selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return browser.execute_script(script, selector)

    def press(key):
        webdriver.ActionChains(browser).send_keys(key).perform()

    host, port = server.address("http")
    markup = f"<img src=http://{host}:{port}/pixel onerror=document.title=1><script>1</script>"
    (unsure / "chat.jsonl").write_text("".join(line(n, f"lunch {'z' * n}") for n in range(70)))
    (unsure / "html.eml").write_bytes(mail(markup + CLEAN_TEXT, "Content-Type: text/html"))
    (unsure / "<i>.txt").write_text(f"{SPAM_TEXT} {markup}")
    for age, name in enumerate(["<i>.txt", "html.eml", "chat.jsonl"]):
        os.utime(unsure / name, (1e9 - age, 1e9 - age))
    browser.get(f"http://{host}:{port}/")
    field = wait_until(lambda: browser.find_elements("css selector", "#token:focus"))[0]
    field.send_keys(Path("state/token").read_text().strip(), Keys.ENTER)
    assert markup in wait_until(lambda: texts(".selected .deciding"))[0]
    assert set(texts(".selected mark.against")) & set(SPAM_TEXT.split())
    assert texts("#messages img, #messages script, #messages i") == []

    press("c")
    press("r")
    wait_until(lambda: texts("nav button") == ["unsure70", "spam1"])
    assert [entry.name for entry in queued()] == ["html.eml", "<i>.txt", "chat.jsonl"]
    press("u")
    wait_until(lambda: texts(".selected .id") == ["html.eml"])
    assert (unsure / "html.eml").exists()
    press("j" * 70)
    wait_until(lambda: press("j") or texts(".selected .deciding") == ["lunch"])
    assert len(texts("#messages .card")) == 71

    browser.execute_script("scrollTo(0, 0)")
    press("r")
    assert texts("#messages [inert]") + texts("#messages .selected .id") == ["html.eml"]
    server.send(signal.SIGSTOP)
    (unsure / "html.eml").unlink()
    press("rr")
    assert len(texts("#messages [inert]")) == 2
    server.send(signal.SIGCONT)
    wait_until(lambda: len(texts("#messages .card")) == 69)
    assert "no such message" in texts("#problems p")[0]

    press("/")
    press("viagra")
    wait_until(lambda: texts("#messages .verdict") == ["spam"])
    browser.find_element("id", "trial").send_keys("cash prize lottery winner")
    wait_until(lambda: texts("#tried .verdict") == ["spam"] and texts("#tried mark"))
    loaded = browser.execute_script("return performance.getEntries().map(entry => entry.name)")
    assert not [url for url in loaded if "//" in url and ("pixel" in url or host not in url)]
    assert browser.title == "flagger review"
