import copy
import io
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from support import CLEAN_TEXT, SPAM_TEXT, mail, records
from support import flagger as command

import flagger


@pytest.fixture(scope="module")
def starter():
    return flagger.load()


@pytest.fixture
def frame(columns):
    texts, labels = columns
    index = [n // 2 for n in range(len(texts), 0, -1)]  # backwards, with repeats
    return pd.DataFrame({"text": texts, "label": labels, "size": map(len, texts)}, index)


def shapes_of(series):
    return [
        series,
        *(series.astype(dtype) for dtype in (object, "string", "category")),
        series.to_frame(),
        series.to_numpy(),
        series.to_frame().to_numpy(str),
        series.to_frame().to_numpy().tolist(),
        pd.Index(series),
        iter(series),
    ]


def test_every_shape_of_a_column_scores_like_a_list(starter, frame):
    expected = starter.score(frame["text"].tolist()).tolist()
    for texts in shapes_of(frame["text"]):
        assert starter.score(texts).tolist() == expected
    assert starter.score(frame[["text"]][:0]).shape == (0,)


def test_every_shape_of_a_column_trains_like_a_list(frame, columns):
    expected = flagger.train(*columns, "counts-nb").id
    rows = flagger.Vectorizer().fit_transform(*columns)
    for texts, labels in zip(shapes_of(frame["text"]), shapes_of(frame["label"]), strict=True):
        assert flagger.train(texts, labels, "counts-nb").id == expected
    for texts, labels in zip(shapes_of(frame["text"]), shapes_of(frame["label"]), strict=True):
        assert (flagger.Vectorizer().fit_transform(X=texts, y=labels) != rows).nnz == 0


def test_a_missing_text_is_an_empty_one(starter, columns):
    missing = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT]
    expected = starter.score([SPAM_TEXT, *[""] * 5]).tolist()
    assert starter.score([SPAM_TEXT, *missing]).tolist() == expected
    assert {*map(starter.classify, missing)} == {starter.classify("")}
    assert starter.explain(None) == starter.explain("")
    saved = pd.read_csv(io.StringIO(f'id,text\n1,"{SPAM_TEXT}"\n2,\n'))
    assert starter.score(saved[["text"]]).tolist() == expected[:2]
    texts, labels = columns[0], [*columns[1], "ham"]
    assert flagger.train([*texts, np.nan], labels).id == flagger.train([*texts, ""], labels).id
    rows = flagger.Vectorizer("counts-nb").fit_transform([np.nan, "nan none", None])
    assert rows.sum(axis=1).tolist() == [[0], [2], [0]]


def test_a_wrong_shape_or_type_is_named(starter, frame):
    for use in starter.score, flagger.Vectorizer().fit:
        for table in frame, frame.to_numpy(), frame.to_numpy().tolist():
            with pytest.raises(flagger.FlaggerError, match="one column of texts, not 3"):
                use(table)
        with pytest.raises(TypeError, match="str or bytes, not int"):
            use(frame["size"])
    with pytest.raises(flagger.FlaggerError, match="one column of labels, not 2"):
        flagger.train(frame["text"], frame[["label", "size"]])
    with pytest.raises(flagger.FlaggerError, match="2 texts, but 1 labels"):
        flagger.Vectorizer().fit(["a", "b"], [1])


@pytest.mark.parametrize("recipe", ["starter", "default", "tfidf-nearest", "logs"])
def test_a_model_in_use_can_be_pickled_and_copied(recipe, starter, columns):
    model = starter if recipe == "starter" else flagger.train(*columns, recipe)
    expected = model.id, model.score(columns[0]).tolist()
    for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert (twin.id, twin.score(columns[0]).tolist()) == expected


@pytest.mark.parametrize("selector", ["text", ["text"]])
def test_the_vectorizer_works_in_a_column_transformer(selector, frame):
    vectorizer = flagger.Vectorizer("counts-nb", ngrams=(1, 2))
    with pytest.raises(NotFittedError):
        clone(vectorizer).transform(["a"])
    both = ColumnTransformer([("words", vectorizer, selector), ("raw", "passthrough", ["size"])])
    rows = both.fit_transform(frame, frame["label"])
    names = both.get_feature_names_out().tolist()
    assert rows.shape == (len(frame), len(names))
    has_word = rows[:, names.index("words__free")].toarray().ravel() > 0
    assert has_word.tolist() == frame["text"].str.contains(r"(?i)\bfree\b").tolist()


def test_other_processes_give_the_same_results(starter, frame):
    data = make_pipeline(flagger.Vectorizer(), LogisticRegression()), frame[["text"]], frame.label
    alone, shared = (cross_val_score(*data, cv=2, scoring="roc_auc", n_jobs=n) for n in (1, 2))
    assert alone.tolist() == shared.tolist()
    assert alone.min() > 0.7
    (scores,) = joblib.Parallel(2)([joblib.delayed(starter.score)(frame["text"])])
    assert scores.tolist() == starter.score(frame["text"]).tolist()


def test_the_vectorizer_takes_several_labels_for_each_text():
    texts = ["cash now", "idiot now", "cash idiot now", "lunch now"] * 5
    y = np.array([[1, 0], [0, 1], [1, 1], [0, 0]] * 5)

    def rows(y):
        return flagger.Vectorizer().fit(X=texts, y=y).transform(X=texts).toarray()

    for table in y, y.tolist(), pd.DataFrame(y), sparse.csr_matrix(y):
        assert rows(table) == pytest.approx(np.maximum(rows(y[:, 0]), rows(y[:, 1])))
    assert (rows(y) != rows(None)).any()
    assert (rows(np.linspace(0, 1, len(texts))) == rows(None)).all()
    pipeline = make_pipeline(flagger.Vectorizer(), OneVsRestClassifier(LogisticRegression()))
    assert (pipeline.fit(texts, y).predict(texts) == y).all()


def test_the_api_agrees_with_the_command_line(columns):
    flagger.train(*columns).save("mine.npz")
    model = flagger.load("mine.npz")
    (record,) = records(command("filter", "--model", "mine.npz", stdin=SPAM_TEXT.encode()).stdout)
    assert (record["verdict"], record["model"]) == (model.classify(SPAM_TEXT), model.id)
    assert model.score([SPAM_TEXT])[0] == pytest.approx(record["score"])
    assert model.classify(mail(CLEAN_TEXT)) == "clean"
    assert model.score([]).shape == (0,)
    with pytest.raises(TypeError, match="list of texts"):
        model.score("one text")


def test_threads_get_the_same_scores(columns):
    model, texts = flagger.load(), columns[0] * 20
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.score, [texts] * 12))
    assert all((scores == results[0]).all() for scores in results)


def test_the_vectorizer_works_in_a_grid_search_and_can_be_pickled(columns):
    pipeline = make_pipeline(flagger.Vectorizer(), LogisticRegression())
    grid = {"vectorizer__recipe": ["default", "char-lr"], "vectorizer__ngrams": [(1, 1), (1, 2)]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*columns)
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert restored.predict([SPAM_TEXT, CLEAN_TEXT]).tolist() == ["spam", "ham"]


def test_importing_flagger_is_light():
    script = "import sys, flagger; print(*{'numpy', 'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"\n"
