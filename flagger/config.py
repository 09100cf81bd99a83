"""The typed settings, and how they are found and read."""

import difflib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta
lazy import yaml

from flagger.decode.charsets import decode_saved
from flagger.decode.labels import meaning
from flagger.decode.options import ReadOptions, options_for
from flagger.errors import ConfigError, Unreadable, describe
from flagger.message import FIXED_VERDICTS, SPAM
from flagger.recipes import Classifier, Features

# Each description completes "must be ...".
Text = Annotated[str, Meta(min_length=1, pattern=r"^[^\x00]*$")]
Place = Annotated[Text, Meta(description="a path")]
Name = Annotated[Text, Meta(description="a name")]
Seconds = Annotated[float, Meta(ge=0, le=86400, description="a number of seconds, 0 to 86400")]
Share = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Rate = Annotated[float, Meta(gt=0, lt=1, description="a number between 0 and 1, such as 0.001")]


_DURATION = r"^(\d+(?:\.\d+)?) ?([smhd])$"
Duration = Annotated[str, Meta(pattern=_DURATION, description="a time such as 30s, 5m, 12h or 7d")]
Address = Annotated[Text, Meta(description="a port, host:port or the path of a Unix socket")]
Switch = Annotated[bool, Meta(description="true or false")]
Several = Annotated[int, Meta(ge=2, description="a whole number, 2 or more")]
SampleSize = Annotated[int, Meta(ge=0, le=20_000, description="a number of messages, 0 to 20000")]
LineFormat = Literal["lines", "jsonl", "log", "journal"]


def seconds_in(duration: str) -> float:
    if not (match := re.match(_DURATION, duration)):
        raise ConfigError(f"{duration!r} is not a time such as 30s, 5m, 12h or 7d")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


class Section(msgspec.Struct, frozen=True):
    pass


class ThresholdSettings(Section, frozen=True):
    upper: dict[str, Share] = {}
    lower: Share | None = None
    priority: tuple[Name, ...] = ()
    max_false_positive_rate: dict[str, Rate] = {}


class TrainingSettings(Section, frozen=True):
    sources: tuple[Place, ...] = ()
    recipe: Name | None = None
    labels: dict[str, Name] = {}
    label_column: Name | None = None
    encoding: Name | None = None


class Rule(Section, frozen=True):
    name: Name
    match: Annotated[Text, Meta(description="a pattern")]
    verdict: Name
    header: Name | None = None
    field: Name | None = None


class BurstSettings(Section, frozen=True):
    window: Duration = "1m"
    authors: Several = 8
    copies: Several = 10
    posts: Several = 60
    author_field: Name | None = None


class ImapSettings(Section, frozen=True):
    url: Annotated[Text, Meta(description="a URL such as imaps://ann@imap.example.org")]
    password_file: Place | None = None
    password_command: Annotated[Text, Meta(description="a command")] | None = None
    password_variable: Name | None = None
    oauth: Switch = False
    junk: Name | None = None
    backlog: Switch = False
    user: Name | None = None
    ca_file: Place | None = None


class Settings(Section, frozen=True):
    inbox: Place = "inbox"
    follow: tuple[Place, ...] = ()
    queues: Place = "queues"
    state: Place = "state"
    model: Place | None = None
    settle: Seconds = 1.0
    discard: tuple[Name, ...] = ()
    format: LineFormat = "lines"
    text_fields: tuple[Name, ...] = ()
    suppress_repeats: Duration | None = None
    retention: dict[str, Duration] = {}
    rules: tuple[Rule, ...] = ()
    bursts: BurstSettings = BurstSettings()
    notify: tuple[Annotated[Text, Meta(description="a URL")], ...] = ()
    notify_on: tuple[Name, ...] = ()
    notify_interval: Duration = "1m"
    spamd: Address | None = None
    spamd_clients: tuple[Annotated[Text, Meta(description="a network")], ...] = ()
    allow_tell: Switch = False
    milter: Address | None = None
    milter_hold: Share | None = None
    milter_reject: Share | None = None
    imap: tuple[ImapSettings, ...] = ()
    http: Address | None = None
    http_hosts: tuple[Name, ...] = ()
    redis: Annotated[Text, Meta(description="a URL")] | None = None
    redis_prefixes: tuple[Name, ...] = ("flagger",)
    redis_password_file: Place | None = None
    traffic_sample: SampleSize = 2000
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    # Only the settings that are given, since the recipe supplies the rest.
    features: Annotated[dict[str, Any], Features] = {}
    classifier: Annotated[dict[str, Any], Classifier] = {}
    thresholds: ThresholdSettings = ThresholdSettings()
    training: TrainingSettings = TrainingSettings()

    @property
    def reads_json(self) -> bool:
        """Whether a line of a stream is a JSON record."""
        return self.format in ("jsonl", "journal")

    @property
    def reads_logs(self) -> bool:
        """Whether messages are log lines."""
        return self.format in ("log", "journal")

    @property
    def read_options(self) -> ReadOptions:
        """How files and records are read."""
        return options_for(self.format, self.text_fields)

    @property
    def retention_seconds(self) -> dict[str, float]:
        return {name: seconds_in(text) for name, text in self.retention.items()}


class Config(msgspec.Struct, frozen=True):
    settings: Settings
    file: Path | None

    def path(self, setting: str) -> Path:
        return (self.file.parent if self.file else Path()) / os.path.expanduser(setting)

    @property
    def inbox(self) -> Path:
        return self.path(self.settings.inbox)

    @property
    def queues(self) -> Path:
        return self.path(self.settings.queues)

    @property
    def examples(self) -> Path:
        return self.path(self.settings.state) / "examples.db"

    @property
    def traffic(self) -> Path:
        """Where the traffic sample is."""
        return traffic_beside(self.examples)

    @property
    def retrain_note(self) -> Path:
        """Where the note on this model's last retrain is."""
        return self.path(self.settings.state) / f"{self.model.name}.retrain"

    @property
    def review_index(self) -> Path:
        """Where the review page's index of the queues is."""
        return self.path(self.settings.state) / "review.db"

    @property
    def volume(self) -> Path:
        """Where the daily counts of verdicts are."""
        return self.path(self.settings.state) / "volume.db"

    @property
    def token(self) -> Path:
        return self.path(self.settings.state) / "token"

    @property
    def model(self) -> Path:
        """Where the trained model is, or will be."""
        return self.path(self.settings.model or os.path.join(self.settings.state, "model.npz"))


def traffic_beside(examples: Path) -> Path:
    """Return the path of the traffic sample that goes with these stored examples."""
    return examples.with_name("traffic.db")


def load_config(file: Path | None = None, **flags: Any) -> Config:
    """Flags that are set beat the file; paths among them start from the working folder."""
    if file is None and os.environ.get("FLAGGER_CONFIG"):
        file = Path(os.environ["FLAGGER_CONFIG"])
    usual = Path("config.yaml"), Path("/etc/flagger/config.yaml")
    file = file or next((path for path in usual if os.path.exists(path)), None)
    settings = _read(file) if file else Settings()
    overrides = {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
    return Config(msgspec.structs.replace(settings, **overrides), file)


def check_verdict_names(
    config: Config, verdicts: Iterable[str], warn: Callable[[str], object]
) -> None:
    """Refuse a misspelt verdict in the settings, and warn of one that nothing gives yet.

    The second may be a label that is still to be taught, so it must not stop the daemon.
    """
    settings = config.settings
    known = {*FIXED_VERDICTS, SPAM, "flagged", *verdicts, *settings.training.labels.values()}
    known |= {rule.verdict for rule in settings.rules}
    labels, cuts = known.difference(FIXED_VERDICTS), settings.thresholds
    for place, names, valid in (
        ("discard", settings.discard, known),
        ("notify_on", settings.notify_on, known),
        ("retention", settings.retention, known),
        ("thresholds.upper", cuts.upper, labels),
        ("thresholds.priority", cuts.priority, labels),
        ("thresholds.max_false_positive_rate", cuts.max_false_positive_rate, labels),
    ):
        for name in sorted(set(names) - valid):
            problem = f"{config.file}: {place} names {name!r}, which is none of "
            problem += ", ".join(sorted(valid))
            meant = [each for each in valid if sorted(each) == sorted(name.lower())]
            meant += difflib.get_close_matches(meaning(name), valid, 1, 0.8)
            if name in FIXED_VERDICTS:
                raise ConfigError(problem)
            if os.path.isdir(config.queues / name):
                continue
            if meant:
                raise ConfigError(f"{problem}. Did you mean {meant[0]}?")
            warn(f"{problem}; it has no effect until such a label is taught")


def default_config_text() -> str:
    packaged = Path(__file__).with_name("config.yaml")
    return (packaged if packaged.exists() else packaged.parents[1] / packaged.name).read_text()


class _Wrong(Exception):
    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}")


def _read(file: Path) -> Settings:

    try:
        # YAML's own types are skipped, so that a label may be `no` or `1`.
        root = yaml.compose(decode_saved(file.read_bytes()), yaml.SafeLoader)
        settings: Settings = (
            _convert(root, Settings, "") if root and not _is_null(root) else Settings()
        )
    except OSError as error:
        raise ConfigError(f"cannot read the config {describe(error)}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " (indent with spaces, not tabs)" if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"{file}, line {line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError, RecursionError, Unreadable:
        raise ConfigError(f"{file}: not YAML text; save it as UTF-8") from None
    except _Wrong as error:
        raise ConfigError(f"{file}, {error}") from None
    cuts = settings.thresholds
    if cuts.lower is not None and cuts.lower > min(cuts.upper.values(), default=1):
        raise ConfigError(f"{file}: thresholds.lower must not be above thresholds.upper")
    return settings


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _convert(node: yaml.Node, kind: Any, place: str) -> Any:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if kind is ImapSettings and isinstance(node.value, str):
        return ImapSettings(node.value)
    if isinstance(kind, type) and issubclass(kind, Section):
        values = _convert_section(node, kind, place)
        required = [field.name for field in msgspec.structs.fields(kind) if field.required]
        if not values.keys() >= set(required):
            raise _Wrong(node, f"each of {place} needs {', '.join(required)}")
        return kind(**values)
    if get_origin(kind) is Annotated and get_args(kind)[1] in (Features, Classifier):
        return _convert_section(node, get_args(kind)[1], place)
    if get_origin(kind) is dict:
        entries = _entries(node, place).items()
        return {key: _convert(v, get_args(kind)[1], f"{place}.{key}") for key, (_, v) in entries}
    if get_origin(kind) is tuple:
        items = node.value if node.tag.endswith(":seq") else [node]
        return tuple(_convert(item, get_args(kind)[0], place) for item in items)
    try:
        return msgspec.convert(node.value, kind, strict=False)
    except msgspec.ValidationError, UnicodeError:
        is_choice = get_origin(kind) is Literal
        valid = (
            f"one of {', '.join(get_args(kind))}" if is_choice else get_args(kind)[-1].description
        )
        found = repr(node.value) if isinstance(node.value, str) else "a list or mapping"
        raise _Wrong(node, f"{place} must be {valid}, not {found}") from None


def _convert_section(node: yaml.Node, section: type, place: str) -> dict[str, Any]:
    kinds = get_type_hints(section, include_extras=True)
    values = {}
    for key, (key_node, value) in _entries(node, place or "the config").items():
        name = f"{place}.{key}".lstrip(".")
        if key not in kinds:
            close = "".join(f" Did you mean {c}?" for c in difflib.get_close_matches(key, kinds, 1))
            raise _Wrong(key_node, f"unknown key {name!r}.{close} Valid: {', '.join(kinds)}")
        if not _is_null(value):
            values[key] = _convert(value, kinds[key], name)
    return values


def _entries(node: yaml.Node, place: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if not node.tag.endswith(":map"):
        raise _Wrong(node, f"{place} must be a mapping of `key: value` pairs")
    entries = {}
    for key, value in node.value:
        if not isinstance(key.value, str):
            raise _Wrong(key, f"a key of {place} must be a name")
        if key.value in entries:
            raise _Wrong(key, f"{key.value!r} is set twice")
        entries[key.value] = key, value
    return entries
