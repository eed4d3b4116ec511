"""What grammask says about a constraint that it cannot take as it is."""

from __future__ import annotations

from dataclasses import dataclass

from grammask.constraints import Constraint, Trigger

Location = str | int | None
"""A JSON Pointer into a schema, or a byte offset into a regex or grammar."""


def _located(message: str, location: Location) -> str:
    if location is None:
        return message
    if isinstance(location, int):
        return f"{message} (at offset {location})"
    return f"{message} (at {location or 'the root'})"


class ConstraintError(ValueError):
    """The constraint cannot be enforced. `constraint` is the innermost part at fault."""

    def __init__(self, message: str, location: Location = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.constraint: Constraint | Trigger | None = None

    def __str__(self) -> str:
        return _located(self.message, self.location)


class Unsatisfiable(ConstraintError):
    """No text satisfies the constraint."""


class Unspellable(Unsatisfiable):
    """Some texts do, but the vocabulary can spell none. Where it is optional, it is left out."""


class TooComplex(ConstraintError):
    """The constraint ran past one of its `Limits`, while compiling or in mid-text."""


@dataclass(frozen=True)
class Remark:
    """Something to know about a constraint that did compile."""

    message: str
    location: Location
    constraint: Constraint

    def __str__(self) -> str:
        return _located(self.message, self.location)
