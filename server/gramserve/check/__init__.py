"""`gramserve check`: what a constraint allows, or a chat template shows, with no model."""

import os
import random
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import typer
from rich.cells import cell_len

import grammask
from gramserve.check import template
from gramserve.check.checker import Checker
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


def print_report(kind: Kind, source: str, text: str | None, samples: int, seed: int) -> bool:
    """Returns whether the constraint can be enforced, and allows the text if there is one."""
    try:
        constraint = _READERS[kind](source)
        checker = Checker(constraint)
        _say("It can be enforced.")
        for warning in checker.compiled.warnings:
            _say(f"Not enforced, since the schema is not strict: {warning}")
        for note in checker.compiled.notes:
            _say(f"Note: {note}")
        _print_samples(_as_served(constraint) or checker, samples, random.Random(seed))
        return text is None or _print_verdict(checker, os.fsencode(text))
    except grammask.ConstraintError as error:
        _say(f"It cannot be enforced: {error}")
        if error.location is not None:
            _show_line(source, index_of(error.location, source))
        return False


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
