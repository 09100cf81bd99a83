"""How `check` prints verdicts."""

import sys

import click

from flagger.cli.terminal import harmless
from flagger.decode.files import Item
from flagger.judge.judge import Judge
from flagger.judge.verdicts import member
from flagger.message import Message
from flagger.model import explain as explaining
from flagger.model.model import Model

_SHOWN_CLUES = 8
_SHOWN_CHARS = 2000


def as_json(judge: Judge, user: str, explain: bool, items: list[Item]) -> bytes:
    verdicts = judge.messages([item.message for item in items], [user] * len(items))
    extras = {
        row: member("explanation", _explanation_json(judge.model, item.message))
        for row, item in enumerate(items)
        if explain and isinstance(item.message, Message)
    }
    return bytes(verdicts.path_records([item.place for item in items], verdicts.rows(), extras))


def as_text(judge: Judge, user: str, explain: bool, items: list[Item]) -> bytes:
    verdicts = judge.messages([item.message for item in items], [user] * len(items))
    names = [verdicts.names[code] for code in verdicts.codes.tolist()]
    lines, scores = [], verdicts.scores.tolist()
    for row, (place, message, _) in enumerate(items):
        if not isinstance(message, Message):
            lines.append(f"{names[row]:8} {'-':9}  {harmless(f'{place}: {message}')}")
            continue
        lines.append(f"{names[row]:8} {scores[row]:.7f}  {harmless(place)}")
        if row in verdicts.notes:
            cause, name = verdicts.notes[row]
            lines[-1] += harmless(f" (rule {name})") if cause == "rule" else " (correction)"
        if explain:
            lines += _explanation_lines(judge.model, message)
    return "\n".join([*lines, ""]).encode()


def _explanation_json(model: Model, message: Message) -> dict[str, object]:
    label, margin, bias, clues, _, neighbour = explaining.explain(model, message)
    found = {"label": label, "margin": margin, "bias": bias, "clues": [c._asdict() for c in clues]}
    return found | ({"neighbour": neighbour._asdict()} if neighbour else {})


def _explanation_lines(model: Model, message: Message) -> list[str]:
    explanation = explaining.explain(model, message)
    if explanation.neighbour:
        row, label, similarity, text = explanation.neighbour
        return [
            f"  nearest: row {row}, {label}, similarity {similarity:.4g}",
            f"  {harmless(' '.join(text[:_SHOWN_CHARS].split()))}",
            f"  {explanation.margin:+8.3f}  margin",
            "",
        ]
    lines = _coloured(model, explanation) if sys.stdout.isatty() else []
    for sign, side in (1, explanation.label), (-1, "clean"):
        clues = [clue for clue in explanation.clues if sign * clue.weight > 0]
        lines.append(f"  towards {side}:")
        lines += [
            f"  {c.weight:+8.3f}  {c.field}: {harmless(c.term)}" for c in clues[:_SHOWN_CLUES]
        ]
        if rest := clues[_SHOWN_CLUES:]:
            lines.append(f"  {sum(clue.weight for clue in rest):+8.3f}  {len(rest)} weaker clues")
    return [
        *lines,
        f"  {explanation.bias:+8.3f}  bias",
        f"  {explanation.margin:+8.3f}  margin",
        "",
    ]


def _coloured(model: Model, explanation: explaining.Explanation) -> list[str]:
    """The text, red where it pushed towards the label and green where towards clean."""
    text = " ".join(explanation.text[:_SHOWN_CHARS].split())
    styled = [
        click.style(harmless(piece), "red" if pull > 0 else "green", bold=abs(pull) > 0.5)
        if pull
        else harmless(piece)
        for piece, pull in explaining.highlighted(model, explanation, text)
    ]
    return ["  " + "".join(styled)]
