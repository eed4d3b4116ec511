"""The subschemas of one document: where each is, and what a `$ref` in it points at."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from traceback import clear_frames
from typing import TYPE_CHECKING, Any

import jsonschema_specifications
import referencing
import referencing.exceptions

from grammask.arena import Owned
from grammask.errors import ConstraintError
from grammask.limits import own, spend
from grammask.schema.drafts import Draft, children

if TYPE_CHECKING:
    from referencing._core import Resolver

Schema = Mapping[str, Any]

_METASCHEMAS: dict[str, Schema] = {
    uri: resource.contents
    for uri, resource in jsonschema_specifications.REGISTRY.items()
    if "draft-03" not in uri
}
"""The only schemas outside its own that a document can refer to: the drafts' own."""

_Registry: Callable[..., referencing.Registry[Any]] = referencing.Registry  # as in `drafts`


@dataclass(eq=False)
class Subschema:
    document: Document
    fields: Schema
    parent: Subschema | None
    resolver: Resolver[Any] | None = None
    """Found only when a `$ref` needs it."""


class Keyword:
    """One keyword of one subschema."""

    def __init__(self, subschema: Subschema, name: str) -> None:
        self.subschema, self.name = subschema, name
        self.key = (id(subschema.fields), name)

    @property
    def pointer(self) -> str:
        return f"{self.subschema.document.pointer(self.subschema.fields)}/{self.name}"

    def pointer_to(self, member: str | int | None) -> str:
        """`member` is a key or index in the keyword's value. None is the keyword itself."""
        return self.pointer if member is None else self.pointer + _step(member)


class KeywordError(ConstraintError):
    """A keyword cannot be enforced; the rest of the schema could be."""

    def __init__(self, keyword: Keyword, problem: str, member: str | int | None = None) -> None:
        """`member` is the key or index at fault in the keyword's value, if it is one of them."""
        super().__init__(f"{keyword.name}: {problem}", keyword.pointer_to(member))
        self.keyword, self.problem, self.member = keyword, problem, member

    def detached(self) -> KeywordError:
        """A copy with no traceback. One that a frame keeps is a cycle, which holds the arena."""
        return KeywordError(self.keyword, self.problem, self.member)


class Document(Owned):
    def __init__(self, root: Schema) -> None:
        own(self)
        self.root = Subschema(self, root, None)
        self.draft = Draft(root)
        self._specification = self.draft.specification()
        self._targets: dict[tuple[int, str], Subschema | bool] = {}
        self._resolvers: list[Resolver[Any]] = []  # kept, so that no other gets the id of one
        self._resolving: Keyword
        self._borrowed: dict[int, tuple[int, object]] = {}
        """The places of metaschemas, as if each stood in the first keyword that led to it."""

    @cached_property
    def subschemas(self) -> dict[int, Subschema]:
        """All of them, used or not, by the id of their fields. A parent is before its children."""
        return _descendants([self.root])

    @cached_property
    def metaschemas(self) -> dict[int, Subschema]:
        """The same for those that a dynamic reference could lead to."""
        dynamic = (each for uri, each in _METASCHEMAS.items() if "/draft/" in uri)
        return _descendants([Subschema(self, fields, None) for fields in dynamic])

    def resolve(self, keyword: Keyword, reference: str) -> Subschema | bool:
        try:
            resolver = self._resolver(keyword.subschema)
            key = (id(resolver), reference)
            if key not in self._targets:
                spend(40)
                self._resolvers.append(resolver)
                self._resolving = keyword
                found = resolver.lookup(reference)
                if not isinstance(found.contents, bool | Mapping):
                    raise KeywordError(keyword, f"{reference!r} is not a schema")
                self._targets[key] = (
                    found.contents
                    if isinstance(found.contents, bool)
                    else Subschema(self, found.contents, None, found.resolver)
                )
        except KeywordError:
            raise
        except referencing.exceptions.Unresolvable as error:
            clear_frames(error.__traceback__)  # one of them keeps the error; see `detached`
            remote = "" if reference.startswith("#") else "; remote schemas are never fetched"
            raise KeywordError(keyword, f"{reference!r} is not in this schema{remote}") from None
        except (AttributeError, TypeError, ValueError):  # referencing trusts its input
            raise KeywordError(keyword, f"{reference!r} leads through a malformed schema") from None
        return self._targets[key]

    def _resolver(self, subschema: Subschema) -> Resolver[Any]:
        lineage = []
        while subschema.resolver is None and subschema.parent:
            lineage.append(subschema)
            subschema = subschema.parent
        if subschema.resolver is None:
            root = self._specification.create_resource(subschema.fields)
            subschema.resolver = _Registry(retrieve=self._metaschema).resolver_with_root(root)
        resolver = subschema.resolver
        for child in reversed(lineage):
            if isinstance(child.fields.get("$id") or child.fields.get("id"), str):
                spend(30)
                resolver = resolver.in_subresource(
                    self._specification.create_resource(child.fields)
                )
            child.resolver = resolver
        return resolver

    def _metaschema(self, uri: str) -> referencing.Resource[Any]:
        fields = _METASCHEMAS[uri]
        if id(fields) not in self._borrowed:
            self._borrowed |= _places(fields) | {id(fields): self._resolving.key}
        return self._specification.create_resource(fields)

    @cached_property
    def _own_places(self) -> dict[int, tuple[int, object]]:
        return _places(self.root.fields)

    def pointer(self, fields: Schema) -> str:
        """Only errors and remarks need pointers, so they are found by searching."""
        steps = []
        at = id(fields)
        while at != id(self.root.fields):
            at, step = self._own_places.get(at) or self._borrowed[at]
            steps.append(_step(step))
        return "".join(reversed(steps))


def _descendants(roots: list[Subschema]) -> dict[int, Subschema]:
    found = {id(root.fields): root for root in roots}
    pending = list(roots)
    for parent in pending:
        spend(5)
        for fields in children(parent.fields):
            if id(fields) not in found:
                found[id(fields)] = Subschema(parent.document, fields, parent)
                pending.append(found[id(fields)])
    return found


def _step(key: object) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def _places(root: Schema) -> dict[int, tuple[int, object]]:
    """For each object and array, by id: its parent's id, and its key there."""
    places: dict[int, tuple[int, object]] = {id(root): (0, "")}
    pending: list[Any] = [root]
    for parent in pending:
        for key, child in parent.items() if isinstance(parent, Mapping) else enumerate(parent):
            if isinstance(child, Mapping | list | tuple) and id(child) not in places:
                places[id(child)] = (id(parent), key)
                pending.append(child)
    return places
