"""Follows an inbox and its Junk folder, and tells new mail from mail that was moved.

IMAP does not report moves. A mail that turns up in one folder was moved there if a mail with the
same key has left the other. flagger notes its own moves before it makes them, so all others are
the owner's.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence

from flagger.decode import limits
from flagger.errors import FlaggerError
from flagger.message import CLEAN, SPAM
from flagger.sources.imap.account import Account
from flagger.sources.imap.connection import DELETED, INBOX, Connection, Folder, Mail
from flagger.sources.imap.ledger import Fate, Ledger, Seen, Side

_REMEMBERED_AT_FIRST = 5000
_BATCH_MAILS, _BATCH_BYTES = 200, 16 * limits.MIB
_CLOCK_SLACK_SECONDS = 300
# A client without MOVE takes a moment between its copy and its delete, and so may a killed flagger.
_SETTLE_SECONDS = 1.5
_MOST_OTHER_FOLDERS, _LOOKED_AT_IN_EACH = 50, 50
_NOT_JUNK = {b"$notjunk", b"notjunk", b"nonjunk"}


class Mailbox:
    """Works on one connection. After an error, make another on the same ledger."""

    def __init__(
        self,
        account: Account,
        connection: Connection,
        ledger: Ledger,
        teach: Callable[[str, Sequence[bytes]], None],
        is_dry_run: bool,
    ) -> None:
        self.connection, self._ledger, self._teach = connection, ledger, teach
        self._is_dry_run = is_dry_run
        self._names = {Side.INBOX: account.folder or INBOX, Side.JUNK: connection.junk_folder()}
        self._opened: Side | None = None
        self._validity: dict[Side, int] = {}
        self._junk: Folder | None = None
        self._waiting: deque[int] = deque()
        connection.require(self._names[Side.INBOX])
        if ledger.number("since") is None:
            self._remember_what_is_there()
        if account.settings.backlog and ledger.number("since"):
            ledger.save(since=0, inbox_next=1)
        if ledger.under_way():
            time.sleep(_SETTLE_SECONDS * (not connection.can("MOVE")))

    def _remember_what_is_there(self) -> None:
        since, seen, numbers = int(time.time()) - _CLOCK_SLACK_SECONDS, [], dict[str, int]()
        for side, name in self._names.items():
            folder = self.connection.open(name)
            uids = self.connection.newest(folder.size, _REMEMBERED_AT_FIRST)
            mails = self.connection.describe([uid for uid in uids if uid < folder.next_uid])
            seen += [_seen(side, mail, Fate.FOUND) for mail in mails]
            numbers |= {f"{side}_validity": folder.validity, f"{side}_next": folder.next_uid}
        self._ledger.save(seen, (), since=since, **numbers)

    def _open(self, side: Side) -> Folder:
        to_change = side == Side.INBOX and not self._is_dry_run
        folder, self._opened = self.connection.open(self._names[side], to_change), side
        if folder.validity != self._ledger.number(f"{side}_validity"):
            # With a backlog under way, all of it is gone through again. Judged mail is passed over.
            count = _REMEMBERED_AT_FIRST if self._ledger.number("since") else folder.size
            first = min(self.connection.newest(folder.size, count), default=folder.next_uid)
            self._ledger.renumber(side, folder.validity, first)
        if self._validity.setdefault(side, folder.validity) != folder.validity:
            raise FlaggerError(f"the server has renumbered {self._names[side]}")
        return folder

    def _use(self, side: Side) -> None:
        if self._opened != side:
            self._open(side)

    def look(self) -> bool:
        """Follow Junk, and tell whether the inbox has mail to go through. The inbox stays open."""
        if self._waiting:
            return True
        self._use(Side.INBOX)
        if (junk := self.connection.status(self._names[Side.JUNK])) != self._junk:
            self._follow_junk()
            self._junk = junk
        self._finish_moves()
        # Opening comes last, so that whatever arrives after it is reported to the next IDLE.
        folder, first = self._open(Side.INBOX), self._ledger.number("inbox_next") or 1
        if folder.next_uid <= first:
            return False
        self._waiting += self.connection.uids_from(first)
        if not self._waiting:
            self._ledger.save(inbox_next=folder.next_uid)
        return True

    def _follow_junk(self) -> None:
        self._open(Side.JUNK)
        uids = self.connection.uids_from(self._ledger.number("junk_next") or 1)
        for start in range(0, len(uids), _BATCH_MAILS):
            self._use(Side.JUNK)
            self._note_junk(
                self.connection.describe(some := uids[start : start + _BATCH_MAILS]), some[-1]
            )
        self._use(Side.JUNK)
        if known := self._ledger.on_side(Side.JUNK):
            here = set(self.connection.uids_from(min(s.uid or 1 for s in known), "UNDELETED"))
            if left := [seen for seen in known if seen.uid not in here]:
                self._follow_out_of_junk(left)

    def _note_junk(self, mails: list[Mail], last_uid: int) -> None:
        earlier = {mail.uid: self._ledger.with_key(mail.key) for mail in mails}
        in_inbox = self._remaining(Side.INBOX, [s for each in earlier.values() for s in each])
        seen, dropped, junked = list[Seen](), list[Seen](), list[Mail]()
        for mail in mails:
            before = [each for each in earlier[mail.uid] if each not in dropped]
            fate, from_inbox = Fate.FOUND, [s for s in before if s.side == Side.INBOX]
            # Junk may hold a copy by now, and the inbox still the original.
            copies = [s for s in from_inbox if s.uid not in in_inbox or s.arrived == mail.arrived]
            if ours := [s for s in from_inbox if s.fate in (Fate.MOVING, Fate.JUNKED)]:
                fate, dropped = Fate.JUNKED, [*dropped, ours[0]]
                seen += [ours[0]._replace(fate=Fate.COPIED)] * (ours[0].fate == Fate.MOVING)
            elif same := [s for s in before if s.side == Side.JUNK and s.uid is None]:
                fate, dropped = same[0].fate, [*dropped, same[0]]
            elif owners := [s for s in copies if s.fate != Fate.COPIED]:
                fate, dropped, junked = Fate.KEPT, [*dropped, owners[0]], [*junked, mail]
            seen.append(_seen(Side.JUNK, mail, fate))
        self._learn(SPAM, Side.JUNK, junked)
        self._ledger.save(seen, dropped, junk_next=last_uid + 1)

    def _follow_out_of_junk(self, left: list[Seen]) -> None:
        """Look in the other folders for mail that has left Junk. Deleting it teaches nothing."""
        wanted, self._opened = {seen.key: seen for seen in left}, None
        rescued = []
        others = [n for n in self.connection.kept_folders() if n not in self._names.values()]
        for name in others[:_MOST_OTHER_FOLDERS]:
            uids = self.connection.newest(self.connection.open(name).size, _LOOKED_AT_IN_EACH)
            found = [mail for mail in self.connection.describe(uids) if mail.key in wanted]
            self._learn(CLEAN, None, found)
            rescued += [wanted.pop(mail.key) for mail in found if mail.key in wanted]
        # A rescued mail may come on to the inbox, and is then left there.
        kept = [seen._replace(side=Side.INBOX, uid=None, fate=Fate.KEPT) for seen in rescued]
        gone = [seen._replace(uid=None) for seen in left if seen not in rescued]
        self._ledger.save([*kept, *gone], left)

    def _remaining(self, side: Side, seen: Sequence[Seen]) -> set[int]:
        if not (uids := sorted({s.uid for s in seen if s.side == side and s.uid is not None})):
            return set()
        self._use(side)
        return self.connection.remaining(uids)

    def _learn(self, label: str, side: Side | None, mails: Sequence[Mail]) -> None:
        for mail in mails:
            if mail.size <= limits.MESSAGE_BYTES:
                if side:
                    self._use(side)
                self._teach(label, list(self.connection.read([mail.uid]).values()))

    def _finish_moves(self) -> None:
        """Go on with moves that a crash cut short. Junk has just been followed."""
        if self._is_dry_run or not (under_way := self._ledger.under_way()):
            return
        # Those with no UID are met again as the renumbered inbox is gone through.
        numbered = [seen for seen in under_way if seen.uid is not None]
        self._use(Side.INBOX)
        if copied := [seen for seen in numbered if seen.fate == Fate.COPIED]:
            self.connection.remove_copied([seen.uid or 0 for seen in copied])
            self._ledger.save(dropped=copied)
        self._move([seen for seen in numbered if seen.fate == Fate.MOVING])

    def _move(self, moving: list[Seen]) -> None:
        if moving:
            self._use(Side.INBOX)
            self.connection.move([seen.uid or 0 for seen in moving], self._names[Side.JUNK])
            self._ledger.save(seen._replace(fate=Fate.JUNKED) for seen in moving)

    def next_mails(self, most: int = _BATCH_MAILS) -> tuple[list[Mail], int]:
        """Return the inbox's next mails to judge, and the UID up to which all are dealt with.

        The owner's rescues among them are learned on the way.
        """
        self._use(Side.INBOX)
        uids = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
        mails, size = self.connection.describe(uids), 0
        for index, mail in enumerate(mails):
            if (size := size + mail.size) > _BATCH_BYTES and index:
                self._waiting.extendleft(uid for uid in reversed(uids) if uid >= mail.uid)
                mails, uids = mails[:index], [uid for uid in uids if uid < mail.uid]
                break
        return self._sort_out([m for m in mails if DELETED not in m.flags]), max(uids, default=0)

    def _sort_out(self, mails: list[Mail]) -> list[Mail]:
        earlier = {mail.uid: self._ledger.with_key(mail.key) for mail in mails}
        known = [seen for each in earlier.values() for seen in each]
        here = {Side.INBOX: self._remaining(Side.INBOX, known)}
        here[Side.JUNK] = self._remaining(Side.JUNK, known)
        if here[Side.JUNK]:
            time.sleep(_SETTLE_SECONDS)
            here[Side.JUNK] = self._remaining(Side.JUNK, known)
        since = self._ledger.number("since") or 0
        new, rescued, seen, dropped = [], list[Mail](), list[Seen](), list[Seen]()
        for mail in mails:
            before = [each for each in earlier[mail.uid] if each not in dropped]
            same = [s for s in before if s.side == Side.INBOX and s.uid == mail.uid]
            gone = [s for s in before if s.uid not in here[s.side]]
            same = same or [s for s in gone if s.side == Side.INBOX and s.fate != Fate.JUNKED]
            is_copy = any(s.side == Side.JUNK and s.arrived == mail.arrived for s in before)
            fate: Fate
            if same and same[0].fate != Fate.FOUND:
                fate, dropped = same[0].fate, [*dropped, same[0]]
            elif gone and not same:
                fate, dropped, rescued = Fate.KEPT, [*dropped, gone[0]], [*rescued, mail]
            elif (is_copy and not same) or not _NOT_JUNK.isdisjoint(mail.flags):
                fate = Fate.KEPT
            elif since and (same or mail.arrived < since):
                fate, dropped = Fate.FOUND, [*dropped, *same[:1]]
            else:
                new.append(mail)
                continue
            seen.append(_seen(Side.INBOX, mail, fate))
        self._learn(CLEAN, Side.INBOX, rescued)
        if seen:
            self._ledger.save(seen, dropped)
        return new

    def read(self, mails: Sequence[Mail]) -> dict[int, bytes]:
        """Return these mails of the inbox, if they are still there."""
        self._use(Side.INBOX)
        return self.connection.read([mail.uid for mail in mails])

    def settle(self, kept: Sequence[Mail], spam: Sequence[Mail], last_uid: int) -> None:
        """Note the verdicts, and then move the spam. Once noted, a move outlives any crash."""
        moving = [_seen(Side.INBOX, mail, Fate.MOVING) for mail in spam]
        seen = [*(_seen(Side.INBOX, mail, Fate.KEPT) for mail in kept), *moving]
        self._ledger.save(seen, (), inbox_next=last_uid + 1, crashes=0)
        self._move(moving)


def _seen(side: Side, mail: Mail, fate: Fate) -> Seen:
    return Seen(side, mail.uid, mail.key, mail.arrived, fate)
