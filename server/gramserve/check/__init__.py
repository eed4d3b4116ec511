"""`gramserve check`: what a constraint allows, or a chat template shows, with no model."""

import json
import os
import random
import re
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Literal

import typer
from rich.cells import cell_len

import grammask
from gramserve.check import dot, template
from gramserve.check.checker import Checker
from gramserve.check.dfa import Dfa
from gramserve.check.escapes import ascii_note
from gramserve.check.places import index_of
from gramserve.protocols.body import Closed, validate_fields
from gramserve.protocols.errors import RequestError
from gramserve.protocols.formats import AnySchema

_CONTEXT_CHARACTERS = 36
_LINE_BREAK = re.compile(r"\r\n?|\n")

Kind = Literal["schema", "regex", "grammar", "lark"]


class _SchemaField(Closed):
    json_schema: AnySchema


def _as_the_server_reads(source: str) -> grammask.JsonSchema:
    """A schema may be in OpenAI's envelope, which as a schema would allow anything."""
    try:
        named = validate_fields({"json_schema": source}, _SchemaField).json_schema
    except RequestError as error:
        cause = error.message.removeprefix("json_schema").lstrip(":. ")
        if cause.startswith("not valid JSON"):
            raise typer.BadParameter(f"the schema is {cause}") from None
        raise grammask.ConstraintError(cause) from None
    return grammask.JsonSchema(named.json_schema, strict=named.strict)


_READERS: dict[Kind, Callable[[str], grammask.Constraint]] = {
    "schema": _as_the_server_reads,
    "regex": grammask.Regex,
    "grammar": grammask.Gbnf,
    "lark": grammask.Lark,
}


def print_report(
    kind: Kind, source: str, text: str | None, samples: int, seed: int, against: str | None = None
) -> bool:
    """Returns whether the constraint can be enforced, allows `text`, and could be compared."""
    try:
        constraint = _READERS[kind](source)
        checker = Checker(constraint)
        _say("It can be enforced.")
        for warning in checker.compiled.warnings:
            _say(f"Warning: {warning}")
        for note in checker.compiled.notes:
            _say(f"Note: {note}")
        if about_escapes := ascii_note(constraint):
            _say(f"Note: {about_escapes}")
        _print_samples(_as_served(constraint) or checker, samples, random.Random(seed))
        if kind == "regex":
            _print_dfa(source)
        is_compared = against is None or _print_differences(source, against)
        return (text is None or _print_verdict(checker, os.fsencode(text))) and is_compared
    except grammask.ConstraintError as error:
        _print_refusal("It", error, source)
        return False


def print_graph(pattern: str) -> bool:
    """Returns whether there is a graph. Nothing else goes to standard output."""
    try:
        [dfa] = Dfa.of(pattern)
    except grammask.ConstraintError as error:
        typer.echo(_visible(f"Error: the DFA cannot be drawn: {error}"), err=True)
        return False
    minimal = dfa.minimal()
    if minimal is None:
        typer.echo("Note: this DFA may not be minimal; minimising it is past the budget.", err=True)
    typer.echo("\n".join(dot.graph(minimal or dfa)).encode())  # Graphviz reads UTF-8
    return True


def print_template_report(path: Path) -> bool:
    """Returns whether the round trip did not fail. Raises `LoadError`."""
    learnt = template.read_chat(path)
    for line in template.report(learnt):
        _say(line)
    return learnt.findings.round_trip is not False


def _as_served(constraint: grammask.Constraint) -> Checker | None:
    """A schema's samples are what the server would write, not JSON with random whitespace."""
    if not isinstance(constraint, grammask.JsonSchema):
        return None
    return Checker(
        replace(constraint, whitespace="single_line", key_order="required", extra_keys="omit")
    )


def _print_samples(checker: Checker, count: int, rng: random.Random) -> None:
    try:
        for sample in dict.fromkeys(checker.sample(rng) for _ in range(count)):
            _say(f"Sample: {sample}")
    except grammask.TooComplex:
        _say("No samples: its texts are too long, or too costly, to make up.")


def _print_dfa(pattern: str) -> None:
    try:
        [dfa] = Dfa.of(pattern)
    except grammask.TooComplex as error:
        _say(f"Its whole DFA is past the budget ({error}). Masks do not need it.")
        return
    if minimal := dfa.minimal():
        states, edges = _counted(len(minimal), "state"), _counted(len(minimal.edges()), "edge")
        _say(f"Its minimal DFA has {states} and {edges}.")
    else:
        _say(f"Its minimal DFA has at most {len(dfa):,} states; minimising it is past the budget.")
    if extent := dfa.extent():
        texts, longest = _counted(extent.texts, "text"), _counted(extent.longest, "character")
        _say(f"Its language is finite: {texts}, of up to {longest}.")
    else:
        _say("Its language is infinite.")


def _counted(number: int, noun: str) -> str:
    shown = f"{number:,}" if number < 10**15 else f"about {Decimal(number):.1e}"
    return f"{shown} {noun}{'s' * (number != 1)}"


def _print_differences(pattern: str, against: str) -> bool:
    try:
        Checker(grammask.Regex(against))
    except grammask.ConstraintError as error:
        _print_refusal("--against", error, against)
        return False
    try:
        ours, theirs = Dfa.of(pattern, against)
        only_ours, only_theirs = ours.shortest_outside(theirs), theirs.shortest_outside(ours)
    except grammask.TooComplex as error:
        _say(f"Comparing them is past the budget ({error}).")
        return False
    if only_ours is None and only_theirs is None:
        _say("The two allow the same texts.")
        return True
    for flag, text in (("--regex", only_ours), ("--against", only_theirs)):
        shown = "nothing" if text is None else json.dumps(text, ensure_ascii=not text.isprintable())
        _say(f"Only {flag} allows: {shown}")
    return True


def _print_refusal(subject: str, error: grammask.ConstraintError, source: str) -> None:
    _say(f"{subject} cannot be enforced: {error}")
    if error.location is not None:
        _show_line(source, index_of(error.location, source))


def _print_verdict(checker: Checker, text: bytes) -> bool:
    refusal = checker.first_refusal(text)
    if refusal is None:
        _say("The text is allowed.")
        return True
    problem = "ends too early" if refusal.offset == len(text) else "is refused"
    _say(f"The text {problem} at byte {refusal.offset}:")
    at = len(text[: refusal.offset].decode(errors="ignore"))  # the character that holds the byte
    _point_at(text.decode(errors="replace"), at)
    _say(f"Expected {refusal.expected}.")
    return False


def _show_line(source: str, at: int) -> None:
    before, after = _LINE_BREAK.split(source[:at]), _LINE_BREAK.split(source[at:], maxsplit=1)
    number = f"{len(before)} | " if len(before) + len(after) > 2 else ""
    start = before[-1].lstrip()
    _point_at(start + after[0], len(start), number)


def _point_at(text: str, at: int, margin: str = "") -> None:
    before = margin + _visible(text[max(at - _CONTEXT_CHARACTERS, 0) : at])
    _say(f"  {before}{text[at : at + _CONTEXT_CHARACTERS]}")
    _say(f"  {' ' * cell_len(before)}^")


def _say(line: str) -> None:
    typer.echo(_visible(line))


def _visible(text: str) -> str:
    """Line breaks and terminal controls as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
