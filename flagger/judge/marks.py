"""One mail in, the same mail out with verdict headers. No content makes it fail."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from flagger.decode import limits
from flagger.decode.files import read_bytes
from flagger.errors import ConfigError
from flagger.judge.judge import Judge
from flagger.judge.marking import marked
from flagger.judge.verdicts import Verdict
from flagger.message import EVERYONE, FAILED, FIXED_VERDICTS, SPAM, user_name
from flagger.model.metadata import log_odds

REQUIRED_POINTS = 5.0
_WIDEST_POINTS = 15.0


class Marks:
    """A verdict in the terms that mail servers know from SpamAssassin."""

    def __init__(self, judge: Judge, outcome: Verdict) -> None:
        self._outcome = outcome
        self._model_id = judge.model.metadata.id
        self.is_spam = outcome.verdict not in FIXED_VERDICTS
        cuts = judge.thresholds.upper
        self.points = self._points(cuts.get(outcome.verdict, cuts.get(SPAM, min(cuts.values()))))

    def _points(self, cut: float) -> float:
        """One point for each unit of log-odds past the upper cut."""
        if self._outcome.verdict == FAILED:
            return 0.0
        lead = log_odds(self._outcome.score) - log_odds(cut)
        # Clients compare the rounded points themselves, and must reach our verdict.
        lowest, highest = (0, _WIDEST_POINTS) if self.is_spam else (-_WIDEST_POINTS, -0.1)
        return round(REQUIRED_POINTS + min(max(lead, lowest), highest), 1) + 0.0

    @property
    def symbols(self) -> str:
        verdict, note = self._outcome.verdict, self._outcome.note
        names = [verdict, note[0]] if note and verdict != FAILED else [verdict]
        return ",".join("FLAGGER_" + re.sub("[^A-Z0-9]", "_", name.upper()) for name in names)

    def headers(self) -> dict[str, str]:
        verdict, _, note, record = self._outcome
        headers = {"X-Flagger-Verdict": SPAM if self.is_spam else verdict}
        if self.is_spam and verdict != SPAM:
            headers["X-Flagger-Label"] = verdict
        if verdict == FAILED and note:
            headers["X-Flagger-Error"] = str(note[1])
        else:
            headers["X-Flagger-Score"] = record.partition(b'"score":')[2].split(b",")[0].decode()
        points = f"score={self.points} required={REQUIRED_POINTS}"
        return headers | {
            "X-Flagger-Model": self._model_id,
            "X-Spam-Flag": "YES" if self.is_spam else "NO",
            "X-Spam-Level": "*" * int(self.points),
            "X-Spam-Status": f"{'Yes' if self.is_spam else 'No'}, {points} tests={self.symbols}",
        }

    def headers_as_spamd(self) -> dict[str, str]:
        """Give `X-Spam-Flag` to spam alone, since some rules only test that it exists."""
        return {n: v for n, v in self.headers().items() if self.is_spam or n != "X-Spam-Flag"}


def recipient(name: str | None, warn: Callable[[str], object]) -> str:
    """Return the user whose mail it is, or no user if the name cannot be one.

    Senders choose the address, so a bad name must neither bounce a mail nor spare it its check.
    """
    try:
        return user_name(name) if name else EVERYONE
    except ConfigError as error:
        warn(f"checking a mail without its user: {error}")
        return EVERYONE


def pass_through(judge: Judge, source: IO[bytes], user: str = EVERYONE) -> Iterator[bytes]:
    with tempfile.SpooledTemporaryFile(limits.MESSAGE_BYTES) as mail:
        shutil.copyfileobj(source, mail)
        mail.seek(0)
        verdicts = judge.messages([read_bytes(mail.read(limits.MESSAGE_BYTES + 1))], [user])
        mail.seek(0)
        yield from marked(mail, Marks(judge, verdicts.each()[0]).headers())
