"""Where a link really leads: past the wrappers of mail gateways, and in one spelling."""

import contextlib
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from flagger.decode import limits

# As browsers read it: a backslash is a slash, and the host comes after the last @.
_HOST = re.compile(
    r"[\0- ]*+(?:https?:[/\\]*+|[/\\]{2,}+)(?:[^/\\?#]*@)?([^/\\?#:\s]++)(?::\d*+)?", re.IGNORECASE
)
_GOOGLE = r"(?:www\.)?google\.(?:com|ca|de|es|fr|it|nl|co\.(?:in|jp|kr|uk)|com\.(?:au|br))"
_PROOFPOINT = r"urldefense\.(?:com|us|proofpoint\.com)"
# Each wrapper's whole host, its path, and the query parameter that holds the link. Without one,
# the link is the path's group.
_WRAPPERS = (
    (r"(?:[\w-]++\.)?safelinks\.protection\.(?:outlook\.com|office365\.us)", r"/[\w/-]*+", "url"),
    (_GOOGLE, "/url", "q|url"),
    (_GOOGLE, "/amp/(?:s/)?(.+)", ""),
    (_PROOFPOINT, "/v[12]/url", "u"),
    (_PROOFPOINT, "/v3/__(.+?)__;", ""),
    (r"linkprotect\.cudasvc\.com", "/url", "a"),
    (r"secure-web\.cisco\.com", "/[^/]++/(http.+)", ""),
    (r"[\w-]++\.check\.trendmicro\.com", "/wis/clicktime/v1/query", "url"),
    (r"lm?\.facebook\.com", r"/l\.php", "u"),
    (r"(?:www\.)?youtube\.com", "/redirect", "q"),
)
_WRAPPER_HOST = re.compile("|".join(dict.fromkeys(host for host, _, _ in _WRAPPERS)), re.I | re.A)
_REWRITTEN_IN_TEXT = re.compile(
    rf"https?://(?ai:(?:{_WRAPPER_HOST.pattern})[:/]|(?:[\w-]++\.){{0,8}}?xn--)[^\s<>\"]*+"
)
# Most texts have none of these, and are searched far sooner for them than for the pattern.
_SIGNS = "%2F", "%2f", "=http", "/amp/", "urldefense", "xn--", "XN--"
_PUNYCODE_LABEL = re.compile(r"(?<![\w-])xn--([a-z\d-]{1,59}+)(?![\w-])", re.IGNORECASE)
_MOST_WRAPPERS = 5
_HOST_CHARS = 253

Link = tuple[str, str | None]
"""Where a link points, as it is written, and the text that is shown for it. A picture has None."""
LINK_IN_TEXT = re.compile(r'https?://[^\s<>"]++')


def unwrapped(link: str) -> str:
    """Return the link inside any wrappers. Only a wrapper's own host is believed."""
    for _ in range(_MOST_WRAPPERS):
        found = _HOST.match(link)
        if not (found and _WRAPPER_HOST.fullmatch(found[1])):
            break
        if not _HOST.match(inner := _inside(found[1].lower(), link[found.end() :])):
            break
        link = inner
    return link


def hosts_of(links: Iterable[str], most_chars: int) -> list[str]:
    """Return the first distinct hosts that links lead to, in lower-case ASCII.

    In Unicode, a look-alike of a good host would be folded into that host's name.
    """
    hosts: dict[str, str] = {}
    for link in dict.fromkeys(links):
        found = _HOST.match(link := link.replace("\n", "").replace("\r", "").replace("\t", ""))
        if found and _is_wrapper(found[1][: _HOST_CHARS + 1]):
            found = _HOST.match(unwrapped(link))
        if found and found[1] not in hosts:
            host = hosts[found[1]] = _in_ascii(found[1][: 3 * _HOST_CHARS])
            if (most_chars := most_chars - len(host) - 1) < 0:
                break
    return list(dict.fromkeys(hosts.values()))


_is_wrapper = lru_cache(1 << 12)(_WRAPPER_HOST.fullmatch)


@lru_cache(1 << 12)
def _in_ascii(written: str) -> str:
    host = unquote(written).lower()[:_HOST_CHARS]
    if not host.isascii():
        with contextlib.suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host.rstrip(".")


def with_real_links(text: str) -> str:
    """Return a text with its links unwrapped, and their hosts spelt as a reader would type them."""
    if not any(map(text.__contains__, _SIGNS)):
        return text
    labels = limits.PUNYCODE_LABELS

    def real(found: re.Match[str]) -> str:
        nonlocal labels
        link = unwrapped(found[0])
        if labels <= 0 or not (host := _HOST.match(link)):
            return link
        name, count = _PUNYCODE_LABEL.subn(_unicode_label, host[1], labels)
        labels -= count
        return link[: host.start(1)] + name + link[host.end(1) :]

    return _REWRITTEN_IN_TEXT.sub(real, text)


def _unicode_label(found: re.Match[str]) -> str:
    with contextlib.suppress(UnicodeError):
        if not (label := found[1].lower().encode().decode("punycode")).isascii():
            return label
    return found[0]


def _inside(host: str, rest: str) -> str:
    for wrapper_host, path, parameter in _COMPILED:
        if not (wrapper_host.fullmatch(host) and (found := path.match(rest))):
            continue
        if parameter is None:
            link = unquote(found[1])
            return link if "://" in link[:8] or "/amp/" not in rest[:5] else f"https://{link}"
        # With two, there is no knowing which one the wrapper follows.
        if len(values := set(parameter.findall(rest.partition("#")[0], found.end()))) == 1:
            link = values.pop()
            if rest.startswith("/v2/"):  # Proofpoint's own escapes
                link = link.replace("-", "%").replace("_", "/")
            return unquote(link)
    return ""


_COMPILED = [
    (
        re.compile(host),
        re.compile(path + r"(?=\?)" * bool(name)),
        re.compile(rf"[?&](?:{name})=([^&]++)") if name else None,
    )
    for host, path, name in _WRAPPERS
]
