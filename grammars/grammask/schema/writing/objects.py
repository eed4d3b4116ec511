"""An object shape as rules, one for each point that a text can reach between two members.

A point is known by which named keys may still come (a bit mask), and by the little else that the
shape counts. A member is offered only if the object can still be finished after it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, partial, reduce
from itertools import islice
from typing import NamedTuple

from grammask.arena import Owned
from grammask.automata.symbols import Alternatives, Derivation, OneOf, Rule, State, Symbol
from grammask.automata.unused import UnusedWords, count_words, has_plenty
from grammask.automata.words import Endings, Entry, Words, WordTrie, any_word
from grammask.limits import UNBOUNDED, own, spend
from grammask.schema.normal.algebra import NONE
from grammask.schema.normal.objects import Objects
from grammask.schema.normal.scalars import Strings
from grammask.schema.writing.notation import Notation
from grammask.schema.writing.open_keys import OpenKeys, open_keys, settled_witnesses
from grammask.schema.writing.rest import Rest, opening
from grammask.schema.writing.values import Value, Values

_FEW_KEYS = 6


class _Point(NamedTuple):
    available: int
    """The named keys that may still come."""
    members: int
    """How many there are so far, as far as it matters."""
    spare: int
    """How many unnamed keys are left, as far as it matters."""
    wanted: int
    """The witnesses that are still missing."""
    used: WordTrie
    """Every named key, and the unnamed ones so far."""
    guessed: bool = False


def object_writers(shape: Objects, values: Values, notation: Notation) -> list[ObjectWriter]:
    return [ObjectWriter(each, values, notation) for each in settled_witnesses(shape, values)]


class ObjectWriter(Owned):
    def __init__(self, shape: Objects, values: Values, notation: Notation) -> None:
        self._shape, self._notation, self._brackets = shape, notation, notation.object
        inner, declared = notation.inner or notation, shape.declared or ()
        closed = values.options.extra_keys == "omit" and _lists_all_keys(shape)
        undeclared = shape.required if closed else shape.named.keys()
        self._names = [*dict.fromkeys([*declared, *(n for n in shape.named if n in undeclared)])]
        self._required = self._keys(name in shape.required for name in self._names)
        order = values.options.key_order
        ordered = 0 if order == "any" else (1 << len(declared)) - 1
        # To end a text, `minProperties` would have every subset of the optional keys searched.
        is_free = order == "required" and shape.least <= len(shape.required) + 1
        self._anywhere = ordered & ~self._required if is_free else 0
        self._in_order = ordered & ~self._anywhere

        spend(20 + 4 * len(self._names))
        spelled = [[w for q in notation.keys if (w := q.spell(name))] for name in self._names]
        if [] in spelled:
            name = self._names[spelled.index([])]
            values.narrow(f"the key {name!r:.80} cannot be written in this notation")
        self._words = [values.alphabet.spellable(words) for words in spelled]
        self._values = [
            values.of(shape.named[name] if words else NONE, inner)
            for name, words in zip(self._names, self._words, strict=True)
        ]
        self._open = [] if closed else open_keys(shape, values, notation)
        # A mask stands one unnamed key in for all, so what follows cannot depend on its letters.
        closing = notation.closing_key
        self._any_closing_key = values.lexemes.string(Strings(), closing, True) if closing else None
        self.parts = [*self._values, *(keys.value for keys in self._open)]
        self._witnessed_by = [
            self._keys(
                witness.may_be(name) and shape.named[name].is_within(witness.rule.node)
                for name in self._names
            )
            for witness in shape.witnesses
        ]
        self._counts = bool(shape.least or shape.most != UNBOUNDED or shape.witnesses)
        self._rules: dict[object, Symbol] = {}
        self._open_lexemes: dict[object, State | None] = {}
        own(self)

    @staticmethod
    def _keys(chosen: Iterable[bool]) -> int:
        return sum(1 << index for index, is_chosen in enumerate(chosen) if is_chosen)

    @cached_property
    def _trie(self) -> WordTrie:
        return WordTrie(
            sorted((w, index) for index, words in enumerate(self._words) for w in words)
        )

    def _writable_open_keys(self) -> list[OpenKeys]:
        return [keys for keys in self._open if keys.value.rank is not None]

    def _start(self) -> _Point:
        available = self._keys(value.rank is not None for value in self._values)
        spare = 0
        if least := self._shape.least:
            distinct = (keys for keys in self._writable_open_keys() if not keys.is_twin)
            spare = count_words(filter(None, (keys.unused(self._trie) for keys in distinct)), least)
        wanted = self._keys(not keys & self._required for keys in self._witnessed_by)
        return _Point(available, 0, spare, wanted, self._trie)

    def can_be_written(self) -> bool:
        spend(2 + len(self._names) // 4)
        required = (v for i, v in enumerate(self._values) if self._required >> i & 1)
        if any(value.rank is None for value in required):
            return False
        return not self._counts or self._can_finish(self._start())

    def alternatives(self) -> Alternatives:
        start = self._start()
        return opening(self._brackets, self.is_whole(start), _Members(self, start))

    def is_whole(self, at: _Point) -> bool:
        return not (at.available & self._required or at.wanted or at.members < self._shape.least)

    def _can_finish(self, at: _Point) -> bool:
        """Assumes a member of its own for each missing witness, which can only refuse too much."""
        shape = self._shape
        fewest = (at.available & self._required).bit_count() + at.wanted.bit_count()
        if max(at.members + fewest, shape.least) > shape.most:
            return False
        if at.members + at.available.bit_count() + at.spare < shape.least:
            return False
        by_open_key = 0
        for keys in self._writable_open_keys() if at.wanted else ():
            by_open_key |= keys.witnesses if keys.unused(at.used) else 0
        return all(
            keys & at.available or by_open_key >> index & 1
            for index, keys in enumerate(self._witnessed_by)
            if at.wanted >> index & 1
        )

    def _one_more(self, count: int) -> int:
        return count + (count < self._shape.least or self._shape.most != UNBOUNDED)

    def _after_named(self, at: _Point, index: int) -> _Point:
        key = 1 << index
        passed = key
        if not key & self._anywhere:
            passed |= self._in_order & (key - 1) if key & self._in_order else self._in_order
        wanted = at.wanted and at.wanted & ~self._keys(bool(k & key) for k in self._witnessed_by)
        return _Point(
            at.available & ~passed,
            self._one_more(at.members),
            at.spare,
            wanted,
            at.used,
            at.guessed,
        )

    def _after_open(self, at: _Point, keys: OpenKeys) -> _Point:
        count, spare = self._one_more(at.members), max(at.spare - 1, 0)
        return _Point(
            at.available & ~self._in_order,
            count,
            spare,
            at.wanted & ~keys.witnesses,
            at.used,
            at.guessed,
        )

    def named_keys(self, at: _Point) -> int:
        """Those that may come next. In declared order, none may skip a required one."""
        due = at.available & self._required & self._in_order
        keys = at.available & (2 * (due & -due) - 1 | self._anywhere) if due else at.available
        if not self._counts:
            return keys
        spend(4 * keys.bit_count())
        return sum(1 << i for i in _indexes(keys) if self._can_finish(self._after_named(at, i)))

    def due_key(self, at: _Point, keys: int) -> bytes | None:
        """Only unique items ask for it."""
        index = next(_indexes(keys & self._required), None) if self._notation.is_compared else None
        if index is None or self._after_named(at, index).available != at.available ^ 1 << index:
            return None
        return self._words[index][0]

    def named_lexeme(self, at: _Point, keys: int) -> State:
        then, endings = partial(self._named_member, at), partial(self._short_endings, at)
        return Words(self._trie, keys, then, endings)

    def _short_endings(self, at: _Point, endings: Endings) -> Iterator[Derivation]:
        """Ways to end the object from inside a key, with no new point for each key it may be."""
        if at.wanted or at.members + 1 < self._shape.least:
            if not (at.wanted or self._in_order):
                endings = [min(endings, key=self._added_by)]
            yield from ((text, self._named_member(at, index)) for text, index in endings)
            return
        shortest: dict[Symbol | None, Entry] = {}
        for text, index in sorted(endings, key=lambda ending: len(ending[0])):
            # All required keys must come sooner or later, so any one of them may come now.
            kind = None if self._required >> index & 1 else self._values[index].symbol
            shortest.setdefault(kind, (text, index))
        missing = at.available & self._required
        all_missing = _Spelled(self._required_members(missing))
        for kind, (text, index) in shortest.items():
            rest = [all_missing] if kind else self._required_members(missing & ~(1 << index))
            yield (text, self._after_keys[index], *rest)

    def _added_by(self, ending: Entry) -> tuple[bool, tuple[int, int]]:
        """Orders keys by what they add to a text. A required one adds nothing."""
        text, index = ending
        return not self._required >> index & 1, _simplicity(text, self._values[index])

    @cached_property
    def _after_keys(self) -> list[Symbol]:
        """What lies between each named key and the next comma."""
        spend(2 * len(self._names), 300 * len(self._names))
        closing = self._closing_keys if self._notation.closing_key else [None] * len(self._names)
        return [
            OneOf((*self._notation.colon, value.symbol, *([key] if key else ())))
            for value, key in zip(self._values, closing, strict=True)
        ]

    def _required_members(self, keys: int) -> list[Symbol | bytes]:
        """The shortest way to write those members, and to close the object."""
        spend(keys.bit_count())
        parts: list[Symbol | bytes] = []
        for index in _indexes(keys):
            word = min(self._words[index], key=len)
            parts += (*self._brackets.comma, word, self._after_keys[index])
        return [*parts, *self._brackets.close]

    def open_lexemes(self, at: _Point) -> Iterator[tuple[State, OpenKeys]]:
        if at.available & self._required & self._in_order:
            return
        for keys in self._writable_open_keys():
            after = self._after_open(at, keys)
            if (keys, after) not in self._open_lexemes:
                then = partial(self._open_member, after, keys.value)
                possible = not self._counts or self._can_finish(after)
                words = UnusedWords(keys.lexeme, at.used, then, at.guessed)
                self._open_lexemes[keys, after] = words.start() if possible else None
            if lexeme := self._open_lexemes[keys, after]:
                yield lexeme, keys

    def _named_member(self, at: _Point, index: int) -> Symbol:
        closing = self._closing_keys[index] if self._notation.closing_key else None
        return self._member(self._values[index], closing, self._after_named(at, index))

    @cached_property
    def _closing_keys(self) -> list[State | None]:
        quoting = self._notation.closing_key
        assert quoting
        return [any_word([word]) if (word := quoting.spell(name)) else None for name in self._names]

    def _open_member(self, after: _Point, value: Value, word: bytes, guessed: bool) -> Symbol:
        if guessed and self._has_plenty_of_keys:  # so that the masks of all keys share what follows
            used = self._trie
        else:
            used = reduce(WordTrie.plus, self._notation.keys[0].twins(word), after.used)
        after = after._replace(used=used, guessed=guessed)
        return self._member(value, self._any_closing_key, after)

    @cached_property
    def _has_plenty_of_keys(self) -> bool:
        return all(has_plenty(keys.lexeme) for keys in self._open)

    def _member(self, value: Value, closing_key: State | None, after: _Point) -> Symbol:
        """What follows a key."""
        member = (value, closing_key, after)
        if member not in self._rules:
            spend(8, 1500)
            rest: Symbol = Rest(self._brackets, self.is_whole(after), _Members(self, after))
            rest = self._rules.setdefault(after, rest)
            closing = (closing_key,) if closing_key else ()
            self._rules[member] = OneOf((*self._notation.colon, value.symbol, *closing, rest))
        return self._rules[member]

    def short_members(self, at: _Point) -> Iterator[Derivation]:
        """The next member that is needed; or, to make up the count, some to choose from."""
        keys = self.named_keys(at)
        needed = self._required
        for index in _indexes(at.wanted):
            needed |= self._witnessed_by[index]
        if first := keys & needed & -(keys & needed):
            yield (self.named_lexeme(at, first),)
            fewest = at.members + (at.available & self._required).bit_count()
            if first & self._required and fewest >= self._shape.least:
                return  # but a key that is only a witness may recurse, so others are tried too
        unnamed = list(self.open_lexemes(at))
        witnesses = [(lexeme, each.value) for lexeme, each in unnamed if each.witnesses & at.wanted]
        spend(len(self._names) // 10)
        simplest = islice((index for index in self._simplest_first if keys >> index & 1), 1)
        members = [(self.named_lexeme(at, 1 << i), self._values[i]) for i in simplest]
        members += [(lexeme, each.value) for lexeme, each in unnamed]
        key, _ = min(witnesses or members, key=lambda each: _simplicity(each[0].ending(), each[1]))
        yield (key,)
        # In declared order there are few points to try. In any order, every subset is one.
        if (keys & self._in_order and not self._anywhere) or (
            keys and len(self._names) <= _FEW_KEYS
        ):
            yield (self.named_lexeme(at, keys),)

    @cached_property
    def _simplest_first(self) -> list[int]:
        spend(3 * len(self._names))
        writable = (i for i, value in enumerate(self._values) if value.rank is not None)
        return sorted(
            writable, key=lambda i: _simplicity(min(self._words[i], key=len), self._values[i])
        )


def _simplicity(key: bytes, value: Value) -> tuple[int, int]:
    shortest_scalar = min((len(scalar.ending()) for scalar in value.scalars), default=0)
    return value.rank or 0, len(key) + shortest_scalar


def _indexes(bits: int) -> Iterator[int]:
    return (index for index in range(bits.bit_length()) if bits >> index & 1)


def _lists_all_keys(shape: Objects) -> bool:
    """Whether `properties` names a key, and nothing in the schema asks for more."""
    if not shape.declared or shape.invites_more:
        return False
    listed = {*shape.declared, *shape.required}
    return shape.least <= sum(shape.named[name] is not NONE for name in listed) and all(
        any(map(witness.may_be, listed)) for witness in shape.witnesses
    )


class _Spelled(Symbol):
    """One way to write part of an ending, which several endings share."""

    def __init__(self, parts: Derivation) -> None:
        self._parts = parts

    def short_derivations(self) -> Iterable[Derivation]:
        return [self._parts]


class _Members(Rule):
    """A member, and all that follows it."""

    def __init__(self, writer: ObjectWriter, at: _Point) -> None:
        self._writer, self._at = writer, at

    def expand(self) -> Alternatives:
        writer, at = self._writer, self._at
        spend(8, 800)
        lexemes = [lexeme for lexeme, _ in writer.open_lexemes(at)]
        if keys := writer.named_keys(at):
            lexemes.append(writer.named_lexeme(at, keys))
            lexemes[-1].due = writer.due_key(at, keys)
        return [(lexeme,) for lexeme in lexemes]

    def short_derivations(self) -> Iterable[Derivation]:
        return self._writer.short_members(self._at)
