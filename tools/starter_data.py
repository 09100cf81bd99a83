"""The starter's training messages: public corpora and data/starter/, made fit to be pooled."""

import html
import json
import random
import re
import sys
from collections.abc import Iterable, Iterator
from email.message import EmailMessage
from email.policy import SMTPUTF8
from pathlib import Path
from typing import NamedTuple

from starter_words import CARRIERS, civil_sentences, fragments, with_words

from flagger.decode.mail import read_message
from flagger.decode.signals import signal_details, signal_line
from flagger.message import CLEAN, FLAGGED, Message, field_of
from flagger.training.train import fingerprints

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import corpora

WRITTEN = Path(__file__).parents[1] / "data" / "starter"
OLD = "sms", "youtube", "enron123", "spamassassin", "csdmc", "tweets", "ko_curse", "imdb"


class Source(NamedTuple):
    """Says how much a source counts in each fit. Its size counts too, by its square root."""

    mail_spam: float
    text_spam: float
    flagged: float
    trusts_headers: bool = True
    """False for mail whose senders were removed or replaced, which makes its signals false."""


SOURCES = {
    # Mail
    "spamassassin": Source(1.5, 2, 0.2),
    "csdmc": Source(1.5, 2, 0.2),
    "enron123": Source(3, 1, 0.2),
    "cwl_spam": Source(1, 1, 0),
    "commercial": Source(3, 2, 0.2),
    "shipping_notices": Source(3, 2, 0),
    "list_blinux": Source(1, 1, 0.2),
    "maintenance_notices": Source(1, 1, 0, False),
    "bounces": Source(1, 1, 0, False),
    "mail_templates": Source(1, 1, 0, False),
    "newsletter_dip": Source(0.5, 0.5, 0, False),
    "account_mail_text": Source(1, 1, 0),
    "university_phish": Source(1, 1, 0),
    # Short messages. The makers of super_sms and india_sms count any firm's notice as spam.
    "sms": Source(0, 1, 0.3),
    "youtube": Source(0, 0.7, 0.1),
    "scam_reports": Source(0.3, 1, 0.1),
    "smishtank": Source(0.2, 2, 0.1),
    "smishx": Source(0, 1, 0.1),
    "mendeley_sms": Source(0, 1, 0.1),
    "super_sms": Source(0, 0.03, 0.1),
    "india_sms": Source(0, 0.03, 0.1),
    "nus_sms": Source(0.1, 1, 0.3),
    "janitr_x": Source(0, 0.3, 0.3),
    "kor_phishing": Source(0.3, 2, 0.1),
    "ko_sms_spam": Source(0.2, 1.5, 0.1),
    "ko_alerts": Source(0.2, 1, 0.3),
    "ko_card_sms": Source(0, 1, 0.3),
    "ko_delivery_synthetic": Source(0, 0.3, 0.1),
    "ko_chatbot": Source(0.2, 1, 1),
    # Comments
    "tweets": Source(0, 0.3, 1),
    "civil_toxic": Source(0, 0.3, 1),
    "edos": Source(0, 0.1, 0.3),
    "wiki_context": Source(0.5, 1, 2),
    "hatexplain": Source(0, 0.1, 0.4),
    "olid": Source(0, 0.5, 1),
    "conda_game_chat": Source(0, 0.7, 1),
    "imdb": Source(1, 0.5, 0.3),
    "kmhas": Source(0.1, 0.7, 2),
    "zizun": Source(0, 0.5, 1),
    "ko_curse": Source(0, 0.5, 1),
    # Model-written
    "written/clean-train": Source(1, 1, 0.3, False),
    "written/clean-lists": Source(1, 1, 0.3, False),
    "written/mail-en-notices": Source(4, 3, 0),
    "written/mail-en-promotions": Source(4, 3, 0),
    "written/mail-en-work": Source(4, 3, 0),
    "written/mail-ko": Source(5, 3, 0.2),
    "written/sms-en": Source(0.5, 8, 0.3),
    "written/sms-ko": Source(0.5, 6, 0.3),
    "written/chat-en": Source(0, 2, 2),
    "written/chat-en-harmless": Source(0, 0.5, 1),
    "written/chat-ko": Source(0, 2, 2),
    # Made from the above by starter_words.py
    "civil_sentences": Source(0, 0.1, 1),
    "fragments": Source(0, 3, 0),
    "words/en": Source(0, 0, 3),
    "words/ko": Source(0, 0, 1),
}
_MOST_BYTES = 8000
_REVIEWS = 2000
# What makers put in place of names and links, and real addresses, which must not be shipped.
_REMOVED = re.compile(
    rb"[\w.+-]{1,64} ?@ ?[\w-]+(?: ?\. ?[\w-]+){1,3}|(?<!\w)@\w+|<(?:user|number|url|br /|#)>"
    rb"|(?i:redacted)|^Subject:|\bRT\b|\[(?:URL|USER|SEPA|DATE)\]|<Subject: NoSubject>|X{4,}"
)
_WRITTEN_LINK = re.compile(r"\[([^\]]*)\]\(([^)\s]*)\)")
_RESULTS = {"pass": "spf=pass; dkim=pass; dmarc=pass", "fail": "spf=fail", "none": "spf=none"}


class Row(NamedTuple):
    """Holds one training message."""

    message: Message
    label: str
    source: str
    sender: str
    fingerprint: int
    """The fingerprint is of the message as users have it."""


def read_rows(folder: Path) -> list[Row]:
    """Return the messages of all sources, less any whose text is in a corpus's test half."""
    tests = (corpora.load(folder, name, "test") for name in OLD)
    tested = {checksum for test in tests for checksum in fingerprints(test.messages).tolist()}
    rows = []
    for name, source in SOURCES.items():
        pairs = list(_labelled(folder, name, rows))
        checksums = fingerprints([message for message, _ in pairs]).tolist()
        for (message, label), checksum in zip(pairs, checksums, strict=True):
            if checksum not in tested:
                sender = field_of(message, "from").rpartition("@")[2].strip("> ").lower()
                rows.append(Row(_pooled(message, name, source), label, name, sender, checksum))
    return rows


def _labelled(folder: Path, name: str, earlier: list[Row]) -> Iterator[tuple[Message, str]]:
    def texts(source: str, label: str) -> list[str]:
        return [r.message.text.decode() for r in earlier if (r.source, r.label) == (source, label)]

    made: Iterable[tuple[str, str]] = ()
    if name == "civil_sentences":
        made = civil_sentences(texts("civil_toxic", FLAGGED))
    elif name == "fragments":
        made = fragments([r.message.text.decode() for r in earlier if "written/" in r.source])
    elif name.startswith("words/"):
        language = name.removeprefix("words/")
        made = with_words({each: texts(each, CLEAN) for each in CARRIERS[language]}, language)
    elif name.startswith("written/"):
        yield from written(name.removeprefix("written/"))
    elif name == "imdb":  # as everyday English, whatever it thinks of the film
        yield from ((m, CLEAN) for m in corpora.load(folder, name, "train").messages[:_REVIEWS])
    elif name in OLD:
        corpus = corpora.load(folder, name, "train")
        yield from zip(corpus.messages, corpus.labels, strict=True)
    else:
        yield from ((corpora.message_of(r), r["label"]) for r in corpora.present(folder, name))
    yield from ((Message(text.encode()), label) for text, label in made)


def _pooled(message: Message, name: str, source: Source) -> Message:
    """Keep the text and the signals. Headers would tell how a corpus was collected."""
    text = b" ".join(message.text.split())[:_MOST_BYTES].decode(errors="ignore")
    if name == "ko_sms_spam":  # its makers wrote a star for each digit
        text = re.sub(r"\*", lambda _: random.Random(len(text)).choice("0123456789"), text)
    signals = list(signal_details(message.fields)) if source.trusts_headers else ["mail"]
    fields = signal_line(signals) + "\nA" if message.fields else ""
    return Message(_REMOVED.sub(b" ", html.unescape(text).encode()), fields.encode())


def written(name: str) -> Iterator[tuple[Message, str]]:
    """Yield the messages in a file of data/starter/, each with its label."""
    for line in (WRITTEN / f"{name}.jsonl").read_text("utf-8").split("\n"):
        if line:
            record = json.loads(line)
            is_mail = "subject" in record
            message = read_message(as_mail(record)) if is_mail else Message(record["text"].encode())
            yield message, record.get("label", CLEAN)


def as_mail(record: dict) -> bytes:
    """Write out the mail that a line of data/starter/ describes."""
    domain = record["from"].rpartition("@")[2].strip("> ")
    headers = {
        "Authentication-Results": "auth" in record and f"mx; {_RESULTS[record['auth']]}",
        "DKIM-Signature": record.get("auth") == "pass" and f"v=1; d={domain}",
        "From": record["from"],
        "To": "reader@example.org",
        "Reply-To": record.get("reply_to"),
        "Subject": record["subject"],
        "In-Reply-To": record.get("reply") and "<earlier@example.org>",
        "List-Unsubscribe-Post": record.get("unsubscribe") and "List-Unsubscribe=One-Click",
    }
    body, text = EmailMessage(SMTPUTF8), record["text"]
    if _WRITTEN_LINK.search(text):
        body.set_content(_WRITTEN_LINK.sub(r'<a href="\2">\1</a>', html.escape(text)), "html")
    else:
        body.set_content(text)
    if name := record.get("attachment"):
        body.add_attachment(b"", "application", "octet-stream", filename=name)
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    return head.encode() + body.as_bytes()
