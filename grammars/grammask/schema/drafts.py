"""Where the drafts differ.

Schemas in the wild mix them, and most tool schemas name none, so every draft's keywords are read.
The named draft matters only where ignoring it could make an invalid value look valid.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import referencing

from grammask.errors import ConstraintError

# mypy cannot see the constructors that referencing has attrs write.
_Specification: Callable[..., referencing.Specification[Any]] = referencing.Specification
_Anchor: Callable[..., referencing.Anchor[Any]] = referencing.Anchor

_SINCE_6 = {"const", "contains", "propertyNames"}
_SINCE_7 = {"if", "then", "else"}
_SINCE_2019 = {
    *("dependentRequired", "dependentSchemas", "minContains", "maxContains"),
    *("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"),
}
_SINCE_2020 = {"prefixItems", "$dynamicRef"}
_UNKNOWN_TO = {
    "draft-04": _SINCE_6 | _SINCE_7 | _SINCE_2019 | _SINCE_2020,
    "draft-06": _SINCE_7 | _SINCE_2019 | _SINCE_2020,
    "draft-07": _SINCE_2019 | _SINCE_2020,
    "2019-09": _SINCE_2020 | {"dependencies"},
    "2020-12": {"dependencies", "$recursiveRef"},
}

_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "additionalProperties"),
    *("unevaluatedItems", "unevaluatedProperties"),
}
_NAME_SCHEMAS = {
    *("$defs", "definitions", "properties", "patternProperties"),
    *("dependencies", "dependentSchemas"),
}


class Draft:
    def __init__(self, root: Mapping[str, Any]) -> None:
        dialect = str(root.get("$schema"))
        if "draft-03" in dialect:
            raise ConstraintError("$schema: draft 3 is not supported", "/$schema")
        self.name = next((name for name in _UNKNOWN_TO if name in dialect), None)
        self._ref_stands_alone = self.name is not None and self.name.startswith("draft")
        self._root = root

    def ignores(self, fields: Mapping[str, Any]) -> set[str]:
        """Those of a subschema's keywords that mean nothing in the named draft."""
        if self._ref_stands_alone and "$ref" in fields:
            return fields.keys() - {"$ref"}
        return fields.keys() & _UNKNOWN_TO[self.name] if self.name else set()

    def specification(self) -> referencing.Specification[Any]:
        return _Specification(
            name="any draft",
            id_of=self.base_of,
            subresources_of=children,
            anchors_in=self._anchors,
            maybe_in_subresource=_enter,
        )

    def _identifier(self, fields: Any) -> str:
        if not isinstance(fields, Mapping):
            return ""
        if self._ref_stands_alone and "$ref" in fields and fields is not self._root:
            return ""
        found = fields.get("id" if self.name == "draft-04" else "$id")
        return found if isinstance(found, str) else ""

    def base_of(self, fields: Any) -> str | None:
        return self._identifier(fields).partition("#")[0] or None

    def _anchors(self, specification: Any, fields: Any) -> Iterator[referencing.Anchor[Any]]:
        names = [fields.get("$anchor"), fields.get("$dynamicAnchor")]
        for name in [*names, self._identifier(fields).partition("#")[2]]:
            if name and isinstance(name, str):
                yield _Anchor(name, specification.create_resource(fields))


def children(fields: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for name, value in fields.items():
        if name in _NAME_SCHEMAS and isinstance(value, Mapping):
            value = list(value.values())
        elif name not in _HOLD_SCHEMAS:
            continue
        listed = value if isinstance(value, list) else [value]
        yield from (each for each in listed if isinstance(each, Mapping))


def _enter(segments: Sequence[int | str], resolver: Any, subresource: Any) -> Any:
    """A pointer's steps change the base only where they reach a subschema."""
    steps = iter(segments)
    for step in steps:
        if step in _NAME_SCHEMAS and next(steps, None) is not None:
            continue
        if step not in _HOLD_SCHEMAS and not isinstance(step, int):
            return resolver
    return resolver.in_subresource(subresource)
