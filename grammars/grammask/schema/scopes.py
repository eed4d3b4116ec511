"""Dynamic scopes, which say where a `$dynamicRef` or `$recursiveRef` leads.

Of the resources that were entered on the way to the reference, the outermost with that anchor
wins. So a subschema is read once for each set of winners that it can be reached with.
"""

from collections import Counter
from typing import Any

from grammask.limits import spend
from grammask.schema.document import Document, Schema, Subschema

Scope = frozenset[tuple[str, Subschema]]
"""Anchors' names, each with its winner."""

_RECURSIVE = "#"  # stands for `$recursiveAnchor`, and is no anchor's name


class Scopes:
    def __init__(self, document: Document) -> None:
        self._resources: dict[int, Subschema] = {}
        anchors: dict[Subschema, dict[str, Subschema]] = {}
        for key, each in (document.subschemas | document.metaschemas).items():
            parent = None if document.draft.base_of(each.fields) else each.parent
            resource = self._resources[key] = self._resources[id(parent.fields)] if parent else each
            own = anchors.setdefault(resource, {})
            if isinstance(name := each.fields.get("$dynamicAnchor"), str):
                own[name] = each
            if each is resource and each.fields.get("$recursiveAnchor") is True:
                own[_RECURSIVE] = each
        # A name that only one resource has leads there in every scope.
        counts = Counter(name for own in anchors.values() for name in own)
        self._contested = {
            resource: {name: each for name, each in own.items() if counts[name] > 1}
            for resource, own in anchors.items()
        }

    def entering(self, scope: Scope, fields: Schema) -> Scope:
        resource = self._resources.get(id(fields))
        if resource is None or not (anchors := self._contested[resource]):
            return scope
        spend(2 + len(scope) + len(anchors))
        return frozenset((anchors | dict(scope)).items())


def dynamic_anchor(keyword: str, reference: str, target: Any) -> str | None:
    """A reference is dynamic only if it would lead, as a `$ref`, to a dynamic anchor."""
    if not isinstance(target, Subschema):
        return None
    if keyword == "$recursiveRef":
        return _RECURSIVE if target.fields.get("$recursiveAnchor") is True else None
    name = reference.partition("#")[2]
    return name if target.fields.get("$dynamicAnchor") == name else None
