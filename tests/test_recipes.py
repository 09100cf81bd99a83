import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import CLEAN_TEXT, LABELLED, SPAM_TEXT, mail, queued, records
from support import flagger as command

import flagger
from flagger.recipes import RECIPES

words = st.sampled_from(["the", "free", "FREE", "cash", "of", "ΟΔΟΣ", "İx", "대출", "a", "\n", " "])
texts = st.lists(st.lists(words | st.text(max_size=6), max_size=12).map(" ".join), max_size=8)


@settings(max_examples=150)
@given(
    texts,
    texts,
    st.sampled_from(["word", "character"]),
    st.sampled_from([(1, 1), (1, 3), (2, 2)]),
    st.sampled_from(["presence", "count", "tfidf", "sublinear"]),
    st.sampled_from([None, "english"]),
    st.integers(1, 2),
)
def test_rows_equal_scikit_learns(seen, unseen, unit, ngrams, weighting, stop_words, min_df):
    seen = [SPAM_TEXT, SPAM_TEXT, *seen]
    shared = {"analyzer": unit[:4], "ngram_range": ngrams, "min_df": min_df}
    shared["stop_words"] = stop_words if unit == "word" else None
    if weighting in ("presence", "count"):
        theirs = CountVectorizer(binary=weighting == "presence", **shared)
    else:
        theirs = TfidfVectorizer(sublinear_tf=weighting == "sublinear", **shared)
    ours = flagger.Vectorizer(
        "counts-nb",
        unit=unit,
        ngrams=ngrams,
        weighting=weighting,
        stop_words=stop_words,
        min_document_frequency=min_df,
    )
    assert ours.fit(seen).vocabulary_ == theirs.fit(seen).vocabulary_
    expected = theirs.transform(seen + unseen).toarray()
    np.testing.assert_allclose(ours.transform(seen + unseen).toarray(), expected, atol=1e-12)


def needs_its_extra(recipe):
    if RECIPES[recipe].features.vector_size:
        pytest.importorskip("gensim", reason="gensim has no build for this Python")


@pytest.mark.parametrize(
    "recipe, changes",
    [
        ("char-lr", {}),
        ("word2vec-lr", {"min_count": 1, "vector_size": 8}),
        ("korean-tfidf-lr", {}),
        ("default", {"weighting": "tfidf"}),
        ("default", {"unit": "word", "weighting": "presence", "stop_words": ["the"]}),
    ],
)
def test_the_kernel_equals_scikit_learn_on_the_vectorizers_rows(columns, recipe, changes):
    needs_its_extra(recipe)
    texts, labels = columns
    unseen = ["free free lunch, the cashier", "", "무료 점심"]
    model = flagger.train(texts, labels, recipe, **changes)
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    pipeline = make_pipeline(flagger.Vectorizer(recipe, **changes), regression).fit(texts, labels)
    margins = [model.explain(text).margin for text in unseen]
    np.testing.assert_allclose(margins, pipeline.decision_function(unseen), atol=2e-3)


@pytest.mark.parametrize("recipe", list(RECIPES)[1:-1])
def test_every_recipe_works_in_every_command(columns, recipe):
    needs_its_extra(recipe)
    texts, labels = columns
    with open("data.csv", "w") as table:
        csv.writer(table).writerows(zip(labels * 20, texts * 20, strict=True))
    command("retrain", "--recipe", recipe, "data.csv")
    lines = f"{SPAM_TEXT}\n{CLEAN_TEXT}\n\n".encode()
    spam, clean, empty = records(command("filter", stdin=lines).stdout)
    assert spam["score"] > 0.5 > clean["score"]
    assert 0 < empty["score"] < 1
    command("run", "--stdin", stdin=lines)
    assert queued()
    Path("a.eml").write_bytes(mail(SPAM_TEXT))
    (explained,) = records(command("check", "--json", "--explain", "a.eml").stdout)
    assert explained["explanation"]["margin"] > 0
    assert ("neighbour" in explained["explanation"]) == recipe.endswith("nearest")
    assert json.loads(command("evaluate", "--json", "data.csv").stdout)["accuracy"] > 0.9


@pytest.mark.parametrize(
    "recipe, changes, text, terms",
    [
        (
            "lemmas-nb",
            {},
            "Birds flew, I think. They are",
            {"bird", "fly", "i", "think", "they", "be"},
        ),
        ("korean-tfidf-lr", {}, "영화가\0 재밌었다 123 GOOD 했다", {"영화", "재밌다", "good"}),
        ("korean-tfidf-lr", {"stop_words": ()}, "하는 했다", {"하다"}),
        ("presence-nearest", {}, '"Don\'t," she said... - I', {"don't", "she", "said", "i"}),
        ("counts-nb", {"min_count": 2}, "aa aa bb", {"aa"}),
        ("counts-nb", {"max_features": 2}, "aa bb bb cc cc", {"bb", "cc"}),
    ],
)
def test_units_and_pruning(recipe, changes, text, terms):
    assert set(flagger.Vectorizer(recipe, **changes).fit([text]).get_feature_names_out()) == terms


@pytest.mark.parametrize("labels", [["spam", "ham", "ham"], ["ham", "spam", "spam"]])
def test_the_first_of_equally_near_messages_wins(labels):
    model = flagger.train(["red fox", "red hen", "blue hen"], labels, "presence-nearest")
    assert model.explain("red").neighbour[::2] == (0, 1)
    tied, unknown, clear = model.score(["red", "green", "blue hen"]) - 0.5
    assert (tied > 0) == (unknown > 0) == (clear < 0) == (labels[0] == "spam")
    assert abs(clear) > abs(tied)


def test_settings_in_the_config_beat_the_recipe_and_the_dictionary_shows_it():
    Path("data.csv").write_text("label,text\nspam,win win the cash\nham,the lunch\n")
    Path("config.yaml").write_text(
        "features: {unit: word, ngrams: [1, 1], weighting: count, stop_words: english}\n"
        "classifier: {kind: naive-bayes, alpha: 2}"
    )
    command("retrain", "data.csv")
    first, *rest = records(command("dictionary", "--json").stdout)
    assert (first["term"], first["occurrences"], first["messages"], len(rest)) == ("win", 2, 1, 2)
    assert first["idf"] == pytest.approx(np.log(3 / 2) + 1)
    assert first["weights"]["spam"] == pytest.approx(np.log((4 / 9) / (2 / 7)))
    strongest = command("dictionary", "--strongest", "--top", "1").stdout.decode()
    assert [line.split()[-1] for line in strongest.splitlines()[2::3]] == ["win", "lunch"]


def test_a_bad_setting_is_named():
    Path("config.yaml").write_text("features:\n  unit: letter")
    assert (
        b"line 2: features.unit must be one of token" in command("retrain", LABELLED, code=2).stderr
    )
    with pytest.raises(flagger.FlaggerError, match="need the logistic"):
        flagger.train(["a", "b"], [0, 1], "word2vec-lr", kind="naive-bayes")
    with pytest.raises(flagger.FlaggerError, match="text 2 has no label"):
        flagger.train(["a", "b", "c"], [0, 1, float("nan")])


def test_a_missing_extra_gives_the_install_command(columns):
    flagger.train(*columns, "lemmas-nb").save("lemmas.npz")
    script = "import sys; sys.modules['simplemma'] = None; from flagger.cli import main; main()"
    for arguments in (
        ("filter", "--model", "lemmas.npz"),
        ("retrain", "--recipe", "lemmas-nb", LABELLED),
    ):
        done = command(*arguments, command=[sys.executable, "-c", script], code=1)
        assert b'pip install ".[lemmas]"' in done.stderr


def test_compare_has_a_row_for_every_recipe():
    rows = {row["recipe"]: row for row in records(command("compare", "--json", LABELLED).stdout)}
    assert [*rows, "logs"] == list(RECIPES)
    assert rows["default"]["ranking_error"] < 30
    assert rows["default"]["model_bytes"] > rows["counts-nb"]["model_bytes"]
    assert "min_count 50" in rows["korean-counts-lr"]["error"]
