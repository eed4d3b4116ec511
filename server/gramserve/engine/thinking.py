"""Follows a reply through its block of reasoning."""

from enum import Enum, auto

from gramserve.engine.request import Thinking


class Phase(Enum):
    UNDECIDED = auto()  # all so far could begin the opening marker
    THINKING = auto()
    CLOSED = auto()  # only whitespace has followed the closing marker
    ANSWERING = auto()


class ThinkingTracker:
    """A block opens only at the start of a reply; later, its marker is just text."""

    def __init__(self, thinking: Thinking | None) -> None:
        self.phase = Phase.ANSWERING
        self.answer_start = 0  # no stop string begins before this offset
        self._length = 0
        self._tail = b""  # may hold the start of a marker
        self._spent = 0
        self._budget = thinking.budget if thinking else None
        if thinking:
            self.phase = Phase.THINKING if thinking.already_open else Phase.UNDECIDED
            self._opening = thinking.opening.encode().strip()
            self._closing = thinking.closing.encode().strip()

    @property
    def over_budget(self) -> bool:
        return (
            self.phase is Phase.THINKING
            and self._budget is not None
            and self._spent >= self._budget
        )

    def add(self, piece: bytes) -> None:
        if self.phase is Phase.ANSWERING:
            return
        self._length += len(piece)
        self._spent += self.phase is Phase.THINKING
        text = self._tail + piece
        if self.phase is Phase.UNDECIDED:
            text = text.lstrip()
            if text.startswith(self._opening):
                self.phase, text = Phase.THINKING, text[len(self._opening) :]
            elif not self._opening.startswith(text):
                self.phase = Phase.ANSWERING
        if self.phase is Phase.THINKING:
            self.answer_start = self._length
            _, closed, after = text.partition(self._closing)
            if closed:
                self.phase, text = Phase.CLOSED, after
            else:
                text = text[-len(self._closing) :]
        if self.phase is Phase.CLOSED:
            text = text.lstrip()
            self.answer_start = self._length - len(text)
            if text:
                self.phase = Phase.ANSWERING
        self._tail = text
