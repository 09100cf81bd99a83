"""Reads the public corpora, laid out as data/README.md describes."""

import json
import lzma
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from flagger.decode import labels
from flagger.decode.mail import read_message
from flagger.message import Message
from flagger.training.corpus import Corpus


def mails(folder: Path, name: str, half: str) -> Iterator[tuple[str, str, bytes]]:
    """Each mail's file name, label and bytes."""
    with tarfile.open(folder / name / "mail.tar.xz") as archive:
        for member in archive:
            parts = Path(member.name).parts
            if member.isfile() and parts[-3] == half:
                yield parts[-1], parts[-2], archive.extractfile(member).read()


def save_mails(mails: Iterable[tuple[str, str, bytes]], folder: str) -> None:
    """In a subfolder for each label, as `retrain` reads them."""
    for name, label, raw in mails:
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        Path(folder, label, name).write_bytes(raw)


def texts(folder: Path, name: str, half: str) -> Iterator[dict]:
    with lzma.open(folder / name / f"{half}.jsonl.xz") as lines:
        yield from map(json.loads, lines)


def load(folder: Path, name: str, half: str) -> Corpus:
    corpus = Corpus()
    if (folder / name / "mail.tar.xz").exists():
        for place, label, raw in sorted(mails(folder, name, half)):
            corpus.add(read_message(raw), labels.meaning(label), place)
    else:
        for row in texts(folder, name, half):
            corpus.add(Message(row["text"].encode()), labels.meaning(row["label"]), str(row["id"]))
    return corpus


def present(folder: Path, name: str) -> Iterator[dict]:
    """Yield the rows of a source in `present/`. A mail's row has its bytes as `raw`."""
    (path,) = (folder / "present").glob(f"*/{name}.*.xz")
    if path.name.endswith(".jsonl.xz"):
        with lzma.open(path) as lines:
            yield from map(json.loads, lines)
        return
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            label = labels.meaning(Path(member.name).parent.name)
            yield {"id": member.name, "label": label, "raw": archive.extractfile(member).read()}


def message_of(row: dict) -> Message:
    """Return the message in a row of `present` or `texts`."""
    return read_message(row["raw"]) if "raw" in row else Message(row["text"].encode())
