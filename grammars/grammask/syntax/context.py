"""What the parts of one constraint share while it compiles."""

from grammask.automata.alphabet import Alphabet
from grammask.errors import Remark
from grammask.tokens.vocabulary import Vocabulary


class Context:
    def __init__(self, vocabulary: Vocabulary, alphabet: Alphabet) -> None:
        self.vocabulary = vocabulary
        self.alphabet = alphabet
        self.warnings: list[Remark] = []
        self.notes: list[Remark] = []
        self.token_triggers: set[int] = set()
        self.reserved: set[int] = set()
        """Tokens that a grammar names, which then match by their id alone."""

    def is_textless(self, token: int) -> bool:
        return token in self.reserved or not self.vocabulary.pieces[token]
