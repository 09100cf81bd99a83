"""One connection to an account. It reads mail without marking it, and raises our own errors."""

import contextlib
import hashlib
import itertools
import re
import ssl
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flagger.errors import ConfigError, FlaggerError, describe, import_extra
from flagger.sources.imap.account import Account

INBOX = "INBOX"
DELETED = b"\\deleted"

_TIMEOUT_SECONDS = 25
_UIDS_AT_ONCE = 500
# With Received, a mail that is sent again is another mail, and cannot pass for a rescued one.
_NAMING_HEADERS = "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID DATE FROM SUBJECT RECEIVED)]"
_JUNK_NAMES = re.compile(
    r"junk(?: ?e-?mail| mail)?|spam|bulk(?: mail)?|스팸 ?(?:편지함|메일함)?", re.I
)
_BIN_NAMES = re.compile(r"trash|bin|deleted.*|sent.*|drafts?|휴지통|지운 ?편지함|보낸.*", re.I)
_NOT_FOR_KEEPING = {b"\\trash", b"\\sent", b"\\drafts", b"\\junk"}
_NOT_A_FOLDER = {b"\\noselect", b"\\nonexistent"}
_PASSING_REFUSAL = re.compile("UNAVAILABLE|INUSE|LIMIT|temporar|try again|too many|socket", re.I)


class LoginRefused(ConfigError):
    """The server does not accept the password or the token."""


class Mail(NamedTuple):
    """Describes one mail in a folder."""

    uid: int
    key: bytes
    """This hash of its headers stays the same when the mail moves to another folder."""
    arrived: float
    size: int
    flags: frozenset[bytes]
    """They are in lower case."""


class Folder(NamedTuple):
    """Holds what a server says of a folder as a whole."""

    validity: int
    """When this changes, the folder's mails have been given other UIDs."""
    next_uid: int
    size: int


class Connection:
    """Logs in, and then works on one folder at a time."""

    def __init__(self, account: Account) -> None:
        self._library = import_extra("imapclient", "an IMAP account")
        self._account, self._secret = account, account.secret()
        self._is_idling = False
        ca_file = account.settings.ca_file and account.config.path(account.settings.ca_file)
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise ConfigError(f"cannot read the ca_file {ca_file}: {describe(error)}") from None
        with self._errors():
            options = {"ssl": account.is_tls, "ssl_context": context, "timeout": _TIMEOUT_SECONDS}
            self._client = self._library.IMAPClient(account.host, account.port, **options)
            try:
                self._log_in(context)
            except BaseException:
                self.close()
                raise

    def _log_in(self, context: ssl.SSLContext) -> None:
        account, client = self._account, self._client
        client.normalise_times = False
        if not (account.is_tls or account.is_loopback):
            if not client.has_capability("STARTTLS"):
                raise ConfigError(f"{account.host} offers no STARTTLS, so no password was sent")
            client.starttls(context)
        try:
            if account.settings.oauth:
                client.oauth2_login(account.login, self._secret)
            elif (account.login + self._secret).isascii():
                client.login(account.login, self._secret)
            else:
                client.plain_login(account.login, self._secret)
        except self._library.exceptions.LoginError as error:
            kind = FlaggerError if _PASSING_REFUSAL.search(str(error)) else LoginRefused
            raise kind(f"the server refused the login of {account}: {self._said(error)}") from None

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"the certificate of {self._account.host} is not trusted: {error.verify_message}"
            ) from None
        except (OSError, ValueError, self._library.exceptions.IMAPClientError) as error:
            raise FlaggerError(f"{self._account}: {self._said(error)}") from None

    def _said(self, error: Exception) -> str:
        return (describe(error) or type(error).__name__).replace(self._secret, "...")[:300]

    def _call(self, command: str, *arguments: Any) -> Any:
        with self._errors():
            if self._is_idling:
                self._is_idling = False
                self._client.idle_done()
            return getattr(self._client, command)(*arguments)

    def close(self) -> None:
        """Hang up. CLOSE is never sent, since it would expunge."""
        with contextlib.suppress(Exception):
            self._client.shutdown()

    def can(self, capability: str) -> bool:
        """Tell whether the server has a capability."""
        with self._errors():
            return bool(self._client.has_capability(capability))

    def _folders(self) -> list[tuple[str, list[str], set[bytes]]]:
        """Each folder's name, the parts of that, and its flags."""
        return [
            (name, name.split(separator.decode()) if separator else [name], lowered)
            for flags, separator, name in ((f, s, str(n)) for f, s, n in self._call("list_folders"))
            if (lowered := {flag.lower() for flag in flags}).isdisjoint(_NOT_A_FOLDER)
        ]

    def junk_folder(self) -> str:
        """Return the account's Junk folder, or raise ConfigError."""
        folders, wanted = self._folders(), self._account.settings.junk
        if wanted:
            found = [name for name, _, _ in folders if name == wanted]
        else:
            found = [name for name, _, flags in folders if b"\\junk" in flags]
            shallowest = sorted(folders, key=lambda folder: len(folder[1]))
            found += [name for name, parts, _ in shallowest if _JUNK_NAMES.fullmatch(parts[-1])]
        if not found or found[0].upper() == (self._account.folder or INBOX).upper():
            names = ", ".join(name for name, _, _ in folders[:40])
            missing = f"other folder {wanted!r}" if wanted else "Junk folder"
            raise ConfigError(
                f"{self._account} has no {missing}; make one, or name it with --imap-junk. "
                f"Its folders are: {names}"
            )
        return found[0]

    def kept_folders(self) -> list[str]:
        """Return the folders in which mail is kept: none for junk, deleted or sent mail."""
        return [
            name
            for name, parts, flags in self._folders()
            if flags.isdisjoint(_NOT_FOR_KEEPING)
            and not any(_BIN_NAMES.fullmatch(p) or _JUNK_NAMES.fullmatch(p) for p in parts)
        ]

    def require(self, folder: str) -> None:
        """Raise ConfigError if there is no such folder."""
        if folder.upper() != INBOX and folder not in (names := [n for n, _, _ in self._folders()]):
            listed = ", ".join(names[:40])
            raise ConfigError(f"{self._account} has no folder {folder!r}. It has: {listed}")

    def status(self, folder: str) -> Folder:
        """Describe a folder other than the open one."""
        found = self._call("folder_status", folder, ["UIDVALIDITY", "UIDNEXT", "MESSAGES"])
        return Folder(found[b"UIDVALIDITY"], found.get(b"UIDNEXT", 0), found[b"MESSAGES"])

    def open(self, folder: str, to_change: bool = False) -> Folder:
        """Make this the folder that the methods below work on."""
        found = self._call("select_folder", folder, not to_change)
        size = found.get(b"EXISTS", 0)
        next_uid = found.get(b"UIDNEXT") or max(self.newest(size, 1), default=0) + 1
        return Folder(found[b"UIDVALIDITY"], next_uid, size)

    def newest(self, size: int, count: int) -> list[int]:
        """Return the last UIDs of a folder that holds `size` mails."""
        return sorted(self._call("search", f"{max(size - count, 0) + 1}:*")) if size else []

    def uids_from(self, first: int, *criteria: str) -> list[int]:
        """Return the UIDs from this one on."""
        # The range `n:*` holds the last mail even if its UID is below n.
        found = self._call("search", ["UID", f"{first}:*", *criteria])
        return sorted(uid for uid in found if uid >= first)

    def _fetch(self, uids: Sequence[int], *items: str) -> Iterator[tuple[int, dict[bytes, Any]]]:
        for some in itertools.batched(uids, _UIDS_AT_ONCE, strict=False):
            yield from sorted(self._call("fetch", list(some), list(items)).items())

    def remaining(self, uids: Sequence[int]) -> set[int]:
        """Return those of these mails that are still here, and not marked as deleted."""
        return {uid for uid, found in self._fetch(uids, "FLAGS") if DELETED not in _flags(found)}

    def describe(self, uids: Sequence[int]) -> list[Mail]:
        """Describe those of these mails that are still here."""
        return [
            Mail(
                uid,
                hashlib.blake2b(b"".join(_content(found).split()), digest_size=16).digest(),
                found[b"INTERNALDATE"].timestamp() if found.get(b"INTERNALDATE") else 0.0,
                found.get(b"RFC822.SIZE", 0),
                _flags(found),
            )
            for uid, found in self._fetch(
                uids, "FLAGS", "INTERNALDATE", "RFC822.SIZE", _NAMING_HEADERS
            )
        ]

    def read(self, uids: Sequence[int], most_bytes: int | None = None) -> dict[int, bytes]:
        """Return these mails, or the start of each."""
        item = "BODY.PEEK[]" + (f"<0.{most_bytes}>" if most_bytes else "")
        return {uid: _content(found) for uid, found in self._fetch(uids, item)}

    def move(self, uids: Sequence[int], target: str) -> None:
        """Move mails, with their flags. Without MOVE, a crash may leave them in both folders."""
        if self.can("MOVE"):
            self._call("move", uids, target)
        else:
            self._call("copy", uids, target)
            self.remove_copied(uids)

    def remove_copied(self, uids: Sequence[int]) -> None:
        """Finish a move by removing the originals."""
        self._call("delete_messages", uids, True)
        if self.can("UIDPLUS"):
            self._call("uid_expunge", uids)
        elif set(self.uids_from(1, "DELETED")) <= set(uids):
            # A plain EXPUNGE would also destroy what the owner has only marked.
            self._call("expunge")

    def has_news(self) -> bool:
        """Start idling if need be, and tell whether the open folder has changed. It never waits."""
        with self._errors():
            if not self._is_idling:
                self._client.idle()
                self._is_idling = True
            return any(response[0] != b"OK" for response in self._client.idle_check(0))

    def descriptor(self) -> int:
        """Return what to wait on for news."""
        return int(self._client.socket().fileno())


def _flags(found: dict[bytes, Any]) -> frozenset[bytes]:
    return frozenset(f.lower() for f in found.get(b"FLAGS", ()) if isinstance(f, bytes))


def _content(found: dict[bytes, Any]) -> bytes:
    return next((value for name, value in found.items() if name.startswith(b"BODY[")), b"") or b""
