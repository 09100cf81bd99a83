import json
import os
import random
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import turbohtml
from support import CLEAN_WORDS, LABELLED, SPAM_TEXT, SPAM_WORDS, flagger, mail, records

from flagger.decode.batch import Batch
from flagger.features.counting import count_terms
from flagger.features.tokeniser import Tokeniser
from flagger.message import Message
from flagger.model.metadata import STARTER, Source, read_metadata
from flagger.recipes import RECIPES, find_recipe
from flagger.training import factored, fit
from flagger.training.corpus import read_corpus
from flagger.training.thresholds import fit_calibration, fit_thresholds
from flagger.training.train import held_out_folds, near_duplicate_groups, train

LIVE = Path("state/model.npz")


def write(name, rows):
    lines = (json.dumps({"label": label, "text": text}) + "\n" for label, text in rows)
    Path(name).write_text("".join(lines))
    return name


def noise(count, choose):
    return " ".join("".join(choose.choices("abcdefghij", k=6)) for _ in range(count))


@pytest.fixture
def live(model):
    LIVE.parent.mkdir()
    shutil.copy(model, LIVE)
    return LIVE.read_bytes()


@pytest.mark.parametrize("recipe", ["default", "counts-nb", "presence-nearest"])
def test_several_labels_each_get_their_verdict(recipe):
    printed = flagger("retrain", "--recipe", recipe, LABELLED).stdout.decode()
    assert "80 clean, 30 flagged, 48 spam" in printed
    assert "ham -> clean" in printed
    assert "Too few examples to estimate the cut for spam" in printed
    confusion = json.loads(flagger("evaluate", "--json", LABELLED).stdout)["confusion"]
    assert all(max(row, key=row.get) == truth for truth, row in confusion.items())


def test_the_same_data_gives_the_same_model_and_nothing_new_is_success():
    flagger("retrain", LABELLED)
    flagger("retrain", "--model", "again.npz", LABELLED)
    assert LIVE.read_bytes() == Path("again.npz").read_bytes()
    assert b"Nothing new" in flagger("retrain").stdout
    assert not Path("state/model.npz.previous").exists()


def test_a_bare_retrain_with_no_sources_is_success():
    assert b"Nothing to learn" in flagger("retrain").stdout
    assert not LIVE.exists()


def test_a_bare_retrain_cannot_forget_a_source(examples):
    flagger("retrain", "--label", "spam=junk", write("first.jsonl", examples[:200]))
    Path("config.yaml").write_text("training: {sources: [second.jsonl], labels: {spam: junk}}")
    write("second.jsonl", examples[200:])
    flagger("retrain")
    assert read_metadata(LIVE).examples == {"clean": 150, "junk": 150}
    os.remove("first.jsonl")
    assert b"first.jsonl" in flagger("retrain", code=1).stderr


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda rows: [("ham" if label == "spam" else "spam", t) for label, t in rows], "swapped"),
        (lambda rows: rows[:40], "sharply less data"),
        (lambda rows: [(label.replace("spam", "other"), t) for label, t in rows], "there are none"),
    ],
)
def test_suspect_data_is_refused_unless_forced_and_rollback_undoes_it(
    live, examples, change, reason
):
    source = write("new.jsonl", change(examples))
    assert reason in flagger("retrain", source, code=1).stderr.decode()
    assert LIVE.read_bytes() == live
    flagger("retrain", "--force", source)
    assert LIVE.read_bytes() != live
    flagger("rollback")
    assert LIVE.read_bytes() == live


def test_a_clearly_worse_model_is_refused_with_the_figures(live):
    # The live model knows these words by their parts; counts of whole words cannot.
    choose = random.Random(0)
    rows = [
        (label, choose.choice(words) + choose.choice(words) + noise(1, choose)[:3])
        for _ in range(150)
        for label, words in (("spam", SPAM_WORDS), ("ham", CLEAN_WORDS))
    ]
    done = flagger("retrain", "--recipe", "counts-nb", write("new.jsonl", rows), code=1)
    figures = r"150 labelled and 150 clean.* labels 0 and 0 .*live one 14\d and 0"
    assert re.search(f"clearly worse: of {figures}", done.stderr.decode())
    assert b"refused, " in flagger("status").stdout
    assert LIVE.read_bytes() == live


def test_one_class_is_refused_and_a_lopsided_pair_is_trained(examples):
    spam = [row for row in examples if row[0] == "spam"][:50]
    assert b"no clean examples" in flagger("retrain", write("a.jsonl", spam), code=1).stderr
    choose = random.Random(0)
    clean = [("ham", noise(5, choose)) for _ in range(5000)]
    printed = flagger("retrain", write("b.jsonl", spam + clean)).stdout.decode()
    assert re.search(r"false positives.* of 5,000.*\n.*missed.* of 50", printed)


def test_two_examples_are_enough_to_train():
    flagger("retrain", write("a.jsonl", [("spam", SPAM_TEXT), ("ham", "see you at lunch")]))
    assert records(flagger("filter", stdin=SPAM_TEXT.encode()).stdout)[0]["score"] > 0.5


def test_rollback_reaches_the_starter(examples):
    assert b"no previous model" in flagger("rollback", code=1).stderr
    flagger("retrain", write("a.jsonl", examples))
    trained = LIVE.read_bytes()
    assert b"starter" in flagger("rollback").stdout
    assert LIVE.read_bytes() == STARTER.read_bytes()
    flagger("rollback")
    assert LIVE.read_bytes() == trained
    flagger("retrain", write("a.jsonl", examples[:-2]))
    flagger("rollback", "--starter")
    assert LIVE.read_bytes() == STARTER.read_bytes()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_roots_retrain_leaves_a_model_that_the_service_can_read():
    LIVE.parent.mkdir()
    os.chown("state", 4242, 4242)
    flagger("retrain", LABELLED, umask=0o077)
    status = LIVE.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (4242, 4242, 0o640)


def test_copies_of_a_campaign_stay_in_one_fold():
    choose = random.Random(0)
    campaigns = [noise(40, choose) for _ in range(30)]
    texts = [f"{text} {noise(1, choose)} call {n}" for text in campaigns for n in range(10)]
    batch = Batch.of([Message(text.encode()) for text in texts])
    counts = count_terms(Tokeniser.of(RECIPES["default"].features), batch, batch.size)
    groups = near_duplicate_groups(counts)
    folds = held_out_folds(groups, np.arange(300) // 10 % 2)
    assert [len(set(rows // 10)) for rows in folds] == [6] * 5


def test_calibration_recovers_true_probabilities():
    chance = np.random.default_rng(0)
    margins = chance.normal(size=(20_000, 1))
    labelled = chance.random(20_000) < 1 / (1 + np.exp(-(3 * margins[:, 0] - 1)))
    calibration = fit_calibration(margins, labelled[:, None])
    assert (calibration.slope, calibration.offset) == pytest.approx((3, -1), abs=0.1)


@pytest.mark.parametrize("label, rate", [("spam", 0.001), ("flagged", 0.02)])
def test_cuts_keep_to_their_rates(label, rate):
    scores = np.tile(np.linspace(0, 1, 10_000), 2)
    labelled = np.arange(20_000) >= 10_000
    cuts, notes = fit_thresholds(scores[:, None], labelled[:, None], (label,), {})
    assert cuts.upper[label] == pytest.approx(1 - rate, abs=2e-4)
    assert (cuts.lower, notes) == (0.5, [])


def test_evaluate_finds_the_wrong_label_and_keeps_its_text_as_text(model, examples):
    nasty = f"<script>alert(1)</script>\x1b[2J {SPAM_TEXT}"
    source = write("data.jsonl", [*examples, ("ham", nasty)])
    result = json.loads(flagger("evaluate", "--json", "--model", model, source).stdout)
    assert result["false_positive_rate"] == pytest.approx(1 / 151)
    assert result["intervals"]["false_positive_rate"] == pytest.approx([0.00017, 0.03635], abs=1e-4)
    assert [mistake["text"] for mistake in result["worst_mistakes"]] == [nasty]
    printed = flagger("evaluate", "--report", "page.html", "--model", model, source).stdout
    assert b"trained on 300" in printed
    assert b"\x1b" not in printed
    page = turbohtml.parse(Path("page.html").read_text())
    assert (len(page.select("svg")), page.select("script, [src], [href]")) == (4, [])
    assert "<script>alert(1)</script>" in page.text


def test_replay_follows_arrival_and_not_the_date_header(examples):
    for number, (label, text) in enumerate(examples[:100]):
        path = Path("tree", label, f"{99 - number}.eml")
        path.parent.mkdir(parents=True, exist_ok=True)
        # The first to arrive is mislabelled, and claims to be the newest: it is never scored.
        body = " ".join(CLEAN_WORDS) if number == 0 else text
        path.write_bytes(mail(body, f"Date: 1 Jan {2100 - number} 00:00 +0000"))
        os.utime(path, (number, number))
    result = json.loads(flagger("evaluate", "--json", "--replay", "tree").stdout)
    assert result["messages"] == 90
    assert not [m for m in result["worst_mistakes"] if m["place"].endswith("/99.eml")]
    assert result["ranking_error"] < 5


@pytest.mark.parametrize("class_weights", ["none", "balanced"])
def test_rows_that_are_never_built_get_scikit_learns_fit(monkeypatch, class_weights):
    corpus = read_corpus([Source(str(LABELLED))])
    recipe = find_recipe("default").with_settings({"class_weights": class_weights})
    loose = fit.logistic_regression
    exact = {"tol": 1e-6, "max_iter": 100_000}
    monkeypatch.setattr(fit, "logistic_regression", lambda *a: loose(*a).set_params(**exact))
    built = train(corpus, recipe)
    monkeypatch.setattr(fit, "_MOST_CELLS", 1)
    monkeypatch.setattr(factored, "_TOLERANCE", 1e-7)
    unbuilt = train(corpus, recipe)
    assert unbuilt.model.metadata.id != built.model.metadata.id
    assert unbuilt.held_out.scores == pytest.approx(built.held_out.scores, abs=0.01)


@pytest.mark.parametrize(
    "name, damage",
    [
        ("term_lengths", lambda a: a + np.pad([-(10**6), 10**6], (0, len(a) - 2)).astype(a.dtype)),
        ("term_kinds", lambda a: np.c_[a, a]),
        ("weights", lambda a: a[:-1]),
        ("occurrences", lambda a: a[:1]),
        ("fingerprints", lambda a: np.c_[a, a]),
    ],
)
def test_a_model_whose_arrays_do_not_fit_is_refused(model, name, damage):
    with zipfile.ZipFile(model) as sound, zipfile.ZipFile("bad.npz", "w") as bad:
        for member in sound.namelist():
            with bad.open(member, "w") as file:
                if member == f"{name}.npy":
                    np.save(file, damage(np.load(sound.open(member))))
                else:
                    file.write(sound.read(member))
    assert b"damaged" in flagger("filter", "--model", "bad.npz", stdin=b"hello", code=1).stderr
