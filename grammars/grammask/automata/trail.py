"""The text that a lexeme has taken, linked backwards, so a step costs the same at any length."""

Trail = tuple["Trail", bytes] | None

BYTES = [bytes([byte]) for byte in range(256)]


def text_of(trail: Trail) -> bytes:
    backwards = []
    while trail:
        trail, piece = trail
        backwards.append(piece)
    return b"".join(reversed(backwards))
