"""Stored responses, in SQLite: in a file, or in memory.

Items form a tree, in which a conversation is a path from a root. A response points at the end of
its input and at the end of its output. So turns share what came before them, whether the client
names the previous response or sends its history again, and n turns take the room of n. An item
stays for as long as any response's path runs through it, so no conversation loses its beginning.
"""

import asyncio
import hashlib
import os
import sqlite3
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from gramserve import limits
from gramserve.errors import LoadError
from gramserve.protocols.responses.output import new_id
from gramserve.protocols.responses.stored import StoredItem

_APPLICATION_ID = int.from_bytes(b"gram")
_VERSION = 1  # of the tables, and of the JSON in them
_ROOT = 0  # the parent of a conversation's first item

_SCHEMA = (
    """CREATE TABLE items (
        number INTEGER PRIMARY KEY,
        parent INTEGER NOT NULL,
        digest BLOB NOT NULL,  -- of json
        id TEXT NOT NULL,
        issued INTEGER NOT NULL,  -- by us. A client's own ids can be guessed, so they find nothing
        json TEXT NOT NULL
    )""",
    "CREATE INDEX items_by_parent ON items (parent, digest, issued, id)",
    "CREATE UNIQUE INDEX items_by_id ON items (id) WHERE issued",
    """CREATE TABLE responses (
        number INTEGER PRIMARY KEY,  -- oldest first
        id TEXT NOT NULL UNIQUE,
        input_end INTEGER NOT NULL,
        output_end INTEGER NOT NULL,
        json BLOB NOT NULL
    )""",
    "CREATE INDEX responses_by_end ON responses (output_end)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)
_PATH = """
    WITH RECURSIVE path (number) AS (
        SELECT CASE WHEN :with_output THEN output_end ELSE input_end END
        FROM responses WHERE id = :id
        UNION SELECT parent FROM items JOIN path USING (number)
    )
    SELECT id, json FROM items WHERE number IN path ORDER BY number
"""
_CHILDREN = "SELECT number, id FROM items WHERE parent = :parent AND digest = :digest"
_ISSUED_CHILD = f"{_CHILDREN} AND issued = 1 LIMIT 1"
_CHILD_BY_ID = f"{_CHILDREN} AND issued IN (0, 1) AND id = :id LIMIT 1"  # all of the index
_PARENT_IF_UNUSED = """
    SELECT parent FROM items AS item WHERE number = ?
    AND NOT EXISTS (SELECT 1 FROM items WHERE parent = item.number)
    AND NOT EXISTS (SELECT 1 FROM responses WHERE output_end = item.number)
"""

P = ParamSpec("P")
T = TypeVar("T")


def _on_its_thread(
    method: Callable[Concatenate["Store", P], T],
) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def run(self: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._thread.submit(method, self, *args, **kwargs))

    return run


class Store:
    """Raises `LoadError` for a file that it cannot use. Several processes may share one file."""

    def __init__(self, path: Path | None = None) -> None:
        self._most_bytes = limits.STORE_FILE_BYTES if path else limits.STORE_MEMORY_BYTES
        self._thread = ThreadPoolExecutor(1, "store")
        try:
            self._open(path)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise LoadError(f"cannot store responses in {path}: {cause}") from error

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._db.close()

    @_on_its_thread
    def save(
        self, id: str, json: bytes, input: Sequence[StoredItem], output: Sequence[StoredItem]
    ) -> bool:
        """It is on disk when this returns. False if the whole store is too small for it."""
        with self._writing():
            input_end = output_end = self._add_input(input)
            for item_id, text in output:
                output_end = self._add(output_end, item_id, text, issued=True)
            row = (id, input_end, output_end, json)
            self._db.execute("INSERT INTO responses VALUES (NULL, ?, ?, ?, ?)", row)
            while self._bytes_used() > self._most_bytes:
                oldest = self._value("SELECT id FROM responses ORDER BY number LIMIT 1")
                if oldest == id:
                    self._db.rollback()
                    return False
                self._drop(oldest)
        return True

    @_on_its_thread
    def response(self, id: str) -> bytes | None:
        json: bytes | None = self._value("SELECT json FROM responses WHERE id = ?", id)
        return json

    @_on_its_thread
    def conversation(self, id: str, *, with_output: bool) -> list[StoredItem]:
        """A response's input, from the first turn on. Empty if there is no such response."""
        return self._db.execute(_PATH, {"id": id, "with_output": with_output}).fetchall()

    @_on_its_thread
    def items(self, ids: Sequence[str], most_characters: int) -> list[StoredItem]:
        """In order, up to the first that is missing, or the one that passes `most_characters`."""
        found = []
        for id in ids:
            text = self._value("SELECT json FROM items WHERE id = ? AND issued", id)
            if text is None or most_characters < 0:
                break
            found.append((id, text))
            most_characters -= len(text)
        return found

    @_on_its_thread
    def delete(self, id: str) -> bool:
        with self._writing():
            return self._drop(id)

    def _open(self, path: Path | None) -> None:
        if path:
            os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(
            path.absolute() if path else ":memory:",
            timeout=limits.STORE_SECONDS / 2,  # for another process's lock
            isolation_level=None,
            check_same_thread=False,
        )
        with ExitStack() as on_failure:
            on_failure.callback(self._db.close)
            with self._writing():
                if self._value("PRAGMA application_id") or self._value("PRAGMA schema_version"):
                    self._check()
                else:
                    self._create(path)
            for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
                self._db.execute(f"PRAGMA {setting}")
            on_failure.pop_all()

    def _create(self, path: Path | None) -> None:
        if path:
            path.chmod(0o600)  # it may have been there, empty
        for statement in _SCHEMA:
            self._db.execute(statement)

    def _check(self) -> None:
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if (version := self._value("PRAGMA user_version")) != _VERSION:
            cause = f"its format is version {version}, and this gramserve reads version {_VERSION}"
            raise sqlite3.DatabaseError(cause)
        if self._value("PRAGMA quick_check(1)") != "ok":
            raise sqlite3.DatabaseError("the file is damaged")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _value(self, query: str, *parameters: object) -> Any:
        rows = self._db.execute(query, parameters).fetchall()
        return rows[0][0] if rows else None

    def _bytes_used(self) -> int:
        pages: int = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return pages * int(self._value("PRAGMA page_size"))

    def _add_input(self, items: Sequence[StoredItem]) -> int:
        """Follow the tree as far as it has these items. One with no id of its own gets one."""
        end, ids = _ROOT, set()
        for given, text in items:
            id = "" if given in ids else given  # pages of a list are told apart by id
            if same := self._child(end, id, text):
                end, id = same
            else:
                issued, id = not id, id or new_id("item")
                end = self._add(end, id, text, issued)
            ids.add(id)
        return end

    def _child(self, parent: int, id: str, text: str) -> tuple[int, str] | None:
        """The number and id of this very item. With no id to go by, of one that we named."""
        query = _CHILD_BY_ID if id else _ISSUED_CHILD
        wanted = {"parent": parent, "digest": _digest(text), "id": id}
        child: tuple[int, str] | None = self._db.execute(query, wanted).fetchone()
        return child

    def _add(self, parent: int, id: str, text: str, issued: bool) -> int:
        row = (parent, _digest(text), id, issued, text)
        self._db.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?)", row)
        return int(self._value("SELECT last_insert_rowid()"))

    def _drop(self, id: str) -> bool:
        """The response, and the end of its path as far back as no other shares it."""
        end = self._value("SELECT output_end FROM responses WHERE id = ?", id)
        if end is None:
            return False
        self._db.execute("DELETE FROM responses WHERE id = ?", (id,))
        while (parent := self._value(_PARENT_IF_UNUSED, end)) is not None:
            self._db.execute("DELETE FROM items WHERE number = ?", (end,))
            end = parent
        return True


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
