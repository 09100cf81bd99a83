"""Signals: facts about who sent a message and where it links, which its words cannot show.

A signal is a name, with a detail after `=` that only explanations use. A message's signals are one
line of its fields, and models weigh them like any other feature. Model files hold the names.
"""

from collections.abc import Iterable

from flagger.message import SIGNALS_TAG

# What a trait of a host says, after "links to" or "sent from".
_TRAITS = {
    "address": "a bare IP address",
    "chat": "an invitation to a private chat",
    "shortener": "a link shortener",
    "official": "a government, school or bank domain",
    "known": "a well-known domain",
    "unknown": "a domain that is not well known",
    "free-hosting": "a free hosting service",
    "risky-ending": "a domain with an ending that fraud favours",
    "rare-ending": "a domain with a rare ending",
    "look-alike": "a domain that imitates {}",
    "international": "a domain with non-Latin letters",
    "random": "a random-looking domain",
    "lure-word": "a domain with a word such as secure or verify",
    "compound": "a domain with hyphens or digits",
}
_SENTENCES = {
    **{f"{kind}link-{n}": f"links to {s}" for n, s in _TRAITS.items() for kind in ("", "mail-")},
    **{f"sender-{name}": f"sent from {sentence}" for name, sentence in _TRAITS.items()},
    "link-not-the-brands": "names {}, but links to another domain",
    "link-named": "links to a domain whose name is in the text",
    "mail": "is a mail",
    "no-sender": "has no proper sender's address",
    "free-mail": "sent from a free mail account",
    "free-mail-as-organisation": "signs as an organisation, but is sent from a free mail account",
    "random-address": "the sender's address looks random",
    "name-in-domain": "the sender's name matches its domain",
    "name-not-in-address": "the sender's name is nowhere in its address",
    "name-is-other-address": "the sender's name shows another address or domain",
    "name-decorated": "the sender's name has symbols or styled letters",
    "brand-in-name": "says {}, sent from another domain",
    "brand-in-subject": "the subject names {}, sent from another domain",
    "domain-in-text": "the text names the sender's domain",
    "auth-failed": "failed the receiving server's SPF, DKIM or DMARC check",
    "auth-passed": "passed the receiving server's DMARC check",
    "auth-missing": "the receiving server found nothing that vouches for the sender",
    "signed-by-sender": "has a DKIM signature in the name of the sender's domain",
    "reply-elsewhere": "replies go to another domain",
    "reply-to-free-mail": "replies go to another, free mail account",
    "reply": "answers an earlier mail",
    "false-reply": "has Re: in its subject, but answers no mail",
    "discussion-list": "came through a discussion list",
    "one-click-unsubscribe": "offers one-click unsubscribing",
    "no-recipient": "names no recipient",
    "recipient-in-subject": "the recipient's address is in the subject",
    "links-to-sender": "links to the sender's own domain",
    "links-elsewhere": "links only to other domains than the sender's",
    "many-links": "has eight or more different links",
    "one-target": "all its links lead to one place",
    "link-misleads": "a link shows {} but leads elsewhere",
    "parcel-from-stranger": "is about a parcel, but neither from nor linking to a matching domain",
    "account-from-stranger": "is about an account or payment, from a domain that does not match",
    "prize-from-stranger": "offers a prize, from a domain that does not match",
    "little-text": "has hardly any text beside its links or pictures",
    "attachment-lure": "has hardly any text beside an attached page or document",
    "attachment-risky": "has an attached program, disk image or web page",
}
_USUAL_DETAILS = {"link-misleads": "one address"}


def signal_line(signals: Iterable[str]) -> str:
    """Return the line of a message's fields that holds these signals."""
    return chr(SIGNALS_TAG) + "\t".join(signals)


def signal_details(fields: bytes) -> dict[str, str]:
    """Return the signals in a message's fields, each with its detail or ""."""
    if not fields or fields[0] != SIGNALS_TAG:
        return {}
    signals = fields[1:].partition(b"\n")[0].decode(errors="replace").split("\t")
    return {name: detail for name, _, detail in (each.partition("=") for each in signals)}


def in_plain_words(name: str, detail: str = "") -> str:
    """Say what a signal means."""
    detail = detail or _USUAL_DETAILS.get(name, "a well-known brand")
    return _SENTENCES.get(name, name).format(detail)
