"""Learns the notation in which a template writes a call's arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from grammask import BareKeys, NestedTags, PythonKeywords, Tagged
from gramserve.chat.derive.atoms import Atoms
from gramserve.chat.derive.samples import KEY, LATER_KEY, LATER_TEXT, TEXT
from gramserve.chat.dialects import Whitespace
from gramserve.chat.notation import Notation, write_arguments

Write = Callable[[dict[str, Any]], str]  # the template's text for one call with these arguments

_PAIR = {KEY: TEXT, LATER_KEY: LATER_TEXT}
_OF_EACH_TYPE: dict[str, Any] = {
    "string": TEXT,
    "number": 7431,
    "boolean": True,
    "null": None,
    "array": [7431],
    "object": {LATER_KEY: 7431},
}


class NotDerived(Exception):
    """The template shows calls in a way that no `Dialect` can describe. Says why."""


def find_notation(write: Write, atoms: Atoms) -> tuple[Notation, Whitespace]:
    text = write(_PAIR)
    if json.dumps(_PAIR) in text:
        return None, "single_line"
    if json.dumps(_PAIR, separators=(",", ":")) in text:
        return None, "compact"
    if re.search(pattern_of(None, _PAIR), text):
        return None, "flexible"
    if re.search(pattern_of(PythonKeywords(), _PAIR), text):
        is_spaced = f" {LATER_KEY}" in text
        return PythonKeywords(), "single_line" if is_spaced else "flexible"

    found = re.fullmatch(
        f"(.*?){KEY}(.*?){TEXT}(.*?){LATER_KEY}.*{LATER_TEXT}(.*)", text, re.DOTALL
    )
    if found is None:
        raise NotDerived("it does not write each argument's name and then its value")
    start, after_key, between, end = found.groups()
    if start.endswith("{") and after_key.startswith(":") and between == after_key[1:] + ",":
        quote = after_key[1:]
        return BareKeys(quote, _writes_python(write, True, None)), "compact"
    if KEY in between:
        return _nested_tags(write, after_key, between), "single_line"
    tags = _tags(atoms, write({}), start, after_key, between, end)
    return _with_values(tags, write), "single_line"


def pattern_of(notation: Notation, arguments: dict[str, Any]) -> str:
    """Matches arguments whose values are plain words, in any layout of their notation."""
    written = write_arguments(notation, arguments)
    if notation is None:
        return r"\s*".join(map(re.escape, re.findall(r'"\w+"|\S', written)))
    if isinstance(notation, PythonKeywords):
        return re.sub("['\"]", "['\"]", re.escape(written)).replace(" ", " ?")
    return re.escape(written)


def _tags(atoms: Atoms, empty: str, start: str, after_key: str, between: str, end: str) -> Tagged:
    """A call with no arguments tells the call's own text from its arguments'.

    The tag after a value is kept short. With the line break that often follows it, a model that
    left that out would have the next argument taken for more of the value.
    """
    for after_value in filter(str.strip, atoms.prefixes(atoms.common_prefix(between, end))):
        rest, tail = between.removeprefix(after_value), end.removeprefix(after_value)
        for before_key in filter(str.strip, atoms.suffixes(atoms.common_suffix(start, rest))):
            if empty == start.removesuffix(before_key) + tail:
                return Tagged(before_key, after_key, after_value, rest.removesuffix(before_key))
    raise NotDerived("the tags around its arguments could not be told from those around a call")


def _with_values(tags: Tagged, write: Write) -> Tagged:
    """Adds what the tags say of a value's type, and how values other than plain words look."""

    def after_the_key(value: Any) -> str:
        return write({KEY: value}).partition(KEY)[2].partition(tags.after_value)[0]

    def without(value: Any) -> str:
        spellings = "|".join(map(re.escape, (json.dumps(value), str(value))))
        return re.sub(rf"(?:{spellings})\Z", "", after_the_key(value))

    if without(TEXT) != without(7431):
        labels = {kind: without(value) for kind, value in _OF_EACH_TYPE.items()}
        after_key = commonprefix(list(labels.values()))  # noqa: RUF071
        shortened = ((kind, label.removeprefix(after_key)) for kind, label in labels.items())
        tags = replace(tags, after_key=after_key, labels=tuple(shortened))

    markup = f"{TEXT}<&\n{TEXT}"
    opening, is_whole, closing = after_the_key(markup).removeprefix(without(TEXT)).partition(markup)
    return replace(
        tags,
        python_scalars=_writes_python(write, True, None),
        python_literals=_writes_python(write, [TEXT], {LATER_KEY: TEXT}),
        verbatim=(opening, closing) if is_whole and opening and closing else None,
    )


def _nested_tags(write: Write, after_key: str, between: str) -> NestedTags:
    before_closing_key, _, rest = between.partition(KEY)
    before_key = rest.removeprefix(after_key)
    item = write({KEY: [TEXT]}).partition(TEXT)[0].rpartition(before_key)[2]
    return NestedTags(before_key, after_key, before_closing_key, item.removesuffix(after_key))


def _writes_python(write: Write, *values: Any) -> bool:
    return any(repr(value) in write({KEY: value}) for value in values)
