"""Turns what `--model` names into a GGUF file on this disk.

Reading order: `resolve`, then `choice`, `projectors`, `hub` and `cache`, then `convert`.
`commands` has `pull`, `list` and `rm`, which rest on `receipts`, `inventory` and `removal`.
"""

from gramserve.errors import ModelError
from gramserve.models.gguf_files import ModelKind, model_kind
from gramserve.models.projectors import find_projector
from gramserve.models.resolve import resolve_model

__all__ = [
    "DEFAULT_MODEL",
    "ModelError",
    "ModelKind",
    "find_projector",
    "model_kind",
    "resolve_model",
]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
