"""Copies IMAP folders into the state folder, where training reads them like any other source.

So the nightly retrain needs no network, and keeps its examples when a provider empties Junk.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from compression import zstd
from pathlib import Path
from urllib.parse import quote

from flagger import disk
from flagger.message import CLEAN, SPAM
from flagger.sources.imap.account import Account
from flagger.sources.imap.connection import DELETED, INBOX, Connection
from flagger.sources.imap.ledger import Ledger

MOST_MAILS, MOST_BYTES = 10_000, 256 << 10
_MAILS_AT_ONCE = 200


def download(
    account: Account, label: str | None, say: Callable[[str], None]
) -> Iterator[tuple[str, Path]]:
    """Yield each label with its copy. With no label, the inbox is clean and Junk is spam."""
    with contextlib.closing(Ledger(account.state, is_copy=True)) as ledger:
        junked = ledger.junked_keys()  # flagger's own verdicts are no labels
    with contextlib.closing(Connection(account)) as connection:
        if label:
            folders = {label: account.folder or INBOX}
        else:
            folders = {CLEAN: account.folder or INBOX, SPAM: connection.junk_folder()}
        for each, name in folders.items():
            connection.require(name)
            target = account.state / "mail" / quote(name, safe="").replace(".", "%2E")
            count = _copy(connection, name, target, junked)
            say(f"Copied {count:,} mails of {name} to {target}.")
            yield each, target


def _copy(connection: Connection, name: str, target: Path, left_out: set[bytes]) -> int:
    mails = connection.describe(connection.newest(connection.open(name).size, MOST_MAILS))
    wanted = {
        f"{mail.key.hex()}.eml": mail.uid
        for mail in mails
        if mail.key not in left_out and DELETED not in mail.flags
    }
    disk.make_folder(target)
    present = {path.name for path in target.iterdir()}
    missing = {uid: file for file, uid in wanted.items() if file not in present}
    for uids in itertools.batched(missing, _MAILS_AT_ONCE, strict=False):
        for uid, raw in connection.read(uids, MOST_BYTES).items():
            with open(target / ".next", "wb", opener=disk.private_opener) as file:
                file.write(zstd.compress(raw))
            (target / ".next").rename(target / missing[uid])
    for stale in present - wanted.keys():
        (target / stale).unlink(missing_ok=True)
    return len(wanted)
