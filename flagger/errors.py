"""Errors whose message is meant for the user, each with the exit code it causes."""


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


def describe(error: Exception) -> str:
    """One line on what went wrong, without Python's errno prefix."""
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    return str(error)
