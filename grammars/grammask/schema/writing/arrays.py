"""An array shape as rules, one for each point that a text can reach between two items."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from typing import NamedTuple

from grammask.arena import Owned
from grammask.automata.recorded import DOUBT
from grammask.automata.symbols import Alternatives, Deferred, Derivation, OneOf, Rule, State, Symbol
from grammask.automata.unused import UnusedWords, count_words, has_plenty
from grammask.automata.words import WordTrie
from grammask.limits import UNBOUNDED, own, spend
from grammask.schema.document import Keyword, KeywordError
from grammask.schema.normal.algebra import Node
from grammask.schema.normal.arrays import Arrays
from grammask.schema.writing.notation import Notation
from grammask.schema.writing.rest import Rest, opening
from grammask.schema.writing.unique import Containers, Sequel, marked
from grammask.schema.writing.values import Value, Values


class _Point(NamedTuple):
    items: int
    """How many there are so far, as far as it matters."""
    tallies: tuple[int, ...]
    used: WordTrie | None = None
    """The scalars so far, if items must be unique."""
    guessed: bool = False
    containers: int = 0
    """The arrays and objects so far, as a bit mask of their numbers."""


class _Option(NamedTuple):
    """A kind of item, and what it adds to each tally."""

    value: Value
    counted: tuple[bool, ...]


def _without_settled_tallies(shape: Arrays) -> Arrays:
    """A tally that counts every item is a limit on their number."""
    for tally in shape.tallies:
        if all(node.is_within(tally.node) for node in (*shape.prefix[tally.start :], shape.rest)):
            shape = replace(
                shape,
                least=max(shape.least, tally.least and tally.start + tally.least),
                most=min(shape.most, tally.start + tally.most),
                tallies=tuple(other for other in shape.tallies if other != tally),
            )
    return shape


def _has_scalars(value: Value, count: int) -> bool:
    return count_words(value.distinct_scalars, count) == count


class ArrayWriter(Owned):
    def __init__(self, shape: Arrays, values: Values, notation: Notation) -> None:
        shape = _without_settled_tallies(shape)
        self._shape, self._brackets = shape, notation.array
        self._unique = shape.unique if shape.most > 1 else None
        if self._unique and shape.tallies:
            raise KeywordError(
                self._unique, "cannot be enforced beside contains or a negated items"
            )
        self._uniform_from = max([len(shape.prefix), *(tally.start for tally in shape.tallies)])
        inner = notation.inner or notation
        if self._unique:
            inner = marked(inner)
            self._containers = Containers(inner)
        spend(15)
        self._options = [
            [
                _Option(values.of(node, inner, canonical=bool(self._unique)), counted)
                for node, counted in self._kinds_of_item(index)
            ]
            for index in range(min(self._uniform_from + 1, shape.most))
        ]
        self.parts = [option.value for options in self._options for option in options]
        self._start = _Point(0, (0,) * len(shape.tallies), WordTrie(()) if self._unique else None)
        self._finishable: dict[_Point, bool] = {}
        self._rules: dict[_Point, Symbol] = {}
        own(self)
        if self._unique:
            # Inner arrays first, since counting an array's items takes writing some.
            values.checks.insert(0, partial(self._check_unique, self._unique))

    def _kinds_of_item(self, index: int) -> list[tuple[Node, tuple[bool, ...]]]:
        kinds: list[tuple[Node, tuple[bool, ...]]] = [(self._shape.item(index), ())]
        for tally in self._shape.tallies:
            spend(5 * len(kinds))
            split = []
            for node, counted in kinds:
                if index >= tally.start and node.is_within(tally.node):
                    split.append((node, (*counted, True)))
                    continue
                # With no maximum, an item that matches may go uncounted, which needs no negation.
                exact = index >= tally.start and tally.most != UNBOUNDED
                split.append((node & ~tally.node if exact else node, (*counted, False)))
                if index >= tally.start:
                    split.append((node & tally.node, (*counted, True)))
            kinds = [kind for kind in split if not kind[0].is_empty()]
        return kinds

    def _check_unique(self, keyword: Keyword) -> None:
        """Refuses the cases in which earlier items could use up all that a later one may be."""
        if not self.can_be_written():
            return
        if self._shape.least > 1 and not self._scalars_will_do and self._holds_itself():
            raise KeywordError(keyword, "cannot be enforced beside minItems where arrays recurse")
        for index, value in enumerate(self.parts):
            needed = index + 1 if index < self._uniform_from else max(index + 1, self._shape.least)
            if needed < 2 or value.rank is None:
                continue
            lacking = needed - count_words(value.distinct_scalars, needed)
            if lacking and value.only_containers:
                lacking -= self._containers.count(value.only_containers, lacking)
            if lacking and self._uniform_from:
                raise KeywordError(keyword, "cannot be enforced for a tuple with so few choices")
            if lacking:
                raise KeywordError(keyword, f"cannot be met: there are not {needed} such items")

    @cached_property
    def _scalars_will_do(self) -> bool:
        """Whether they alone can make up `minItems`."""
        least = self._shape.least
        return all(_has_scalars(value, least) for value in self.parts[:least])

    def _holds_itself(self) -> bool:
        """Then how many items there are to choose from would depend on itself."""
        inside, seen = list(self.parts), set(self.parts)
        for value in inside:
            parts = dict.fromkeys(part for each in value.containers for part in each.parts)
            spend(2 + len(parts))
            inside += [part for part in parts if part not in seen]
            seen.update(parts)
        return any(self in value.containers for value in inside)

    def can_be_written(self) -> bool:
        """Arrays and objects cannot be counted yet, so `_check_unique` does that."""
        self._finishable = {}
        if self._unique and not self._uniform_from:
            item, least = self.parts[0], self._shape.least
            if item.scalars and not item.containers:
                return least <= self._shape.most and _has_scalars(item, least)
        return self._can_finish(self._start)

    def alternatives(self) -> Alternatives:
        return opening(self._brackets, self.is_whole(self._start), _Items(self, self._start))

    def is_whole(self, at: _Point) -> bool:
        return at.items >= self._shape.least and all(
            tally.least <= count <= tally.most
            for tally, count in zip(self._shape.tallies, at.tallies, strict=True)
        )

    def _moves(self, at: _Point, needed_only: bool = False) -> Iterator[tuple[Value, _Point]]:
        shape = self._shape
        if at.items >= shape.most:
            return
        settled = at.items >= max(shape.least, self._uniform_from)
        items = at.items + (not settled or shape.most != UNBOUNDED)
        for value, counted in self._options[min(at.items, self._uniform_from)]:
            spend(2 + len(counted))
            tallies, nearer = [], False
            for tally, count, is_counted in zip(shape.tallies, at.tallies, counted, strict=True):
                nearer |= is_counted and count < tally.least
                tallies.append(
                    count + (is_counted and (count < tally.least or tally.most != UNBOUNDED))
                )
            fits = all(
                count <= tally.most for tally, count in zip(shape.tallies, tallies, strict=True)
            )
            if value.rank is not None and fits and not (needed_only and settled and not nearer):
                yield value, _Point(items, tuple(tallies), at.used, at.guessed, at.containers)

    def _can_finish(self, start: _Point) -> bool:
        shape = self._shape
        if not shape.tallies:
            due = self.parts[min(start.items, self._uniform_from) : shape.least]
            if start.items >= shape.least:
                return True
            return shape.least <= shape.most and all(value.rank is not None for value in due)

        came_from: dict[_Point, _Point | None] = {start: None}
        pending = [start]
        while pending:
            at: _Point | None = pending.pop()
            assert at
            if self._finishable.get(at) or self.is_whole(at):
                while at:
                    self._finishable[at], at = True, came_from[at]
                return True
            for _, after in self._moves(at, needed_only=True):
                if after not in came_from and self._finishable.get(after) is not False:
                    came_from[after] = at
                    pending.append(after)
        self._finishable.update(dict.fromkeys(came_from, False))
        return False

    def items(self, at: _Point, needed_only: bool = False) -> Alternatives:
        moves = [move for move in self._moves(at, needed_only) if self._can_finish(move[1])]
        if not self._unique:
            return [(value.symbol, self._rest(after)) for value, after in moves]
        return [symbols for value, after in moves for symbols in self._unused_items(value, after)]

    def _unused_items(self, value: Value, after: _Point) -> Iterator[Sequence[Symbol]]:
        used = after.used
        assert used
        notation = value.notation

        def then(word: bytes, guessed: bool) -> Symbol:
            if guessed and self._has_plenty_of_scalars:  # so that all masks share what follows
                return self._rest(after._replace(used=self._start.used, guessed=True))
            more = reduce(WordTrie.plus, notation.strings[0].twins(word), used)
            return self._rest(after._replace(used=more, guessed=guessed))

        def after_other(word: bytes, guessed: bool) -> Symbol:
            rest = then(word, guessed)
            return OneOf((*notation.after_others, rest)) if notation.after_others else rest

        is_uniform = not self._uniform_from and len(notation.strings) == 1
        again = self._rest(after) if is_uniform else None
        closing = self._rest(after) if self.is_whole(after) else None
        for lexeme in value.scalars:
            if lexeme in value.strings:
                words = UnusedWords(lexeme, used, then, after.guessed, again, closing)
            else:
                words = UnusedWords(lexeme, used, after_other, after.guessed)
            if start := words.start():
                yield (start,)
        if value.only_containers:
            sequel = self._after_container(after, notation)
            item = self._containers.unlike(after.containers, value.only_containers, sequel)
            if item.is_live():
                yield (item,)

    @cached_property
    def _has_plenty_of_scalars(self) -> bool:
        return all(all(map(has_plenty, value.scalars)) for value in self.parts)

    def _after_container(self, after: _Point, notation: Notation) -> Sequel:
        def then(*symbols: Symbol) -> Symbol:
            return OneOf((*notation.after_others, *symbols))

        def of(number: int) -> Symbol:
            return then(self._rest(after._replace(containers=after.containers | 1 << number)))

        @cache
        def guess() -> Symbol | None:
            rest = self._guess(after)
            return rest and then(rest)

        closes = self.is_whole(after) or self._scalars_will_do
        return Sequel(of, guess, then(self._rest(after)) if closes else None)

    def _guess(self, at: _Point) -> Symbol | None:
        """For a mask: what follows any new container. None if that may depend on which it is."""
        values = [value for value, after in self._moves(at) if self._can_finish(after)]
        needed = at.containers.bit_count() + 2
        openings = [
            self._containers.opening(value.only_containers, needed)
            for value in values
            if value.only_containers
        ]
        if DOUBT in openings:
            return None

        def items() -> Alternatives:
            assert at.used
            lexemes = (lexeme for value in values for lexeme in value.scalars)
            words = (UnusedWords(each, at.used, lambda *_: DOUBT, at.guessed) for each in lexemes)
            return [(start,) for start in (*openings, *(each.start() for each in words)) if start]

        return Rest(self._brackets, self.is_whole(at), Deferred(items))

    def _rest(self, at: _Point) -> Symbol:
        if at not in self._rules:
            spend(5, 1000)
            self._rules[at] = Rest(self._brackets, self.is_whole(at), _Items(self, at))
        return self._rules[at]


class _Items(Rule):
    """An item, and all that follows it."""

    def __init__(self, writer: ArrayWriter, at: _Point) -> None:
        self._writer, self._at = writer, at

    def expand(self) -> Alternatives:
        return self._writer.items(self._at)

    def short_derivations(self) -> Iterable[Derivation]:
        if not self._writer.is_whole(self._at) and not self._at.used:
            return self._writer.items(self._at, needed_only=True)
        if not self._at.used or self._writer.is_whole(self._at._replace(items=self._at.items + 1)):
            return self.alternatives
        # One unused item stands for all, or each would begin a search of its own.
        return sorted(self.alternatives, key=lambda symbols: _least_length(symbols[0]))[:1]


def _least_length(item: Symbol) -> int:
    """Scalars come first, since no array or object can equal one."""
    return len(item.ending()) if isinstance(item, State) else UNBOUNDED
