"""What a schema that is not strict gives up, so that no valid value is lost and the rest holds.

A keyword that cannot be enforced is dropped, which makes its subschema looser. Under a negation
that would make the whole stricter. So there the subschema is also read the other way, as only the
values that surely pass, and it is those that the negation takes away.
"""

from grammask.limits import spend
from grammask.schema.document import Keyword, KeywordError
from grammask.schema.keywords import NEGATING, REFERENCES

_LEANS_ON = {
    "properties": "additionalProperties",
    "patternProperties": "additionalProperties",
    "prefixItems": "items",
}
_IN_PLACE = {
    *(*REFERENCES, "allOf", "anyOf", "oneOf", "if", "then", "else"),
    *("dependencies", "dependentSchemas"),
}
_EVALUATING = {
    *(*_IN_PLACE, *_LEANS_ON, *_LEANS_ON.values(), "additionalItems", "contains"),
    *("unevaluatedProperties", "unevaluatedItems"),
}
_KEEP_THEIR_PLACES = {"properties", "prefixItems", "items"}
"""A member of these that is dropped leaves its key or index behind, open to any value."""


class Relaxed:
    def __init__(self) -> None:
        self.dropped: dict[tuple[int, str], set[str | int | None]] = {}
        """For a keyword, its members that are dropped. None stands for all of it."""
        self.loosened: set[int] = set()
        """The subschemas that hold or apply a dropped keyword, by the id of their fields."""
        self.warnings: dict[str, str] = {}
        """By pointer."""

    def add(self, error: KeywordError, users: dict[int, list[Keyword]]) -> None:
        keyword = error.keyword
        self.dropped.setdefault(keyword.key, set()).add(error.member)
        self.warnings[str(error.location)] = f"not enforced: {error.message}"

        around = _around(keyword, users)
        self.loosened.update(id(each.subschema.fields) for each in around)
        for user in around[1:]:
            if user.name in NEGATING:
                self.warnings.setdefault(
                    user.pointer, f"enforced only in part: {user.name}, since {error}"
                )
            elif user.name == "contains":
                self._drop_sibling(user, "maxContains", error)
        if error.member is not None and keyword.name in _KEEP_THEIR_PLACES:
            return
        if keyword.name in _LEANS_ON:
            self._drop_sibling(keyword, _LEANS_ON[keyword.name], error)
        if keyword.name in _EVALUATING:
            for each in _around(keyword, users, through=_IN_PLACE):
                self._drop_sibling(each, "unevaluatedProperties", error)
                self._drop_sibling(each, "unevaluatedItems", error)

    def _drop_sibling(self, keyword: Keyword, name: str, cause: KeywordError) -> None:
        """For one that would get stricter."""
        if name in keyword.subschema.fields and name != keyword.name:
            sibling = Keyword(keyword.subschema, name)
            self.dropped.setdefault(sibling.key, set()).add(None)
            self.warnings[sibling.pointer] = f"not enforced: {name}, since {cause}"


def _around(
    keyword: Keyword, users: dict[int, list[Keyword]], through: set[str] | None = None
) -> list[Keyword]:
    """The keyword, and all that apply its subschema, directly or not."""
    reached = {keyword.key}
    around = [keyword]
    for inner in around:
        for user in users.get(id(inner.subschema.fields), ()):
            spend(2)
            if user.key not in reached and (through is None or user.name in through):
                reached.add(user.key)
                around.append(user)
    return around
