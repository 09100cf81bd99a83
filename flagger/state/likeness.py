"""The hashes by which a correction finds its message, near-copies of it and its sender's mail.

They are stored, so any change to them needs a migration. Who a mail is from is read from its
headers: nothing is looked up or verified here.
"""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from flagger.decode.links import with_real_links
from flagger.decode.signals.mail import authentication_results, signing_domains
from flagger.features.fuzzy_hash import fuzzy_hash, fuzzy_text
from flagger.message import FIRST_FIELD_TAG, MAIL_FIELDS, SIGNALS_TAG, Message, field_of, names_of

KEY_BYTES = 32
NO_HASH = -1
# With fewer, unrelated messages are the same but for their digits: "Your code is 1234".
_LETTERS_TO_TELL = 20
_OPENING_CHARS = 200
_HOST_IN_TEXT = re.compile(r"://(?:[^\s/?#@]{0,200}@)?([\w.-]*\w)")
_BODY_TAGS = [b"%c" % (FIRST_FIELD_TAG + MAIL_FIELDS.index(name)) for name in ("link", "part")]

_ADDRESS = re.compile(r'(?<![^\s<>"(),;:])[^\s<>"(),;:@]++@[^\s<>"(),;:]+')
_NO_FAILURES = "pass", "bestguesspass", "none"
_RECIPIENT_HEADERS = "to", "cc", "delivered-to", "x-original-to"


class Hashes(NamedTuple):
    """Holds what is kept in memory of one correction. All but the first are its user's alone."""

    fuzzy_hash: int
    """The fuzzy hash lets a kernel pass over the texts that are like no correction."""
    exact: int
    near_copy: int
    sender: int
    """Of `sender_key`, or of `delivery_key` for a mail that was stored without its bytes."""


def key_of(message: Message) -> bytes:
    """Hash what a message says, who sent it, where it links and what is attached; spacing aside."""
    origin = message.origin
    senders = [origin.headers.get(name, []) for name in ("from", "reply-to")]
    texts = [b" ".join(text.split()) for text in (message.text, *message.other_readings)]
    parts = [*texts, *("\n".join(p).encode(errors="replace") for p in (*senders, origin.targets))]
    return hashlib.sha256(b"".join(b"%d:%s" % (len(part), part) for part in parts)).digest()


def hashes_of(key: bytes, message: Message, user: str) -> Hashes:
    """Return the hashes to store with a user's correction of a message."""
    near_copy = next(iter(near_copy_keys(message)), None)
    sender = sender_key(message, user) if message.origin.headers else delivery_key(message)
    return Hashes(
        fuzzy_hash(fuzzy_text(message.text.decode(errors="replace"))),
        *(hash_for(user, each) for each in (key, near_copy, sender)),
    )


def hash_for(user: str, key: bytes | None) -> int:
    """Return the number under which a user's corrections with this key are filed."""
    if key is None:
        return NO_HASH
    digest = hashlib.blake2b(user.encode() + b"\0" + key, digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def near_copy_keys(message: Message) -> list[bytes]:
    """Return the key that near-copies share: the fuzzy text, the sender and the hosts linked to.

    A forgery has a key of its own first, so that junking it does not reach the genuine mail.
    """
    text = message.text.decode(errors="replace")
    folded = fuzzy_text(text)
    letters = (char for char in folded if unicodedata.category(char)[0] in "LM")
    if not any(itertools.islice(letters, _LETTERS_TO_TELL - 1, None)):
        return []
    hosts = {*field_of(message, "link").lower().split(), *_HOST_IN_TEXT.findall(text.lower())}
    parts = [folded, " ".join(sorted(hosts))]
    if message.fields:
        parts += [author_of(message), *reply_domains(message)]
    key = "\n".join(parts).encode()
    is_forged = message.fields and fails_authentication(message)
    return [b"forged " + key, b"copy " + key] if is_forged else [b"copy " + key]


def sender_key(message: Message, user: str) -> bytes | None:
    """Return the key that all of a sender's mail shares, if a rescue may cover this mail."""
    sender = sender_of(message, user) if message.fields else None
    return None if sender is None else b"sender " + sender.encode(errors="replace")


def author_of(message: Message) -> str:
    """Return the addresses in From, or its text if it has none. A plain text gives ""."""
    header = field_of(message, "from")
    return " ".join(_addresses([header])) or header.lower()


def reply_domains(message: Message) -> list[str]:
    """Return the domains in Reply-To, whose addresses often differ from mail to mail."""
    return _domains([field_of(message, "reply-to")])


def fails_authentication(message: Message) -> bool:
    """Tell whether the receiving server found fault with the mail's SPF, DKIM or DMARC."""
    headers = message.origin.headers
    results = authentication_results(headers)
    if ("dkim", "none") in results and "dkim-signature" in headers:
        return True  # a signature too broken to be checked
    return any(outcome not in _NO_FAILURES for _, outcome in results - {("spf", "neutral")})


def sender_of(message: Message, user: str) -> str | None:
    """Return the author with the envelope and signing domains, which a rescue vouches for.

    Return None where there is only From to go by, or a reason to doubt it.
    """
    headers = message.origin.headers
    envelope = _domains(headers.get("return-path", ())[:1])
    signers = sorted(signing_domains(headers))
    if not (envelope or signers) or len(headers.get("from", ())) != 1:
        return None
    author = author_of(message)
    recipients = _addresses(value for name in _RECIPIENT_HEADERS for value in headers.get(name, ()))
    is_own_address = author in recipients or (user and user in names_of(author))
    if "@" not in author or is_own_address or fails_authentication(message):
        return None
    return "\n".join([author, " ".join(envelope), *signers])


def _addresses(headers: Iterable[str]) -> list[str]:
    return sorted({address for header in headers for address in _ADDRESS.findall(header.lower())})


def _domains(headers: Iterable[str]) -> list[str]:
    return sorted({address.rpartition("@")[2] for address in _addresses(headers)})


def delivery_key(message: Message) -> bytes | None:
    """Return a key for one delivered mail that depends little on how its body is decoded.

    flagger 0.1 stored no raw mail, so its keys cannot be made afresh when decoding improves.
    """
    if not message.fields:
        return None
    fields = message.fields
    if fields[0] == SIGNALS_TAG:
        fields = fields.partition(b"\n")[2]
    if " id " in field_of(message, "received"):  # a server's queue id tells it from all others
        lines = [line for line in fields.split(b"\n") if line[:1] not in _BODY_TAGS]
    else:
        text = with_real_links(message.text[:8000].decode(errors="replace"))
        lines = [fields, "".join(text.split())[:_OPENING_CHARS].encode(errors="replace")]
    return b"delivery " + b"\n".join(lines).translate(None, b" \t\r\n").lower()
