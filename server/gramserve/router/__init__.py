"""Several models, each in a child process: an abort costs one, and unloading frees all its memory.

HTTP, the protocols and the store stay in the parent. Only jobs and their events cross to a child,
so every route, limit and error is the same code as with one model.

Reading order: `lineup`, `router`, `remote`, `child`, `channel`, and the child's own `child_main`.
"""

from gramserve.router.router import Router

__all__ = ["Router"]
