"""The review page and the report, in a real browser. Set FLAGGER_SCREENSHOTS to keep pictures."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from support import (
    CLEAN_TEXT,
    LABELLED,
    SPAM_TEXT,
    flagger,
    mail,
    multipart,
    queued,
    queued_line,
    taught,
    wait_until,
)

RAID = "this server is dead, everyone come over to the nightowl lounge instead"
PHONE, DESK = (390, 760), (1280, 800)


class Tab:
    """One moderator's window."""

    def __init__(self, browser, size):
        self.browser = browser
        browser.switch_to.new_window("window")
        self.window = browser.current_window_handle
        browser.execute_cdp_cmd("Emulation.setFocusEmulationEnabled", {"enabled": True})
        metrics = {"width": size[0], "height": size[1], "mobile": size == PHONE}
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", metrics | {"deviceScaleFactor": 1}
        )

    def run(self, script, *arguments):
        self.browser.switch_to.window(self.window)
        return self.browser.execute_script(script, *arguments)

    def texts(self, selector):
        shown = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(f"return {shown}.map(e => e.textContent)", selector)

    def shows(self, selector, *texts):
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.texts(selector) == list(texts), 20)
        assert self.texts(selector) == list(texts)

    def box(self, selector):
        script = "return document.querySelector(arguments[0]).getBoundingClientRect()"
        return self.run(script, selector)

    def press(self, *keys):
        self.browser.switch_to.window(self.window)
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def find(self, selector):
        self.browser.switch_to.window(self.window)
        return wait_until(lambda: self.browser.find_elements("css selector", selector), 20)[0]

    def picture(self, name):
        if folder := os.environ.get("FLAGGER_SCREENSHOTS"):
            self.browser.switch_to.window(self.window)
            self.browser.save_screenshot(f"{folder}/{name}.png")


@pytest.fixture(scope="module")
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


@pytest.fixture
def page(browser):
    """Opens a window on a daemon's page, signed in."""
    first = browser.current_window_handle

    def opened(server, size=DESK):
        tab = Tab(browser, size)
        browser.get("http://{}:{}/".format(*server.address("http")))
        tab.find("#token:focus").send_keys(Path("state/token").read_text().strip(), Keys.ENTER)
        tab.find("#retrain:not(:empty)")
        return tab

    yield opened
    faults = [each for each in browser.get_log("browser") if each["source"] == "javascript"]
    for window in set(browser.window_handles) - {first}:
        browser.switch_to.window(window)
        browser.close()
    browser.switch_to.window(first)
    assert not faults


@pytest.fixture
def server(model, daemon):
    return daemon("--model", model, "--http", "0")


def arrive(name, content, queue="unsure"):
    folder = Path("queues", queue, "new")
    folder.mkdir(parents=True, exist_ok=True)
    Path("arriving").write_bytes(content if isinstance(content, bytes) else content.encode())
    os.utime("arriving", (1e9 - len(os.listdir(folder)),) * 2)  # each seems older than the last
    before = max((entry.stat().st_ctime_ns for entry in folder.iterdir()), default=0)
    wait_until(lambda: os.chmod("arriving", 0o600) or os.stat("arriving").st_ctime_ns > before)
    os.rename("arriving", folder / name)


def test_keys_decide_only_what_is_seen_and_saved_and_text_stays_text(server, page):
    host, port = server.address("http")
    markup = f"<img src=http://{host}:{port}/pixel onerror=document.title=1><script>1</script>"
    arrive("chat.jsonl", "".join(queued_line(n, f"lunch {n}") for n in range(70)))
    arrive("한글.eml", mail(markup + CLEAN_TEXT, "Content-Type: text/html"))
    arrive("<i>.txt", f"{SPAM_TEXT} {markup}")
    tab = page(server)
    assert markup in tab.texts(".selected .deciding")[0]
    assert set(tab.texts(".selected mark.against")) & set(SPAM_TEXT.split())
    assert not tab.run("return document.querySelector('#messages :is(img, script, i)')")

    tab.press("cr")
    tab.shows("nav button", "unsure70", "spam0", "everything70")
    assert [entry.name for entry in queued()] == ["한글.eml", "<i>.txt", "chat.jsonl"]
    tab.press("u")
    tab.shows(".selected .id", "한글.eml")
    wait_until(lambda: tab.press("j" * 25) or tab.texts(".selected .deciding") == ["lunch 0"])
    assert len(tab.texts("#messages .card")) == 71

    tab.run("scrollTo(0, 0)")
    tab.press("r")
    assert tab.texts("#messages [inert]") + tab.texts("#messages .selected .id") == ["한글.eml"]
    tab.find(".selected .release").send_keys(Keys.TAB)
    tab.shows(".selected .deciding", "lunch 69")
    tab.press("k")
    server.send(signal.SIGSTOP)
    os.unlink("queues/unsure/new/한글.eml")
    tab.press("rr")
    assert len(tab.texts("#messages [inert]")) == 2
    server.send(signal.SIGCONT)
    wait_until(lambda: len(tab.texts("#messages .card")) == 69)
    assert "no such message" in tab.texts("#problems p")[0]

    tab.press("j" * 30)
    place = tab.texts(".selected .deciding")
    tab.browser.refresh()
    tab.shows(".selected .deciding", *place)
    tab.press("u")
    tab.shows(".selected .deciding", "lunch 69")

    tab.press("/viagra", Keys.ENTER)
    tab.shows("#messages .note", "reviewed, corrected")
    tab.press("r")
    tab.shows("#messages .verdict", "clean")
    tab.find("#trial").send_keys("cash prize lottery")
    wait_until(lambda: tab.texts("#tried .verdict") == ["spam"] and tab.texts("#tried mark"))
    loaded = tab.run("return performance.getEntries().map(entry => entry.name)")
    assert not [url for url in loaded if "//" in url and ("pixel" in url or host not in url)]
    assert tab.browser.title == "flagger review"


def test_two_moderators_see_each_others_work_and_arrivals_in_place(server, page):
    for name in "abc":
        arrive(name, f"lunch {name}")
    ann, bob = page(server), page(server)
    before = bob.box(".selected")
    ann.press("c")
    bob.shows("[data-gone] .id", "c")
    bob.press("r")
    assert (bob.texts(".selected .id"), taught()) == (["b"], [(None, "spam")])
    arrive("raid.jsonl", "".join(queued_line(n, f"{RAID} {n}", author=n) for n in range(500)))
    bob.shows(".copies", "500 copies")
    assert bob.texts(".selected .id") == ["b"]
    assert abs(bob.box("[data-gone]")["top"] - before["top"]) < 1
    bob.picture("colleague")

    bob.press("/lunch c", Keys.ENTER)
    bob.shows("#messages .verdict", "spam")
    bob.press("r")
    bob.shows("#messages .verdict", "clean")
    ann.press("u")
    assert "decided otherwise" in ann.find("#problems p").text
    assert taught() == [(None, "clean")]

    ann.find("#above:not([hidden])").click()
    ann.shows(".selected .copies", "500 copies")
    ann.press("c")
    ann.shows("#notice span", "Labelled 500 messages spam. ")
    ann.press("u")
    ann.shows("nav button", "unsure502", "spam0", "everything502")


def test_many_are_decided_at_once_and_a_new_label_is_made(server, page):
    texts = [f"{('apple', 'pear')[n % 2]} {n}" for n in range(80)]
    arrive("chat.jsonl", "".join(map(queued_line, range(80), texts, strict=True)))
    tab = page(server)
    tab.press("xjjx")
    tab.shows("#picked > span", "2 messages selected")
    tab.picture("selection")
    tab.press("nOfftopic", Keys.ENTER)
    tab.shows("nav button", "unsure78", "offtopic0", "spam0", "everything78")
    tab.press("1")
    wait_until(lambda: taught() == [(None, "offtopic")] * 3, 20)
    tab.press("/apple", Keys.ENTER)
    tab.shows("#pick-all", "Select all 40")
    tab.press("a2")
    tab.shows("#notice span", "Labelled 40 messages spam. ")
    tab.press("u")
    tab.shows("#notice span", "Undone.")
    assert (taught(), queued(verdict="spam")) == ([(None, "offtopic")] * 3, [])
    tab.press("l")
    tab.shows("nav [aria-current=true] .count", "77")
    tab.press("l")
    tab.shows("nav [aria-current=true]", "offtopic0")
    tab.find("#order").send_keys("M")
    wait_until(lambda: len(tab.texts("#messages .card")) == 20)
    tab.press("r" * 18)
    tab.shows("nav [aria-current=true]", "everything59")
    wait_until(lambda: len(tab.texts("#messages .card")) > 5)


def test_a_card_shows_what_a_decision_needs_also_on_a_phone(daemon, page):
    Path("config.yaml").write_text("rules: [{name: wallets, match: seed phrase, verdict: spam}]")
    flagger("retrain", LABELLED)
    server = daemon("--http", "0")
    server.http("/v1/check", [{"text": text} for text in (SPAM_TEXT, CLEAN_TEXT, CLEAN_TEXT)])
    link = b'Your account is locked. Sign in at <a href="https://evil.example/x">paypal.com</a>'
    attached = b'Content-Type: application/pdf; name="invoice.pdf.exe"\n\nMZ'
    arrive("long.txt", "A line of a long letter.\n" * 2000)
    arrive("chat.jsonl", queued_line(7, "see you", author={"name": "ann"}, channel="general"))
    arrive("invoice.eml", multipart("mixed", b"Content-Type: text/html\n\n" + link, attached))
    arrive("wallet.txt", "never share your seed phrase", "spam")
    tab = page(server)
    enclosed = "attachment invoice.pdf.exe", "links to evil.example but shows paypal.com"
    tab.shows(".enclosed li", *enclosed)
    assert {"id 7", "author.name ann", "channel general"} <= set(tab.texts(".headers span"))
    assert not [clue for clue in tab.texts(".clues bdi") if "shape" in clue or "subword" in clue]
    assert tab.texts("figcaption")[0].startswith("3 messages")
    assert "replaced" in tab.texts("#retrain")[0]
    tab.picture("desk")
    tab.find(".long .more").click()
    assert "The message goes on" in tab.texts(".cut")[0]

    phone = page(server, PHONE)
    phone.find(".selected .release").click()
    phone.shows("#notice span", "Released it. ")
    phone.picture("phone")
    assert phone.box("header")["height"] + phone.box("footer")["height"] < PHONE[1] / 7
    assert phone.box(".selected .release")["bottom"] < phone.box("footer")["top"]
    assert phone.run("return document.documentElement.scrollWidth") <= PHONE[0]
    phone.run("[...document.querySelectorAll('nav button')].at(-2).click()")
    assert "wallets" in phone.find(".warning:not([hidden])").text
    phone.find(".selected .release").click()
    wait_until(lambda: "will make such messages spam again" in phone.texts("#notice span")[0])


def test_the_report_has_a_table_of_cuts_and_fits_a_phone(browser, page):
    flagger("evaluate", "--report", "report.html", LABELLED)
    tab = Tab(browser, PHONE)
    browser.get(Path("report.html").absolute().as_uri())
    rows = [row.split()[-3:] for row in tab.find("#cuts table").text.splitlines()[1:]]
    for column in 0, 1:
        shares = [float(row[column].rstrip("%")) for row in rows]
        assert shares == sorted(shares) and shares[0] < shares[-1]
    assert len([cell for cell in tab.texts("#cuts td") if "today" in cell]) == 2
    assert tab.box("#mistakes td:nth-child(4)")["width"] > 0.8 * PHONE[0]
    assert tab.run("return document.documentElement.scrollWidth") <= PHONE[0]
    tab.run("document.querySelector('#mistakes').scrollIntoView()")
    tab.picture("report")
