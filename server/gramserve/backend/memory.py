"""How much memory is free, on the host and on a GPU, and how a KV pool takes only what it uses."""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from gramserve.backend.unbound import c_function

MIB = 2**20
HOST = "CPU"  # ggml's name for it
PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")
# By a hierarchy's controller: the files of its limit and its use, and memory.stat's prefix.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),  # version 2
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
BLOCK = 2**18  # a multiple of any page size

_Pointer = ctypes.c_void_p


class _Vector(ctypes.Structure):
    """A `std::vector` of pointers."""

    _fields_ = (("begin", _Pointer), ("end", _Pointer), ("capacity", _Pointer))


def device_of(buffer_name: str) -> str:
    """The GPU that holds a buffer such as "CUDA0" or "MTL0_Mapped", or else `HOST`."""
    name = buffer_name.partition("_")[0]
    return name if _device(name) else HOST


def free_bytes(device: str) -> int:
    """On the host, cached files count as free, and so do weights that are mapped from one."""
    if device == HOST and sys.platform == "linux":
        available = _numbers(PROC / "meminfo")["MemAvailable:"] * 1024
        return min([available, *_cgroup_room()])
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    query = c_function("ggml_backend_dev_memory", None, _Pointer, _Pointer, _Pointer)
    query(_device(device), ctypes.byref(free), ctypes.byref(total))
    return free.value


def release_unused(memory: llama_cpp.llama_memory_t) -> None:
    """Give the system back the pages of a new KV pool, which llama.cpp has filled with zeros.

    Linux maps a page of zeros in again when it is next touched, so no byte changes. The pool must
    hold a token, or llama.cpp lists no buffers.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (_Pointer, ctypes.c_size_t, ctypes.c_int)
    for base, size in _host_buffers(memory):
        for start in range(base + -base % BLOCK, base + size - BLOCK + 1, BLOCK):
            block = memoryview((ctypes.c_char * BLOCK).from_address(start))
            if not np.frombuffer(block, np.uint64).max():
                madvise(start, BLOCK, mmap.MADV_DONTNEED)


def _host_buffers(memory: llama_cpp.llama_memory_t) -> Iterator[tuple[int, int]]:
    """The address and size of each that came from malloc. A GPU's driver may have pinned others."""
    # llama-ext.h declares it, for C++ only. The vector's few bytes are never freed.
    vector = c_function("_Z24llama_memory_get_buffersP14llama_memory_i", _Vector, _Pointer)(memory)
    for address in range(vector.begin or 0, vector.end or 0, ctypes.sizeof(_Pointer)):
        buffer = _Pointer.from_address(address)
        if c_function("ggml_backend_buffer_name", ctypes.c_char_p, _Pointer)(buffer) == b"CPU":
            yield (
                c_function("ggml_backend_buffer_get_base", _Pointer, _Pointer)(buffer),
                c_function("ggml_backend_buffer_get_size", ctypes.c_size_t, _Pointer)(buffer),
            )


def _cgroup_room() -> Iterator[int]:
    """What is left under each limit on this process: its own group's, and those above it."""
    membership = PROC / "self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, use_file, prefix = CGROUP_FILES[controller]
        group = Path(path.lstrip("/"))
        # A container sees its own group at the root, whatever its path is said to be.
        for folder in (CGROUPS / controller / each for each in (group, *group.parents)):
            limit = folder / limit_file
            if limit.exists() and (most := limit.read_text().strip()).isdigit():
                stat = _numbers(folder / "memory.stat")
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield int(most) - int((folder / use_file).read_text()) + cached


def _numbers(path: Path) -> dict[str, int]:
    lines = path.read_text().splitlines() if path.exists() else ()
    return {name: int(number) for name, number, *_ in map(str.split, lines)}


def _device(name: str) -> Any:
    return c_function("ggml_backend_dev_by_name", _Pointer, ctypes.c_char_p)(name.encode())
