"""The settings of the one pipeline. A recipe is a named set of them, not a code path."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from flagger.errors import ConfigError

# Each description completes "must be ...".
Count = Annotated[int, Meta(ge=1, description="a whole number, at least 1")]
Length = Annotated[int, Meta(ge=1, le=8, description="a length from 1 to 8")]
Positive = Annotated[float, Meta(gt=0, le=1e9, description="a number above 0")]
Word = Annotated[str, Meta(min_length=1, description="a word")]


class Features(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Says how text becomes features. docs/recipes.md explains each setting."""

    unit: Literal[
        "token", "word", "character", "lemma", "morpheme", "whitespace", "template", "log"
    ] = "token"
    ngrams: tuple[Length, Length] = (1, 1)
    weighting: Literal["contrast", "presence", "count", "tfidf", "sublinear"] = "count"
    least_contrast: Positive = 0.3
    stop_words: tuple[Word, ...] = ()
    min_count: Count = 1
    min_document_frequency: Count = 1
    max_features: Count | None = None
    vector_size: Count | None = None

    @property
    def uses_idf(self) -> bool:
        """Tell whether terms are weighed by idf. Such rows are also of unit length."""
        return self.weighting not in ("presence", "count")

    @property
    def counts_repeats(self) -> bool:
        """Tell whether a term weighs more when a message repeats it."""
        return self.weighting not in ("presence", "contrast")


class Classifier(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Says which classifier is fitted, and how. docs/recipes.md explains each setting."""

    kind: Literal["logistic", "naive-bayes", "nearest", "novelty"] = "logistic"
    c: Positive | None = None
    alpha: Positive = 1.0
    class_weights: Literal["none", "balanced"] = "none"


class Recipe(msgspec.Struct, frozen=True):
    """Names a choice of features and classifier."""

    name: str
    features: Features
    classifier: Classifier = Classifier()

    def with_settings(self, settings: Mapping[str, Any]) -> Recipe:
        """Override settings of either kind, by name."""
        features, classifier = map(msgspec.structs.asdict, (self.features, self.classifier))
        for name, value in settings.items():
            if name not in features | classifier:
                raise ConfigError(f"no setting {name!r}; valid: {', '.join(features | classifier)}")
            if name == "stop_words" and not isinstance(value, list | tuple):
                value = [value] if isinstance(value, str) else sorted(value or ())
            (features if name in features else classifier)[name] = value
        try:
            changed = msgspec.convert(features, Features), msgspec.convert(classifier, Classifier)
        except msgspec.ValidationError as error:
            raise ConfigError(f"bad setting: {error}".replace("$.", "")) from None
        return Recipe(self.name, *changed)._checked()

    def _checked(self) -> Recipe:
        features = self.features
        if features.ngrams[0] > features.ngrams[1]:
            raise ConfigError("ngrams must be [shortest, longest]")
        if features.vector_size and self.classifier.kind != "logistic":
            raise ConfigError("word vectors need the logistic classifier")
        if features.vector_size and (features.unit == "token" or features.ngrams != (1, 1)):
            raise ConfigError("word vectors need ngrams [1, 1], and a unit other than token")
        if self.classifier.kind == "novelty" and features.unit not in ("log", "template"):
            raise ConfigError("the novelty classifier needs the unit log")
        return self


_BAYES, _NEAREST = Classifier("naive-bayes"), Classifier("nearest")
_BALANCED = Classifier(class_weights="balanced")

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("default", Features("token", (1, 2), "contrast")),
        Recipe("counts-nb", Features("word"), _BAYES),
        Recipe("lemmas-nb", Features("lemma"), _BAYES),
        Recipe("char-lr", Features("character", (1, 3), "sublinear", max_features=5000), _BALANCED),
        Recipe("korean-counts-lr", Features("morpheme", stop_words=("korean",), min_count=50)),
        Recipe("korean-tfidf-lr", Features("morpheme", weighting="tfidf", stop_words=("korean",))),
        Recipe("word2vec-lr", Features("word", min_count=40, vector_size=300), _BALANCED),
        Recipe("presence-nearest", Features("whitespace", weighting="presence"), _NEAREST),
        Recipe("tfidf-nearest", Features("word", weighting="tfidf"), _NEAREST),
        Recipe("logs", Features("log", (1, 2), "contrast"), Classifier("novelty")),
    )
}


def is_adjustable(features: Features, classifier: Classifier) -> bool:
    """Tell whether these settings read terms as the starter does, so that margins can be added."""
    usual = RECIPES["default"].features
    reading = "unit", "ngrams", "weighting", "stop_words", "vector_size"
    is_same = all(getattr(features, name) == getattr(usual, name) for name in reading)
    return is_same and classifier.kind == "logistic"


def find_recipe(name: str) -> Recipe:
    """Return the recipe of this name, or raise ConfigError."""
    if name not in RECIPES:
        raise ConfigError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return RECIPES[name]
