"""What the author of a sloppy schema meant.

Without `strict` the reader takes that meaning, with a warning. With it, the meaning is a hint.
Each function returns None where there is no telling.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from grammask.automata import terms
from grammask.automata.search import find_match
from grammask.automata.terms import Term
from grammask.limits import spend
from grammask.schema import formats
from grammask.schema.document import Subschema

NULLABLE = ("nullable", "x-nullable")
NEEDS_OFFSET = "needs an offset, which the pattern rules out; remove it for a local time"

_LONGEST_WORD = 100
_PROBE_STATES = 500

_NAMES_OF = {
    "null": "none nonetype nil",
    "boolean": "bool",
    "integer": "int uint i u long short bigint smallint tinyint biginteger usize",
    "number": "float f double decimal bigdecimal numeric real",
    "string": "str text char varchar nvarchar date datetime date-time time uuid",
    "array": "list arraylist tuple set sequence vec vector",
    "object": "dict dictionary map hashmap mapping record struct",
}
_TYPES = {name: [kind] for kind, names in _NAMES_OF.items() for name in [kind, *names.split()]}
_TYPES["any"] = [kind for kind in _NAMES_OF if kind != "integer"]
_PARAMETERS = re.compile(r"\[.+?\]+|<.+?>+|\(.+?\)")
_WIDTH = re.compile(r"(?:8|16|32|64|128)$")
_DEFINITION = re.compile(r"#/(?:\$defs|definitions|components/schemas)/([^/]+)")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


def types(name: Any) -> list[str] | None:
    """Another language's type, such as `int32`, `STRING`, `List[str]` or `str | None`."""
    if name is None:  # YAML's reading of `[string, null]`
        return ["null"]
    if not isinstance(name, str) or len(name) > _LONGEST_WORD:
        return None
    spend(10)
    name = name.lower().strip()
    if optional := re.fullmatch(r"optional\[(.+)\]", name):
        name = f"{optional[1]}|null"
    found: list[str] = []
    for each in map(str.strip, _PARAMETERS.sub("", name).split("|")):
        kinds = ["array"] if each.endswith("[]") else _TYPES.get(_WIDTH.sub("", each))
        if kinds is None:
            return None
        found += kinds
    return list(dict.fromkeys(found))


def flag(value: Any) -> bool | None:
    return {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else None


def number(value: Any) -> Decimal | None:
    is_short = isinstance(value, str) and len(value) <= _LONGEST_WORD
    return Decimal(value) if is_short and _NUMBER.fullmatch(value) else None


def required(properties: Mapping[str, Any]) -> list[str]:
    """The keys that say so themselves, as in draft 3 and Swagger."""
    schemas = ((name, each) for name, each in properties.items() if isinstance(each, Mapping))
    return [name for name, each in schemas if each.get("required") is True]


def definition(user: Subschema, reference: str) -> Subschema | None:
    """A schema that was pasted into another keeps its `$defs`, and its references to the root.

    It is the nearest definition of that name around the reference, or else the only one.
    """
    match = _DEFINITION.fullmatch(reference)
    if match is None:
        return None
    name = match[1].replace("~1", "/").replace("~0", "~")
    everywhere = user.document.subschemas
    around: Subschema | None = everywhere.get(id(user.fields), user)
    while around:
        if nearest := _defined(name, [around]):
            return nearest[0]
        around = around.parent
    found = _defined(name, everywhere.values())
    return found[0] if len(found) == 1 else None


def _defined(name: str, holders: Iterable[Subschema]) -> list[Subschema]:
    found = []
    for holder in holders:
        spend(1)
        for group in map(holder.fields.get, ("$defs", "definitions")):
            if isinstance(group, Mapping) and isinstance(group.get(name), Mapping):
                found.append(Subschema(holder.document, group[name], holder))
    return found


def local_format(name: str, pattern: Term) -> str | None:
    """Zod gives a local time the format `time`, which needs an offset, and a pattern with none."""
    local = formats.LOCAL.get(name)
    return local if local and _rules_out(pattern, name) and not _rules_out(pattern, local) else None


def _rules_out(pattern: Term, name: str) -> bool:
    sure, _ = formats.shapes(name)
    return find_match(terms.both(pattern, sure.term), _PROBE_STATES) is False
