"""A chat template, run in Jinja's sandbox as model publishers expect it to be run.

Its inputs have passed through the `Escaper`. Comparisons and string methods see through that, so
`'</think>' in content` and `content.split('</think>')` work as they would on the plain text.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer
from pydantic import BaseModel, ValidationError

from gramserve.chat.conversation import ChatError
from gramserve.chat.escaping import Escaper, split_at_images

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda needle, haystack: needle in haystack,
    "notin": lambda needle, haystack: needle not in haystack,
}
_JSON_OBJECT = re.compile(r'\s*\{\s*"')
_NOT_ASCII = re.compile("[^\x00-\x7f\ud800-\udfff]")


class _NamedTemplate(BaseModel):
    name: str
    template: str


class _TokenizerConfig(BaseModel):
    chat_template: str | list[_NamedTemplate]


class Sources(NamedTuple):
    """A model's templates, in Jinja. Some publishers ship a second one for requests with tools."""

    default: str
    tool_use: str | None = None


def read_template(path: Path) -> Sources:
    """From a Jinja file, or from Hugging Face's tokenizer_config.json."""
    if is_gguf(path):
        raise ChatError(f"{path} is a model. Give a Jinja file or a tokenizer_config.json.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ChatError(f"Cannot read the chat template {path} as UTF-8: {error}") from error
    sources = _templates_in_json(text, path) if _JSON_OBJECT.match(text) else Sources(text)
    if "{{" not in sources.default:
        raise ChatError(f"{path} is not a Jinja chat template: it prints no message.")
    return sources


def is_gguf(path: Path) -> bool:
    """By its first bytes: the files in Ollama's and Hugging Face's caches have no suffix."""
    with suppress(OSError):
        if path.is_file():  # a pipe can be read only once
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def _templates_in_json(text: str, path: Path) -> Sources:
    try:
        found = _TokenizerConfig.model_validate_json(text).chat_template
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
        raise ChatError(f"{path} is JSON with no usable chat_template: {cause}.") from error
    named = {"default": found} if isinstance(found, str) else {t.name: t.template for t in found}
    if "default" not in named:
        raise ChatError(f"{path} has no chat_template named 'default'.")
    return Sources(named["default"], named.get("tool_use"))


class Template:
    def __init__(self, source: str, escaper: Escaper, bos_text: str, eos_text: str) -> None:
        self.source = source
        self._escaper = escaper
        sandbox = _Sandbox(escaper)
        try:
            tree = sandbox.parse(source)
            # Hints at what it takes as input, each in the order of first use.
            used = list(tree.find_all(nodes.Expr))
            self.names = [*dict.fromkeys(n.name for n in used if isinstance(n, nodes.Name))]
            self.constants = [*dict.fromkeys(n.value for n in used if isinstance(n, nodes.Const))]
            self.keys = [*dict.fromkeys(n.attr for n in used if isinstance(n, nodes.Getattr))]
            self.keys += filter(str.isidentifier, map(str, self.constants))
            tree = _SeeThrough(escaper).visit(tree)
            self._template = sandbox.from_string(
                tree.set_environment(sandbox), {"bos_token": bos_text, "eos_token": eos_text}
            )
        except jinja2.TemplateSyntaxError as error:
            message = f"The chat template is not valid Jinja, at line {error.lineno}: {error}"
            raise ChatError(message.splitlines()[0]) from error
        except (SyntaxError, RecursionError) as error:  # Jinja leaves these to Python
            raise ChatError(f"The chat template is not valid Jinja: {error.args[0]}") from error

    def render(self, variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render({"datetime": _strftime_now("%b %d %Y"), **variables})
        except Exception as error:  # a template is foreign code, and may raise anything
            reason = "".join(split_at_images(self._escaper.reveal(str(error)))[0])
            message = f"The model's chat template refused the conversation: {reason}"
            raise ChatError(message, "messages") from error


class _Sandbox(SandboxedEnvironment):
    """Not the immutable sandbox: some templates append to lists. They only ever get copies."""

    def __init__(self, escaper: Escaper) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _GenerationTag],
            optimized=False,  # folding constants takes longer than it ever saves
        )
        self._escaper = escaper
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
        self.filters.update(
            tojson=_to_json, from_json=self._from_json, replace=self._replace, compare=self._compare
        )

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        text = getattr(function, "__self__", None)
        if isinstance(text, str) and args:
            args = (self._as_spelled_in(text, args[0]), *args[1:])
        return super().call(context, function, *args, **kwargs)

    def _as_spelled_in(self, text: str, needle: Any) -> Any:
        if isinstance(needle, tuple):
            return tuple(self._as_spelled_in(text, item) for item in needle)
        if isinstance(needle, str) and (hidden := self._escaper.hide(needle)) in text:
            return hidden
        return needle

    def _replace(self, value: Any, old: Any, new: Any, count: int = -1) -> str:
        text = str(value)
        return text.replace(self._as_spelled_in(text, str(old)), str(new), count)

    def _compare(self, left: Any, comparison: str, right: Any) -> Any:
        if isinstance(left, str) and isinstance(right, str):
            left, right = self._escaper.reveal(left), self._escaper.reveal(right)
        return _COMPARISONS[comparison](left, right)

    def _from_json(self, text: str) -> Any:
        return self._escaper.escape(json.loads(self._escaper.reveal(text)))


class _SeeThrough(NodeTransformer):
    """Sends through the `compare` filter each comparison that the escaper could upset."""

    def __init__(self, escaper: Escaper) -> None:
        self._escaper = escaper

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        left, (right, *chained) = node.expr, node.ops
        if chained or right.op not in _COMPARISONS or self._is_plain(left):
            return node
        if right.op in ("eq", "ne") and self._is_plain(right.expr):
            return node
        arguments = [nodes.Const(right.op), right.expr]
        return nodes.Filter(left, "compare", arguments, [], None, None).set_lineno(node.lineno)

    def _is_plain(self, node: nodes.Expr) -> bool:
        return isinstance(node, nodes.Const) and self._escaper.hide(text := str(node.value)) == text


class _GenerationTag(Extension):
    """`{% generation %}` marks the text to train on, and means nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Plain JSON. Jinja's own filter sorts keys and escapes HTML."""
    text = json.dumps(value, ensure_ascii=False, default=_as_list, **layout)
    return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text) if ensure_ascii else text


def _as_list(value: Any) -> list[Any]:
    """Filters such as `map` give generators."""
    if not isinstance(value, Iterator):
        raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")
    return list(value)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(layout: str) -> str:
    return datetime.now().strftime(layout)
