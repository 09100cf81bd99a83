"""Errors whose message is meant for the user, each with the exit code it causes."""

import importlib
from typing import Any


class FlaggerError(Exception):
    exit_code = 1


class ConfigError(FlaggerError):
    """Bad usage or a bad config file."""

    exit_code = 2


class TryAgain(FlaggerError):
    """A fault of ours, not of the mail: the mail server should keep it and retry."""

    exit_code = 75


class ModelError(FlaggerError):
    """A model file is missing, damaged or of a newer format."""


class MissingExtra(ModelError):
    """A recipe or entrance needs a library that is not installed."""


class DataError(FlaggerError):
    """Labelled data cannot be read or trained on."""


class Unreadable(FlaggerError):
    """One message cannot be scored. The text becomes the reason of its `failed` verdict."""


class Refusal(FlaggerError):
    """A client's request gets an error. Each protocol has its own code for each HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


def describe(error: Exception) -> str:
    """One line on what went wrong, without Python's errno prefix."""
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    return str(error)


_EXTRA_OF_MODULE = {
    "apprise": "notify",
    "gensim": "word2vec",
    "imapclient": "imap",
    "mecab_ko": "korean",
    "simplemma": "lemmas",
    "aiohttp": "http",
    "prometheus_client": "http",
    "redis": "redis",
}


def import_extra(module: str, needed_by: str = "this recipe") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise MissingExtra(
            f"{needed_by} needs {module}; in flagger's source folder, run: "
            f'pip install ".[{_EXTRA_OF_MODULE[module]}]"'
        ) from None
