"""The secret that HTTP clients show."""

import secrets
from pathlib import Path

from flagger import disk
from flagger.decode.charsets import decode_saved
from flagger.errors import ConfigError

_SHORTEST = 16


def read_token(path: Path) -> str:
    """Return the token, which is made on first use, for the state folder's owner alone."""
    if not path.exists():
        disk.make_folder(path.parent)
        with disk.locked_folder(path.parent):
            if not path.exists():
                disk.replace_file(path, f"{secrets.token_urlsafe(32)}\n".encode(), 0o600)
    token = decode_saved(path.read_bytes()).strip()
    if len(token) < _SHORTEST or not token.isascii() or not token.isprintable():
        raise ConfigError(
            f"{path}: a token is one line of at least {_SHORTEST} ASCII characters; "
            "delete the file to have a new one made"
        )
    return token
