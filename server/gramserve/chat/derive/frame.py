"""Learns how a template frames the assistant's turn, and puts its whole dialect together."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from gramserve.chat.derive.atoms import Atoms
from gramserve.chat.derive.calls import find_calls
from gramserve.chat.derive.samples import (
    ANSWER,
    ASSISTANT,
    CALL,
    KEY,
    THOUGHT,
    after_question,
    caller,
    result_of,
)
from gramserve.chat.derive.thinking import Turns, find_markers, with_thought
from gramserve.chat.dialects import (
    GENERIC,
    NAMED_ID,
    SIGNS_OF_REASONING,
    Dialect,
    PastCall,
    Reasoning,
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
        self._reasoning = find_markers(renderer, atoms, self._turns) or spoken_of
        if self._reasoning:
            self._turns.leave_out(self._reasoning)
            self._reasoning = self._with_gaps(self._reasoning)
            self._turns.leave_out(self._reasoning)

    @property
    def shows_calls(self) -> bool:
        return KEY in self.calls_as_written([CALL])

    def without_calls(self) -> Dialect:
        """All but the calls, for which it has the generic ones."""
        lead = self._past_thinking(self._turns.of(self._turns.past_answer)).partition(ANSWER)[0]
        return Dialect(
            GENERIC.name,
            GENERIC.calls,
            self._reasoning,
            margin=lead if lead in (" ", "\n") else "",
            answer_opening=lead if lead.strip() else "",
            turn_end=self._turn_end(),
        )

    def with_calls(self) -> Dialect:
        """Raises `NotDerived`."""
        dialect = self.without_calls()
        others = [self._ending.strip(), dialect.answer_opening.lstrip()]
        others += [self._reasoning.opening] if self._reasoning else []
        calls = find_calls(self._before_sign_off, self._past_calls, self._atoms, others)
        return replace(
            dialect,
            name="derived",
            calls=replace(calls, sign_off=self._sign_off()),
            bridge=self._bridge(dialect.answer_opening, calls.margin),
            turn_end=self._turn_end(unlike=calls.opening),
        )

    def calls_as_written(self, calls: Sequence[PastCall]) -> str:
        """As the model would write them, once any thought is over."""
        return self._before_sign_off(calls) + self._sign_off()

    def _calls(self, calls: Sequence[PastCall]) -> str:
        if self._names_ids:
            calls = [call._replace(id=fill(NAMED_ID, call, i)) for i, call in enumerate(calls)]
        text = self._past_thinking(self._turns.of(after_question(self._renderer, caller(*calls))))
        return text.removeprefix(self.without_calls().margin)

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
        rest = _after_empty_thought(turn, self._reasoning)
        empty_gap = self._reasoning.gap_when_empty
        gap = self._reasoning.gap if empty_gap is None else empty_gap
        return turn if rest is None else self._atoms.beyond(rest, gap)

    def _with_gaps(self, reasoning: Reasoning) -> Reasoning:
        atoms, closing = self._atoms, reasoning.closing
        answer, call = self._turns.past_answer, after_question(self._renderer, caller(CALL))
        answer, call = self._turns.of(answer).partition(ANSWER)[0], self._turns.of(call)

        # After an empty thought, the gap is what an answer and a call share.
        empty = _after_empty_thought(answer, reasoning)
        if empty is not None and empty.strip():
            empty = atoms.common_prefix(empty, _after_empty_thought(call, reasoning) or "")
        if empty is None:
            prompt = after_question(self._renderer, enable_thinking=False)
            empty = _after_empty_thought(self._turns.of(prompt), reasoning) or None

        # After a real one, it is what a turn with no thought lacks.
        gap = reasoning.gap if empty is None else empty
        for thinker, plain in zip(with_thought(self._renderer), (answer, call), strict=True):
            if THOUGHT in thinker:
                rest = thinker.partition(THOUGHT)[2].partition(closing)[2].partition(ANSWER)[0]
                if _after_empty_thought(plain, reasoning) is None:
                    # After a marker, a space is the next part's own, as in " to=".
                    gap = rest.removesuffix(
                        plain if rest.removesuffix(plain).strip() else plain.lstrip()
                    )
                elif not gap.strip():
                    gap = rest.removesuffix(rest.lstrip())
                break
        return replace(reasoning, gap=gap, gap_when_empty=None if empty == gap else empty)

    def _bridge(self, answer_opening: str, margin: str) -> str | None:
        if not answer_opening:
            return ""
        rendered = after_question(self._renderer, caller(CALL, content=ANSWER))
        before, _, after = self._past_thinking(self._turns.of(rendered)).partition(ANSWER)
        calls = self._calls([CALL]).removeprefix(margin)
        if before == answer_opening and after.endswith(calls):
            bridge = after.removesuffix(calls)
        elif self._reasoning and self._reasoning.gap.strip():  # each part is a message of its own
            bridge = self._reasoning.closing + self._reasoning.gap + margin
        else:
            return None
        return bridge if bridge == self._until_end(bridge) else None

    def _turn_end(self, unlike: str = "") -> str:
        ending = self._until_end(self._ending).strip()
        marker = self._atoms.first_marker
        return self._spoken_end or marker(ending, [unlike]) or marker(ending)


def _after_empty_thought(turn: str, reasoning: Reasoning) -> str | None:
    opening, closing = re.escape(reasoning.opening.strip()), re.escape(reasoning.closing)
    found = re.match(
        rf"\s*(?:{opening}\s*){'' if reasoning.ends_any_message else '?'}{closing}", turn
    )
    return turn[found.end() :] if found else None
