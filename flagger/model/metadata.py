"""All that a model file says besides its arrays. Light to import and quick to read."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from flagger.config import Config, ThresholdSettings
from flagger.decode.options import ReadOptions
from flagger.errors import ModelError, describe
from flagger.recipes import Classifier, Features, is_adjustable
lazy from flagger.model.kernel import Doubles

FORMAT = 2
METADATA_NAME = "facts.json"
STARTER = Path(__file__).with_name("starter.npz")


def log_odds(probability: float) -> float:
    """Return a probability's log odds, which are finite even for 0 and 1."""
    return math.log(max(probability, 1e-30) / max(1 - probability, 1e-30))


class Thresholds(msgspec.Struct, frozen=True):
    """Holds the cuts that turn a score into a verdict."""

    upper: dict[str, float]
    """A score above this gets the label."""
    lower: float
    """A score below this is clean."""
    priority: tuple[str, ...] = ()
    """Of several labels, the first in this order is the verdict. The others go by their scores."""

    def __str__(self) -> str:
        labels = ", ".join(f"{label} above {cut:.6g}" for label, cut in self.upper.items())
        return f"{labels}, clean below {self.lower:.6g}"

    def logits(self, labels: tuple[str, ...]) -> list[float]:
        """Return these labels' upper cuts as log odds."""
        return [log_odds(self.upper[label]) for label in labels]

    def overridden(self, settings: ThresholdSettings) -> Thresholds:
        """Return these cuts, with those that the config sets in their place."""
        upper = {label: settings.upper.get(label, cut) for label, cut in self.upper.items()}
        lower = self.lower if settings.lower is None else settings.lower
        return Thresholds(upper, lower, tuple(dict.fromkeys(settings.priority + self.priority)))


class Calibration(msgspec.Struct, frozen=True):
    """Maps margins to log odds by a straight line: one for all labels, or one for each."""

    slope: float | tuple[float, ...] = 1.0
    offset: float | tuple[float, ...] = 0.0

    @classmethod
    def joined(cls, lines: Sequence[tuple[float, float]]) -> Calibration:
        """Put each label's slope and offset together."""
        return cls(*lines[0]) if len(set(lines)) == 1 else cls(*zip(*lines, strict=True))

    def lines(self, labels: int) -> list[tuple[float, float]]:
        """Return the slope and the offset of each of so many labels."""
        both = (v if isinstance(v, tuple) else (v,) * labels for v in (self.slope, self.offset))
        return list(zip(*both, strict=True))

    def logits(self, margins: Doubles) -> Doubles:
        """Turn margins, as rows × labels, into log odds."""
        return margins * self.slope + self.offset


class Source(msgspec.Struct, frozen=True):
    """Names labelled data, with all that is needed to read it again."""

    path: str
    label: str | None = None
    options: ReadOptions = ReadOptions()
    renames: dict[str, str] = {}

    def __str__(self) -> str:
        return f"{self.label}={self.path}" if self.label else self.path


class Caution(msgspec.Struct, frozen=True):
    """Says how much of what corrections taught is held back for one label, in log odds."""

    to_label: float
    """Corrections must lift a message this far past the cut to give it the label."""
    to_unlabel: float
    """Of what corrections take from a message that has the label, this much does not count."""


class LongTexts(msgspec.Struct, frozen=True):
    """Says how one label is given to long texts, so that neither padding nor length decides."""

    allowance: float
    """A window gives the label if its log odds are this far above the cut."""
    usual_tokens: int = 1
    discount: float = 0.0
    """A whole text loses this much in log odds for being e times longer than usual."""
    smallest_window: int = 0
    """This is in tokens."""


RATE_SECONDS = 300.0
"""Log lines are counted in windows of this length."""


class Rhythm(msgspec.Struct, frozen=True, array_like=True):
    """Says how often one kind of log line came in training."""

    usual_count: float
    """Its lines in a window, of those windows in which it came at all."""
    longest_gap: float
    """This is in seconds, or 0 if the kind did not come regularly."""


NEVER = 1000.0
"""A caution that nothing overcomes."""


class ModelMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """Describes a model: its settings, labels and cuts, and what it was trained on."""

    format: int = FORMAT
    id: str = ""
    recipe: str
    features: Features
    classifier: Classifier
    labels: tuple[str, ...]
    intercepts: tuple[float, ...]
    mail_intercepts: tuple[float, ...] = ()
    """These go with a model's `mail_weights`."""
    calibration: Calibration
    thresholds: Thresholds
    least_coverage: float = 0.0
    """With a smaller share of known words, a text is foreign: its words give no starter's label."""
    least_foreign_logit: float = -NEVER
    """Nor do its words bring the log odds of spam below this."""
    long_texts: dict[str, LongTexts] = {}
    """A label that is not in here goes by whole texts, however long."""
    labels_compete: bool = True
    """Only the likeliest label can apply, because each was fitted against clean alone."""
    base_weights: dict[str, tuple[str, float]] | None = None
    """The base's label that each label builds on, with its weight. None means its namesake."""
    examples: dict[str, int] = {}
    sources: tuple[Source, ...] = ()
    learned: dict[str, int] = {}
    """This many of each label's examples came from `flagger learn`."""
    inherited: tuple[str, ...] = ()
    """The starter's labels that the sources had no examples of. None makes anything unsure."""
    cautions: tuple[Caution, ...] = ()
    """A model with an adjustment has one caution for each label."""
    strange_kinds: tuple[str, ...] = ()
    """The kinds of message of which the adjustment knew too few clean ones."""
    foundation: str = ""
    """The id that the model has without its adjustment."""
    evidence: str = ""
    """A digest of all that the adjustment was fitted on."""
    rhythms: tuple[Rhythm, ...] = ()
    """A model of logs with timestamps has one for each kind that it remembers."""

    @property
    def rests_on_starter(self) -> bool:
        """Tell whether this is the starter, with or without an adjustment."""
        return self.least_coverage > 0 and not self.inherited

    @property
    def is_adjustable(self) -> bool:
        """Tell whether corrections can be learned as an adjustment, as with the default recipe."""
        return is_adjustable(self.features, self.classifier)


class _Format(msgspec.Struct):
    format: int


@contextmanager
def open_model(
    path: Path, inner: IO[bytes] | None = None
) -> Iterator[tuple[ModelMetadata, zipfile.ZipFile]]:
    """Open a model file. Any failure, here or in the caller's block, becomes a ModelError."""
    try:
        with zipfile.ZipFile(inner or path) as archive:
            encoded = archive.read(METADATA_NAME)
            if (found := msgspec.json.decode(encoded, type=_Format).format) > FORMAT:
                raise ModelError(
                    f"{path}: the model is of format {found}, and this flagger reads up to "
                    f"{FORMAT}; upgrade flagger, or retrain"
                )
            yield msgspec.json.decode(encoded, type=ModelMetadata), archive
    except ModelError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ModelError(f"cannot read the model {describe(error)}") from None
    except Exception as error:
        raise ModelError(
            f"{path}: damaged, or not a flagger model ({error}); restore it or retrain"
        ) from None


def live_path(config: Config) -> Path:
    """Return the path of the model that serves: the one named or trained, or else the starter."""
    with suppress(OSError):
        if config.settings.model is None and not config.model.exists():
            return STARTER
    return config.model


def read_metadata(path: Path) -> ModelMetadata:
    """Read a model file's metadata without its arrays."""
    with open_model(path) as (metadata, _):
        return metadata
