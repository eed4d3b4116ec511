"""An object with one string, whose text obeys a regex or a grammar however it is quoted."""

from dataclasses import replace

from grammask.automata.encoding import Speller
from grammask.automata.search import is_live
from grammask.automata.symbols import OneOf, Symbol
from grammask.automata.terms import ANYTHING, EMPTY, Term
from grammask.automata.words import any_word
from grammask.constraints import FreeText, Lark, Regex, StringArgument
from grammask.errors import ConstraintError, Unsatisfiable
from grammask.schema.normal.scalars import Strings
from grammask.schema.writing.notation import UNSPELLABLE, Symbols, notation
from grammask.schema.writing.quoting import Quoting
from grammask.schema.writing.scalars import Lexemes
from grammask.syntax import regex
from grammask.syntax.context import Context
from grammask.syntax.lark import lark_as
from grammask.syntax.lowering import lowered
from grammask.syntax.rules import Rules

_CANNOT_HOLD = "every valid text holds a tag of the notation in which it must be written"


def string_argument(argument: StringArgument, context: Context) -> Symbol:
    outer = notation(argument.whitespace, argument.notation, context.alphabet)
    inner, braces = outer.inner or outer, outer.object

    def key(*quotings: Quoting) -> Symbols:
        words = [word for each in quotings if (word := each.spell(argument.key))]
        words = context.alphabet.spellable(words)
        return (any_word(words),) if words else UNSPELLABLE

    earlier = len(context.notes)
    string = _string(argument.text, inner.strings, context)
    context.notes[earlier:] = [replace(n, constraint=argument) for n in context.notes[earlier:]]

    closing_key = key(outer.closing_key) if outer.closing_key else ()
    member = (key(*outer.keys), outer.colon, inner.labels.get("string", ()), (string,), closing_key)
    parts = (outer.margin, braces.open, *member, braces.close, outer.margin)
    if any(part is UNSPELLABLE for part in parts):
        raise Unsatisfiable(f"the key {argument.key!r:.80} cannot be written in this notation")
    return OneOf([symbol for part in parts for symbol in part])


def _string(
    text: Regex | Lark | FreeText, quotings: tuple[Quoting, ...], context: Context
) -> Symbol:
    match text:
        case Lark():
            return _derived(text, quotings, context)
        case Regex():
            return _matched(regex.term_of(text, context.notes), quotings, context)
    if text != FreeText():
        raise ConstraintError("the free text of an argument takes no options")
    return _matched(ANYTHING, quotings, context)


def _matched(term: Term, quotings: tuple[Quoting, ...], context: Context) -> Symbol:
    lexemes = Lexemes(context.alphabet)
    states = [lexemes.string(Strings(term), quoting, canonical=False) for quoting in quotings]
    if not any(states):
        raise Unsatisfiable(_CANNOT_HOLD if is_live(term) else "no text matches the regex", 0)
    return OneOf(*([state] for state in states if state))


def _derived(grammar: Lark, quotings: tuple[Quoting, ...], context: Context) -> Symbol:
    spellers = [Speller(each.encoding(EMPTY, False), context.alphabet) for each in quotings]

    def lower(rules: Rules, root: str) -> Symbol | None:
        symbols = [
            lowered(quoting.enclose_rules(rules, root, speller), root, speller)
            for quoting, speller in zip(quotings, spellers, strict=True)
        ]
        if any(symbols):
            return OneOf(*([each] for each in symbols if each))
        if lowered(rules, root, spellers[0]):
            raise Unsatisfiable(_CANNOT_HOLD, 0)
        return None

    return lark_as(grammar, context, spellers[0], lower)
