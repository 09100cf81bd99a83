"""Who a mail is from, as far as its headers tell. Nothing is looked up or verified here."""

import re
from collections.abc import Iterable

from flagger.message import Message, field_of, names_of

_ADDRESS = re.compile(r'(?<![^\s<>"(),;:])[^\s<>"(),;:@]++@[^\s<>"(),;:]+')
_SIGNING_DOMAIN = re.compile(r"(?:^|;)\s*+d\s*+=\s*+([^;\s]+)")
_RESULT = re.compile(r"(?:^|;)\s*+(dkim|spf|dmarc)\s*+=\s*+(\w+)")
_NO_FAILURES = "pass", "bestguesspass", "none"
_RECIPIENT_HEADERS = "to", "cc", "delivered-to", "x-original-to"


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
    reports = [report.lower() for report in headers.get("authentication-results", ())]
    # The topmost is the receiving server's, which may write one header for each check.
    ours = [r for r in reports if r.partition(";")[0] == reports[0].partition(";")[0]]
    results = {result for report in ours for result in _RESULT.findall(report)}
    if ("dkim", "none") in results and "dkim-signature" in headers:
        return True  # a signature too broken to be checked
    return any(outcome not in _NO_FAILURES for _, outcome in results - {("spf", "neutral")})


def sender_of(message: Message, user: str) -> str | None:
    """Return the author with the envelope and signing domains, which a rescue vouches for.

    Return None where there is only From to go by, or a reason to doubt it.
    """
    headers = message.origin.headers
    envelope = _domains(headers.get("return-path", ())[:1])
    signatures = headers.get("dkim-signature", ())
    signers = sorted({d.lower() for each in signatures for d in _SIGNING_DOMAIN.findall(each)})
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
