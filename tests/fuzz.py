"""Fuzzes the readers of users' bytes. Needs `pip install atheris`.

python tests/fuzz.py SCRATCH_FOLDER data/samples -max_total_time=120
"""

import contextlib
import io
import json
import sys

import atheris

with atheris.instrument_imports(include=["flagger.decode"]):
    from flagger.decode import lines, mail, tables
    from flagger.decode.options import ReadOptions
    from flagger.judge import marking

from flagger.config import load_config
from flagger.errors import Unreadable
from flagger.judge.live import load_judge

judge = load_judge(load_config(), print)


def read_every_way(data):
    try:
        judge.messages([mail.read_message(data)])
    except Unreadable as error:
        assert error.__cause__ is None, "a parser raised something unforeseen"
    assert b"X-Ours: 1" in b"".join(marking.marked(io.BytesIO(data), {"X-Ours": "1"}))
    for labelled in True, False:
        with contextlib.suppress(Unreadable):
            list(tables.read_table(data.decode(errors="replace"), ReadOptions(), labelled))
    for chunk in lines.frame([data]):
        for format in "lines", "jsonl", "log", "journal":
            written = b"".join(judge.chunk(chunk, format).records()).decode().splitlines()
            assert len(written) == chunk.count(b"\n") + (not chunk.endswith(b"\n"))
            assert all(json.loads(record, parse_int=float)["verdict"] for record in written)


atheris.Setup(sys.argv, read_every_way)
atheris.Fuzz()
