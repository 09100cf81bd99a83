"""Finds the server that holds a prefix's keys, alone or in a cluster."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from flagger.config import Config
from flagger.decode.charsets import decode_saved
from flagger.errors import ConfigError, FlaggerError, describe, import_extra

PASSWORD_VARIABLE = "FLAGGER_REDIS_PASSWORD"
_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 15


class BrokerError(FlaggerError):
    """The broker is away or refuses. The same call may be tried again."""

    def __init__(self, text: str, is_refused_login: bool = False) -> None:
        super().__init__(text)
        self.is_refused_login = is_refused_login


def shards(config: Config) -> list[Shard]:
    if not config.settings.redis:
        raise ConfigError("no broker is named: give --redis URL, or set redis in the config")
    if not (names := dict.fromkeys(config.settings.redis_prefixes)):
        raise ConfigError("redis_prefixes names no prefix")
    options = partial(_options, config, config.settings.redis)
    # The braces put all of a prefix's keys on one node of a cluster, as a script needs.
    return [Shard(name if re.search(r"{.+}", name) else f"{{{name}}}", options) for name in names]


def _options(config: Config, url: str) -> dict[str, Any]:
    redis = import_extra("redis", "--redis")
    try:
        options: dict[str, Any] = redis.connection.parse_url(re.sub("^valkey", "redis", url))
        pool = redis.ConnectionPool(**options)
        pool.make_connection()
        if re.search("//.*[/?#].*@", url):
            raise ValueError  # part of a password would be taken for the host
    except ValueError, TypeError, redis.RedisError:
        # The library's own words may quote the password.
        raise ConfigError(
            "the broker's URL must be like redis://HOST:PORT/0, rediss://HOST:PORT for TLS, or "
            f"unix:///PATH; a password is best given in ${PASSWORD_VARIABLE}"
        ) from None
    if password := os.environ.get(PASSWORD_VARIABLE):
        options["password"] = password
    elif file := config.settings.redis_password_file:
        try:
            options["password"] = decode_saved(config.path(file).read_bytes()).strip()
        except OSError as error:
            raise ConfigError(f"cannot read redis_password_file {describe(error)}") from None
    timeouts = {"socket_connect_timeout": _CONNECT_SECONDS, "socket_timeout": _ANSWER_SECONDS}
    return timeouts | options | {"protocol": 2, "decode_responses": False}


class Shard:
    """One prefix. Answers come as the server sent them. Thread-safe."""

    def __init__(self, prefix: str, options: Callable[[], dict[str, Any]]) -> None:
        self.prefix = prefix
        self._redis = import_extra("redis", "--redis")
        self._read_options, self._options = options, options()
        self._other_nodes: list[dict[str, Any]] = []
        self._client: Any = None

    def __str__(self) -> str:
        """With no password in it."""
        host, port = self._options.get("host", "localhost"), self._options.get("port", 6379)
        return f"{self.prefix} at {self._options.get('path') or f'{host}:{port}'}"

    def key(self, name: str) -> str:
        """No label starts with `_`, so flagger's own keys do."""
        return f"{self.prefix}:{name}"

    def call(self, *command: Any) -> Any:
        with self._connected() as client:
            return client.execute_command(*command)

    def transaction(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        with self._connected() as client, client.pipeline() as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            try:
                return list(pipeline.execute())
            except self._redis.ResponseError as error:
                # Less the library's quotation of the command, which holds users' text.
                raise type(error)(str(error).rpartition("caused error: ")[2]) from None

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            self._client = client = self._client or self._find_owner()
            yield client
        except (self._redis.RedisError, OSError) as error:
            self._client = None  # the keys may have moved
            is_login = isinstance(error, self._redis.AuthenticationError)
            has_moved = isinstance(error, self._redis.exceptions.AskError)
            cause = "its slot is moving" if has_moved else error
            raise BrokerError(f"{self}: {cause}", is_login) from None

    def _find_owner(self) -> Any:
        errors = []
        with contextlib.suppress(ConfigError):
            self._options = self._read_options()  # the password may have been changed
        for node in [{}, *self._other_nodes]:
            try:
                return self._owner_according_to(node)
            except (self._redis.ConnectionError, self._redis.TimeoutError) as error:
                errors.append(error)
        raise errors[0]

    def _owner_according_to(self, node: dict[str, Any]) -> Any:
        def address(host: bytes | None, port: int, *_: object) -> dict[str, Any]:
            return node | {"port": port} | ({"host": host.decode()} if host else {})

        client = self._open(node)
        # Refused where there is no cluster, and by Redis 6 to a user without dangerous commands.
        with contextlib.suppress(self._redis.ResponseError):
            ranges = client.execute_command("CLUSTER", "SLOTS")
            self._other_nodes = [address(*n) for _, _, *nodes in ranges for n in nodes]
        try:
            client.execute_command("EXISTS", self.key("in"))
        except self._redis.exceptions.MovedError as moved:
            if (owner := address(moved.host.encode(), moved.port)) not in self._other_nodes:
                self._other_nodes.append(owner)
            return self._open(owner)
        return client

    def _open(self, node: dict[str, Any]) -> Any:
        client = self._redis.Redis.from_pool(self._redis.ConnectionPool(**self._options | node))
        client.response_callbacks.clear()
        return client
