"""Tables and a calibration plot, from saved replies. Each share says how many it is of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.values.notes import HALVES, Note
from benchmarks.values.replies import Replies

BIN_EDGES = (0.0, 0.5, 0.8, 0.95, 0.99, 1.0)  # narrow at the top, where most values are


class Value(NamedTuple):
    """An entry of `confidence`, judged."""

    right: bool
    probability: float
    overruled: bool


def table(notes: Sequence[Note], ours: Replies, peer: Replies) -> str:
    groups = {"**All**": notes}
    groups |= {half.capitalize(): [n for n in notes if n.half == half] for half in HALVES}
    for note in notes:
        groups.setdefault(note.kind.capitalize(), [n for n in notes if n.kind == note.kind])
    rows = [
        ["Notes", "Right", "Peer right", "Forced, `overruled`", "Right, `overruled`", "AUROC"],
        ["---"] * 6,
    ]
    for name, group in groups.items():
        values = judged_values(group, ours)
        rows.append(
            [
                name,
                _share(_right(group, ours)),
                _share(_right(group, peer)),
                _share(_flagged(group, ours)),
                _share(value.overruled for value in values if value.right),
                "" if (area := auroc(values)) is None else f"{area:.3f}",
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def mistakes(notes: Sequence[Note], replies: Replies) -> Iterator[str]:
    for note in notes:
        if note.labels and (choice := replies.to(note)):
            text = choice["message"]["content"]
            if wrong := [path for path, right in note.verdicts(text).items() if not right]:
                yield f"{note.body['messages'][-1]['content']!r}\n  {text}\n  {' '.join(wrong)}"


def judged_values(notes: Sequence[Note], replies: Replies) -> list[Value]:
    """Those of the notes that agree with their schema."""
    values = []
    for note in notes:
        if note.labels and (choice := replies.to(note)):
            verdicts = note.verdicts(choice["message"]["content"])
            values += (
                Value(verdicts.get(entry["path"], False), entry["probability"], entry["overruled"])
                for entry in choice.get("confidence") or ()
            )
    return values


def auroc(values: Sequence[Value]) -> float | None:
    """The chance that a wrong value has a lower probability than a right one. A tie is half."""
    right = [value.probability for value in values if value.right]
    wrong = [value.probability for value in values if not value.right]
    if not (right and wrong):
        return None
    return mean((w < r) + (w == r) / 2 for w in wrong for r in right)


def calibration_plot(models: Mapping[str, Sequence[Value]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 4.5), layout="constrained")
    axes.plot([0, 1], [0, 1], ":", color="grey", label="Perfect calibration")
    for name, values in models.items():
        bins: dict[float, list[Value]] = {}
        for value in sorted(values, key=lambda value: value.probability):
            edge = max(edge for edge in BIN_EDGES[:-1] if edge <= value.probability)
            bins.setdefault(edge, []).append(value)
        claimed = [mean(value.probability for value in each) for each in bins.values()]
        found = [mean(value.right for value in each) for each in bins.values()]
        (line,) = axes.plot(claimed, found, label=f"{name} ({len(values)} values)")
        sizes = [len(each) for each in bins.values()]
        axes.scatter(claimed, found, sizes, color=line.get_color(), alpha=0.5)
    axes.set(xlabel="Mean probability (a dot's area is its number of values)", ylabel="Share right")
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _right(notes: Sequence[Note], replies: Replies) -> Iterator[bool]:
    for note in notes:
        if note.labels and (choice := replies.to(note)):
            yield note.is_right(choice["message"]["content"])


def _flagged(notes: Sequence[Note], replies: Replies) -> Iterator[bool]:
    for note in notes:
        if note.forced and (choice := replies.to(note)):
            entries = choice.get("confidence") or ()
            yield any(entry["overruled"] for entry in entries if entry["path"] == note.forced)


def _share(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    return f"{mean(listed):.1%} ({sum(listed)}/{len(listed)})" if listed else ""
