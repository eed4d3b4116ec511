"""Regular expressions over characters, with intersection, complement and assertions.

A term is a DFA state, and its `edges` (Brzozowski derivatives, one per class of characters) are
built on first use. So that there are finitely many:

- Terms are made only by the functions at the end of this module, which normalise and intern them.
- A repeat is a counter, never unrolled.

A term never changes, so any grammar may use one that is a constant, such as a format's. The table
of terms and their edges are in the arena of the grammar at work, and go when it does.

A term is derived together with its `tail`, all that follows it, which is how a lookahead sees the
rest of the text. `whole` draws the line that assertions cannot see past.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from itertools import product, takewhile
from operator import attrgetter, ge

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.limits import UNBOUNDED, current_arena, spend

# What came just before a position. Sets of these are bit masks.
START, NEWLINE, WORD, OTHER = 1, 2, 4, 8
ALWAYS = START | NEWLINE | WORD | OTHER

WORD_CHARS = charset.union([(48, 58), (65, 91), (95, 96), (97, 123)])
_CHARS_OF_KIND = {
    NEWLINE: charset.of("\n"),
    WORD: WORD_CHARS,
    OTHER: charset.complement(charset.union([WORD_CHARS, charset.of("\n")])),
}

_LONGEST_OUTLINE = 24

Edge = tuple[CharSet, "Term"]


class Term:
    nullable = 0
    """After which kinds of character the text may end here."""
    shortest = 0
    longest = UNBOUNDED
    """Bounds on the length of a match, in characters."""
    slack = 0
    """What an intersection's other parts still need, beyond `shortest`. It guides searches."""
    looks_ahead = False
    looks_behind = False
    allowances: tuple[int, ...] = ()
    """The rounds that are left to its first few optional repeats."""
    outline: tuple[int, ...] = ()
    """Equal for terms that differ only in their `allowances`."""
    most_rounds = 0
    """The highest count on any repeat in it, outside complements."""
    live: bool | None = True
    """Whether anything matches. None if it takes `search.is_live` to tell."""

    @property
    def edges(self) -> Sequence[Edge]:
        """Disjoint classes of first characters, each with what must follow it."""
        known = current_arena().edges
        edges: Sequence[Edge] | None = known.get(self)
        if edges is None:
            edges = known[self] = _deterministic(self.derive(EMPTY, START))
            spend(4, 200 * len(edges))
        return edges

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        """Edges of `self` then `tail` in which `self` takes the character. They may overlap."""
        return ()

    def skip(self, before: int) -> Term:
        """What the rest of the text must be for `self` to match without taking a character."""
        return ANYTHING if self.nullable & before else NOTHING

    def within(self, horizon: int) -> Term:
        """A term that starts in the same ways for `horizon` characters, with smaller counters."""
        return self

    def length_apart(self) -> tuple[Term, int, int]:
        """A term with fewer counters, and the limits on its length that make it this one."""
        return self, 0, UNBOUNDED

    def rebuilt(self, copies: Copies) -> Term:
        """The same term, made of the copies of its parts."""
        return self

    def _inherit(self, parts: Iterable[Term]) -> None:
        for part in parts:
            self.slack += part.slack
            if part.most_rounds > self.most_rounds:
                self.most_rounds = part.most_rounds
            if not part.live:
                self.live = None
            if part.looks_ahead:
                self.looks_ahead, self.live = True, None
            if part.looks_behind:
                self.looks_behind, self.live = True, None


class _Nothing(Term):
    live = False


class _Empty(Term):
    nullable = ALWAYS
    longest = 0


class Chars(Term):
    shortest = longest = 1

    def __init__(self, members: CharSet) -> None:
        self.members = members

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        return ((self.members, tail),)

    def rebuilt(self, copies: Copies) -> Term:
        return chars(self.members) if copies.can_spell(self.members) else NOTHING


class _Concat(Term):
    __match_args__ = ("head", "rest")

    def __init__(self, head: Term, rest: Term) -> None:
        self.head, self.rest = head, rest
        self.nullable = head.nullable & rest.nullable
        self.shortest = min(head.shortest + rest.shortest, UNBOUNDED)
        self.longest = min(head.longest + rest.longest, UNBOUNDED)
        self._inherit((head, rest))
        if head.allowances or rest.allowances:
            outline = (
                len(head.outline),
                *(head.outline or [id(head)]),
                *(rest.outline or [id(rest)]),
            )
            if len(outline) <= _LONGEST_OUTLINE:
                self.outline, self.allowances = outline, head.allowances + rest.allowances

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges: list[Edge] = []
        skipped = ANYTHING
        term: Term = self
        while isinstance(term, _Concat):
            spend(3)
            edges += _provided(skipped, term.head.derive(concat(term.rest, tail), before), before)
            skipped = both(skipped, term.head.skip(before))
            if skipped is NOTHING:
                return edges
            term = term.rest
        return [*edges, *_provided(skipped, term.derive(tail, before), before)]

    def skip(self, before: int) -> Term:
        skipped = ANYTHING
        term: Term = self
        while isinstance(term, _Concat) and term.looks_ahead:
            skipped, term = both(skipped, term.head.skip(before)), term.rest
        return both(skipped, term.skip(before) if term.looks_ahead else Term.skip(term, before))

    def within(self, horizon: int) -> Term:
        return concat(self.head.within(horizon), self.rest)

    def length_apart(self) -> tuple[Term, int, int]:
        parts = _parts(self)
        varying = [index for index, part in enumerate(parts) if part.shortest != part.longest]
        if len(varying) != 1:
            return super().length_apart()
        others = self.shortest - parts[varying[0]].shortest
        parts[varying[0]], least, most = parts[varying[0]].length_apart()
        return sequence(parts), least + others, min(most + others, UNBOUNDED)

    def rebuilt(self, copies: Copies) -> Term:
        return sequence([copies[part] for part in _parts(self)])


class _Union(Term):
    def __init__(self, options: Sequence[Term]) -> None:
        self.options = options
        for option in options:
            self.nullable |= option.nullable
        self.shortest = min(option.shortest for option in options)
        self.longest = max(option.longest for option in options)
        self._inherit(options)
        if any(option.live for option in options):
            self.live = True

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        spend(len(self.options))
        if tail is EMPTY and not (self.looks_behind or self.looks_ahead):
            return [edge for option in self.options for edge in option.edges]
        return [edge for option in self.options for edge in option.derive(tail, before)]

    def skip(self, before: int) -> Term:
        if not self.looks_ahead:
            return super().skip(before)
        return union([option.skip(before) for option in self.options])

    def rebuilt(self, copies: Copies) -> Term:
        return union([copies[option] for option in self.options])


class Repeat(Term):
    def __init__(self, body: Term, least: int, most: int) -> None:
        self.body, self.least, self.most = body, least, most
        self.nullable = body.nullable if least else ALWAYS
        self.shortest = min(body.shortest * least, UNBOUNDED)
        self.longest = min(body.longest * most, UNBOUNDED)
        self._inherit((body,))
        self.most_rounds = max(self.most_rounds, least if most == UNBOUNDED else most)
        if least == 0 and 1 < most < UNBOUNDED:
            self.outline, self.allowances = (-id(body),), (most,)

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        most = self.most if self.most == UNBOUNDED else self.most - 1

        def once_then(least: int) -> Sequence[Edge]:
            return self.body.derive(concat(repeat(self.body, least, most), tail), before)

        edges = once_then(max(self.least - 1, 0))
        if self.least > 1 and (skipped := self.body.skip(before)) is not NOTHING:
            return [*edges, *_provided(skipped, once_then(0), before)]  # empty rounds came first
        return edges

    def skip(self, before: int) -> Term:
        return self.body.skip(before) if self.least else ANYTHING

    def within(self, horizon: int) -> Term:
        if self.most <= horizon + 1 or self.looks_ahead or self.looks_behind:
            return self
        return repeat(self.body, min(self.least, horizon + 1))

    def length_apart(self) -> tuple[Term, int, int]:
        if not self.body.shortest == self.body.longest == 1:
            return super().length_apart()
        return repeat(self.body, 0), self.least, self.most

    def rebuilt(self, copies: Copies) -> Term:
        return repeat(copies[self.body], self.least, self.most)


class _Intersection(Term):
    def __init__(self, parts: Sequence[Term]) -> None:
        self.parts = parts
        self.nullable = ALWAYS
        for part in parts:
            self.nullable &= part.nullable
        self.shortest = max(part.shortest for part in parts)
        self.longest = min(part.longest for part in parts)
        self._inherit(parts)
        self.slack += sum(part.shortest for part in parts) - self.shortest
        self.live = None

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges = _branches(self.parts[0], before)
        for part in self.parts[1:]:
            edges = _common(edges, _branches(part, before))
        return [(members, concat(target, tail)) for members, target in edges]

    def length_apart(self) -> tuple[Term, int, int]:
        parts, least, most = zip(*(part.length_apart() for part in self.parts), strict=True)
        return reduce(both, parts), max(least), min(most)

    def rebuilt(self, copies: Copies) -> Term:
        return reduce(both, [copies[part] for part in self.parts])


class _Complement(Term):
    def __init__(self, inner: Term) -> None:
        self.inner = inner
        self.nullable = ALWAYS & ~inner.nullable
        self._inherit((inner,))
        self.live, self.most_rounds = None, 0

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges = _edges_after(self.inner, before)
        if others := charset.complement(charset.union(members for members, _ in edges)):
            edges = [*edges, (others, NOTHING)]
        spend(4 * len(edges))
        return [(members, concat(complement(target), tail)) for members, target in edges]

    def rebuilt(self, copies: Copies) -> Term:
        return complement(copies[self.inner])


class _Ahead(Term):
    longest = 0

    def __init__(self, rest: Term) -> None:
        self.rest = rest
        self.nullable = rest.nullable
        self._inherit((rest,))
        self.looks_ahead, self.live = True, None

    def skip(self, before: int) -> Term:
        return self.rest

    def rebuilt(self, copies: Copies) -> Term:
        return ahead(copies[self.rest])


class _Behind(Term):
    longest = 0
    looks_behind = True
    live = None

    def __init__(self, kinds: int) -> None:
        self.nullable = kinds


class _Whole(Term):
    live = None

    def __init__(self, inner: Term, before: int) -> None:
        self.inner, self.before = inner, before
        self.nullable = ALWAYS if inner.nullable & before else 0
        self.shortest, self.longest = inner.shortest, inner.longest
        self.most_rounds = inner.most_rounds

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges: list[Edge] = []
        for members, target in _edges_after(self.inner, self.before):
            if not target.looks_behind:
                edges.append((members, concat(whole(target), tail)))
                continue
            for kind, of_kind in _CHARS_OF_KIND.items():
                if common := charset.intersection(members, of_kind):
                    edges.append((common, concat(whole(target, kind), tail)))
        return edges

    def length_apart(self) -> tuple[Term, int, int]:
        inner, least, most = self.inner.length_apart()
        parts = _parts(inner)
        for index, part in enumerate(takewhile(lambda part: not part.longest, parts)):
            match part:  # as in `(?=.{1,999}$)`
                case _Ahead(rest=_Concat(_Concat(text, _Ahead(rest=_Empty()) as end), rest)):
                    text, at_least, at_most = text.length_apart()
                    parts[index] = ahead(sequence([text, end, rest]))
                    least, most = max(least, at_least), min(most, at_most)
        return whole(sequence(parts), self.before), least, most

    def rebuilt(self, copies: Copies) -> Term:
        return whole(copies[self.inner], self.before)


class Copies(dict[Term, Term]):
    """`copies[term]` is the term, interned in the current arena, and with NOTHING in place of
    each class that has no member that can be spelled.

    So a copy that is `live` has a match that can be spelled, and so has each such derivative.
    """

    def __init__(self, can_spell: Callable[[CharSet], object]) -> None:
        self.can_spell = can_spell

    def __missing__(self, term: Term) -> Term:
        spend(1)
        copy = self[term] = term.rebuilt(self)
        return copy


def _parts(term: Term) -> list[Term]:
    """What it is a `sequence` of."""
    parts = []
    while isinstance(term, _Concat):
        parts.append(term.head)
        term = term.rest
    spend(len(parts))
    return [*parts, term]


def _edges_after(term: Term, before: int) -> Sequence[Edge]:
    return _deterministic(term.derive(EMPTY, before)) if term.looks_behind else term.edges


def _branches(term: Term, before: int) -> Sequence[Edge]:
    """Keeps a lookahead's alternatives apart, or unions and intersections would nest for ever."""
    return term.derive(EMPTY, before) if term.looks_ahead else _edges_after(term, before)


def _provided(condition: Term, edges: Sequence[Edge], before: int) -> Sequence[Edge]:
    """`edges`, for texts that also match `condition`."""
    if condition is ANYTHING or not edges:
        return edges
    return _common(_branches(condition, before), edges)


def _common(left: Sequence[Edge], right: Sequence[Edge]) -> Sequence[Edge]:
    common = []
    for block, owners in charset.partition(tuple(members for members, _ in (*left, *right))):
        first_right = bisect_left(owners, len(left))
        spend(2 + 2 * first_right * (len(owners) - first_right))
        for one, other in product(owners[:first_right], owners[first_right:]):
            common.append((block, both(left[one][1], right[other - len(left)][1])))
    return [edge for edge in dict.fromkeys(common) if edge[1] is not NOTHING]


def _deterministic(edges: Sequence[Edge]) -> Sequence[Edge]:
    edges = [edge for edge in edges if edge[1] is not NOTHING]
    if len(edges) <= 1:
        return edges
    targets: dict[CharSet, list[Term]] = {}
    for members, target in edges:
        targets.setdefault(members, []).append(target)
    spend(len(edges) + sum(map(len, targets)) // 4)
    groups = list(targets.values())
    blocks: dict[Term, list[CharSet]] = {}
    for block, owners in charset.partition(tuple(targets)):
        target = union([each for owner in owners for each in groups[owner]])
        blocks.setdefault(target, []).append(block)
    return [
        (sets[0] if len(sets) == 1 else charset.union(sets), target)
        for target, sets in blocks.items()
    ]


def _intern(key: Hashable, make: Callable[..., Term], *arguments: object) -> Term:
    interned = current_arena().terms
    term: Term | None = interned.get(key)
    if term is None:
        spend(5, 600)
        term = interned.setdefault(key, make(*arguments))  # another thread may have made its twin
    return term


def _intern_set(make: Callable[..., Term], members: dict[Term, None]) -> Term:
    if len(members) == 1:
        return next(iter(members))
    spend(1 + len(members) // 2, 8 * len(members))
    return _intern((make, frozenset(members)), make, tuple(members))


def chars(members: CharSet) -> Term:
    if members == charset.EVERY_CHAR:
        return ANY_CHAR
    return _intern(members, Chars, members) if members else NOTHING


def literal(text: str) -> Term:
    return sequence([chars(charset.span(code, code)) for code in map(ord, text)])


def concat(head: Term, rest: Term) -> Term:
    if head is EMPTY or rest is NOTHING:
        return rest
    if rest is EMPTY or head is NOTHING:
        return head
    if rest is ANYTHING and _always_nullable(head):
        return ANYTHING
    return _intern((_Concat, head, rest), _Concat, head, rest)


def sequence(parts: Sequence[Term]) -> Term:
    term = EMPTY
    for part in reversed(parts):
        term = concat(part, term)
    return term


def union(options: Iterable[Term]) -> Term:
    members: dict[Term, None] = {}
    for option in options:
        if isinstance(option, _Union):
            members.update(dict.fromkeys(option.options))
        elif option is not NOTHING:
            members[option] = None
    if ANYTHING in members:
        return ANYTHING
    return _intern_set(_Union, _without_outdone(members)) if members else NOTHING


def _without_outdone(members: dict[Term, None]) -> dict[Term, None]:
    """Drops a term that differs from another only by having fewer rounds left.

    Otherwise a state of `(\\w+ ?){1,200}` would hold every count of words that fits the text.
    """
    rivals: dict[Hashable, list[Term]] = {}
    for term in sorted(
        (t for t in members if t.allowances), key=attrgetter("allowances"), reverse=True
    ):
        best = rivals.setdefault(term.outline, [])
        spend(1 + len(best))
        if any(all(map(ge, other.allowances, term.allowances)) for other in best):
            del members[term]
        else:
            best.append(term)
    return members


def repeat(body: Term, least: int, most: int = UNBOUNDED) -> Term:
    if most == 0 or body is EMPTY:
        return EMPTY
    if body is NOTHING:
        return NOTHING if least else EMPTY
    if least == most == 1:
        return body
    if _always_nullable(body):
        least = 0
    if body is ANY_CHAR and least == 0 and most == UNBOUNDED:
        return ANYTHING
    return _intern((Repeat, body, least, most), Repeat, body, least, most)


def both(left: Term, right: Term) -> Term:
    """The intersection. Assertions in either side must be at the end of the text, or `whole`."""
    if left is ANYTHING or right is NOTHING:
        return right
    if right is ANYTHING or left is NOTHING:
        return left
    members: dict[Term, None] = {}
    for side in (left, right):
        members.update(dict.fromkeys(side.parts if isinstance(side, _Intersection) else (side,)))
    if any(isinstance(part, _Complement) and part.inner in members for part in members):
        return NOTHING
    return _intern_set(_Intersection, members)


def complement(term: Term) -> Term:
    if term is NOTHING:
        return ANYTHING
    if term is ANYTHING:
        return NOTHING
    if isinstance(term, _Complement):
        return term.inner
    return _intern((_Complement, term), _Complement, term)


def ahead(rest: Term) -> Term:
    """Takes no character, and asserts that all the rest of the text matches `rest`."""
    return _intern((_Ahead, rest), _Ahead, rest)


def behind(kinds: int) -> Term:
    """Takes no character, and asserts what came just before."""
    return _intern((_Behind, kinds), _Behind, kinds)


def whole(term: Term, before: int = START) -> Term:
    """`term` as a text of its own, which can be joined to others without its assertions moving."""
    if not (term.looks_ahead or term.looks_behind):
        return term
    return _intern((_Whole, term, before), _Whole, term, before)


def _always_nullable(term: Term) -> bool:
    return term.nullable == ALWAYS and not term.looks_ahead


NOTHING: Term = _Nothing()
EMPTY: Term = _Empty()
ANY_CHAR: Term = Chars(charset.EVERY_CHAR)
ANYTHING: Term = Repeat(ANY_CHAR, 0, UNBOUNDED)
