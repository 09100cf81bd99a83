"""Cross-validates recipes side by side on one corpus."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from joblib import Parallel, delayed

from flagger.decode.batch import Batch
from flagger.errors import FlaggerError
from flagger.model.file import encode_model, load_model
from flagger.model.metadata import STARTER
from flagger.recipes import Recipe
from flagger.training.build import build
from flagger.training.corpus import Corpus
from flagger.training.train import require_classes

_TIMED_MESSAGES = 5000


class Result(NamedTuple):
    recipe: str
    accuracy: float | None = None
    ranking_error: float | None = None
    messages_per_second: float | None = None
    model_bytes: int | None = None
    error: str | None = None


def compare(corpus: Corpus, recipes: Sequence[Recipe], workers: int) -> Iterator[Result]:
    require_classes(corpus.sizes())
    parallel = Parallel(min(workers, len(recipes)), return_as="generator")
    results: Iterator[Result] = parallel(delayed(_try)(corpus, recipe) for recipe in recipes)
    return results


def _try(corpus: Corpus, recipe: Recipe) -> Result:
    try:
        model, held_out, *_ = build(corpus, recipe, starter=load_model(STARTER))
    except FlaggerError as error:
        return Result(recipe.name, error=str(error))
    batch = Batch.of(corpus.messages[:: len(corpus.messages) // _TIMED_MESSAGES + 1])
    model.judge(Batch.of(corpus.messages[:1]))
    # Processor time, which the other workers do not disturb.
    start = time.thread_time()
    model.judge(batch)
    rate = batch.size / max(time.thread_time() - start, 1e-9)
    accuracy = held_out.rates()["accuracy"].share
    return Result(recipe.name, accuracy, held_out.ranking_error, rate, len(encode_model(model)))
