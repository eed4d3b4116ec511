"""What the parts of one constraint share while it compiles."""

from collections.abc import Iterable

from grammask.errors import ConstraintError, Remark
from grammask.tokens.vocabulary import Vocabulary


class Context:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.warnings: list[Remark] = []
        self.notes: list[Remark] = []
        self.token_triggers: set[int] = set()
        self.reserved: set[int] = set()
        """Tokens that a grammar names, which then match by their id alone."""

    def is_textless(self, token: int) -> bool:
        return token in self.reserved or not self.vocabulary.pieces[token]

    def check_tokens(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            if not 0 <= token < len(self.vocabulary):
                raise ConstraintError(f"token {token} is not in the model's vocabulary")
