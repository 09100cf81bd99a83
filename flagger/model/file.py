"""The model file: a zip of `facts.json` and numpy arrays, with no pickle.

The zip's checksums catch damage. The same model always gives the same bytes.
"""

import hashlib
import io
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from flagger.features import alphabet, languages
from flagger.features.dictionary import Dictionary
from flagger.message import is_label
from flagger.model.metadata import FORMAT, METADATA_NAME, ModelMetadata, open_model
from flagger.model.model import Adjustment, Model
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
_ADJUSTMENT_ARRAYS = {
    f"adjustment_{name}": _ARRAYS[name]
    for name in ("term_kinds", "term_text", "term_lengths", "weights", "fingerprints")
}
# A model of format 1 has none of these, and only the starter has the last two.
_OPTIONAL_ARRAYS = {"lexicon": np.uint32, "mail_weights": np.float32, "held_out": np.int8}


def _types(metadata: ModelMetadata, present: Collection[str]) -> dict[str, Any]:
    optional = {name: dtype for name, dtype in _OPTIONAL_ARRAYS.items() if name in present}
    return _ARRAYS | (_ADJUSTMENT_ARRAYS if metadata.cautions else {}) | optional


def _arrays(model: Model) -> dict[str, NDArray[Any]]:
    arrays = [
        *(model.alphabet.cells, model.alphabet.expansions),
        *_spelling(model.dictionary),
        *(model.occurrences, model.frequencies, model.scales, model.lengths, model.weights),
        model.fingerprints,
        *model.remembered,
    ]
    if adjustment := model.adjustment:
        arrays += *_spelling(adjustment.dictionary), adjustment.weights, adjustment.fingerprints
    optional = model.alphabet.lexicon, model.mail_weights, model.held_out
    present = {n: a for n, a in zip(_OPTIONAL_ARRAYS, optional, strict=True) if a is not None}
    arrays += present.values()
    return {
        name: np.ascontiguousarray(array, dtype)
        for (name, dtype), array in zip(
            _types(model.metadata, present).items(), arrays, strict=True
        )
    }


def _spelling(dictionary: Dictionary) -> tuple[NDArray[Any], ...]:
    text = np.frombuffer(dictionary.text().encode(), np.uint8)
    return dictionary.kinds, text, np.diff(dictionary.bounds)


def with_id(model: Model) -> Model:
    """Name a model after all that decides its verdicts."""
    metadata = msgspec.structs.replace(model.metadata, format=FORMAT, id="", sources=(), learned={})
    digest = hashlib.sha256(msgspec.json.encode(metadata))
    for array in _arrays(model).values():
        digest.update(array.tobytes())
    if model.base:
        digest.update(with_id(model.base).metadata.id.encode())
    return with_metadata(model, format=FORMAT, id=digest.hexdigest()[:8])


def with_metadata(model: Model, **changes: Any) -> Model:
    """Return a copy of the model in which these fields of its metadata are changed."""
    return replace(model, metadata=msgspec.structs.replace(model.metadata, **changes))


def encode_model(model: Model) -> bytes:
    """Return the bytes of a model's file."""
    members = {METADATA_NAME: msgspec.json.encode(model.metadata)}
    for name, array in _arrays(model).items():
        np.save(member := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = member.getvalue()
    if model.base:
        members[_BASE_NAME] = encode_model(model.base)
    with zipfile.ZipFile(encoded := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return encoded.getvalue()


def load_model(path: Path, inner: IO[bytes] | None = None) -> Model:
    """Read and check a model file, or raise ModelError. With `inner`, `path` only names it."""
    with open_model(path, inner) as (metadata, archive):
        present = [name.removesuffix(".npy") for name in archive.namelist()]
        arrays: dict[str, Any] = {
            name: np.ascontiguousarray(np.load(io.BytesIO(archive.read(f"{name}.npy"))), dtype)
            for name, dtype in _types(metadata, present).items()
        }
        if _BASE_NAME in archive.namelist():
            arrays["base"] = load_model(path, io.BytesIO(archive.read(_BASE_NAME)))
        take = arrays.pop

        def dictionary(prefix: str) -> Dictionary:
            text = str(take(f"{prefix}_text").data, "utf-8")
            return Dictionary.spelled(take(f"{prefix}_kinds"), text, take(f"{prefix}_lengths"))

        if metadata.cautions:
            learned = take("adjustment_weights"), take("adjustment_fingerprints")
            arrays["adjustment"] = Adjustment(dictionary("adjustment_term"), *learned)
        model = Model(
            metadata,
            alphabet.Alphabet(
                take("cells"), take("expansions"), take("lexicon", np.zeros(0, np.uint32))
            ),
            dictionary("term"),
            remembered=Remembered(
                take("example_classes"), take("example_data"), take("example_ends")
            ),
            **arrays,
        )
        if not _is_consistent(model):
            raise ValueError("its parts do not fit together")
    languages.splitter(metadata.features.unit)  # a missing extra is an error now, not when scoring
    return model


def _is_consistent(model: Model) -> bool:
    """The kernel checks no bounds, and labels become folders."""
    metadata, adjustment = model.metadata, model.adjustment
    size = len(model.dictionary.kinds)
    classes = np.unique(model.remembered.classes).tolist()

    def fits(dictionary: Dictionary, weights: NDArray[np.float32]) -> bool:
        return (
            dictionary.kinds.shape == dictionary.bounds[1:].shape
            and dictionary.bounds[-1] == len(dictionary.chars)
            and bool((np.diff(dictionary.bounds) >= 0).all() and np.isfinite(weights).all())
            and weights.shape == (len(dictionary.kinds), len(metadata.labels))
        )

    return (
        alphabet.is_consistent(model.alphabet)
        and len(metadata.labels) == len(metadata.intercepts) > 0
        and all(is_label(label) and label in metadata.thresholds.upper for label in metadata.labels)
        and (
            metadata.classifier.kind != "nearest"
            or classes == list(range(len(metadata.labels) + 1))
        )
        and len(model.remembered.ends) == 2 * len(model.remembered.classes)
        and len(metadata.calibration.lines(len(metadata.labels))) == len(metadata.labels)
        and len(metadata.rhythms) in (0, len(model.remembered.classes))
        and metadata.id.isalnum()
        and fits(model.dictionary, model.weights)
        and (model.mail_weights is None or fits(model.dictionary, model.mail_weights))
        and len(metadata.mail_intercepts) in (0, len(metadata.labels))
        and model.lengths.shape == model.scales.shape == model.frequencies.shape == (size,)
        and model.occurrences.shape == (size,)
        and all(array.ndim == 1 for array in (model.fingerprints, *model.remembered))
        and bool(np.isfinite(model.lengths).all())
        and (not adjustment or fits(adjustment.dictionary, adjustment.weights))
        and (
            not adjustment
            or (metadata.is_adjustable and len(metadata.cautions) == len(metadata.labels))
        )
    )
