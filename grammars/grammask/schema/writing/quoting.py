"""How a key or a string is set apart from what surrounds it."""

import ast
from json.encoder import encode_basestring

from grammask.automata import charset, terms
from grammask.automata.encoding import DELIMITER, Encoding, Speller
from grammask.automata.terms import ANYTHING, Term
from grammask.errors import ConstraintError
from grammask.syntax.intersection import intersected
from grammask.syntax.regex import fullmatch
from grammask.syntax.rules import Group, Rules

_QUOTE = terms.chars(charset.span(DELIMITER, DELIMITER))

_HEX = "[0-9a-fA-F]"
_BASIC = f"(?:[0-9a-ce-fA-CE-F]{_HEX}|[dD][0-7]){_HEX}{{2}}"  # four digits, and no surrogate
_CONTROL = r"\x00-\x08\x0b-\x1f"  # but for a tab and a line break
_AFTER_BACKSLASH = "|".join(
    [
        f"x{_HEX}{{2}}",
        f"u{_BASIC}",
        rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}",
        f"U(?:0000{_BASIC}|00(?:0[1-9a-fA-F]|10){_HEX}{{4}})",
        f"[^xuUN0-7{_CONTROL}]",  # a short escape, or a backslash that stands for itself
    ]
)
_SINGLE_QUOTED = {code: f"\\x{code:02x}" for code in range(0x20)} | str.maketrans(
    {"\\": r"\\", "'": r"\'", "\n": r"\n", "\r": r"\r", "\t": r"\t"}
)


class Quoting:
    """JSON's: between double quotes, with escapes."""

    marks = 2
    """How many characters it adds."""
    any_string: Term | None = None
    """The text of a string of which nothing is asked, if that has more spellings than others."""

    def enclose(self, term: Term) -> Term:
        return terms.sequence([_QUOTE, term, _QUOTE])

    def enclose_rules(self, rules: Rules, root: str, speller: Speller) -> Rules:
        """Rules in which `root` derives the same texts, enclosed."""
        return _between(_QUOTE, rules, root, _QUOTE)

    def encoding(self, term: Term, canonical: bool) -> Encoding:
        if canonical:
            return Encoding.CANONICAL_JSON
        return Encoding.JSON if term is ANYTHING else Encoding.READABLE_JSON

    def spell(self, text: str) -> bytes | None:
        """None if it cannot be written."""
        return _utf8(encode_basestring(text))

    def twins(self, word: bytes) -> list[bytes]:
        """A canonical scalar in each quoting that goes with this one. To use one uses all."""
        return [word]


class _Python(Quoting):
    def __init__(self, quote: str) -> None:
        self._is_single = quote == "'"
        # `\d` is two characters in one spelling, so cannot be counted or matched with a pattern.
        character = rf"[^{quote}\\{_CONTROL}]|\\(?:{_AFTER_BACKSLASH})"
        self.any_string = fullmatch(f"{quote}(?:{character})*{quote}")

    def encoding(self, term: Term, canonical: bool) -> Encoding:
        if self._is_single:
            return Encoding.CANONICAL_SINGLE_QUOTED if canonical else Encoding.SINGLE_QUOTED
        return Encoding.CANONICAL_JSON if canonical else Encoding.DOUBLE_QUOTED

    def spell(self, text: str) -> bytes | None:
        if self._is_single:
            return _utf8(f"'{text.translate(_SINGLE_QUOTED)}'")
        return super().spell(text)

    def twins(self, word: bytes) -> list[bytes]:
        if not word.startswith((b"'", b'"')):
            return [word]
        text = ast.literal_eval(word.decode())
        return [twin for quoting in PYTHON_QUOTINGS if (twin := quoting.spell(text))]


JSON_QUOTINGS = (Quoting(),)
PYTHON_QUOTINGS = (_Python('"'), _Python("'"))


class Raw(Quoting):
    """Unescaped, up to the first `closer`. Text that is not listed must also match `unlisted`.

    So that it is not taken for something else, the whole never starts with one of `not_first`,
    and the text never holds one of `not_inside`.
    """

    def __init__(
        self,
        opener: str,
        closer: str,
        unlisted: Term = ANYTHING,
        not_first: tuple[str, ...] = (),
        not_inside: tuple[str, ...] = (),
    ) -> None:
        if not closer:
            raise ConstraintError("a notation needs text after each key and each string")
        self._opener, self._closer, self._unlisted = opener, closer, unlisted
        self._not_first, self._not_inside = not_first, not_inside
        self.marks = len(opener) + len(closer)

    def enclose(self, term: Term) -> Term:
        closer = terms.literal(self._closer)
        too_early = terms.sequence([ANYTHING, closer, terms.ANY_CHAR, ANYTHING])
        text = terms.both(terms.both(term, self._unlisted), _without(self._not_inside, ANYTHING))
        body = terms.both(terms.concat(text, closer), terms.complement(too_early))
        whole = terms.concat(terms.literal(self._opener), body)
        return terms.both(whole, _without(self._not_first, terms.EMPTY))

    def enclose_rules(self, rules: Rules, root: str, speller: Speller) -> Rules:
        opener, closer = terms.literal(self._opener), terms.literal(self._closer)
        enclosed = _between(opener, rules, root, closer)
        return intersected(enclosed, root, self.enclose(ANYTHING), speller)

    def encoding(self, term: Term, canonical: bool) -> Encoding:
        return Encoding.UTF8

    def spell(self, text: str) -> bytes | None:
        closed = text + self._closer
        whole = self._opener + closed
        if whole.startswith(self._not_first) or any(each in text for each in self._not_inside):
            return None
        return _utf8(whole) if closed.index(self._closer) == len(text) else None


def _between(opener: Term, rules: Rules, root: str, closer: Term) -> Rules:
    """No rule may name `root`."""
    return rules | {root: Group([[opener, rules[root], closer]])}


def _without(texts: tuple[str, ...], lead: Term) -> Term:
    """All that does not have one of the texts right after `lead`."""
    found = terms.union(map(terms.literal, texts))
    return terms.complement(terms.sequence([lead, found, ANYTHING]))


def _utf8(text: str) -> bytes | None:
    try:
        return text.encode()
    except UnicodeEncodeError:  # a lone surrogate
        return None
