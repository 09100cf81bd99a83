"""No correction or retrain makes flagger worse, and most make it better."""

import json
import lzma
import random
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import LIVE, figures, message, mistakes, save, stream, verdicts
from support import LABELLED, RELEASED, SAMPLES, flagger, queued, records

import flagger as api
from flagger.cli.terminal import Console
from flagger.config import load_config
from flagger.decode.batch import Batch
from flagger.decode.mail import read_message
from flagger.model.explain import explain
from flagger.model.file import load_model
from flagger.model.metadata import STARTER, read_metadata
from flagger.state import store
from flagger.training.hashed_rows import HashedRows
from flagger.training.retrain import Request, retrain

TEST, TEST_MAIL = stream(1500, "test"), stream(1500, "test", as_mail=True)


def teach(examples):
    for label, raw in examples:
        store.learn(Path("state/examples.db"), label, [read_message(raw)])


def route(examples):
    Path("config.yaml").write_text("settle: 0")
    Path("inbox").mkdir(exist_ok=True)
    for number, (label, raw) in enumerate(examples):
        Path("inbox", f"{label}-{number}").write_bytes(raw)
    flagger("run", "--once")


def of(label, examples):
    return [example for example in examples if example[0] == label]


def assert_no_worse(after, before):
    assert after[0] >= before[0] - 3
    assert after[1] <= before[1] + 2


@pytest.mark.parametrize("as_mail", [False, True])
@pytest.mark.parametrize(
    "counts",
    [
        {"spam": 46, "clean": 1},
        {"spam": 1, "clean": 1},
        {"spam": 3},
        {"clean": 3},
        {"clean": 5, "spam": 10, "flagged": 10},
    ],
)
def test_lopsided_corrections_with_no_traffic_do_no_harm(counts, as_mail):
    chance, test = random.Random(0), TEST_MAIL if as_mail else TEST
    before = figures(test)
    assert 20 < before[0] < 80
    teach((name, message(name, chance, as_mail)) for name in counts for _ in range(counts[name]))
    printed = flagger("retrain").stdout.decode()
    assert "%" not in printed
    assert_no_worse(figures(test), before)
    metadata, starters = read_metadata(LIVE), read_metadata(STARTER)
    assert metadata.learned == counts
    assert (metadata.calibration, metadata.thresholds) == (
        starters.calibration,
        starters.thresholds,
    )


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """State folders with the starter or a trained model, and with or without a traffic sample."""
    root, made = tmp_path_factory.mktemp("sites"), {}
    with pytest.MonkeyPatch.context() as patch:
        for name in "starter", "trained":
            (root / name / "state").mkdir(parents=True)
            patch.chdir(root / name)
            if name == "trained":
                flagger("retrain", save("source.jsonl", stream(1500, "source", overlap=0.05)))
            made[name, False] = shutil.copytree("state", root / f"{name}-blind")
            route(stream(240, "days"))
            made[name, True] = root / name / "state"
    return made


@pytest.mark.parametrize("name", ["starter", "trained"])
@settings(max_examples=12)
@given(
    has_sample=st.booleans(),
    seed=st.integers(0, 1000),
    counts=st.dictionaries(
        st.tuples(st.sampled_from(["spam", "clean"]), st.sampled_from(["spam", "clean", "other"])),
        st.integers(1, 12),
        min_size=1,
        max_size=3,
    ),
)
def test_no_small_set_of_corrections_does_harm_right_or_wrong(
    sites, name, has_sample, seed, counts
):
    shutil.rmtree("state", ignore_errors=True)
    shutil.copytree(sites[name, has_sample], "state")
    before, chance = figures(TEST), random.Random(seed)
    for (truth, label), count in counts.items():
        teach((label, raw) for _, raw in chance.sample(of(truth, stream(240, "days")), count))
    retrain(load_config(), Request([], True, None, False, True), Console())
    assert load_model(LIVE).adjustment
    assert_no_worse(figures(TEST), before)


@pytest.mark.parametrize("share", [1, 0.2])
def test_each_night_is_no_worse_and_the_last_is_much_better(share):
    chance, first = random.Random(0), figures(TEST_MAIL)
    for night in range(5):
        route(stream(200, night, as_mail=True))
        junked = queued(verdict="spam")
        missed = [path for path in queued() if path.name.startswith("spam") and path not in junked]
        noticed = [path for path in missed if chance.random() < share]
        rescued = [path for path in junked if path.name.startswith("clean") and share == 1]
        for label, paths in ("spam", noticed), ("clean", rescued):
            if paths:
                flagger("learn", label, *paths)
        shutil.rmtree("queues")
        flagger("retrain")
        assert_no_worse(last := figures(TEST_MAIL), first)
    assert 100 - last[0] < (0.2 if share == 1 else 2 / 3) * (100 - first[0])
    assert b"Nothing new" in flagger("retrain").stdout

    Path("state/traffic.db").unlink()
    teach([("spam", message("spam", chance, as_mail=True))])
    assert b"too few ordinary messages" in flagger("retrain").stdout
    assert figures(TEST_MAIL) == last
    Path("config.yaml").write_text("traffic_sample: 0")
    assert b"is live" in flagger("retrain").stdout


def test_without_traffic_a_resemblance_is_unsure_and_the_explanation_says_why():
    similar = [("spam", b"free quarterly zorblat minutes and wibble agenda today")]
    assert verdicts(similar) == ["clean"]
    for text in "quarterly zorblat minutes and wibble agenda", "free zorblat for your garden today":
        flagger("learn", "spam", "--text", text)
    assert b"is unsure, and not spam" in flagger("retrain").stdout
    assert verdicts(similar) == ["unsure"]
    model = load_model(LIVE)
    explanation = explain(model, read_message(b"free zorblat for your garden today"))
    assert "caution" in {clue.field for clue in explanation.clues}
    logit = model.metadata.calibration.logits(explanation.margin)
    (score,) = api.load(LIVE).score([explanation.text])
    assert 1 / (1 + np.exp(-logit)) == pytest.approx(score, abs=1e-4)


def test_a_new_label_is_learned_and_spam_is_kept():
    chance, before = random.Random(0), figures(TEST)
    insults = [("flagged", message("flagged", chance)) for _ in range(140)]
    route(stream(300, "days") + insults[:40])
    teach(insults[:40])
    flagger("retrain")
    assert np.mean(verdicts(insults[40:]) == "flagged") > 0.7
    assert_no_worse(figures(TEST), before)


def korean(words, count):
    chance = random.Random(count)
    return [" ".join([*chance.sample(words.split(), 4), "입니다"]).encode() for _ in range(count)]


def test_spam_in_a_language_that_the_sample_lacks_does_not_condemn_the_language():
    route(stream(300, "days"))
    teach(("spam", raw) for raw in korean("대출 당일 승인 무료 상담 카지노 가입 오늘 지금", 30))
    flagger("retrain")
    chat = [("clean", raw) for raw in korean("점심 같이 오늘 지금 회의 내일 감사 상담", 100)]
    assert "spam" not in verdicts(chat)


def notices(count):
    """Honest messages of one template, in the words of spam."""
    chance = random.Random(count)
    words = message("spam", random.Random(1)).decode()
    text = f"Zorblat club {{}}: {words}, {{}} at {{}}"
    towns = "north", "south", "harbour", "station", "market"
    numbers = ((chance.randrange(9999), chance.randrange(999)) for _ in range(count))
    return [("clean", text.format(*pair, chance.choice(towns)).encode()) for pair in numbers]


def test_rescuing_some_of_many_false_alarms_is_enough(sites):
    shutil.copytree(sites["trained", True], "state")
    before = figures(TEST)
    assert np.mean(verdicts(notices(100)) == "spam") > 0.8
    route(notices(120))
    teach(notices(120)[:36])
    flagger("retrain")
    assert np.mean(verdicts(notices(100)) == "spam") < 0.1
    assert_no_worse(figures(TEST), before)


def test_a_source_that_grows_to_mend_false_alarms_passes_the_gate():
    examples = stream(600, "source")
    flagger("retrain", save("source.jsonl", examples))
    assert np.mean(verdicts(notices(100)) == "spam") > 0.8
    route(notices(120) + stream(100, "days"))
    # Made-up names keep them from counting as copies, which would all be held out together.
    names = (bytes(random.Random(n).choices(b"bdgklmaeiou ", k=90)) for n in range(60))
    varied = [(label, b"%s %s" % (raw, next(names))) for label, raw in notices(60)]
    save("source.jsonl", examples + varied + stream(100, "more"))
    assert b"is live" in flagger("retrain").stdout
    assert "spam" not in verdicts(notices(100))


def test_forgotten_words_leave_the_previous_model_too():
    flagger("learn", "spam", "--text", "zorblat quux")
    flagger("retrain")
    flagger("forget", "--text", "zorblat quux")
    for _ in range(2):
        flagger("retrain")
    assert not [path for path in Path("state").iterdir() if b"zorblat" in path.read_bytes()]


def test_whole_folders_taught_with_learn_need_no_traffic():
    teach(stream(400, "folders", as_mail=True))
    flagger("retrain")
    caught, false = figures(TEST_MAIL)
    assert caught > 90
    assert false <= figures(TEST_MAIL, STARTER)[1] + 1


def test_a_source_without_spam_keeps_the_starters():
    chance = random.Random(0)
    examples = [(name, message(name, chance)) for name in ["clean", "flagged"] * 150]
    assert b"left to the starter" in flagger("retrain", save("a.jsonl", examples[:200])).stdout
    assert np.mean(verdicts(of("flagged", examples[200:])) == "flagged") > 0.8
    flagger("retrain")
    ours, theirs = verdicts(TEST), verdicts(TEST, STARTER)
    assert ((ours == "spam") == (theirs == "spam"))[ours != "flagged"].all()
    assert np.mean(verdicts(of("clean", TEST)) == "clean") > 0.8


def test_a_larger_source_with_several_labels_builds_on_the_starter():
    flagger("retrain", LABELLED)
    model = load_model(LIVE)
    sources = {label: source for label, (source, _) in model.metadata.base_weights.items()}
    assert sources == {"flagged": "flagged", "spam": "spam"}


def test_the_length_of_a_text_does_not_decide_in_a_small_set():
    flagger("retrain", LABELLED)
    text = "I pushed the fix for the date picker, so have another look when you can"
    words = text.split() * 4
    for count in range(4, len(words), 2):
        clues = api.load(LIVE).explain(" ".join(words[:count])).clues
        length = sum(clue.weight for clue in clues if clue.field == "length")
        assert abs(length) < sum(abs(clue.weight) for clue in clues) / 4


def test_cuts_survive_a_few_wrong_labels_which_are_named():
    examples = stream(3000, "source", overlap=0.03)
    flagger("retrain", "--model", "right.npz", save("right.jsonl", examples))
    rows = [row for row, (label, _) in enumerate(examples) if label == "spam"][:5]
    for row in rows:
        examples[row] = "clean", examples[row][1]
    printed = flagger("retrain", save("wrong.jsonl", examples)).stdout.decode()
    assert len({row + 1 for row in rows} & set(map(int, re.findall(r"l:(\d+)", printed)))) >= 4
    assert_no_worse(figures(TEST), figures(TEST, Path("right.npz")))
    assert figures(TEST)[0] > 90


def test_wrong_rescues_leave_a_trained_models_cuts_alone_and_are_named(sites):
    shutil.copytree(sites["trained", False], "state")
    before, metadata = figures(TEST), read_metadata(LIVE)
    teach(("clean", raw) for _, raw in of("spam", stream(20, "drags"))[:2])
    printed = flagger("retrain").stdout.decode()
    assert re.search(r"corrections look wrong.*\n  clean +taught 20", printed)
    assert read_metadata(LIVE).thresholds == metadata.thresholds
    assert_no_worse(figures(TEST), before)


def test_many_review_decisions_raise_recall():
    test = stream(4000, "test", overlap=0.1)
    flagger("retrain", save("source.jsonl", stream(300, "source", overlap=0.1)))
    before, waiting = figures(test), stream(3000, "days", overlap=0.1)
    for label in "clean", "spam":
        said = zip(waiting, verdicts(waiting), strict=True)
        decided = [example for example, v in said if v != "clean" and example[0] == label]
        flagger("learn", label, save("decided.jsonl", decided))
    flagger("retrain")
    caught, false = figures(test)
    assert caught > before[0] + 1
    assert false < before[1] + 1


@pytest.mark.parametrize("recipe", ["default", "counts-nb"])
def test_corrections_count_with_a_named_source_unless_left_out(recipe):
    arguments = "retrain", "--recipe", recipe, save("source.jsonl", stream(200, "source"))
    teach(mistakes(stream(20, "days")))
    assert b"from 200 held-out" in flagger(*arguments).stdout
    assert read_metadata(LIVE).learned
    flagger(*arguments, "--no-corrections")
    assert not read_metadata(LIVE).learned


def test_the_gate_compares_verdicts_at_the_cuts():
    flagger("retrain", save("first.jsonl", stream(1500, "first", overlap=0.03)))
    live = LIVE.read_bytes()
    # It ranks as well as ever, but too many wrong labels push its cut up.
    examples = stream(4000, "second", overlap=0.03)
    wrong = [("clean", raw) for _, raw in of("spam", stream(150, "third"))]
    done = flagger("retrain", save("second.jsonl", examples + wrong), code=1)
    ours, theirs = map(float, re.findall(r"ranking error ([\d.]+)", done.stderr.decode()))
    assert ours < 1.25 * theirs + 0.25
    assert LIVE.read_bytes() == live


def test_the_starter_is_a_yardstick_too():
    examples = stream(200, "source")
    swapped = "--label", "spam=clean", "--label", "clean=spam", save("a.jsonl", examples)
    assert b"swapped" in flagger("retrain", *swapped, code=1).stderr
    lopsided = of("spam", examples)[:46] + of("clean", examples)[:1]
    assert b"what is ordinary" in flagger("retrain", save("b.jsonl", lopsided), code=1).stderr
    # Sound on their own, but here all the clean examples are Korean.
    korean = [("clean", f"내일 {n}시에 점심 같이 {chr(0xAC00 + n)}".encode()) for n in range(60)]
    route(stream(200, "days"))
    done = flagger("retrain", save("c.jsonl", of("spam", examples) + korean), code=1)
    assert b"of 200 recent messages" in done.stderr
    assert not LIVE.exists()


def test_hashed_messages_score_as_the_kernel_scores_them():
    flagger("learn", "other", SAMPLES / "mail-ko-loan.eml", SAMPLES / "sms-groceries.txt")
    flagger("retrain", LABELLED)
    model = load_model(LIVE)
    assert len(model.parts) == 3
    messages = [read_message(path.read_bytes()) for path in sorted(SAMPLES.iterdir())]
    expected = model.margins(Batch.of(messages))
    found = HashedRows.of(list(map(model.scorer.hashed, messages))).scored(model)
    np.testing.assert_allclose(found.margins, expected.margins[: len(messages)], atol=2e-3)


def released_model(name):
    """These were written by flagger 0.1.0, with a small model in the starter's place."""
    LIVE.parent.mkdir(exist_ok=True)
    LIVE.write_bytes(lzma.decompress((RELEASED / f"model-{name}.npz.xz").read_bytes()))
    assert read_metadata(LIVE).format == 1


@pytest.mark.parametrize("name", ["three-labels", "on-a-starter", "other-terms", "starter"])
def test_a_model_of_format_1_gives_the_verdicts_that_it_gave(name):
    released_model(name)
    expected = json.loads((RELEASED / "model-verdicts.json").read_text())[name]
    found = records(flagger("check", "--json", *(SAMPLES / file for file in expected)).stdout)
    assert [r["verdict"] for r in found] == [verdict for verdict, _ in expected.values()]
    assert [r["score"] for r in found] == pytest.approx([s for _, s in expected.values()], abs=1e-5)


def test_a_released_model_of_corrections_alone_is_rebuilt_on_the_starter():
    released_model("on-a-starter")
    shutil.copy(RELEASED / "examples-schema-1.db", "state/examples.db")
    flagger("retrain")
    assert read_metadata(LIVE).rests_on_starter
    assert_no_worse(figures(TEST), figures(TEST, STARTER))


def test_a_model_without_sources_takes_corrections_and_gives_them_up():
    released_model("three-labels")
    before = verdicts(TEST)
    flagger("learn", "other", "--text", "zorblat quux")
    flagger("retrain")
    assert read_metadata(LIVE).labels == ("flagged", "spam", "other")
    flagger("forget", "--text", "zorblat quux")
    flagger("retrain")
    assert read_metadata(LIVE).labels == ("flagged", "spam")
    assert (verdicts(TEST) == before).all()


def test_a_model_that_was_rolled_back_teaches_nothing():
    before = figures(TEST)
    swapped = "--label", "spam=clean", "--label", "clean=spam", save("a.jsonl", stream(200, "a"))
    flagger("retrain", "--force", *swapped)
    route(stream(400, "days"))
    flagger("rollback")
    teach(mistakes(stream(60, "more")))
    flagger("retrain")
    assert sqlite3.connect("state/traffic.db").execute("SELECT 1 FROM traffic").fetchone()
    assert_no_worse(figures(TEST), before)
