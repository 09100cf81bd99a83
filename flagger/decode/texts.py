"""Python strings and bytes as messages."""

from collections.abc import Iterable

from flagger.decode.batch import Batch
from flagger.decode.spans import pack
from flagger.message import Message

Text = str | bytes


def as_message(text: Text) -> Message:
    if isinstance(text, str):
        return Message(text.encode(errors="replace"))
    if not isinstance(text, bytes):
        raise TypeError(f"a text must be str or bytes, not {type(text).__name__}")
    from flagger.decode.mail import read_message

    return read_message(text)


def as_messages(texts: Iterable[Text]) -> list[Message]:
    return list(map(as_message, _listed(texts)))


def batch_of(texts: Iterable[Text]) -> Batch:
    listed = _listed(texts)
    try:
        return Batch.of_texts(pack(list(map(str.encode, listed))))  # type: ignore[arg-type]
    except (TypeError, UnicodeError):
        return Batch.of(as_messages(listed))


def _listed(texts: Iterable[Text]) -> list[Text]:
    if isinstance(texts, Text):
        raise TypeError("expected a list of texts, not a single one")
    return list(texts)
