"""Free text that ends where a trigger fires: `Lazy` and `FreeText`."""

from collections.abc import Mapping, Sequence

from grammask.automata import charset, lookbehind, parser, terms
from grammask.automata.dfa import lexeme
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.free_text import Watch
from grammask.automata.symbols import Finished, OneOf, State, Symbol
from grammask.constraints import Pattern, Token, Trigger, Word
from grammask.errors import ConstraintError, Unsatisfiable, Unspellable
from grammask.limits import spend
from grammask.syntax import regex, tree
from grammask.syntax.context import Context
from grammask.syntax.regex_parser import parse
from grammask.syntax.source import utf8
from grammask.syntax.tracker import Parse, PatternTracker, Tripwire, trackable


class _Searching(terms.Term):
    """Takes every character and never matches, so free text goes on when no trigger can."""

    def derive(self, tail: terms.Term, before: int) -> Sequence[terms.Edge]:
        return [(charset.EVERY_CHAR, self)]


_SEARCHING = _Searching()


def lazy(constraint: Symbol, triggers: Sequence[Trigger], context: Context) -> Symbol:
    if not triggers:
        raise ConstraintError("a lazy constraint needs at least one trigger")
    start = tuple(parser.start(constraint))
    wires: list[Tripwire] = []
    tokens: dict[int, Symbol | None] = {}

    def add(trigger: Trigger) -> None:
        match trigger:
            case Word(text, include):
                wires.append(Tripwire(_word(text), start, include))
                named = context.vocabulary.special_tokens.get(text)
                if named is not None and not context.vocabulary.pieces[named]:
                    tokens.setdefault(named, _after_token(start, named, include, context))
            case Pattern(pattern, include, full):
                wires.append(Tripwire(trackable(parse(pattern)), start, include, anchored=full))
            case Token(token, include):
                if not 0 <= token < len(context.vocabulary):
                    raise ConstraintError(f"token {token} is not in the model's vocabulary")
                if token in context.vocabulary.eos_ids:
                    raise ConstraintError(f"token {token} ends the text, so cannot be a trigger")
                tokens[token] = _after_token(start, token, include, context)

    for trigger in triggers:
        try:
            add(trigger)
        except ConstraintError as error:
            error.constraint = trigger
            raise

    if not any(tokens.values()) and not any(
        _may_fire(trigger, start, context) for trigger in triggers
    ):
        for word in (trigger.text for trigger in triggers if isinstance(trigger, Word)):
            if char := context.alphabet.first_lacking(utf8(word)):
                raise Unspellable(f"no trigger can fire: {context.alphabet.lack_of(char)}")
        raise Unsatisfiable("no trigger can fire: the constraint does not begin with any of them")
    state = _watch(wires, True, [], tokens, context)
    assert state  # a match of no text cannot break the constraint
    return state


def free_text(
    until: Mapping[str, Symbol], can_end: bool, excludes: Sequence[str], context: Context
) -> Symbol:
    wires = [Tripwire(_word(text), tuple(parser.start(then))) for text, then in until.items()]
    wires += [Tripwire(_word(text), ()) for text in excludes]
    markers = [utf8(text) for text in until]
    state = _watch(wires, can_end, markers, {}, context)
    if state and (can_end or isinstance(state, Finished) or any(state.short_derivations())):
        return state
    raise Unsatisfiable("the free text has no way to end")


def _word(text: str) -> tree.Node:
    spend(2 * len(utf8(text)))
    return tree.Concat([tree.Chars(charset.span(code, code)) for code in map(ord, text)])


def _may_fire(trigger: Trigger, start: Parse, context: Context) -> bool:
    if isinstance(trigger, Word):
        word = utf8(trigger.text)
        fits = not trigger.include or bool(parser.step(start, word))
        return fits and context.alphabet.can_spell(word)
    return isinstance(trigger, Pattern)


def _after_token(start: Parse, token: int, include: bool, context: Context) -> Symbol | None:
    if not include:
        return OneOf(*start)
    vocabulary = context.vocabulary
    threads = parser.step_token(start, token)
    if token not in context.reserved:
        # As in llama.cpp, a grammar may spell a control token that triggers it by its name.
        names = (name.encode() for name, each in vocabulary.special_tokens.items() if each == token)
        threads = parser.join(
            threads, parser.step(start, vocabulary.pieces[token] or next(names, b""))
        )
    return OneOf(*threads) if threads else None


def _watch(
    wires: Sequence[Tripwire],
    can_end: bool,
    markers: Sequence[bytes],
    token_triggers: Mapping[int, Symbol | None],
    context: Context,
) -> State | None:
    context.token_triggers.update(token_triggers)
    found = terms.union(
        regex.padded(wire.pattern, terms.EMPTY if wire.anchored else terms.ANYTHING, terms.EMPTY)
        for wire in wires
    )
    search = lexeme(
        terms.union([lookbehind.whole(found), _SEARCHING]), Speller(Encoding.LOSSY_UTF8)
    )
    assert search
    pieces, alphabet = context.vocabulary.pieces, context.alphabet
    watch = Watch(can_end, markers, token_triggers, context.is_textless, pieces, alphabet)
    return watch.state(search, PatternTracker.at_start(tuple(wires)))
