"""The cores of llama.cpp's threads. They spin while they wait, so two on one core is very slow."""

import os
import sys
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
NICENESS = 10  # a tenth of a busy core


def usable_cores() -> int:
    """The physical cores that this process may run on, within its container's quota."""
    if sys.platform != "linux":
        # The other half are usually hyperthreads or efficiency cores.
        return max(1, (os.cpu_count() or 1) // 2)
    cpus = os.sched_getaffinity(0)
    cores = len({_read(CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})
    # On the smallest machines a hyperthread is worth having.
    cores = max(cores, min(len(cpus), 2))
    quota, _, period = _read(CGROUP_QUOTA).partition(" ")
    return min(cores, max(1, int(quota) // int(period))) if quota.isdigit() else cores


def lower_priority() -> None:
    """Lower the calling thread's priority for good, where a thread has one of its own.

    Beside a busy thread of their own rank, Linux may put two of llama.cpp's on one core, and a
    step then takes up to a hundred times as long.
    """
    if sys.platform == "linux":
        main_thread = os.getpriority(os.PRIO_PROCESS, os.getpid())
        os.nice(max(0, main_thread + NICENESS - os.nice(0)))


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""
