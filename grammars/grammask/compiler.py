"""Constraints in, matchers out."""

from __future__ import annotations

from collections import abc
from contextlib import suppress
from dataclasses import replace

from grammask.arena import Arena
from grammask.automata import parser, shortest
from grammask.automata.alphabet import COMPLETE
from grammask.automata.counted import counted_lexeme
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import OneOf, Repeated, Symbol
from grammask.automata.words import any_word
from grammask.constraints import (
    AnyOf,
    Choice,
    Constraint,
    FreeText,
    Gbnf,
    JsonSchema,
    Lark,
    Lazy,
    Part,
    Regex,
    Repeat,
    Sequence,
    StringArgument,
    StructuralTag,
)
from grammask.errors import ConstraintError, Location, TooComplex, Unsatisfiable, Unspellable
from grammask.limits import (
    DEFAULT_LIMITS,
    UNBOUNDED,
    Limits,
    Meter,
    Nested,
    TextMeter,
    check_size,
    spend,
)
from grammask.schema import json_schema
from grammask.schema.writing.argument import string_argument
from grammask.syntax import regex, triggers
from grammask.syntax.context import Context
from grammask.syntax.gbnf import gbnf
from grammask.syntax.lark import lark
from grammask.syntax.source import utf8
from grammask.syntax.tags import TagReader
from grammask.tokens.grammar import Grammar
from grammask.tokens.matcher import Matcher
from grammask.tokens.vocabulary import Vocabulary

_Leaf = Choice | Regex | JsonSchema | StringArgument | Gbnf | Lark


def compile(
    constraint: Constraint, vocabulary: Vocabulary, limits: Limits = DEFAULT_LIMITS
) -> CompiledGrammar:
    """Raises `ConstraintError` unless every text that a matcher finishes will obey `constraint`.

    Texts that `vocabulary` cannot spell are left out, and it is `Unsatisfiable` if none is left.
    """
    return CompiledGrammar(constraint, vocabulary, limits)


class CompiledGrammar:
    """Its matchers share their states and masks, and may run on different threads.

    `warnings` lists the keywords that were relaxed. `notes` lists what takes nothing from the
    guarantee: formats that mean nothing, and valid texts that will not be written.
    """

    def __init__(self, constraint: Constraint, vocabulary: Vocabulary, limits: Limits) -> None:
        self._constraint, self._vocabulary, self._limits = constraint, vocabulary, limits
        self._build()

    def _build(self) -> None:
        context = Context(self._vocabulary, self._vocabulary._alphabet)
        limits, arena = self._limits, Arena()
        with Meter(limits, limits.compile_work, "compiling", arena):
            start = parser.start(_Lowering(context).symbol(self._constraint))
        self.warnings, self.notes = tuple(context.warnings), tuple(context.notes)
        reserved, token_triggers = frozenset(context.reserved), frozenset(context.token_triggers)
        self._compiled_bytes = arena.kept_bytes
        self._grammar = Grammar(start, arena, self._vocabulary, limits, reserved, token_triggers)

    @property
    def kept_bytes(self) -> int:
        """An estimate of its states' memory, for a cache of grammars. It grows with use."""
        return self._grammar.arena.kept_bytes

    def matcher(self) -> Matcher:
        """Cheap, but for a new compilation once earlier texts have left too many states behind."""
        limits = self._limits
        if self.kept_bytes - self._compiled_bytes > limits.cache_bytes // 4:
            self._build()
        grammar = self._grammar
        meter = TextMeter(limits, grammar.arena)
        return Matcher(grammar, meter, grammar.start)


class _Lowering:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lowered: dict[int, tuple[Part, Symbol]] = {}  # the part is kept, so its id stays its

    def symbol(self, part: Part) -> Symbol:
        if id(part) not in self._lowered:
            spend(5)
            try:
                self._lowered[id(part)] = (part, self._lower(part))
            except ConstraintError as error:
                if error.constraint is None and not isinstance(part, str):
                    error.constraint = part
                raise
        return self._lowered[id(part)][1]

    def _inner(self, part: Part) -> Symbol:
        with Nested():
            return self.symbol(part)

    def _optional(self, part: Part) -> Symbol | None:
        """None if the vocabulary cannot spell it."""
        try:
            return self._inner(part)
        except Unspellable:
            return None

    def _lower(self, part: Part) -> Symbol:
        context = self._context
        match part:
            case str():
                return self._lower(Choice([part]))
            case Choice() | Regex() | JsonSchema() | StringArgument() | Gbnf() | Lark():
                try:
                    return _leaf(part, context)
                except Unsatisfiable:
                    if context.alphabet.lacking:
                        _blame_vocabulary(part, context)
                    raise
            case StructuralTag():
                return self._structural_tag(part)
            case Lazy(constraint, fire_on):
                return triggers.lazy(self._inner(constraint), fire_on, context)
            case FreeText():
                return self._free_text(part)
            case Sequence(each):
                return OneOf([self._inner(one) for one in each])
            case AnyOf(each):
                return self._any_of(each)
            case Repeat():
                return self._repeat(part)
        raise TypeError(f"{type(part).__name__} is not a constraint")

    def _any_of(self, parts: abc.Sequence[Part]) -> Symbol:
        if not parts:
            raise Unsatisfiable("there is nothing to choose from")
        options = [self._optional(part) for part in parts[:-1]]
        options.append(self._optional(parts[-1]) if any(options) else self._inner(parts[-1]))
        return OneOf(*([option] for option in options if option))

    def _free_text(self, text: FreeText) -> Symbol:
        """A marker that leads to nothing that can be spelled is excluded instead."""
        until: dict[str, Symbol] = {}
        for number, (marker, then) in enumerate(text.until.items(), start=1):
            is_last_way_out = not (text.can_end or until) and number == len(text.until)
            lower = self._inner if is_last_way_out else self._optional
            if (symbol := lower(then)) and lower(marker):
                until[marker] = symbol
        left_out = [marker for marker in text.until if marker not in until]
        return triggers.free_text(until, text.can_end, [*text.excludes, *left_out], self._context)

    def _repeat(self, repeat: Repeat) -> Symbol:
        least, most = repeat.min, UNBOUNDED if repeat.max is None else repeat.max
        if not 0 <= least <= most:
            raise Unsatisfiable(f"nothing repeats between {repeat.min} and {repeat.max} times")
        body = self._inner(repeat.part) if least else self._optional(repeat.part)
        if body is None:
            return OneOf(())
        if repeat.separator == "" or most == 0:
            return Repeated([body], least, most)
        separator = (self._inner if least > 1 else self._optional)(repeat.separator)
        if separator is None:
            return Repeated([body], least, 1)
        later = [separator, body]
        some = (body, Repeated(later, max(least - 1, 0), most - (most != UNBOUNDED)))
        return OneOf(some) if least else OneOf((), some)

    def _structural_tag(self, tag: StructuralTag) -> Symbol:
        """What is said of a schema or regex inside the tag points into the tag's own JSON."""
        reader, notes = TagReader(tag), self._context.notes
        part = reader.read()

        def placed(constraint: object, location: Location) -> str:
            inside = location if isinstance(location, str) else ""
            return reader.pointers.get(id(constraint), "") + inside

        earlier = len(notes)
        try:
            symbol = self.symbol(part)
        except ConstraintError as error:
            if isinstance(error.location, int):
                error.message = str(error)
            error.location, error.constraint = placed(error.constraint, error.location), tag
            raise
        notes[earlier:] = [
            replace(note, location=placed(note.constraint, note.location), constraint=tag)
            for note in notes[earlier:]
        ]
        return symbol


def _leaf(part: _Leaf, context: Context) -> Symbol:
    match part:
        case Choice(options):
            words = [utf8(option) for option in options]
            check_size(sum(map(len, words)))
            if words := context.alphabet.spellable(words):
                return any_word(words)
            raise Unsatisfiable("there is nothing to choose from")
        case Regex():
            speller = Speller(Encoding.UTF8, context.alphabet)
            if start := counted_lexeme(regex.term_of(part, context.notes), speller):
                return start
            raise Unsatisfiable("no text matches the regex", 0)
        case JsonSchema():
            return json_schema(part, context)
        case StringArgument():
            return string_argument(part, context)
        case Gbnf(text):
            return gbnf(text, context)
        case Lark():
            return lark(part, context)


def _blame_vocabulary(part: _Leaf, context: Context) -> None:
    """Raises `Unspellable` if an unsatisfiable part has a text once every byte is allowed."""
    alphabet = context.alphabet
    try:
        unrestricted = _leaf(part, Context(context.vocabulary, COMPLETE))
    except ConstraintError:
        return
    reason = f"the model has no token for the bytes {alphabet.lacking.hex(' ')}"
    with suppress(TooComplex):
        text = b"".join(each for each in shortest.text(unrestricted) if isinstance(each, bytes))
        if char := alphabet.first_lacking(text):
            reason = alphabet.lack_of(char)
    raise Unspellable(f"no valid text can be spelled: {reason}") from None
