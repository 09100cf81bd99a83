import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from support import CLEAN_TEXT, CLEAN_WORDS, SPAM_TEXT, SPAM_WORDS

from flagger.decode.batch import Batch
from flagger.decode.spans import pack
from flagger.features.counting import count_terms
from flagger.features.log_lines import read_log_lines
from flagger.features.tokeniser import Tokeniser
from flagger.features.weighting import fit_weighting, messages_with, weighted_parts, weighted_terms
from flagger.message import Message, Origin
from flagger.model.decision import probabilities
from flagger.model.explain import explain
from flagger.model.file import load_model
from flagger.recipes import RECIPES
from flagger.training.corpus import Corpus
from flagger.training.fit import logistic_regression
from flagger.training.train import train

words = st.sampled_from([*SPAM_WORDS, *CLEAN_WORDS, "대출을", "대출은", "£1.50", "FREE!!", "發票"])
characters = st.characters(exclude_categories=["Cs"])
texts = st.lists(words | st.text(characters, max_size=8), max_size=25).map(" ".join)
fields = st.just(b"") | texts.map(lambda text: f"A{text}\nK{text[::-1]}".encode())
messages = st.builds(Message, texts.map(str.encode), fields, st.just(()), st.just(Origin()))


def trained(recipe, examples, labels):
    return train(Corpus(examples, labels, labels), RECIPES[recipe]).model


def margins(model, examples):
    return (
        model.scorer.score(model.scorer.tokeniser.readings(Batch.of(examples))).margins
        + model.metadata.intercepts
    )


def terms(model, text):
    return {(t.kind, t.spelling) for t in model.scorer.terms(Message(text.encode()), 0)}


@pytest.fixture(scope="module")
def loaded(model):
    return load_model(model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(max_examples=25)
@given(st.lists(messages, min_size=2, max_size=12), st.lists(messages, max_size=12))
def test_margins_equal_scikit_learns_logistic_regression(seen, unseen):
    seen = [Message(SPAM_TEXT.encode()), Message(CLEAN_TEXT.encode()), *seen]
    classes = 1 - np.arange(len(seen)) % 2
    model = trained("default", seen, ["spam" if c else "clean" for c in classes])

    features = RECIPES["default"].features
    counts = count_terms(Tokeniser.of(features), Batch.of(seen + unseen), len(seen + unseen))
    found = np.array([messages_with(counts, np.flatnonzero(classes == c)) for c in (0, 1)])
    weighting = fit_weighting(
        features, counts.dictionary.kinds, found, np.bincount(classes), found.sum(axis=0) > 0
    )
    rows = weighted_terms(features, counts, weighting) @ weighted_parts(counts, weighting)
    expected = (
        logistic_regression(RECIPES["default"], len(seen))
        .fit(rows[: len(seen)], classes)
        .decision_function(rows)
    )
    np.testing.assert_allclose(margins(model, seen + unseen)[:, 0], expected, atol=1e-4)


@settings(max_examples=25)
@given(st.lists(texts, min_size=3, max_size=12), st.lists(texts, max_size=12))
def test_margins_equal_scikit_learns_naive_bayes_with_several_labels(seen, unseen):
    seen = [SPAM_TEXT, *seen]
    labels = [("spam", "clean", "flagged")[n % 3] for n in range(len(seen))]
    model = trained("counts-nb", [Message(text.encode()) for text in seen], labels)
    expected = []
    for label in "flagged", "spam":
        bayes = make_pipeline(CountVectorizer(), MultinomialNB())
        bayes.fit(seen, [each == label for each in labels])
        expected.append(np.diff(bayes.predict_log_proba(seen + unseen)))
    ours = margins(model, [Message(text.encode()) for text in seen + unseen])
    np.testing.assert_allclose(ours, np.hstack(expected), atol=1e-4)


@given(st.lists(st.binary(max_size=200) | st.text().map(str.encode), min_size=1, max_size=8))
def test_any_bytes_score_the_same_alone_as_in_a_batch(loaded, raws):
    examples = [Message(raw, raw[::-1]) for raw in raws]
    together = loaded.predict(Batch.of(examples)).scores
    alone = [loaded.predict(Batch.of([example])).scores[0] for example in examples]
    assert together.tolist() == alone
    assert ((together > 0) & (together < 1)).all()


@pytest.mark.parametrize("unit", ["a!", "a ", "½", "ǆ", "각", "漢", "1", "\u200b", "a" * 47 + " "])
def test_the_densest_texts_fit_the_buffer(unit):
    dense = Message((unit * 3000).encode(), b"A" + (unit * 300).encode())
    model = trained("default", [dense, Message(b"other")], ["spam", "clean"])
    assert margins(model, [dense])[0, 0] > 0


@given(messages)
def test_clues_add_up_to_the_margin(loaded, message):
    explanation = explain(loaded, message)
    score = probabilities(loaded.metadata.calibration.logits(np.array(explanation.margin)))
    assert score == pytest.approx(loaded.predict(Batch.of([message])).scores[0], abs=1e-5)


@pytest.mark.parametrize(
    "disguised",
    [
        "fr\u200bee",
        "fr\u2062ee",
        "fr\u3164ee",
        "frее",
        "ꜰʀᴇᴇ",
        "𝐟𝐫𝐞𝐞",
        "ｆｒｅｅ",
        "f̶r̶e̶e̶",
        "fr\U000e0041ee",
    ],
)
def test_a_disguised_word_is_the_plain_word_plus_a_marker(loaded, disguised):
    assert terms(loaded, f"get {disguised} cash") == terms(loaded, "get free cash") | {(5, "")}


@pytest.mark.parametrize(
    "text", ["привет сосед", "👨\u200d👩\u200d👧", "ㅋㅋㅠㅠ", "می\u200cخواهم", "iphone을"]
)
def test_honest_text_gets_no_marker(loaded, text):
    assert (5, "") not in terms(loaded, text)


def test_honest_text_is_read_as_it_is(loaded):
    assert {(0, "сор"), (0, "ㅋㅋㅠㅠ")} <= terms(loaded, "сор ㅋㅋㅠㅠ")
    assert terms(loaded, "\ufefffree ca\ufeffsh") == terms(loaded, "free cash")
    assert terms(loaded, "cafe\u0301 \u1103\u1162") == terms(loaded, "café 대")


@pytest.mark.parametrize(
    "spam, clean, later",
    [("대출을", "점심을", "대출은"), ("代开发票优惠", "明天一起吃饭", "需要发票吗")],
)
def test_inflected_and_unspaced_words_share_features(spam, clean, later):
    model = trained("default", [Message(spam.encode()), Message(clean.encode())], ["spam", "clean"])
    clues = explain(model, Message(later.encode())).clues
    assert sum(clue.weight for clue in clues if clue.field == "word") > 0


def test_spam_at_the_end_of_a_very_long_text_still_decides(loaded):
    padded = Message(((CLEAN_TEXT + " ") * 5000 + " " * 40_000 + SPAM_TEXT).encode())
    assert loaded.predict(Batch.of([padded])).scores[0] > 0.9


LOG_PIECES = [
    *(
        b"<2>",
        b"<",
        b"\x1b[",
        b"1:1:1",
        b"2027-01-04T",
        b" stdout F",
        b"E0104 ",
        b"Jan  4 ",
        b"+09",
    ),
    *(
        b'] "',
        b"HTTP/1.1",
        b'{"',
        b"}",
        b": ",
        b"0",
        b"err",
        b"error",
        b" ",
        b"\t",
        b"\xff",
        b"a.b",
    ),
]


@given(st.lists(st.lists(st.sampled_from(LOG_PIECES), max_size=12).map(b"".join), max_size=4))
def test_a_log_line_is_read_alike_whatever_lines_are_beside_it(lines):
    together = read_log_lines(pack(lines)).templates.items()
    assert together == [read_log_lines(pack([line])).templates.item(0) for line in lines]


def test_the_kernels_stay_in_bounds(request):
    others = "-k", f"not {request.node.name}"
    files = [
        __file__,
        *(Path(__file__).with_name(f"test_{n}.py") for n in ("records", "evasion", "signals")),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *others, *files],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
