"""Where an account is, and how its secret is got. No error repeats a URL, which may hold one."""

import ipaddress
import os
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from flagger.config import Config, ImapSettings
from flagger.decode.charsets import decode_saved
from flagger.errors import ConfigError, FlaggerError, describe
from flagger.message import user_name

PASSWORD_VARIABLE = "FLAGGER_IMAP_PASSWORD"
_COMMAND_SECONDS = 25


class Account(NamedTuple):
    """Holds an account's settings, with its URL taken apart."""

    settings: ImapSettings
    config: Config
    is_tls: bool
    host: str
    port: int
    login: str
    folder: str
    """The URL's path names a folder, or is ""."""

    def __str__(self) -> str:
        return f"{self.login} at {self.host}"

    @property
    def is_loopback(self) -> bool:
        """Tell whether the server is on this machine."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def identity(self) -> tuple[str, str, int]:
        """Return what two URLs of one account have in common."""
        return self.login.lower(), self.host, self.port

    @property
    def user(self) -> str:
        """Return whose corrections its owner's moves are."""
        others = (_parsed(self.config, each) for each in self.config.settings.imap)
        is_shared = any(o.identity[0] == self.identity[0] and o.host != self.host for o in others)
        login = f"{self.login}@{self.host}" if is_shared and "@" not in self.login else self.login
        return user_name(self.settings.user or login)

    @property
    def state(self) -> Path:
        """Return the folder of all that is kept about the account."""
        name = quote("{}@{}:{}".format(*self.identity), safe="@:")
        return self.config.path(self.config.settings.state) / "imap" / name

    def secret(self) -> str:
        """Return the password or the OAuth token, read afresh."""
        settings = self.settings
        if settings.password_command:
            secret = self._output_of(settings.password_command)
        elif settings.password_file:
            try:
                secret = decode_saved(self.config.path(settings.password_file).read_bytes())
            except OSError as error:
                raise ConfigError(f"cannot read the password file {describe(error)}") from None
        else:
            secret = os.environ.get(settings.password_variable or PASSWORD_VARIABLE, "")
        if not (lines := secret.strip("\r\n").splitlines()):
            raise ConfigError(
                f"no password for {self}: set ${settings.password_variable or PASSWORD_VARIABLE}, "
                "or give a password file or command"
            )
        return lines[0]

    def _output_of(self, command: str) -> str:
        try:
            done = subprocess.run(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMMAND_SECONDS,
                cwd=self.config.path("."),
            )
        except subprocess.TimeoutExpired:
            raise FlaggerError(f"the password command for {self} did not finish") from None
        if done.returncode:
            raise FlaggerError(f"the password command for {self} exited with {done.returncode}")
        return done.stdout.decode(errors="replace")


def is_url(text: str) -> bool:
    """Tell whether a text names an IMAP account."""
    return text.lower().startswith(("imap://", "imaps://"))


def accounts(config: Config) -> list[Account]:
    """Return the accounts that the config lists."""
    found = [_parsed(config, settings) for settings in config.settings.imap]
    if len({account.identity for account in found}) < len(found):
        raise ConfigError("an IMAP account is listed twice")
    return found


def settings_for(config: Config, url: str) -> ImapSettings:
    """Return the settings for a URL: the config's for that account, if it lists it."""
    wanted = _parsed(config, plain := ImapSettings(url)).identity
    return next((each.settings for each in accounts(config) if each.identity == wanted), plain)


def account_at(config: Config, settings: ImapSettings, url: str) -> Account:
    """Return the account with these settings, and with the folder that `url` names."""
    return _parsed(config, ImapSettings(url))._replace(settings=settings)


def _parsed(config: Config, settings: ImapSettings) -> Account:
    try:
        url = urlsplit(settings.url, allow_fragments=False)
        is_tls = url.scheme == "imaps"
        port = url.port or (993 if is_tls else 143)
        if not (is_url(settings.url) and url.hostname and url.username):
            raise ValueError
    except ValueError:
        raise ConfigError("an IMAP account is written as imaps://LOGIN@HOST") from None
    if url.password is not None:
        raise ConfigError(
            f"other users can see a password in an IMAP URL; put it in ${PASSWORD_VARIABLE}"
        )
    login, folder = unquote(url.username), unquote(url.path).strip("/")
    return Account(settings, config, is_tls, url.hostname, port, login, folder)
