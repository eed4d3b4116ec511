"""Learns how a template frames the assistant's turn, and puts its whole dialect together."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from gramserve.chat.derive.arguments import NotDerived
from gramserve.chat.derive.atoms import Atoms
from gramserve.chat.derive.calls import find_calls
from gramserve.chat.derive.samples import (
    ANSWER,
    ASSISTANT,
    CALL,
    KEY,
    after_question,
    caller,
    result_of,
)
from gramserve.chat.derive.thinking import Turns, after_empty_thought, find_reasoning
from gramserve.chat.dialects import (
    GENERIC,
    NAME,
    NAMED_ID,
    SIGNS_OF_REASONING,
    Dialect,
    PastCall,
    fill,
)
from gramserve.chat.renderer import Renderer


class Frame:
    """`end_tokens` are the texts of the tokens that stop the model. It writes nothing past one."""

    def __init__(self, renderer: Renderer, atoms: Atoms, end_tokens: Collection[str]) -> None:
        self._renderer, self._atoms = renderer, atoms
        self._end = re.compile("|".join([*map(re.escape, end_tokens), r"\Z"]))
        self._turns = Turns(renderer, atoms)
        self._names_ids = CALL.name not in after_question(renderer, caller(CALL))
        self._ending = after_question(renderer, ASSISTANT).partition(ANSWER)[2]

        source = renderer.template.source
        signs = (said for sign, said in SIGNS_OF_REASONING.items() if sign in source)
        spoken_of, self._spoken_end = next(signs, (None, ""))
        self._reasoning = find_reasoning(renderer, atoms, self._turns, spoken_of)
        lead = self._past_thinking(self._turns.before_answer)
        self._margin = lead if lead in (" ", "\n") else ""
        self._answer_opening = lead if lead.strip() else ""

    @property
    def shows_calls(self) -> bool:
        return KEY in self.calls_as_written([CALL])

    def without_calls(self) -> Dialect:
        """All but the calls, for which it has the generic ones."""
        dialect = Dialect(
            GENERIC.name,
            GENERIC.calls,
            self._reasoning,
            margin=self._margin,
            answer_opening=self._answer_opening,
        )
        return self._with_turn_end(dialect)

    def with_calls(self) -> Dialect:
        """Raises `NotDerived`."""
        dialect = self.without_calls()
        others = [self._ending.strip(), dialect.answer_opening.lstrip()]
        others += [self._reasoning.opening] if self._reasoning else []
        calls = find_calls(self._before_sign_off, self._past_calls, self._atoms, others)
        start = calls.opening + calls.before_first + calls.heads[0]
        if start.strip() == NAME and not dialect.answer_opening:
            raise NotDerived("nothing tells a call from a mention of the tool")
        dialect = replace(
            dialect,
            name="derived",
            calls=replace(calls, sign_off=self._sign_off()),
            bridge=self._bridge(calls.margin),
        )
        return self._with_turn_end(dialect)

    def calls_as_written(self, calls: Sequence[PastCall]) -> str:
        """As the model would write them, once any thought is over."""
        return self._before_sign_off(calls) + self._sign_off()

    def _calls(self, calls: Sequence[PastCall]) -> str:
        if self._names_ids:
            calls = [call._replace(id=fill(NAMED_ID, call, i)) for i, call in enumerate(calls)]
        text = self._past_thinking(self._turns.of(after_question(self._renderer, caller(*calls))))
        return text.removeprefix(self._margin)

    def _before_sign_off(self, calls: Sequence[PastCall]) -> str:
        """Less what any turn ends with."""
        text = self._calls(calls)
        own = text.removesuffix(self._atoms.common_suffix(text, self._ending))
        return self._until_end(own).rstrip()

    def _sign_off(self) -> str:
        rest = self._until_end(self._calls([CALL])).removeprefix(self._before_sign_off([CALL]))
        is_shared = self._until_end(self._ending).rstrip().endswith(rest.strip())
        return rest.rstrip() if is_shared else ""

    def _past_calls(self, calls: Sequence[PastCall]) -> str:
        rendered = after_question(self._renderer, caller(*calls), *map(result_of, calls))
        return self._until_end(self._turns.of(rendered))

    def _until_end(self, text: str) -> str:
        return self._end.split(text, maxsplit=1)[0]

    def _past_thinking(self, turn: str) -> str:
        """A turn less the empty thought that it may start with."""
        if self._reasoning is None:
            return turn
        rest = after_empty_thought(turn, self._reasoning)
        return turn if rest is None else self._atoms.beyond(rest, self._reasoning.empty_gap)

    def _bridge(self, margin: str) -> str | None:
        if not self._answer_opening:
            return ""
        rendered = after_question(self._renderer, caller(CALL, content=ANSWER))
        before, _, after = self._past_thinking(self._turns.of(rendered)).partition(ANSWER)
        calls = self._calls([CALL]).removeprefix(margin)
        if before == self._answer_opening and after.endswith(calls):
            bridge = after.removesuffix(calls)
        elif self._reasoning and self._reasoning.gap.strip():  # each part is a message of its own
            bridge = self._reasoning.closing + self._reasoning.gap + margin
        else:
            return None
        return bridge if bridge == self._until_end(bridge) else None

    def _with_turn_end(self, dialect: Dialect) -> Dialect:
        ending, marker = self._until_end(self._ending).strip(), self._atoms.first_marker
        end = self._spoken_end or marker(ending, [dialect.calls.opening]) or marker(ending)
        rest = ending.removeprefix(end) if end and ending.startswith(end) else ""
        return replace(dialect, turn_end=end, after_turn_end=rest)
