"""Where every entrance reports its work."""

from flagger.pipeline.judged import Verdicts


class Meter:
    """This one keeps nothing, which suits a daemon that serves no metrics."""

    def judged(self, entrance: str, verdicts: Verdicts) -> None:
        """A batch is done."""

    def failure(self, kind: str) -> None:
        pass
