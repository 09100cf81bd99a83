"""Several labels at once, and the starter's two."""

import csv
import json
import random
from pathlib import Path

import pytest
from support import CLEAN_WORDS, SAMPLES, flagger, mail, queued, records

import flagger as api
from flagger.model.metadata import read_metadata

WORDS = {
    "rude": ["zark", "blorp", "snerk", "frell", "gorram"],
    "self_harm": ["hopeless", "pills", "ending", "goodbye", "burden"],
}
BOTH = "zark blorp frell hopeless pills goodbye"


def rows(with_both=True):
    chance = random.Random(0)
    kinds = [()] * 200 + [("rude",)] * 120 + [("self_harm",)] * 50
    for labels in kinds + [("rude", "self_harm")] * 15 * with_both:
        words = chance.sample(CLEAN_WORDS, 4)
        words += [word for label in labels for word in chance.sample(WORDS[label], 2)]
        yield " ".join(chance.sample(words, len(words))), labels


def save(form, with_both=True):
    if form == "list":
        lines = (json.dumps({"text": t, "labels": labels}) + "\n" for t, labels in rows(with_both))
        Path("a.jsonl").write_text("".join(lines))
        return "a.jsonl"
    cells = {
        "columns": lambda labels: [int(name in labels) for name in WORDS],
        "commas": lambda labels: [", ".join(labels) or "ham"],
        "printed list": lambda labels: [list(labels)],
    }[form]
    with open("a.csv", "w", newline="") as file:
        header = ["text", *(WORDS if form == "columns" else ["label"])]
        csv.writer(file).writerows(
            [header, *([t, *cells(labels)] for t, labels in rows(with_both))]
        )
    return "a.csv"


def judged(*texts):
    return records(flagger("filter", stdin="\n".join(texts).encode()).stdout)


def test_each_way_of_writing_several_labels_gives_the_same_model():
    ids = set()
    for number, form in enumerate(["columns", "commas", "printed list", "list"]):
        said = flagger("retrain", "--model", f"{number}.npz", save(form)).stdout
        assert b"200 clean, 135 rude, 65 self_harm" in said
        ids.add(read_metadata(Path(f"{number}.npz")).id)
    assert len(ids) == 1


def test_a_row_of_group_titles_may_stand_above_the_label_columns():
    table = Path(save("columns"))
    table.write_text("Details,Values,\n" + table.read_text())
    assert b"200 clean, 135 rude, 65 self_harm" in flagger("retrain", str(table)).stdout


@pytest.mark.parametrize("with_both", [True, False])
def test_swearing_hides_no_other_label(with_both):
    flagger("retrain", save("commas", with_both))
    both, rude, clean = judged(BOTH, "zark blorp lunch frell", "lunch notes")
    assert (both["verdict"], both["labels"]) == ("self_harm", ["self_harm", "rude"])
    assert min(both["scores"][label] for label in WORDS) > 0.7
    assert (rude["verdict"], clean["verdict"]) == ("rude", "clean")
    assert rude.keys() == clean.keys() == {"verdict", "score", "model", "message"}


def test_a_message_goes_to_one_queue_by_the_users_priority():
    flagger("retrain", save("columns"))
    Path("config.yaml").write_text("thresholds: {priority: [rude]}")
    flagger("run", "--stdin", stdin=BOTH.encode())
    (entry,) = queued()
    assert entry.parts[1] == "rude"
    assert records(entry.read_bytes())[0]["labels"] == ["rude", "self_harm"]
    (again,) = records(flagger("check", "--json", "--explain", entry).stdout)
    assert again["explanation"]["label"] == again["verdict"] == "rude"
    Path("config.yaml").write_text("thresholds: {priority: [rdue]}")
    assert b"Did you mean rude?" in flagger("run", "--check", code=2).stderr


def test_check_and_http_give_each_labels_score(daemon):
    Path("a.txt").write_text("See you at lunch")
    (record,) = records(flagger("check", "--json", "a.txt").stdout)
    answer = daemon("--http", "0", "--no-inbox").http("/v1/check", {"text": "See you at lunch"})[1]
    assert record["scores"] == answer["scores"]
    assert record["scores"].keys() == {"spam", "flagged"}
    assert record["score"] == max(record["scores"].values())


def test_evaluate_reports_each_label_and_shows_a_swap():
    flagger("retrain", source := save("commas"))
    right = json.loads(flagger("evaluate", "--json", source).stdout)["labels"]
    assert (right["self_harm"]["messages"], right["self_harm"]["recall"]) == (65, 1)
    swap = "--label", "rude=self_harm", "--label", "self_harm=rude"
    wrong = json.loads(flagger("evaluate", "--json", *swap, source).stdout)
    assert wrong["precision"] > 0.95
    assert wrong["labels"]["rude"]["precision"] < 0.2
    assert b"ranking error       precision" in flagger("evaluate", source).stdout


def test_the_api_takes_lists_of_labels():
    texts, labels = zip(*rows(), strict=True)
    scores = api.train(texts, labels).scores([BOTH, "lunch notes"])
    assert [(each[0] > 0.9, each[1] < 0.2) for each in scores.values()] == [(True, True)] * 2


@pytest.mark.parametrize("insult", ["shut up you stupid idiot", "이 병신 새끼야 꺼져라"])
def test_the_starter_flags_abuse_but_junks_no_mail_for_it(insult):
    starter = api.load()
    assert starter.classify(insult) == "flagged"
    assert starter.classify(mail(insult, "Content-Type: text/plain; charset=utf-8")) != "flagged"


def test_the_starter_leaves_greetings_and_mentions_of_groups_alone():
    texts = ["hi", "hello", "thanks", "안녕", "I am a gay Muslim woman", "Black people live here"]
    texts += ["my neighbours are Jewish immigrants", "우리 반에 중국인 친구가 있어요"]
    assert {record["verdict"] for record in judged(*texts)} == {"clean"}


def test_the_starter_sorts_the_samples():
    unwanted = "address estate income casino loan lottery warning mortgage pills replica stock"
    unwanted += " parcel prize ringtones admirer"
    for record in records(flagger("check", "--json", *SAMPLES.glob("[ms]*")).stdout):
        is_spam = any(word in Path(record["path"]).name for word in unwanted.split())
        assert record["verdict"] == ("spam" if is_spam else "clean"), record["path"]


def test_a_label_of_another_name_builds_on_the_starters():
    lines = Path(SAMPLES.parent, "labelled.csv").read_text().splitlines()
    Path("a.csv").write_text("\n".join(line for line in lines if not line.startswith("spam")))
    flagger("retrain", "--label", "flagged=toxic", "a.csv")
    assert read_metadata(Path("state/model.npz")).base_weights["toxic"][0] == "flagged"


def test_training_on_spam_alone_brings_no_other_label():
    lines = Path(SAMPLES.parent, "labelled.csv").read_text().splitlines()
    Path("a.csv").write_text("\n".join(line for line in lines if not line.startswith("flagged")))
    assert b"It has no label flagged" in flagger("retrain", "a.csv").stdout
    assert read_metadata(Path("state/model.npz")).labels == ("spam",)


def test_a_stray_cell_in_a_labels_column_is_named():
    rows = [f"message number {n} here,{n % 2},{n % 3 // 2},0" for n in range(20)]
    Path("a.csv").write_text("\n".join(["text,spam,toxic,threat", *rows, "one more,0,0,N/A"]))
    assert b"'threat' has 'N/A'" in flagger("retrain", "a.csv", code=1).stderr
