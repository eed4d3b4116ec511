"""From settings to an app with its model loaded. It knows nothing of sockets or signals."""

import sys
from pathlib import Path

from fastapi import FastAPI

from gramserve.api import ServedModel, create_app
from gramserve.backend import BackendError
from gramserve.backend.load import load_backend
from gramserve.chat import DIALECTS, Chat, ChatError, read_template
from gramserve.engine import Engine
from gramserve.models import ModelError, resolve_model
from gramserve.settings import Settings

# The engine takes the GIL back several times a step. At Python's 5 ms, one thread that compiles
# a constraint makes each step several times as long.
_SWITCH_SECONDS = 0.0005


class StartupError(Exception):
    """The server cannot start. The message is one line, fit for a user."""


def load_model(settings: Settings) -> ServedModel:
    """Start an engine, which the caller must close. Raises `StartupError`."""
    if settings.tool_dialect not in (None, *DIALECTS):
        raise StartupError(f"--tool-dialect must be one of {', '.join(DIALECTS)}")
    try:
        template = read_template(settings.chat_template) if settings.chat_template else None
        backend = load_backend(
            resolve_model(settings.model),
            threads=settings.threads,
            context=settings.context,
            parallel=settings.parallel,
            gpu_layers=settings.gpu_layers,
        )
        chat = Chat(backend.tokenizer, template, settings.tool_dialect)
    except (ModelError, BackendError, ChatError) as error:
        raise StartupError(str(error)) from error
    _ = chat.vocabulary  # built on first use, which should not be a request's
    sys.setswitchinterval(_SWITCH_SECONDS)
    engine = Engine(backend, max_queue=settings.max_queue)
    return ServedModel(_public_name(settings.model), engine, chat)


def build_app(model: ServedModel, settings: Settings) -> FastAPI:
    key = settings.api_key.get_secret_value() if settings.api_key else None
    return create_app(model, api_key=key, origins=settings.allow_origin)


def _public_name(spec: str) -> str:
    """A repository's name in full, but no more of a path than its last part."""
    path = Path(spec).expanduser()
    return path.absolute().name if path.exists() else spec
