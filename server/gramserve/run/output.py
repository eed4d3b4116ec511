"""The output file, and the summary of it. docs/run.md describes the format.

The file is its own checkpoint: it only grows, a whole line at a time and in the input's order, so
its lines are the rows that are done. Each line begins with a stamp that says what it answers.
"""

import fcntl
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from gramserve.run.rows import Row, RunError

# Raise this when a line's fields or its stamp change, and go on reading the earlier versions.
VERSION = "1"
CUT_SHORT = "cut_short"

_OPENING = b'{"gramserve": "'
# In JSON, a bare line end is only layout. Some readers also break lines at the other three.
_ONE_LINE = str.maketrans(
    {"\n": " ", "\r": " ", "\x85": r"\u0085", "\u2028": r"\u2028", "\u2029": r"\u2029"}
)
_EXAMPLES = 5  # of each kind, in the summary

Record = dict[str, Any]


@dataclass(frozen=True)
class Verbatim:
    """JSON as the model wrote it. Through a float, a long number would leave its schema."""

    text: str


class Origin(NamedTuple):
    """The digests of what all lines of one file come from."""

    model: str
    schema: str
    prompt: str


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:8]


class Output:
    """Locked against other runs until it is closed. Raises `RunError`."""

    def __init__(self, path: Path, origin: Origin) -> None:
        self.path = path
        self.summary = Summary()
        self._origin = origin
        try:
            if path.exists() and not path.is_file():
                raise RunError(f"{path} is not a regular file, so a run could not resume")
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # freed if the process dies
        except OSError as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise RunError(f"another run is writing {path}") from None
            raise RunError(f"cannot lock {path}: {error.strerror}") from None

    def close(self) -> None:
        self._file.close()

    def resume(self, rows: Iterator[Row]) -> None:
        """Take from `rows` those that are done, and drop a line that a kill left unfinished."""
        size = 0
        with self.path.open("rb") as file:
            while opening := file.readline(len(_OPENING)):
                # After a power cut, what had not reached the disk may read as zeros.
                if not _OPENING.startswith(opening.rstrip(b"\0") if size else opening):
                    self._refuse(f"has a line that gramserve did not write (line {self._next})")
                line = opening + file.readline()
                if not line.endswith(b"\n"):
                    self._file.truncate(size)
                    break
                self._take(line, next(rows, None))
                size += len(line)

    def line(self, row: Row, record: Record) -> bytes:
        stamp = ":".join([VERSION, *self._origin, _row_digest(row)])
        members = {"gramserve": stamp, "line": row.line} | record
        text = ", ".join(f'"{name}": {_as_json(value)}' for name, value in members.items())
        return f"{{{text.translate(_ONE_LINE)}}}\n".encode()

    def write(self, line: bytes) -> None:
        """Raises `OSError`, and then the part that was written is dropped on resuming."""
        rest = memoryview(line)
        while rest:
            rest = rest[self._file.write(rest) :]
        self.summary.add(json.loads(line))

    @property
    def _next(self) -> int:
        return self.summary.rows + 1

    def _take(self, line: bytes, row: Row | None) -> None:
        try:
            record = json.loads(line)
            version, *digests = record["gramserve"].split(":")
            if version != VERSION:
                self._refuse("was written by a later release of gramserve")
            *origin, row_digest = digests
            theirs = zip(Origin._fields, self._origin, origin, strict=True)
            if changed := [name for name, now, then in theirs if now != then]:
                self._refuse(f"was written with another {' and '.join(changed)}")
            if row is None or row_digest != _row_digest(row):
                now = f"line {row.line} of this one" if row else "in this one, which is shorter"
                self._refuse(f"was written for another input: its row {self._next} is not {now}")
            self.summary.add(record)
        except (ValueError, LookupError, TypeError, AttributeError):
            self._refuse(f"is damaged at line {self._next}", "Delete the lines from there on")

    def _refuse(self, cause: str, fix: str = "Give another --output, or delete it") -> NoReturn:
        raise RunError(f"{self.path} {cause}, and is left as it is. {fix}.")


def _row_digest(row: Row) -> str:
    return digest([row.line, row.value])


def _as_json(value: Any) -> str:
    return value.text if isinstance(value, Verbatim) else json.dumps(value, ensure_ascii=False)


class Summary:
    """Counts the rows that need a look, and keeps a few of each kind."""

    def __init__(self) -> None:
        self.rows = 0
        self._counts = Counter[str]()
        self._examples: dict[str, list[str]] = {"Errors": [], "Cut short": [], "Overruled": []}
        self._lowest: list[tuple[float, int, str]] = []

    @property
    def unanswered(self) -> int:
        return self._counts["Errors"] + self._counts["Cut short"]

    def add(self, record: Record) -> None:
        self.rows += 1
        where = f"line {record['line']}"
        if record.get("custom_id") is not None:
            where += f" ({record['custom_id']!s:.40})"
        if isinstance(named := record.get("input"), dict) and named.keys() == {"file", "sha256"}:
            where = f"image {record['line']} ({named['file']!s:.60})"
        # Confidence and the finish reason are in each choice, or else at the top.
        body = record["response"]["body"] if "response" in record else record
        choices, error = body.get("choices", [body]), record["error"]
        if error and error["code"] == CUT_SHORT:
            self._note("Cut short", f"{where}: {error['text']}")
        elif error:
            self._note("Errors", f"{where}: {error['message']}")
        elif any(map(_is_cut_short, choices)):
            self._note("Cut short", where)
        values = [value for choice in choices for value in choice.get("confidence") or ()]
        if overruled := [value for value in values if value["overruled"]]:
            wishes = (f"{value['wanted']!r} for {_name(value)}" for value in overruled)
            self._note("Overruled", f"{where}: the model wanted {', '.join(wishes)}")
        if least := min(values, key=lambda value: value["probability"], default=None):
            example = f"{where}: {_name(least)}, {least['probability']:.2f}"
            self._lowest.append((least["probability"], self.rows, visible(example)))
            self._lowest = sorted(self._lowest)[:_EXAMPLES]

    def lines(self) -> Iterator[str]:
        for kind, examples in self._examples.items():
            if count := self._counts[kind]:
                more = f"; the first {_EXAMPLES}" if count > _EXAMPLES else ""
                yield f"{kind} ({count:,} {'row' if count == 1 else 'rows'}{more}):"
                yield from (f"  {example}" for example in examples)
        if self._lowest:
            yield "Lowest confidence:"
            yield from (f"  {example}" for *_, example in self._lowest)

    def _note(self, kind: str, example: str) -> None:
        self._counts[kind] += 1
        if self._counts[kind] <= _EXAMPLES:
            self._examples[kind].append(visible(example))


def _is_cut_short(choice: Record) -> bool:
    return choice.get("finish_reason") == "length" or choice.get("status") == "incomplete"


def _name(value: Record) -> str:
    call = f" of call {value['call']}" if value.get("call") is not None else ""
    return f"{value['path'] or 'the reply'}{call}"


def visible(text: str, most: int = 200) -> str:
    """Users' text for a terminal or a log: short, with line breaks and controls as escapes."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:most])
    return f"{shown}..." if len(text) > most else shown
