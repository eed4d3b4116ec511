"""The rows of an input file, one at a time: JSONL, CSV or plain lines.

A row that cannot be read is still a row, with an error. Only a fault of the whole file raises.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import median_low
from typing import Any, Literal, NamedTuple

from gramserve import limits
from gramserve.protocols.body import BadJson, parse_json

Format = Literal["jsonl", "csv", "lines"]

_FORMATS: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "lines",
}
_LONGEST_ROW = limits.BODY_BYTES  # in characters
_TOO_LONG = f"The row is longer than {_LONGEST_ROW:,} characters."
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # a byte that did not decode is kept as a surrogate
_GIVE_ENCODING = "If the file has another encoding, name it: --encoding cp1252, or utf-16."

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"  # for a single column, in which a comma is only a comma
_SEP_LINE = re.compile(r'"?sep=([^"\r\n ])"?[,;\t]*\s*', re.IGNORECASE)  # Excel's
_SAMPLE_RECORDS = 100

logger = logging.getLogger(__name__)


class RunError(Exception):
    """A run cannot start as asked. The message is one line, and names the cause and the fix."""


class Row(NamedTuple):
    line: int  # where it starts in the file, from 1
    value: Any  # None if it has an error
    error: str | None = None
    image_url: str | None = None  # of a folder's row, whose value only names the file


class _Line(NamedTuple):
    number: int
    text: str  # with its line end
    error: str | None


class _Record(NamedTuple):
    line: int
    cells: list[str]
    error: str | None

    def filled(self) -> int:
        return sum(map(bool, self.cells))

    def width(self) -> int:
        """Up to its last cell that is not empty."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)


class _Table(NamedTuple):
    delimiter: str
    header: _Record
    columns: list[str]


@dataclass(frozen=True)
class Input:
    """Each iteration reads the file from its start. Raises `RunError`."""

    path: Path
    format: Format | None = None
    encoding: str = "UTF-8"
    delimiter: str | None = None
    header_line: int | None = None

    def __iter__(self) -> Iterator[Row]:
        lines = (line for line in self._lines() if line.error or line.text.strip())
        kind = self.format or _FORMATS.get(self.path.suffix.lower())
        if kind is None:
            raise RunError(
                f"the name {self.path} does not say what it holds: give --format jsonl, csv or"
                " lines. Save a workbook as CSV first, and a JSON array as JSONL."
            )
        if kind == "csv":
            return self._table_rows()
        if self.delimiter is not None or self.header_line is not None:
            raise RunError("--delimiter and --header-line are for CSV: give --format csv")
        return map(_json_row if kind == "jsonl" else _text_row, lines)

    def _lines(self, first: int = 1) -> Iterator[_Line]:
        try:
            if self.path.exists() and not self.path.is_file():
                raise RunError(f"{self.path} is not a regular file, so a run could not resume")
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
                for number, text in enumerate(iter(lambda: file.readline(_LONGEST_ROW), ""), 1):
                    error = None
                    while len(text) == _LONGEST_ROW and not text.endswith("\n"):
                        text, error = file.readline(_LONGEST_ROW), _TOO_LONG
                    if _NOT_TEXT.search(text):
                        error = f"The row is not {self.encoding} text. {_GIVE_ENCODING}"
                    if number >= first:
                        yield _Line(number, text.removeprefix("\ufeff"), error)
        except OSError as error:
            raise RunError(f"cannot read {self.path}: {error.strerror}") from None
        except UnicodeError:
            raise RunError(f"{self.path} is not {self.encoding} text. {_GIVE_ENCODING}") from None
        except LookupError:
            raise RunError(f"--encoding: {self.encoding!r} is not a text encoding") from None

    def _table_rows(self) -> Iterator[Row]:
        if table := self._table:
            records = _records(self._lines(table.header.line), table.delimiter)
            for record in islice(records, 1, None):
                yield _table_row(record, table)

    @cached_property
    def _table(self) -> _Table | None:
        """How the file is laid out, judged by its first records. None if it has none."""
        given = "\t" if self.delimiter == r"\t" else self.delimiter
        if given is not None and not re.fullmatch(r'[^"\r\n ]', given):
            raise RunError("--delimiter must be one character, and no quote, space or line end")
        sep = _SEP_LINE.fullmatch(next((line.text for line in self._lines()), ""))
        first = self.header_line or (2 if sep else 1)

        def sample(delimiter: str) -> list[_Record]:
            return list(islice(_records(self._lines(first), delimiter), _SAMPLE_RECORDS))

        delimiter = given or (sep and sep[1])
        if not delimiter:
            delimiter = self._choose_delimiter({each: sample(each) for each in _DELIMITERS})
        records = sample(delimiter)
        if not records:
            return None
        header = records[0] if self.header_line else self._find_header(records, delimiter)
        if header.error:
            raise RunError(f"{self.path}, line {header.line}: {header.error}")
        columns = _column_names(header)
        named = [name for name, cell in zip(columns, header.cells, strict=True) if cell]
        logger.info("Columns, from line %d: %.300r", header.line, named)
        return _Table(delimiter, header, columns)

    def _choose_delimiter(self, samples: dict[str, list[_Record]]) -> str:
        """The one that cuts the most records into the same number of cells."""
        scores = {}
        for delimiter, records in samples.items():
            if shapes := Counter(len(record.cells) for record in records if len(record.cells) > 1):
                [(cells, count)] = shapes.most_common(1)
                cuts_first = len(records[0].cells) > 1
                may_have_title = not self.header_line and 2 * count >= len(records) and count > 1
                if cuts_first or may_have_title:
                    scores[delimiter] = (count, cuts_first, cells)
        best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
        if len(best) > 1:
            raise RunError(
                f"the cells of {self.path} could be separated by {best[0]!r} or by {best[1]!r}:"
                " say which with --delimiter"
            )
        return best[0] if best else _NO_DELIMITER

    def _find_header(self, records: list[_Record], delimiter: str) -> _Record:
        """The first record that is not a title: one that is short beside the table's."""
        width = median_low(record.width() for record in records[len(records) // 2 :])

        def is_title(record: _Record) -> bool:
            return not record.error and record.width() < width and 2 * record.filled() <= width

        titles = list(takewhile(is_title, records))
        header, *rows = records[len(titles) :]
        is_unclear = _lacks_names(header, rows)
        if titles:
            # The last title may be the header, above rows whose commas should have had quotes.
            last, has_prose = titles[-1], f"{delimiter} " in next(self._lines(header.line)).text
            is_data = has_prose or header.cells[0].isdigit()  # such as 1,50
            is_unclear |= header.line == last.line + 1 and (last.filled() > 1 or is_data)
        if is_unclear and not header.error:
            raise RunError(
                f"cannot tell whether line {header.line} of {self.path} names its columns:"
                " give the number of the line that does with --header-line"
            )
        if titles:
            logger.warning(
                f"What is above line {header.line} is taken for a title."
                " If it is not, give --header-line."
            )
        return header


def _lacks_names(header: _Record, rows: list[_Record]) -> bool:
    """Whether most rows fill a column that has no name. pandas leaves the first without one."""
    filled = Counter(place for row in rows for place, cell in enumerate(row.cells) if cell)
    named = {0, *(place for place, cell in enumerate(header.cells) if cell)}
    return any(2 * filled[place] > len(rows) > 1 for place in filled.keys() - named)


def _text_row(line: _Line) -> Row:
    return Row(line.number, None if line.error else line.text.strip(), line.error)


def _json_row(line: _Line) -> Row:
    if line.error:
        return Row(line.number, None, line.error)
    try:
        return Row(line.number, parse_json(line.text.rstrip()))
    except BadJson as error:
        cause = str(error).replace("line 1 column", "column")  # it is not the file's line 1
        return Row(line.number, None, f"The row cannot be read: {cause}")


def _table_row(record: _Record, table: _Table) -> Row:
    if record.error:
        return Row(record.line, None, record.error)
    if len(record.cells) < table.header.width() or record.width() > len(table.columns):
        counts = f"{len(record.cells)} in the row, {table.header.width()} in the header"
        return Row(record.line, None, f"The numbers of cells differ: {counts}.")
    cells = zip(table.columns, table.header.cells, record.cells, strict=False)
    return Row(record.line, {name: cell for name, heading, cell in cells if heading or cell})


def _column_names(header: _Record) -> list[str]:
    """A column with no name, or with a name that is taken, is known by its place."""
    names: dict[str, None] = {}
    for place, cell in enumerate(header.cells, 1):
        name = cell or f"column {place}"
        while name in names:
            name = f"{name} {place}"
        names[name] = None
    return list(names)


def _records(lines: Iterator[_Line], delimiter: str) -> Iterator[_Record]:
    """Those that are not empty. A quote that never closes costs one row, not all that follow."""
    csv.field_size_limit(_LONGEST_ROW)
    line = next(lines, None)
    while line:
        record, taken = _record(chain([line], lines), delimiter)
        found: Iterable[_Record]
        if record.error and not record.cells and len(taken) > 1:
            *swallowed, line = taken  # the last may begin a record of several lines
            found = (_record([each], delimiter)[0] for each in swallowed)
        else:
            found, line = [record], next(lines, None)
        yield from (each for each in found if each.error or any(each.cells))


def _record(lines: Iterable[_Line], delimiter: str) -> tuple[_Record, list[_Line]]:
    """The first record, and the lines that it took. One with wrong quotes has no cells."""
    taken: list[_Line] = []

    def texts() -> Iterator[str]:
        size = 0
        for line in lines:
            taken.append(line)
            size += len(line.text)
            if size > _LONGEST_ROW:
                return
            yield line.text

    error = None
    try:
        cells = next(csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells, error = [], 'A quoted cell does not end at a quote. Write a quote inside one as "".'
    error = next((line.error for line in taken if line.error), error)
    return _Record(taken[0].number, [cell.strip() for cell in cells], error), taken
