"""An OpenAI-compatible server for GGUF models whose replies obey their constraints.

The same runtime works with no server:

    with gramserve.load("HuggingFaceTB/SmolLM2-360M-Instruct") as model:
        print(model.chat("Name a colour.", choice=["red", "green"]).text)
"""

from typing import TYPE_CHECKING

__all__ = [
    "Choice",
    "Event",
    "LoadError",
    "Model",
    "Ranked",
    "Reply",
    "RequestError",
    "ToolCall",
    "load",
]

if TYPE_CHECKING:
    from gramserve.errors import LoadError
    from gramserve.protocols.errors import RequestError
    from gramserve.python_api import Choice, Event, Model, Ranked, Reply, ToolCall, load
else:

    def __getattr__(name: str) -> object:
        """llama.cpp and Numba take a second to import, so that waits for the first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gramserve import python_api

        return getattr(python_api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
