"""A table by category, from saved replies. Each figure says how many it is of."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.tools.questions import CATEGORIES, Question
from benchmarks.tools.replies import calls, calls_in_content
from benchmarks.values.replies import Choice

Answered = Sequence[tuple[Question, Choice]]


def table(servers: Mapping[str, Answered]) -> str:
    """A server that left calls in `content` gets a second row, as if it had parsed them."""
    heads = ["Server", "All", *map(str.capitalize, CATEGORIES), "Errors"]
    rows = [heads, ["---"] * len(heads)]
    for name, answered in servers.items():
        if answered:
            rows.append([name, *_figures(answered, read_content=False)])
        if any(calls_in_content(choice) for _, choice in answered if "error" not in choice):
            rows.append([f"{name}, calls in `content` too", *_figures(answered, read_content=True)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def mistakes(answered: Answered) -> Iterator[str]:
    for question, choice in answered:
        if not _is_right(question, choice, read_content=False):
            reply = choice.get("error") or calls(choice) or choice["message"]["content"]
            yield f"{question.id}\n  wanted {question.answers}\n  got {reply!r}"


def _figures(answered: Answered, read_content: bool) -> list[str]:
    verdicts: dict[str, list[bool]] = {name: [] for name in ("all", *CATEGORIES)}
    for question, choice in answered:
        for name in ("all", question.category):
            verdicts[name].append(_is_right(question, choice, read_content))
    errors = sum("error" in choice for _, choice in answered)
    return [
        *(f"{sum(each)}/{len(each)}" if each else "" for each in verdicts.values()),
        f"{errors}",
    ]


def _is_right(question: Question, choice: Choice, read_content: bool) -> bool:
    if "error" in choice:
        return False
    return question.is_right(calls(choice) + (calls_in_content(choice) if read_content else []))
