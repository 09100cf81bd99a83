"""Libraries that only some recipes and entrances need."""

import importlib
from typing import Any

from flagger.errors import MissingExtra

_EXTRA_OF_MODULE = {
    "gensim": "word2vec",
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
