"""String formats, as regexes.

Each has two. All that the `sure` one matches is valid to the common validators, and it is what we
write. All that any of them could call valid matches the `possible` one, which a negation avoids.
"""

from functools import cache
from typing import NamedTuple

from grammask.arena import Arena
from grammask.automata.terms import Term
from grammask.limits import UNBOUNDED, Apart
from grammask.schema.normal.scalars import Strings
from grammask.syntax.regex import fullmatch

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    rf"(?:{_YEAR}-(?:(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])"
    r"|(?:0[469]|11)-(?:0[1-9]|[12]\d|30)|02-(?:0[1-9]|1\d|2[0-8]))"
    rf"|(?:\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(?:\.\d{{1,20}})?(?:[Zz]|[+-]{_CLOCK})"
_LOCAL_TIME = rf"{_CLOCK}(?::[0-5]\d(?:\.\d{{1,20}})?)?"

_N = r"\d{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DAYS = f"(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)"
_DURATION = f"P(?:{_DAYS}(?:{_HOURS})?|{_HOURS}|{_N}W)"

_HEX = "[0-9A-Fa-f]"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    """Eight groups, of which the last two may be an IPv4 address; or fewer, around a `::`."""
    group = f"{_HEX}{{1,4}}"
    forms = [f"(?:{group}:){{6}}(?:{group}:{group}|{_IPV4})"]
    for before in range(8):
        room = 7 - before
        tails = [f"(?:{group}:){{0,{room - 1}}}{group}"] if room else []
        tails += [f"(?:{group}:){{0,{room - 2}}}{_IPV4}"] if room > 1 else []
        forms.append(f"{':'.join([group] * before)}::(?:{'|'.join([*tails, ''])})")
    return f"(?:{'|'.join(forms)})"


_ALNUM = "[A-Za-z0-9]"
# Hyphens in the third and fourth places mark Punycode, which a regex cannot check.
_LABEL = f"(?![A-Za-z0-9-]{{2}}--){_ALNUM}(?:[A-Za-z0-9-]{{0,61}}{_ALNUM})?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_DOMAIN_PART = f"{_ALNUM}+(?:-+{_ALNUM}+)*"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*@{_DOMAIN_PART}(?:\.{_DOMAIN_PART})+"

_ESCAPED = f"%{_HEX}{_HEX}"
_IRI_LETTERS = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef" + "".join(
    rf"\U{plane:04x}0000-\U{plane:04x}fffd" for plane in range(1, 14)
)


def _uri(letters: str = "", relative: bool = False) -> str:
    """RFC 3986, and with more letters RFC 3987."""

    def one_of(marks: str) -> str:
        return f"(?:[A-Za-z0-9{letters}._~!$&'()*+,;={marks}-]|{_ESCAPED})"

    path = f"(?:/{one_of(':@/')}*)?"
    authority = rf"//(?:{one_of(':')}*@)?(?:\[{_ipv6()}\]|{one_of('')}*)(?::\d*)?{path}"
    rooted = f"/(?:{one_of(':@')}{one_of(':@/')}*)?"
    start = f"[A-Za-z][A-Za-z0-9+.-]*:(?:{authority}|{rooted}|{one_of(':@')}+{path})?"
    if relative:
        start += f"|{authority}|{rooted}|{one_of('@')}+{path}|"
    return rf"(?:{start})(?:\?{one_of(':@/?')}*)?(?:#{one_of(':@/?')}*)?"


_VARIABLE = r"\w+(?:\.\w+)*(?::[1-9]\d{0,2}|\*)?"
_TEMPLATE = rf"(?:[!#$&(-;=?-\[\]_a-z~]|{_ESCAPED}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"


def _regex(depth: int) -> str:
    """Patterns that Python and JavaScript both take, with groups nested this deep."""
    escape = r"\\[dDwWsSnrt\\^$.|?*+()\[\]{}/]"
    member = rf"a-[f-z]|A-[F-Z]|[01]-9|[^\\\[\]^&~|-]|{escape}"
    atom = rf"[^\\^$|?*+()\[\]{{}}]|{escape}|\[\^?(?:{member})+-?\]"
    if depth:
        atom += rf"|\((?:\?:)?{_regex(depth - 1)}\)"
    return rf"(?:[$^|]|(?:{atom})(?:(?:[*+?]|\{{\d\d?,?\}}|\{{[01],[1-9]\d?\}})\??)?)*"


_WITH_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*:.*"


class _Format(NamedTuple):
    sure: str
    possible: str
    longest: int = UNBOUNDED


_FORMATS = {
    "date": _Format(_DATE, r"\d{4}-\d\d-\d\d"),
    "time": _Format(_TIME, r"\d\d:\d\d:\d\d.*"),
    "date-time": _Format(f"{_DATE}[Tt]{_TIME}", r"\d{4}-\d\d-\d\d.\d\d:\d\d:\d\d.*"),
    "duration": _Format(_DURATION, "[+-]?[Pp].+"),
    "email": _Format(_EMAIL, ".*@.*"),
    "idn-email": _Format(_EMAIL, ".*@.*"),
    "hostname": _Format(_HOSTNAME, "[^ /:@]+", longest=253),
    "idn-hostname": _Format(_HOSTNAME, ".*", longest=253),
    "ipv4": _Format(_IPV4, r"\d+(?:\.\d+){3}"),
    "ipv6": _Format(_ipv6(), "[0-9A-Fa-f.]*:[0-9A-Fa-f.:]*(?:%.*)?"),
    "uuid": _Format(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}", ".{8}(?:-.{4}){3}-.{12,}"),
    "uri": _Format(_uri(), _WITH_SCHEME),
    "uri-reference": _Format(_uri(relative=True), "[^ ]*"),
    "iri": _Format(_uri(_IRI_LETTERS), _WITH_SCHEME),
    "iri-reference": _Format(_uri(_IRI_LETTERS, relative=True), "[^ ]*"),
    "regex": _Format(_regex(depth=2), ".*"),
    "uri-template": _Format(_TEMPLATE, ".*"),
    "json-pointer": _Format(_POINTER, _POINTER),
    "relative-json-pointer": _Format(rf"(?:0|[1-9]{{1,9}})(?:#|{_POINTER})", r"\d.*"),
}

ENFORCED = frozenset(_FORMATS)

LOCAL = {"time": "local time", "date-time": "local date and time"}
"""The same with no offset. No schema can name these."""
_LOCAL_FORMATS = {
    LOCAL["time"]: _Format(_LOCAL_TIME, r"\d\d:\d\d.*"),
    LOCAL["date-time"]: _Format(f"{_DATE}[Tt ]{_LOCAL_TIME}", r"\d{4}-\d\d-\d\d.\d\d:\d\d.*"),
}

_common_terms = {Strings().term}


def is_common(term: Term) -> bool:
    """Whether it is any string, or a format: the same in every schema, so its masks are shared."""
    return term in _common_terms


@cache
def shapes(name: str) -> tuple[Strings, Strings]:
    """The sure strings, and the possible ones."""
    sure, possible, longest = (_FORMATS | _LOCAL_FORMATS)[name]
    with Apart(Arena()):
        term, wider = fullmatch(sure), fullmatch(f"(?s){possible}")
    _common_terms.add(term)
    return (Strings(term, longest=longest), Strings(wider, sure=False))
