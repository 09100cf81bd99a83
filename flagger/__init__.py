"""flagger: a spam and message-flagging daemon. docs/api.md describes this API."""

from flagger.errors import FlaggerError

# Importing the package loads neither numba nor scikit-learn.
lazy from flagger.api import Model, load, train
lazy from flagger.vectorizer import Vectorizer

__all__ = ["FlaggerError", "Model", "Vectorizer", "load", "train"]
