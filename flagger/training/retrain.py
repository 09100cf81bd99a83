"""Rebuilds the live model, unless the new one would be a step back."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flagger.config import Config
from flagger.errors import DataError, FlaggerError, ModelError, describe
from flagger.message import CLEAN, SPAM, Message
from flagger.model.file import encode_model, load_model, with_metadata
from flagger.model.metadata import NEVER, STARTER, Source, read_metadata
from flagger.model.model import Model
from flagger.recipes import Recipe, find_recipe, is_adjustable
from flagger.state import model_store, traffic
from flagger.state.store import Example, read_examples
from flagger.training import gate
from flagger.training.adjust import (
    Anchors,
    Evidence,
    adjust,
    has_lost_corrections,
    without_adjustment,
)
from flagger.training.build import build
from flagger.training.corpus import Corpus, read_corpus
from flagger.training.thresholds import distrusted
from flagger.training.train import ProgressReporter, Trained

_MOST_ANCHORS = 1500


class Request(NamedTuple):
    """Holds what the user asked `retrain` for."""

    sources: list[Source]
    keeps_sources: bool
    """The live model's own sources are read again too."""
    recipe: str | None
    force: bool
    uses_corrections: bool


class _Refused(DataError):
    pass


def retrain(config: Config, request: Request, reporter: ProgressReporter) -> None:
    """Build a model and make it live, and note for `status` how that went."""
    if chosen := request.recipe or config.settings.training.recipe:
        find_recipe(chosen)
    with model_store.changing(config.model):
        try:
            outcome, reason = _Retrain(config, request._replace(recipe=chosen), reporter).run()
        except (FlaggerError, OSError) as error:
            outcome = "refused" if isinstance(error, _Refused) else "failed"
            model_store.note_retrain(config.retrain_note, outcome, describe(error))
            raise
        model_store.note_retrain(config.retrain_note, outcome, reason)


class _Retrain:
    def __init__(self, config: Config, request: Request, reporter: ProgressReporter) -> None:
        self._config, self._request, self._reporter = config, request, reporter
        self._starter = load_model(STARTER)
        may_replace = request.force or not request.keeps_sources
        self._stored = _load_live(config.model, may_replace, reporter)
        self._live = self._stored or (None if config.settings.model else self._starter)
        self._corrections = read_examples(config.examples) if request.uses_corrections else []
        corrected = {traffic.id_of(example.text) for example in self._corrections}
        sample = traffic.read(config.traffic, config.settings.traffic_sample)
        self._sample = [message for message in sample if message.id not in corrected]
        self._rates = config.settings.thresholds.max_false_positive_rate
        is_fit = self._live is not None and not _is_of_corrections_alone(self._live)
        self._baseline = self._live if is_fit and not request.force else None

    def run(self) -> tuple[str, str]:
        """Return the outcome and its reason."""
        request, live, sources = self._request, self._live, self._request.sources
        if request.keeps_sources and live:
            sources = list({s.path: s for s in [*live.metadata.sources, *sources]}.values())
        name = live.metadata.recipe if live and request.keeps_sources else "default"
        settings = self._config.settings
        recipe = find_recipe(request.recipe or name)
        recipe = recipe.with_settings(settings.features | settings.classifier)
        if not sources and not self._corrections and not (live and live.metadata.learned):
            return self._unchanged("Nothing to learn from: name a SOURCE, or correct a verdict.")
        corpus, trained = Corpus(), None
        if sources or (recipe.classifier.kind == "novelty" and self._corrections):
            corpus, trained = self._train(sources, recipe)
        model = trained.model if trained else self._foundation_without_sources(recipe)
        if self._corrections and model.metadata.is_adjustable:
            anchors = _anchors(corpus, trained) if trained else Anchors()
            self._reporter.doubt(_contradicting(self._corrections, model, anchors))
            model = self._adjust(model, anchors)
        elif self._corrections and not trained:
            raise DataError(
                f"a model of the recipe {model.metadata.recipe} learns from corrections only "
                "together with its sources; name them"
            )
        if live and live.metadata == model.metadata:
            return self._unchanged(f"Nothing new to learn: model {model.metadata.id} stays live.")
        if waiting := self._labels_waiting_for_traffic(model):
            return self._unchanged(
                f"The live model stays, since too few ordinary messages are known for corrections "
                f"to go on giving {waiting[0]}. Retrain when more have passed, or with --force."
            )
        evidence = self._pass_gate(model, corpus, trained)
        content = STARTER.read_bytes() if model is self._starter else encode_model(model)
        is_new = self._stored is not None and self._stored.metadata.id != model.metadata.id
        model_store.install(self._config.model, content, keep_previous=is_new)
        if model is self._starter:
            self._reporter.say(reason := "With no correction to learn, the starter is live again.")
            return "replaced", reason
        self._reporter.say(f"Model {model.metadata.id} is live at {self._config.model}.")
        for label in (
            self._starter.metadata.labels if live and live.metadata.rests_on_starter else ()
        ):
            if label not in model.metadata.labels:
                self._reporter.say(f"It has no label {label}: the starter's no longer applies.")
        counts = f"rows of sources: {len(corpus.labels):,}, corrections: {len(self._corrections):,}"
        return "replaced", " ".join([f"Built model {model.metadata.id} ({counts}).", *evidence])

    def _unchanged(self, reason: str) -> tuple[str, str]:
        # It would otherwise keep forgotten words for as long as nothing changes.
        with contextlib.suppress(ModelError):
            previous = model_store.previous_path(self._config.model)
            is_taught = self._request.uses_corrections and read_metadata(previous).learned
            if is_taught and has_lost_corrections(load_model(previous), self._corrections):
                previous.unlink()
        self._reporter.say(reason)
        return "unchanged", reason

    def _train(self, sources: list[Source], recipe: Recipe) -> tuple[Corpus, Trained]:
        reporter, live = self._reporter, self._live
        are_added = not is_adjustable(recipe.features, recipe.classifier)
        corpus = read_corpus(sources, reporter.read_one)
        corpus.correct(self._corrections, are_added)
        reporter.read_all(corpus)
        if recipe.classifier.kind == "novelty" and live and live.metadata.rests_on_starter:
            self._baseline = None  # it knows nothing of logs
        if self._baseline and corpus.messages:
            _refuse(list(gate.objections_to_data(self._baseline, corpus)))
        # Who trains on spam alone expects no other label, unless they have taught it.
        taught = {SPAM, *(example.label for example in self._corrections)}
        if are_added and live and live.metadata.rests_on_starter:
            self._baseline = None  # who chooses such a recipe chooses to do without the starter
        keeps = taught if live and live.metadata.least_coverage else set()
        trained = build(
            corpus, recipe, self._rates, sources, reporter.fitting, self._starter, keeps
        )
        reporter.trained(corpus, trained)
        if not are_added:
            return corpus, trained
        learned = dict(Counter(example.label for example in self._corrections))
        return corpus, trained._replace(model=with_metadata(trained.model, learned=learned))

    def _foundation_without_sources(self, recipe: Recipe) -> Model:
        live = self._live
        if live and not live.metadata.rests_on_starter and not _is_of_corrections_alone(live):
            return without_adjustment(live)
        if self._corrections and not is_adjustable(recipe.features, recipe.classifier):
            self._reporter.say("Without a SOURCE, the recipe and its settings do not apply.")
        return self._starter

    def _adjust(self, foundation: Model, anchors: Anchors) -> Model:
        live, evidence = self._live, Evidence(self._corrections, self._sample, anchors, self._rates)
        basis = foundation.metadata.id, evidence.digest()
        if live and (live.metadata.foundation, live.metadata.evidence) == basis:
            return with_metadata(live, sources=foundation.metadata.sources)
        model = adjust(foundation, evidence, live, self._starter)
        metadata = model.metadata
        taught = ", ".join(f"{count:,} {name}" for name, count in metadata.learned.items())
        self._reporter.say(
            f"Learned from the corrections ({taught}) and {len(self._sample):,} recent messages."
        )
        if metadata.rests_on_starter:
            self._reporter.say("This model builds on the starter model, and keeps its cuts.")
        for label, caution in zip(metadata.labels, metadata.cautions, strict=True):
            if label in metadata.learned and caution.to_label == NEVER:
                self._reporter.say(
                    f"Too few ordinary messages are known yet, so one that only resembles a "
                    f"correction is unsure, and not {label}."
                )
        return model

    def _labels_waiting_for_traffic(self, model: Model) -> list[str]:
        live, request = self._baseline, self._request
        can_wait = request.keeps_sources and self._config.settings.traffic_sample
        # What a user forgets or leaves out must go, even if that costs labels.
        if not live or not can_wait or has_lost_corrections(live, self._corrections):
            return []
        return gate.labels_held_back(live, model)

    def _pass_gate(self, model: Model, corpus: Corpus, trained: Trained | None) -> list[str]:
        """Raise if the model is a step back, and else return what was compared."""
        if not (live := self._baseline):
            return []
        on_examples = gate.compare_held_out(live, model, corpus, trained) if trained else None
        comparisons = on_examples, gate.compare_on_traffic(live, model, self._sample, on_examples)
        made = [each for each in comparisons if each]
        if any(each.is_worse for each in made):
            _refuse([f"it is clearly worse: {'; '.join(each.figures for each in made)}"])
        sentences = [f"{each.figures[0].upper()}{each.figures[1:]}." for each in made]
        self._reporter.say(*sentences)
        return sentences


def _is_of_corrections_alone(model: Model) -> bool:
    """Model format 1 knew such models. They can be far worse than the starter."""
    return bool(model.metadata.learned) and model.metadata.learned == model.metadata.examples


def _anchors(corpus: Corpus, trained: Trained) -> Anchors:
    trusted = ~np.isin(trained.held_out_rows, trained.distrusted)
    sides = (np.flatnonzero(trusted & (trained.held_out.labelled == side)) for side in (0, 1))
    places = np.concatenate([side[:: len(side) // _MOST_ANCHORS + 1] for side in sides])
    chosen = corpus.select(trained.held_out_rows[places].tolist())
    return Anchors(chosen.messages, chosen.labels, trained.logits[places])


def _contradicting(corrections: Sequence[Example], model: Model, anchors: Anchors) -> list[Example]:
    """Return the corrections that would be distrusted among the sources' examples."""
    if not anchors.labels:
        return []
    messages = [Message(example.text, example.fields) for example in corrections]
    logits = model.unadjusted_logits(model.first_margins(messages))
    labels = np.array([*(example.label for example in corrections), *anchors.labels])
    rows = distrusted(np.vstack([logits, anchors.logits]), labels != CLEAN)
    known = CLEAN, *model.metadata.labels
    return [e for e, row in zip(corrections, rows, strict=False) if row and e.label in known]


def _load_live(path: Path, may_replace_damaged: bool, reporter: ProgressReporter) -> Model | None:
    if not path.exists():
        return None
    try:
        return load_model(path)
    except ModelError as error:
        if not may_replace_damaged:
            raise ModelError(f"{error}, naming the SOURCEs") from None
        # It may be a file that was named by mistake, or a newer flagger's model.
        aside = path.with_name(f"{path.name}.unreadable")
        model_store.install(aside, path.read_bytes(), keep_previous=False)
        reporter.say(f"The live model cannot be read; a copy of it is kept at {aside}.")
        return None


def _refuse(reasons: Sequence[str]) -> None:
    if reasons:
        raise _Refused(
            f"refused to replace the live model: {'; '.join(reasons)}. --force overrides"
        )
