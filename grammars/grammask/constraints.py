"""The constraints that `compile` takes. They are plain descriptions, checked when compiled."""

from __future__ import annotations

from collections import abc
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Regex:
    """The whole text matches `pattern`. `syntax` settles what the languages read differently."""

    pattern: str
    _: KW_ONLY
    syntax: Literal["python", "rust"] = "python"


@dataclass(frozen=True)
class Choice:
    """The text is one of `options`."""

    options: abc.Sequence[str]


@dataclass(frozen=True)
class Gbnf:
    """The text derives from the rule `root` of a grammar in llama.cpp's notation."""

    text: str


@dataclass(frozen=True)
class Lark:
    """The text derives from the rule `start` of a grammar in Lark's notation.

    As in llguidance, a terminal takes its longest match.
    """

    text: str


@dataclass(frozen=True)
class Tagged:
    """Writes an object's members between tags, with no braces.

    A string value is raw text that never holds `after_value`. Any other value is JSON, or with
    `python_scalars` also a bare `True`, `False` or `None`, as some templates write them.

    `labels` gives each of JSON's six types the text between `after_key` and a value of that type.
    With `python_literals`, which implies `python_scalars`, an array or object may also be written
    as in Python. A string may stand between the two texts of `verbatim`, and then ends only where
    the second is followed by `after_value`. No other string begins with the first.
    """

    before_key: str
    after_key: str
    after_value: str
    separator: str = ""
    python_scalars: bool = False
    _: KW_ONLY
    labels: tuple[tuple[str, str], ...] = ()
    python_literals: bool = False
    verbatim: tuple[str, str] | None = None


@dataclass(frozen=True)
class NestedTags:
    """Writes each member, at any depth, between an opening and a closing tag that hold its key.

    The items of an array have the key `item`. Scalars are raw, and a string holds no tag. A key
    that the schema does not name may be closed by any key.
    """

    before_key: str
    after_key: str
    before_closing_key: str
    item: str


@dataclass(frozen=True)
class PythonKeywords:
    """Writes an object as the inside of a Python call: `city="Paris", days=[1, 2]`.

    A key is raw text up to `=`. A value is a Python literal, JSON, or a mix of the two.
    """


@dataclass(frozen=True)
class BareKeys:
    """Writes JSON with unquoted keys, and with strings unescaped between two `quote`s.

    With `python_scalars`, it also takes `True`, `False` and `None`.
    """

    quote: str
    python_scalars: bool = False


Variant = Tagged | NestedTags | PythonKeywords | BareKeys
"""A notation other than JSON."""


@dataclass(frozen=True)
class JsonSchema:
    """The text is a JSON value that is valid under `schema` (drafts 4 to 2020-12).

    Without `strict`, a sloppy keyword is read as it was meant, and one that cannot be enforced is
    relaxed. Each gets a warning.
    """

    schema: abc.Mapping[str, Any] | bool
    whitespace: Literal["flexible", "single_line", "compact"] = "flexible"
    key_order: Literal["declared", "required", "any"] = "declared"
    extra_keys: Literal["allow", "omit"] = "allow"
    _: KW_ONLY
    strict: bool = True
    notation: Variant | None = None


@dataclass(frozen=True)
class StringArgument:
    """An object whose only member, `key`, is a string that obeys `text` once it is decoded.

    The options are those of `JsonSchema`. A text that the notation cannot hold is left out.
    """

    key: str
    text: Regex | Lark | FreeText
    whitespace: Literal["flexible", "single_line", "compact"] = "flexible"
    _: KW_ONLY
    notation: Variant | None = None


@dataclass(frozen=True)
class StructuralTag:
    """Free text with constrained parts, in either of vLLM's `structural_tag` shapes.

    The options apply to each schema in it, as in `JsonSchema`.
    """

    spec: abc.Mapping[str, Any]
    whitespace: Literal["flexible", "single_line", "compact"] = "flexible"
    key_order: Literal["declared", "required", "any"] = "declared"
    extra_keys: Literal["allow", "omit"] = "allow"


@dataclass(frozen=True)
class Word:
    """Fires at the end of `text`. With `include`, the constraint covers the word too."""

    text: str
    include: bool = False


@dataclass(frozen=True)
class Pattern:
    """Fires at the earliest end of a match, which with `full` must begin with the text.

    The constraint starts at the first non-empty capture group; without one, at the match if
    `include`, else after it.
    """

    pattern: str
    include: bool = False
    full: bool = False


@dataclass(frozen=True)
class Token:
    """Fires on one token. With `include`, it is the first constrained token."""

    id: int
    include: bool = False


Trigger = Word | Pattern | Token


@dataclass(frozen=True)
class Lazy:
    """Free text until one of `triggers` fires, then `constraint`. The text may end before that."""

    constraint: Part
    triggers: abc.Sequence[Trigger]


@dataclass(frozen=True)
class FreeText:
    """Any text up to the end of the first marker in `until`, then that marker's part.

    With `can_end` it may also stop without a marker. It never holds one of `excludes`.
    """

    until: abc.Mapping[str, Part] = field(default_factory=dict)
    can_end: bool = True
    excludes: abc.Sequence[str] = ()


@dataclass(frozen=True)
class Sequence:
    parts: abc.Sequence[Part]


@dataclass(frozen=True)
class AnyOf:
    options: abc.Sequence[Part]


@dataclass(frozen=True)
class Repeat:
    part: Part
    min: int = 0
    max: int | None = None
    separator: Part = ""


Constraint = (
    Regex
    | Choice
    | Gbnf
    | Lark
    | JsonSchema
    | StringArgument
    | StructuralTag
    | Lazy
    | FreeText
    | Sequence
    | AnyOf
    | Repeat
)

Part = Constraint | str
"""Inside another constraint, a string stands for that literal text."""
