"""Judges a text by `jsonschema`, which shares no code with the masks.

Importing this module makes `jsonschema` read patterns as JavaScript does, in the whole process.
"""

import decimal
import json
from functools import cache
from typing import Any

import jsonschema
import referencing
import regex


class _EcmaPatterns:
    """JSON Schema's regexes are JavaScript's, and `jsonschema` would read them as Python's."""

    @staticmethod
    def search(pattern: str, text: str) -> Any:
        return _ecma(pattern).search(text)


@cache
def _ecma(pattern: str) -> Any:
    spaces = r"\t-\r\p{Zs}\u2028\u2029\ufeff"
    classes = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": spaces}
    in_class = classes | {r"\D": r"\x00-/:-\U0010ffff", r"\W": r"\x00-/:-@\[-^`{-\U0010ffff"}
    outside = {escape: f"[{members}]" for escape, members in classes.items()}
    outside |= {escape.upper(): f"[^{members}]" for escape, members in classes.items()}
    outside |= {".": r"[^\n\r\u2028\u2029]", "$": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}

    def translate(part: Any) -> str:
        if not part[0].startswith("["):
            return outside.get(part[0], part[0])
        return regex.sub(r"\\.", lambda escape: in_class.get(escape[0], escape[0]), part[0])

    return regex.compile(regex.sub(r"\\.|\[(?:\\.|[^\]])*\]|[.$]", translate, pattern))


jsonschema._keywords.re = jsonschema._utils.re = _EcmaPatterns


def _no_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(members)) == len(members), f"a key is written twice in {members}"
    return dict(members)


def _exact(digits: str) -> int | decimal.Decimal:
    number = decimal.Decimal(digits)
    return int(number) if number == number.to_integral_value() else number


def violation(schema: Any, text: bytes | str) -> str | None:
    """What `jsonschema` finds wrong with the text, with formats checked and numbers exact."""
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    oracle = validator(
        json.loads(json.dumps(schema), parse_float=_exact),
        format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER,
        registry=referencing.Registry(),  # which fetches nothing
    )
    with decimal.localcontext(prec=1000):
        value = json.loads(text, parse_float=_exact, object_pairs_hook=_no_repeats)
        error = next(oracle.iter_errors(value), None)
    return error and f"{error.json_path}: {error.message:.200}"
