"""Where notifications go: a URL that takes JSON, or a service that Apprise knows.

A URL is often a secret, so no error here repeats one.
"""

import base64
import http.client
import json
import logging
import re
import urllib.request
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

import msgspec

from flagger.errors import ConfigError, FlaggerError, import_extra

_TIMEOUT_SECONDS = 10
_EXAMPLE_CHARS = 300
# Wide forms look the same, and no chat takes them for a mention, markup or a link.
_ACTIVE = "@#<>&*_~`|\\[]{}!/:%$"
_WIDE = {ord(char): ord(char) + 0xFEE0 for char in _ACTIVE}
_DOT_IN_HOST = re.compile(r"\.(?=\w)")


class Digest(msgspec.Struct):
    """Sums up what has happened since the last notification. It is the body of a POST."""

    count: int = 0
    verdicts: dict[str, int] = {}
    bursts: int = 0
    """How many of the messages were part of a burst."""
    records: list[dict[str, Any]] = []
    """These are the first few verdict records."""


class Undelivered(FlaggerError):
    """An endpoint did not take a notification."""

    def __init__(self, reason: str, seconds: float = 0) -> None:
        super().__init__(reason)
        self.seconds = seconds
        """How long it asked us to wait."""


Send = Callable[[Digest], None]


def sender(url: str) -> Send:
    """Return what sends to a URL, or raise ConfigError."""
    if url.lower().startswith(("http://", "https://")):
        return partial(_post, *_address_and_headers(url))
    apprise = import_extra("apprise", "a notify URL other than http(s)://")
    logging.getLogger("apprise").disabled = True
    if not (service := apprise.Apprise()).add(url):
        raise ConfigError("a notify URL is not http(s)://, nor one that Apprise can read")

    def send(digest: Digest) -> None:
        title, text = f"flagger: {_counts(digest)}", apprise.NotifyFormat.TEXT
        if not service.notify(body=_example(digest), title=title, body_format=text):
            raise Undelivered("the service did not take it")

    return send


def _address_and_headers(url: str) -> tuple[str, dict[str, str]]:
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or not re.fullmatch("[!-~]+", url):
            raise ValueError
    except ValueError:
        raise ConfigError("a notify URL needs a host and a valid port, in ASCII") from None
    headers = {"Content-Type": "application/json", "User-Agent": "flagger"}
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, which would seem to succeed."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _post(url: str, headers: dict[str, str], digest: Digest) -> None:
    request = urllib.request.Request(url, json.dumps(msgspec.to_builtins(digest)).encode(), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        with error:
            wait = error.headers.get("Retry-After", "")
            seconds = int(wait[:9]) if wait.isdecimal() else 0
            raise Undelivered(f"it answered {error.code}", seconds) from None
    except (OSError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise Undelivered(getattr(cause, "strerror", None) or type(cause).__name__) from None


def _counts(digest: Digest) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in digest.verdicts.items())
    return _as_text(counts) + (f" ({digest.bursts:,} in bursts)" if digest.bursts else "")


def _example(digest: Digest) -> str:
    records: list[dict[str, Any]] = digest.records or [{"text": "none kept"}]
    record = max(records, key=lambda each: "burst" in each)
    if surge := record.get("surge"):
        rates = f"{surge['per_minute']:g} a minute, and usually {surge['usual']:g}"
        return f"A surge of {rates}: {_as_text(record['text'][:_EXAMPLE_CHARS])}"
    return f"For example: {_as_text(record['text'][:_EXAMPLE_CHARS]) or '(no text)'}"


def _as_text(text: str) -> str:
    printable = "".join(char for char in " ".join(text.split()) if char.isprintable())
    return _DOT_IN_HOST.sub("\uff0e", printable.translate(_WIDE))
