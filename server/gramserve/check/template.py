"""`gramserve check --chat-template`: what a template teaches of its model's dialect."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gramserve import chat
from gramserve.backend import BackendError, Tokenizer
from gramserve.backend.tokenizer import Lexicon, SegmentTokenizer
from gramserve.chat.dialects import PastCall, write_calls
from gramserve.chat.notation import to_json
from gramserve.chat.template import is_gguf
from gramserve.errors import LoadError

_GREETING = chat.Conversation((chat.Message("user", "Hello."),))
_SAMPLES = [
    PastCall("abc123xyz", "get_weather", {"city": "Porto", "days": 2}),
    PastCall("def456uvw", "get_time", {}),
]


def read_chat(path: Path) -> chat.Chat:
    """From a GGUF file, a Jinja file or a tokenizer_config.json. Raises `LoadError`."""
    try:
        if is_gguf(path) or path.suffix.lower() == ".gguf":
            from gramserve.backend.load import load_tokenizer  # only this needs llama.cpp

            learnt = chat.Chat(load_tokenizer(path))
        else:
            learnt = chat.Chat(_no_model(), chat.read_template(path))
        learnt.prepare(_GREETING)  # a template that refuses everything has shown nothing
    except (BackendError, chat.ChatError) as error:
        raise LoadError(str(error)) from error
    return learnt


def report(learnt: chat.Chat) -> Iterator[str]:
    dialect, findings = learnt.dialect, learnt.findings
    calls, reasoning = dialect.calls, dialect.reasoning
    yield f"Dialect: {dialect.name} ({findings.reason})"
    yield "Round trip: " + {True: "holds", False: "fails", None: "not tried"}[findings.round_trip]
    is_parallel = calls.separator is not None
    written = write_calls(calls, _SAMPLES[: 1 + is_parallel])
    yield f"Calls, {'many' if is_parallel else 'one'} a turn: {written}"
    parts = {
        "the list of tools": learnt.abilities.tool_list,
        "earlier calls": learnt.abilities.calls,
        "results": learnt.abilities.results,
    }
    if ours := [part for part, is_the_templates in parts.items() if not is_the_templates]:
        yield f"Written by gramserve, not the template: {', '.join(ours)}"
    if reasoning:
        yield f"Reasoning: {reasoning.opening}...{reasoning.closing}{reasoning.gap}"
        yield f"Thinking: {'on' if findings.thinks_by_default else 'off'} by default" + "".join(
            f"; {setting} with {_variables(variables)}"
            for setting, variables in findings.switch._asdict().items()
            if variables
        )
    else:
        yield "Reasoning: none"
    yield f"Answer: {dialect.answer_opening}...{dialect.turn_end}"


def _variables(variables: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={to_json(value)}" for name, value in variables.items())


def _no_model() -> Tokenizer:
    """A token for each byte. With no end-of-text, a turn ends with the template's own text."""
    pieces = [bytes([byte]) for byte in range(256)]
    return SegmentTokenizer(Lexicon(pieces, lambda text: [*text.encode()], {}, {}, frozenset()))
