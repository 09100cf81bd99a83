"""The signals of a mail. To add one, yield it here and give it a sentence in `__init__.py`.

A sender can write any header, so those that reassure are cheap to forge. The starter gives them
little weight.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from flagger.decode.links import LINK_IN_TEXT, Link, hosts_of
from flagger.decode.mime import Part, header_text
from flagger.decode.signals import brands
from flagger.decode.signals.hosts import Host, describe_host, has_familiar_ending, looks_random

Headers = Mapping[str, Sequence[str]]

_HEADER_CHARS = 400
_TEXT_CHARS = 20_000
_HOST_CHARS = 1000
_REPORT_CHARS = 2000
_MOST_LINKS = 100
_MANY_LINKS = 8
_LITTLE_TEXT = 25

_ADDRESS = re.compile(r'(?<![^\s<>"(),;:])([^\s<>"(),;:@]++)@([^\s<>"(),;:@]++)')
_ASIDE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|\((?:[^()\\\n]|\\.|\([^()\n]*+\))*+\)')
"""A quoted string or a comment, whose contents are free text."""
_DOTTED = re.compile(r"(?<![\w-])[a-z\d-]++(?:\.[a-z\d-]{2,}+)+")
_SHOWN_HOST = re.compile(r"(?:https?://|(?=www\.))([a-z\d.-]++)(?:[/?:]\S*+)?")
_SIGNING_DOMAIN = re.compile(r"(?:^|;)\s*+d\s*+=\s*+([^;\s]+)")
_RESULT = re.compile(r"(?:^|;)\s*+(dkim|spf|dmarc)\s*+=\s*+(\w+)")
_DECORATION = re.compile(
    "[!*_~\u200b-\u200f\u2190-\u2bff\uff21-\uff5a\U0001d400-\U0001faff]|(?:^| )\\w \\w \\w(?: |$)"
)
_KOREAN_ROLE = re.compile("센터|관리자|은행|공단|보안|운영|팀$")
_REPLY = re.compile(r"\s*re\s*:")
_TOPICS = {
    "parcel": "parcel|package|deliver|shipment|customs|paket|colis|paquete"
    "|encomenda|택배|배송|통관",
    "account": "account|password|verif|sign-?in|log-?in|suspend|expir|payment|invoice|mailbox"
    "|storage|subscription|wallet|konto|compte|cuenta|conta\\b|계정|비밀번호|로그인|결제|청구",
    "prize": "winner|you.{0,6} won|prize|reward|congratulations|gift|claim|bonus|gewinn|당첨|경품",
}
_TOPIC = re.compile("|".join(rf"(?P<{name}>{words})" for name, words in _TOPICS.items()))
_PAGES = ("htm", "html", "shtml", "xhtml", "svg")
_PROGRAMS = ("apk", "bat", "cmd", "exe", "hta", "img", "iso", "jar", "js", "lnk", "scr", "vbs")
_DOCUMENTS = (*_PAGES, "pdf", "doc", "docx", "docm", "xls", "xlsx", "xlsm", "zip", "rar", "7z")
_COMMON_WORDS = brands.ROLE_WORDS | {"the", "and", "for", "from", "com", "news", "your", "via"}


class _Sender(NamedTuple):
    host: Host | None
    """None means that there is no proper address."""
    signals: tuple[str, ...]


class _Mail(NamedTuple):
    headers: Headers
    subject: str
    """The subject and the body's start are in lower case."""
    body: str
    links: list[Link]
    """These are the links that can be clicked, without the pictures."""
    parts: list[Part]
    sender: Host | None

    def first(self, name: str) -> str:
        return self.headers[name][0][:_HEADER_CHARS].lower() if name in self.headers else ""

    def is_senders(self, host: Host) -> bool:
        sender = self.sender
        if sender is None or sender.is_free_mail:
            return False
        # Firms send from `shop-mail.com` or `shop.de`, and link to `shop.com`.
        return host.name == sender.name or (host.brand != "" and host.brand == sender.brand)


def mail_signals(
    headers: Headers, subject: str, body: str, links: list[Link], parts: list[Part]
) -> list[str]:
    """Return a mail's distinct signals."""
    author = header_text(headers.get("from", [""])[0])
    if len(author) > _HEADER_CHARS:  # the address comes last
        author = f"{author[: _HEADER_CHARS // 2]} {author[-_HEADER_CHARS // 2 :]}"
    sender = _sender(author)
    body = body if len(body) <= 2 * _TEXT_CHARS else _both_ends(body)
    clickable = [link for link in links if link[1] is not None][:_MOST_LINKS]
    if not clickable and "://" in body:
        clickable = [(each, "") for each in LINK_IN_TEXT.findall(body)[:_MOST_LINKS]]
    mail = _Mail(
        headers, subject[:_HEADER_CHARS].lower(), body.lower(), clickable, parts, sender.host
    )
    signals = ["mail", *sender.signals]
    for find in _mentions, _authentication, _replies, _recipients, _links, _attachments:
        signals += find(mail)
    signals += _topic(mail, signals)
    return list(dict.fromkeys(signals))


def _both_ends(body: str) -> str:
    return f"{body[:_TEXT_CHARS]}\n{body[-_TEXT_CHARS:]}"


def authentication_results(headers: Headers) -> set[tuple[str, str]]:
    """Return each check that the receiving server made, with its outcome: `("spf", "pass")`."""
    reports = [report.lower() for report in headers.get("authentication-results", ())]
    # The topmost is the receiving server's, which may write one header for each check.
    server = reports[0].partition(";")[0] if reports else ""
    ours = [report for report in reports if report.partition(";")[0] == server]
    text = "\n;".join(ours)
    results = _RESULT.findall(_ASIDE.sub(" ", text[:_REPORT_CHARS]) + text[_REPORT_CHARS:])
    # A mail has one DMARC result. A later one is the sender's, under the server's name.
    dmarc = [each for each in results if each[0] == "dmarc"]
    return {each for each in results if each[0] != "dmarc"} | set(dmarc[:1])


def signing_domains(headers: Headers) -> set[str]:
    """Return the domains in whose name a mail claims to be signed."""
    signatures = headers.get("dkim-signature", ())
    return {domain.lower() for each in signatures for domain in _SIGNING_DOMAIN.findall(each)}


@lru_cache(1 << 12)
def _sender(header: str) -> _Sender:
    # An address in a comment or in quotes counts only if there is no other.
    bare = _ASIDE.sub(_blanked, header) if header.count("@") > 1 else header
    addresses = list(_ADDRESS.finditer(bare)) or list(_ADDRESS.finditer(header))
    name = header[: addresses[-1].start()] if addresses else header
    name = name.strip(" \t<\"'") or (header[addresses[-1].end() :].strip(" >()") if header else "")
    if not addresses or "." not in addresses[-1][2].strip("."):
        return _Sender(None, ("no-sender", *_claim(name, "")))
    login, domain = (part.lower().strip(".") for part in addresses[-1].groups())
    host = describe_host(domain)
    return _Sender(host, (*_address(login, domain, host), *_name(name, login, domain, host)))


def _blanked(aside: re.Match[str]) -> str:
    """Keep the length, and keep a quoted login a login."""
    return ("_" if aside.string.startswith("@", aside.end()) else " ") * len(aside[0])


def _address(login: str, domain: str, host: Host) -> Iterator[str]:
    if host.is_free_mail and domain == host.domain:
        yield "free-mail"
    else:
        yield from (f"sender-{trait}" for trait in host.traits)
    if any(map(looks_random, brands.words_of(f"{login} {domain.removesuffix(host.domain)}"))):
        yield "random-address"


def _name(name: str, login: str, domain: str, host: Host) -> Iterator[str]:
    is_free = host.is_free_mail and domain == host.domain
    if _DECORATION.search(name):
        yield "name-decorated"
    shown = [each for each in _DOTTED.findall(name.lower()) if has_familiar_ending(each)]
    if shown and all(describe_host(each).name != host.name for each in shown):
        yield "name-is-other-address"
    words = brands.words_of(name)
    if is_free and (not brands.ROLE_WORDS.isdisjoint(words) or _KOREAN_ROLE.search(name)):
        yield "free-mail-as-organisation"
    owner = "" if is_free else host.brand
    if claim := list(_claim(name, owner)):
        yield from () if host.traits == ("official",) else claim
    elif not is_free and (_shares_a_word(words, host.name) or (owner and brands.claimed_by(name))):
        yield "name-in-domain"
    elif words and not _shares_a_word(words, login) and not _shares_a_word(words, domain):
        yield "name-not-in-address"


def _claim(name: str, owner: str) -> Iterator[str]:
    if (claimed := brands.claimed_by(name)) and claimed != owner:
        yield f"brand-in-name={claimed}"


def _shares_a_word(words: list[str], part: str) -> bool:
    letters = part.replace("-", "")
    if len(letters) > 1 and (letters in words or "".join(w[0] for w in words).startswith(letters)):
        return True
    return (len(letters) > 3 and letters in "".join(words) and letters not in _COMMON_WORDS) or any(
        len(word) > 2 and word in letters and word not in _COMMON_WORDS for word in words
    )


def _mentions(mail: _Mail) -> Iterator[str]:
    sender = mail.sender
    if sender and not sender.is_free_mail and len(sender.name) > 2 and sender.name in mail.body:
        yield "domain-in-text"
    is_trusted = sender and sender.is_trusted and not sender.is_free_mail
    if not is_trusted and (named := brands.named_in(mail.subject)):
        yield f"brand-in-subject={named[0]}"


def _authentication(mail: _Mail) -> Iterator[str]:
    if results := authentication_results(mail.headers):
        if ("dmarc", "pass") in results:
            yield "auth-passed"
        elif any(outcome in ("fail", "softfail", "permerror") for _, outcome in results):
            yield "auth-failed"
        elif all(outcome != "pass" for _, outcome in results):
            yield "auth-missing"
    signers = sorted(signing_domains(mail.headers))[:_MANY_LINKS]
    if any(mail.is_senders(describe_host(each[:_HEADER_CHARS])) for each in signers):
        yield "signed-by-sender"


def _replies(mail: _Mail) -> Iterator[str]:
    is_list = "list-post" in mail.headers or "x-beenthere" in mail.headers
    if is_list:
        yield "discussion-list"
    elif (found := _ADDRESS.search(mail.first("reply-to"))) and found[0] not in mail.first("from"):
        host = describe_host(found[2])
        if not mail.is_senders(host):
            yield "reply-to-free-mail" if host.is_free_mail else "reply-elsewhere"
    if _REPLY.match(mail.subject):
        is_answer = "in-reply-to" in mail.headers or "references" in mail.headers
        yield "reply" if is_answer else "false-reply"
    if "list-unsubscribe-post" in mail.headers:
        yield "one-click-unsubscribe"


def _recipients(mail: _Mail) -> Iterator[str]:
    if not (found := _ADDRESS.search(mail.first("to") or mail.first("cc"))):
        yield "no-recipient"
    elif found[0] in mail.subject:
        yield "recipient-in-subject"


def _links(mail: _Mail) -> Iterator[str]:
    targets = [target for target, _ in mail.links]
    if not (hosts := list(map(describe_host, hosts_of(targets, _HOST_CHARS)))):
        return
    others = [host for host in hosts if not mail.is_senders(host)]
    if len(others) < len(hosts):
        yield "links-to-sender"
    elif not any(host.counts_clicks for host in others):
        yield "links-elsewhere"
    # A brand has more domains than any list knows.
    own = f"look-alike={mail.sender.brand}" if mail.sender and not mail.sender.is_free_mail else ""
    yield from (f"mail-link-{t}" for host in others if own not in host.traits for t in host.traits)
    if (distinct := len(set(targets))) >= _MANY_LINKS:
        yield "many-links"
    elif distinct == 1 < len(targets):
        yield "one-target"
    yield from _misleading_link(mail)


def _misleading_link(mail: _Mail) -> Iterator[str]:
    for target, text in mail.links:
        if text and "." in text and (found := _SHOWN_HOST.fullmatch(text[:_HEADER_CHARS].lower())):
            shown = describe_host(found[1].rstrip(".")[-_HEADER_CHARS:])
            for host in map(describe_host, hosts_of([target], _HOST_CHARS)):
                if not (host.name == shown.name or host.counts_clicks or mail.is_senders(host)):
                    yield f"link-misleads={shown.domain}"
                    return


def _attachments(mail: _Mail) -> Iterator[str]:
    endings = {part.filename.rpartition(".")[2].lower() for part in mail.parts if part.filename}
    if not endings.isdisjoint(_PAGES + _PROGRAMS):
        yield "attachment-risky"
    if len(mail.body.split(maxsplit=_LITTLE_TEXT)) <= _LITTLE_TEXT:
        if not endings.isdisjoint(_DOCUMENTS):
            yield "attachment-lure"
        elif mail.links:
            yield "little-text"


def _topic(mail: _Mail, signals: list[str]) -> Iterator[str]:
    """A subject that fraud favours counts only if nothing ties the sender to the mail."""
    ties = "name-in-domain", "sender-known", "sender-official", "discussion-list", "reply"
    is_tied = any(map(signals.__contains__, ties)) or (
        "domain-in-text" in signals and "links-to-sender" in signals
    )
    if mail.sender and not is_tied and (found := _TOPIC.search(mail.subject)):
        yield f"{found.lastgroup}-from-stranger"
