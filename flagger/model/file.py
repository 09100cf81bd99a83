"""The model file: a zip of `facts.json` and numpy arrays, with no pickle.

The zip's checksums catch damage. The same model always gives the same bytes.
"""

import hashlib
import io
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from flagger.features import alphabet, languages
from flagger.features.dictionary import Dictionary
from flagger.message import is_label
from flagger.model.facts import FACTS_NAME, open_model
from flagger.model.model import Model
from flagger.model.remembered import Remembered

_BASE_NAME = "base.npz"
_ARRAYS = {
    "cells": np.int32,
    "expansions": np.int32,
    "term_kinds": np.uint8,
    "term_text": np.uint8,
    "term_lengths": np.int32,
    "occurrences": np.int32,
    "frequencies": np.int32,
    "scales": np.float32,
    "lengths": np.float32,
    "weights": np.float32,
    "fingerprints": np.uint32,
    "example_classes": np.int64,
    "example_data": np.uint8,
    "example_ends": np.int64,
}


def _arrays(model: Model) -> dict[str, NDArray[Any]]:
    dictionary = model.dictionary
    arrays = (
        *model.alphabet,
        dictionary.kinds,
        np.frombuffer(dictionary.text().encode(), np.uint8),
        np.diff(dictionary.bounds),
        *(model.occurrences, model.frequencies, model.scales, model.lengths, model.weights),
        model.fingerprints,
        *model.remembered,
    )
    return {
        name: np.ascontiguousarray(array, dtype)
        for (name, dtype), array in zip(_ARRAYS.items(), arrays, strict=True)
    }


def with_id(model: Model) -> Model:
    """Name a model after all that decides its verdicts."""
    facts = msgspec.structs.replace(model.facts, id="", sources=(), learned={})
    digest = hashlib.sha256(msgspec.json.encode(facts))
    for array in _arrays(model).values():
        digest.update(array.tobytes())
    if model.base:
        digest.update(with_id(model.base).facts.id.encode())
    return replace(model, facts=msgspec.structs.replace(model.facts, id=digest.hexdigest()[:8]))


def encode_model(model: Model, compress: bool = False) -> bytes:
    members = {FACTS_NAME: msgspec.json.encode(model.facts)}
    for name, array in _arrays(model).items():
        np.save(member := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = member.getvalue()
    if model.base:
        members[_BASE_NAME] = encode_model(model.base, compress=True)
    with zipfile.ZipFile(encoded := io.BytesIO(), "w") as archive:
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return encoded.getvalue()


def load_model(path: Path, inner: IO[bytes] | None = None) -> Model:
    """`inner` is a model inside the file at `path`."""
    with open_model(path, inner) as (facts, archive):
        arrays: dict[str, Any] = {
            name: np.ascontiguousarray(np.load(io.BytesIO(archive.read(f"{name}.npy"))), dtype)
            for name, dtype in _ARRAYS.items()
        }
        if _BASE_NAME in archive.namelist():
            arrays["base"] = load_model(path, io.BytesIO(archive.read(_BASE_NAME)))
        take = arrays.pop
        text = str(take("term_text").data, "utf-8")
        model = Model(
            facts,
            alphabet.Alphabet(take("cells"), take("expansions")),
            Dictionary.spelled(take("term_kinds"), text, take("term_lengths")),
            remembered=Remembered(
                take("example_classes"), take("example_data"), take("example_ends")
            ),
            **arrays,
        )
        if not _is_consistent(model):
            raise ValueError("its parts do not fit together")
    languages.splitter(facts.features.unit)  # a missing extra is an error now, not when scoring
    return model


def _is_consistent(model: Model) -> bool:
    """The kernel checks no bounds, and labels become folders."""
    facts, dictionary = model.facts, model.dictionary
    size = len(dictionary.kinds)
    classes = np.unique(model.remembered.classes).tolist()
    return (
        alphabet.is_consistent(model.alphabet)
        and len(facts.labels) == len(facts.intercepts) > 0
        and all(is_label(label) and label in facts.thresholds.upper for label in facts.labels)
        and (facts.classifier.kind != "nearest" or classes == list(range(len(facts.labels) + 1)))
        and len(model.remembered.ends) == 2 * len(model.remembered.classes)
        and facts.id.isalnum()
        and dictionary.bounds.shape == (size + 1,)
        and dictionary.bounds[-1] == len(dictionary.chars)
        and model.lengths.shape == model.scales.shape == model.frequencies.shape == (size,)
        and model.weights.shape == (size, len(facts.labels))
        and bool(np.isfinite(model.weights).all() and np.isfinite(model.lengths).all())
    )
