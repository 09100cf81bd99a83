"""Lends an account's new mail. It reconnects by itself, ever more slowly while that fails."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from flagger.decode import limits
from flagger.decode.batch import Decoded
from flagger.decode.files import read_bytes
from flagger.errors import FlaggerError, Unreadable
from flagger.judge.judge import Judge
from flagger.message import Message
from flagger.sources.imap.account import Account
from flagger.sources.imap.connection import Connection, LoginRefused, Mail
from flagger.sources.imap.ledger import Ledger
from flagger.sources.imap.mailbox import Mailbox
from flagger.sources.source import BLAME, CRASHES_TO_BLAME, IDLE_SECONDS, Loan, Source
from flagger.state import store

log = structlog.get_logger()

# IDLE tells only of the inbox, so Junk is looked at this often. That renews the IDLE too.
_LOOK_SECONDS, _POLL_SECONDS = 30, 5
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_PAUSE_AFTER_REFUSAL = 900.0  # providers lock an account after a few


class MailLoan(Loan):
    """Holds some mails of an inbox."""

    def __init__(
        self,
        account: Account,
        mails: Sequence[Mail],
        contents: Sequence[bytes | Unreadable],
        settle: Callable[[Sequence[Mail], Sequence[Mail]], None],
    ) -> None:
        super().__init__(str(account))
        self.mails, self.user, self._contents = mails, account.user, contents
        self.settle = settle
        """Takes the mails to keep and those to move to Junk."""

    def decode(self) -> Decoded:
        messages = [
            read_bytes(each) if isinstance(each, bytes) else each for each in self._contents
        ]
        return Decoded.of(messages, [self.user] * len(messages))

    def place(self, row: int) -> str:
        return f"{self.name}, UID {self.mails[row].uid}"


class ImapSource(Source):
    """In a dry run it changes nothing, on the server or here."""

    name = "imap"

    def __init__(self, account: Account, is_dry_run: bool) -> None:
        super().__init__()
        self._account, self._is_dry_run = account, is_dry_run
        self._ledger: Ledger | None = None
        self._mailbox: Mailbox | None = None
        self._look_at = self._connect_at = self._pause = 0.0
        self._failure = FlaggerError()
        self._has_taught = self._has_lent = False

    def __str__(self) -> str:
        return str(self._account)

    def open(self) -> None:
        self._connected()

    def _connected(self) -> tuple[Mailbox, Ledger]:
        ledger = self._ledger = self._ledger or Ledger(self._account.state, self._is_dry_run)
        if self._mailbox:
            return self._mailbox, ledger
        if time.monotonic() < self._connect_at:
            raise self._failure.with_traceback(None)
        connection, pause = None, self._pause
        self._pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._failure = FlaggerError(f"{self._account}: waiting to connect again")
        try:
            connection = Connection(self._account)
            self._mailbox = Mailbox(
                self._account, connection, ledger, self._teach, self._is_dry_run
            )
        except FlaggerError as error:
            self._failure = error
            pause = _PAUSE_AFTER_REFUSAL if isinstance(error, LoginRefused) else self._pause
            if connection:
                connection.close()
            raise
        finally:
            self._connect_at = time.monotonic() + pause
        self._look_at = 0
        return self._mailbox, ledger

    def _teach(self, label: str, contents: Sequence[bytes]) -> None:
        messages = [read_bytes(raw, keep_raw=True) for raw in contents]
        if readable := [each for each in messages if isinstance(each, Message)]:
            user, self._has_taught = self._account.user, True
            if not self._is_dry_run:
                store.learn(self._account.config.examples, label, readable, user)
            log.info("would learn" if self._is_dry_run else "learned", label=label, user=user)

    def lend(self, judge: Judge) -> Loan | None:
        if self.is_stopping:
            return None
        mailbox, ledger = self._connected()
        if time.monotonic() < self._look_at:
            return None
        if not mailbox.look():
            can_idle = mailbox.connection.can("IDLE")
            self._look_at = time.monotonic() + (_LOOK_SECONDS if can_idle else _POLL_SECONDS)
            self._pause = 0
            return None
        if self._has_taught:
            # The next turn has a judge that knows of it.
            self._has_taught = False
            return Loan(self.name)
        return self._next_loan(mailbox, ledger)

    def _next_loan(self, mailbox: Mailbox, ledger: Ledger) -> Loan:
        """What was in hand at a crash is lent one by one, so that a deadly mail fails alone."""
        crashes, suspects_end = ledger.number("crashes") or 0, ledger.number("suspects_end") or 0
        is_careful = (ledger.number("inbox_next") or 0) <= suspects_end
        mails, last_uid = mailbox.next_mails(1) if is_careful else mailbox.next_mails()
        if not last_uid:
            return Loan(self.name)
        found: dict[int, bytes | Unreadable] = {}
        for mail in mails:
            if crashes > CRASHES_TO_BLAME:
                found[mail.uid] = Unreadable(BLAME)
            elif mail.size > limits.MESSAGE_BYTES:
                found[mail.uid] = limits.past_limit(limits.MESSAGE_BYTES, "message bytes")
        found |= mailbox.read([mail for mail in mails if mail.uid not in found])
        mails = [mail for mail in mails if mail.uid in found]
        ledger.save(crashes=crashes + 1, suspects_end=suspects_end if is_careful else last_uid)
        self._has_lent = True
        settle = partial(mailbox.settle, last_uid=last_uid)
        return MailLoan(self._account, mails, [found[mail.uid] for mail in mails], settle)

    def commit(self, loan: Loan) -> None:
        if isinstance(loan, MailLoan) and self._is_dry_run:
            loan.settle(loan.mails, [])
        self._has_lent = False

    def release(self) -> None:
        if self._mailbox:
            self._mailbox.connection.close()
        self._mailbox, had_lent, self._has_lent = None, self._has_lent, False
        if had_lent and self._ledger:
            with contextlib.suppress(FlaggerError):
                self._ledger.save(crashes=0)

    def wait(self) -> None:
        connection = self._connected()[0].connection
        if not connection.can("IDLE"):
            self.wakeup.wait(min(IDLE_SECONDS, self._look_at - time.monotonic()))
            return
        if not connection.has_news():
            self.wakeup.wait(IDLE_SECONDS, connection.descriptor())
            if not connection.has_news():
                return
        self._look_at = 0

    def is_drained(self) -> bool:
        return True

    def close(self) -> None:
        self.release()
        if self._ledger:
            self._ledger.close()
