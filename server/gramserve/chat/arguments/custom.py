"""Takes a custom tool's input out of the JSON for its one argument, as that arrives."""

import json
import re

from gramserve.chat.arguments.output import Emit

_QUOTES_BEFORE_INPUT = 3  # {"input": "
# An escape is taken only when it is whole, and the first half of a pair only with the second.
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB]).{4}|\\u.{4}\\u.{4})*+')


class InputDecoder:
    """The JSON must be valid so far."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._quotes_due = _QUOTES_BEFORE_INPUT
        self._held = ""  # the start of an escape; or the closing quote, which nothing gets past

    def write(self, text: str) -> None:
        while self._quotes_due and text:
            _, quote, text = text.partition('"')
            self._quotes_due -= len(quote)
        text = self._held + text
        whole = _WHOLE_CHARACTERS.match(text)
        assert whole
        self._held = text[whole.end() :]
        self._emit(json.loads(f'"{whole[0]}"'))
