"""Saved states in a folder, which other models and processes may share.

A file is `HEADER`, the tokens as 32-bit integers, llama.cpp's state, and a CRC-32 of all that.
Numbers are little-endian. It gets its name only when whole. It is not synced, since one that a
power cut damages fails its check like any other.

Files are read and written in turn on one thread, and a failure there costs only a cache miss.
"""

import hashlib
import logging
import os
import struct
import tempfile
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gramserve.backend.cores import lower_priority
from gramserve.backend.interface import State
from gramserve.engine.prefixes import Prefix

VERSION = 1
MAGIC = b"gramserve prefix"
# The magic, the version, the identity, whether the state rewinds, its tokens and its bytes.
HEADER = struct.Struct("<16sI32s?IQ")
CHECKSUM = struct.Struct("<I")
TOKEN = np.dtype("<u4")
MAX_TOKENS = 2**24
MAX_FILES = 256
MAX_BACKLOG_BYTES = 2**30  # of states that wait to be written
ABANDONED_SECONDS = 600  # a partial file that nobody has written to for this long

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PrefixFile(Prefix):
    path: Path
    size: int


class PrefixFiles:
    """`identity` is a SHA-256 of all that a state depends on, besides its tokens.

    Raises `OSError` for a folder that cannot be written.
    """

    def __init__(self, folder: Path, identity: bytes, most_bytes: int) -> None:
        self.listed: tuple[PrefixFile, ...] = ()  # those of this identity; safe on any thread
        self._folder = folder / f"prefixes-v{VERSION}"
        self._identity = identity
        self._stem = identity.hex()[:16]
        self._most_bytes = most_bytes
        self._backlog: dict[Future[None], tuple[Prefix, int]] = {}
        self._refused: set[Path] = set()  # unreadable, or damaged and impossible to delete
        self._thread: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "files", lower_priority)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=self._folder).close()
        self._trim()
        self._list()

    def expected(self) -> list[Prefix]:
        """What will be listed once all has been written."""
        self._backlog = {write: each for write, each in self._backlog.items() if not write.done()}
        return [*(prefix for prefix, _ in self._backlog.values()), *self.listed]

    def accepts(self, size: int) -> bool:
        waiting = sum(size for write, (_, size) in self._backlog.items() if not write.done())
        return 0 < size < self._most_bytes and waiting < MAX_BACKLOG_BYTES

    def write(self, prefix: Prefix, state: State, outdated: Iterable[PrefixFile]) -> None:
        if self._thread:
            write = self._thread.submit(self._write, prefix, state, outdated)
            self._backlog[write] = prefix, len(state)
        else:
            self._write(prefix, state, outdated)

    def read(self, file: PrefixFile) -> Future[State | None]:
        """The result is None for a file that is gone, unreadable or damaged, and so not listed."""
        assert self._thread
        return self._thread.submit(self._read, file)

    def stop_thread(self) -> None:
        """Wait for the backlog. Later writes block, and so work while Python is exiting."""
        if self._thread:
            self._thread.shutdown()
            self._thread = None

    def _write(self, prefix: Prefix, state: State, outdated: Iterable[PrefixFile]) -> None:
        head = self._head(prefix, len(state))
        path = self._path(head)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)  # it may be deleted at any time
            descriptor, partial = tempfile.mkstemp(".partial", dir=self._folder)  # mode 0600
            try:
                with os.fdopen(descriptor, "wb") as out:
                    out.writelines([head, state.data, _checksum(head, state)])
                Path(partial).replace(path)
            finally:
                Path(partial).unlink(missing_ok=True)
            self._refused.discard(path)
            for old in outdated:
                if old.path != path:
                    old.path.unlink(missing_ok=True)
            self._trim()
        except OSError as error:
            logger.warning("Cannot save a prompt in %s: %s", self._folder, error.strerror)
        self._list()

    def _read(self, file: PrefixFile) -> State | None:
        try:
            state = np.empty(file.size - _overhead(len(file.tokens)), np.uint8)
            head = self._head(file, len(state))
            with file.path.open("rb") as source:
                if not (
                    source.read(len(head)) == head
                    and source.readinto(state.data) == len(state)
                    and source.read(CHECKSUM.size + 1) == _checksum(head, state)
                ):
                    raise ValueError("it is damaged")
        except (OSError, ValueError, MemoryError) as error:
            self._refuse(file.path, error)
            self.listed = tuple(each for each in self.listed if each is not file)
            return None
        with suppress(OSError):
            os.utime(file.path)  # the least recently used goes first
        return state

    def _trim(self) -> None:
        """Keep the whole folder within its bounds, whoever wrote the files."""
        found = []
        for path in [*self._folder.glob("*.prefix"), *self._folder.glob("*.partial")]:
            with suppress(OSError):  # another process may be deleting too
                stat = path.stat()
                if path.suffix == ".prefix":
                    found.append((stat.st_mtime_ns, stat.st_size, path))
                elif time.time() - stat.st_mtime > ABANDONED_SECONDS:
                    path.unlink()
        total = 0
        for count, (_, size, path) in enumerate(sorted(found, reverse=True), 1):
            if size <= self._most_bytes:  # one that could never fit pushes no other out
                total += size
            if max(size, total) > self._most_bytes or count > MAX_FILES:
                with suppress(OSError):
                    path.unlink()

    def _list(self) -> None:
        known = {file.path: file for file in self.listed}
        listed = []
        for path in set(self._folder.glob(f"{self._stem}-*.prefix")) - self._refused:
            try:
                listed.append(known.get(path) or self._describe(path))
            except (OSError, ValueError, struct.error) as error:
                self._refuse(path, error)
        self.listed = tuple(listed)

    def _describe(self, path: Path) -> PrefixFile:
        if not path.is_file():
            raise ValueError("it is not a file")
        with path.open("rb") as source:
            size = os.fstat(source.fileno()).st_size
            *origin, rewinds, count, state_size = HEADER.unpack(source.read(HEADER.size))
            if origin != [MAGIC, VERSION, self._identity]:
                raise ValueError("it is of another format, model or build")
            if not (0 < count <= MAX_TOKENS and size == _overhead(count) + state_size):
                raise ValueError("it has the wrong size")
            tokens = np.frombuffer(source.read(count * TOKEN.itemsize), TOKEN).tolist()
        file = PrefixFile(tokens, rewinds, path, size)
        if path != self._path(self._head(file, state_size)):
            raise ValueError("it is damaged")
        return file

    def _refuse(self, path: Path, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):
            return
        logger.warning("Ignoring %s: %s", path, error)
        self._refused.add(path)
        # Short of memory or descriptors, this process can say nothing against the file.
        if not isinstance(error, OSError | MemoryError):
            with suppress(OSError):
                path.unlink()
                self._refused.remove(path)

    def _head(self, prefix: Prefix, state_size: int) -> bytes:
        fields = MAGIC, VERSION, self._identity, prefix.rewinds, len(prefix.tokens), state_size
        return HEADER.pack(*fields) + np.array(prefix.tokens, TOKEN).tobytes()

    def _path(self, head: bytes) -> Path:
        return self._folder / f"{self._stem}-{hashlib.sha256(head).hexdigest()[:32]}.prefix"


def _overhead(tokens: int) -> int:
    return HEADER.size + tokens * TOKEN.itemsize + CHECKSUM.size


def _checksum(head: bytes, state: State) -> bytes:
    return CHECKSUM.pack(zlib.crc32(state.data, zlib.crc32(head)))
