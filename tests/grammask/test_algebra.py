"""Intersection, difference and emptiness of terms, against interegular's automata."""

from itertools import product

import interegular
from hypothesis import given
from hypothesis import strategies as st

from grammask.automata import terms
from grammask.automata.counted import Lengths
from grammask.automata.search import is_live, matches, shortest_match
from grammask.syntax.regex import fullmatch
from tests.grammask.support import seeded

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "[ab]", "[bc]", "abc"]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("({}|{})".format, inner, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2,3}", "{0,3}"])),
    ),
    max_leaves=5,
)
TEXTS = ["".join(chars) for length in range(5) for chars in product("abc", repeat=length)]


@seeded(100)
@given(PATTERNS, PATTERNS, st.booleans())
def test_products_agree_with_interegular(left, right, subtract):
    one, other = (interegular.parse_pattern(pattern).to_fsm() for pattern in (left, right))
    oracle = one - other if subtract else one & other
    second = terms.complement(fullmatch(right)) if subtract else fullmatch(right)
    term = terms.both(fullmatch(left), second)

    assert is_live(term) == (not oracle.empty())
    expected = [text for text in TEXTS if oracle.accepts(text)]
    assert [text for text in TEXTS if matches(term, text)] == expected
    if expected:
        assert len(shortest_match(term)) == len(expected[0])


def test_lengths_follow_a_period_for_ever():
    term = fullmatch("x|(aaa)*bb(ccccc)?")
    lengths = Lengths.of(term)
    possible = {1} | {3 * n + 2 + tail for n in range(400) for tail in (0, 5)}
    for least in [*range(20), 999, 1000, 1001]:
        assert lengths.first(term, least) == min(n for n in possible if n >= least)
    assert Lengths.of(finite := fullmatch("a{2,4}")).first(finite, 5) is None
