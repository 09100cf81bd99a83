"""Who may ask what."""

import contextlib
import enum
import hmac
import re
import socket
from base64 import b64decode
from urllib.parse import urlsplit

from aiohttp import web

from flagger.errors import Refusal
from flagger.servers.addresses import is_local
from flagger.servers.batcher import Daemon
from flagger.state.token import read_token

_LOOPBACK_NAME = re.compile(r"localhost|127(?:\.\d{1,3}){3}|\[::1\]")
_PORT = re.compile(r":\d*$")


class Needs(enum.Enum):
    NOTHING = "Open to all."
    LOCALITY = "Needs the token, unless on loopback or a Unix socket."
    TOKEN = "Needs the token."


class Access:
    def __init__(self, daemon: Daemon, listener: socket.socket) -> None:
        self._daemon = daemon
        self._token = read_token(daemon.config.token).encode()
        self._is_local = is_local(listener)
        self._is_unix = listener.family == socket.AF_UNIX

    def admit(self, request: web.BaseRequest, needs: Needs) -> None:
        if needs is Needs.NOTHING:
            return
        is_local = self._is_local and self._is_named_locally(request)
        if _is_from_another_site(request):
            raise Refusal(403, "other web sites may not use flagger")
        if (needs is Needs.TOKEN or not is_local) and not self._has_token(request):
            raise Refusal(401, "send `Authorization: Bearer TOKEN`; `flagger token` prints it")

    def _is_named_locally(self, request: web.BaseRequest) -> bool:
        """False behind a proxy. A strange name may be a site that points its DNS at loopback."""
        host = _PORT.sub("", request.headers.get("Host", "localhost").lower())
        if host in map(str.lower, self._daemon.config.settings.http_hosts):
            return False
        if self._is_unix or _LOOPBACK_NAME.fullmatch(host):
            return True
        raise Refusal(403, "the Host is neither localhost nor among the config's http_hosts")

    def _has_token(self, request: web.BaseRequest) -> bool:
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        shown = credentials.strip().encode(errors="replace")
        if scheme.lower() == "basic":  # the only way for a browser to open the page from afar
            with contextlib.suppress(ValueError):
                shown = b64decode(shown).partition(b":")[2]
        return hmac.compare_digest(shown, self._token)


def _is_from_another_site(request: web.BaseRequest) -> bool:
    headers = request.headers
    if request.method == "GET" and request.path == "/":
        return False  # a link may lead to the page, which holds no data and cannot be framed
    if "Sec-Fetch-Site" in headers:
        return headers["Sec-Fetch-Site"] not in ("same-origin", "none")
    try:
        return "Origin" in headers and urlsplit(headers["Origin"]).netloc != headers.get("Host")
    except ValueError:
        return True
