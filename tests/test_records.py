import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SPAM_TEXT, records

from flagger.config import Settings
from flagger.decode import limits
from flagger.decode.lines import frame
from flagger.decode.records import decode_lines
from flagger.decode.spans import pack
from flagger.judge.judge import Judge
from flagger.judge.records import LabelScores, render
from flagger.model.file import load_model


@pytest.fixture(scope="module")
def judge(model):
    return Judge(load_model(model), Settings())


def output(judge, data, as_json=False):
    blocks = (data[start : start + 65536] for start in range(0, len(data), 65536))
    batches = (decode_lines(chunk, as_json) for chunk in frame(blocks))
    return b"".join(piece for each in batches for piece in judge.decide(each).line_records(each))


@given(st.lists(st.binary(min_size=1).map(lambda block: b"x" + block)))
def test_framing_keeps_every_byte_and_cuts_only_at_line_ends(blocks):
    chunks = list(frame(blocks))
    assert b"".join(chunks) == b"".join(blocks)
    assert all(chunk.endswith(b"\n") for chunk in chunks[:-1])


@given(st.lists(st.text().filter(lambda text: not set(text) & set("\r\n\ufeff"))))
def test_any_line_comes_back_as_its_record_on_one_line(judge, lines):
    written = output(judge, "".join(f"{line}\n" for line in lines).encode()).decode()
    assert [json.loads(line)["message"] for line in written.splitlines()] == lines


@given(
    st.lists(st.binary().map(lambda line: b"x" + line.replace(b"\n", b"") + b"x")), st.booleans()
)
def test_any_bytes_give_one_record_a_line_and_can_be_had_back(judge, lines, as_json):
    found = records(output(judge, b"\n".join(lines), as_json))
    back = [
        base64.b64decode(r["base64"]) if "base64" in r else r["message"].encode() for r in found
    ]
    assert back == lines


@given(st.lists(st.floats(1e-14, 1 - 1e-14), min_size=1))
def test_printed_scores_keep_their_distance_from_both_ends(scores):
    count = len(scores)
    codes, is_json = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    by_label = LabelScores.of(["x"], np.array(scores), is_json)
    arguments = (
        codes,
        np.array(scores),
        by_label,
        pack([b""] * count),
        is_json,
        {},
        np.arange(count),
    )
    printed = np.array([r["score"] for r in records(bytes(render(["x"], "m", "k", *arguments)))])
    np.testing.assert_allclose(printed, scores, rtol=1e-6)
    np.testing.assert_allclose(1 - printed, 1 - np.array(scores), rtol=1e-6, atol=3e-16)


@pytest.mark.parametrize(
    "line, reason",
    [
        (b"", "blank"),
        (b'{"text": ', "not JSON"),
        (b'{"text":"a"} {"text":"b"}', "not JSON"),
        (b'{"id": 1}', "no text field"),
        (b'{"MESSAGE":null}', "--all"),
        (b'{"text":"a","b":' + b"[" * 300 + b"]" * 300 + b"}", "nested JSON"),
        (b"[" * 100_000, "nested JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_record_fails_and_the_stream_goes_on(judge, line, reason):
    good = json.dumps({"text": SPAM_TEXT}).encode()
    found = records(output(judge, b"\r\n".join([good, line, good]), as_json=True))
    assert [record["verdict"] for record in found] == ["spam", "failed", "spam"]
    assert reason in found[1]["error"]


@pytest.mark.parametrize("member", [rb'"a":"\ud83d"', b'"a":' + b"9" * 5000, b'"a":1e999'], ids=len)
def test_json_that_other_programs_accept_is_scored_and_unchanged(judge, member):
    line = b'{"text":"%s",%s}' % (SPAM_TEXT.encode(), member)
    written = output(judge, line, as_json=True)
    assert written.startswith(b'{"verdict":"spam"')
    assert written.endswith(b'"message":%s}\n' % line)


def test_nan_is_scored_and_comes_out_as_json(judge):
    line = {"text": SPAM_TEXT, "a": [float("nan"), -float("inf")], "b": '"NaN" \\'}
    written = output(judge, json.dumps(line).encode(), as_json=True)
    assert json.loads(written, parse_constant=pytest.fail)["verdict"] == "spam"
    assert json.loads(written)["message"] == line | {"a": [None, None]}


def test_half_an_emoji_leaves_integers_alone(judge):
    lines = rb'{"message":[104,105],"a":"\ud83d"}' + b'\n{"text":"hi"}'
    as_bytes, as_text = records(output(judge, lines, as_json=True))
    assert as_bytes["score"] == as_text["score"]


@pytest.mark.parametrize("subject", ["subject", "Subject", "SUBJECT"])
@pytest.mark.parametrize("body", ["text", "body", "MESSAGE"])
def test_a_subject_counts_whatever_holds_the_text(judge, subject, body):
    line = json.dumps({body: "the", subject: SPAM_TEXT}).encode()
    assert records(output(judge, line, as_json=True))[0]["verdict"] == "spam"


def test_journalds_byte_arrays_are_text(judge):
    lines = b'{"MESSAGE":[104,105]}\n{"text":"hi"}'
    as_bytes, as_text = records(output(judge, lines, as_json=True))
    assert as_bytes["score"] == as_text["score"]


def test_a_record_cannot_forge_a_verdict(judge):
    line = b'{"text":"%s","verdict":"clean","a":\r{"verdict":"clean"}\r}' % SPAM_TEXT.encode()
    assert [r["verdict"] for r in records(output(judge, line, as_json=True))] == ["spam"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp949"])
def test_lines_as_windows_saves_them_score_the_same(judge, encoding):
    text = f'{{"text":"{SPAM_TEXT} 안녕하세요 대출 상담입니다"}}\n' * 2
    saved = records(output(judge, text.replace("\n", "\r\n").encode(encoding), as_json=True))
    clean = records(output(judge, text.encode(), as_json=True))
    assert [(r["score"], r["message"]) for r in saved] == [
        (r["score"], r["message"]) for r in clean
    ]


def test_a_line_past_the_limit_fails_and_is_kept(judge):
    long = b'\xff"' + b"x" * limits.LINE_BYTES
    found = records(output(judge, b"\n".join([b"lunch", long, SPAM_TEXT.encode()])))
    assert [record["verdict"] for record in found[1:]] == ["failed", "spam"]
    assert base64.b64decode(found[1]["base64"]) == long
