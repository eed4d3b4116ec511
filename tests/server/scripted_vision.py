"""A scripted model that sees. Each of an image's two tiles shows it the colour of one corner.

A tile's rows spell that colour, as in `#ff0000.`, so a script gets the prompt that the slot really
holds. `before_encode(tile, meanwhile)` may block or raise.
"""

import zlib

import numpy as np

from gramserve.backend.interface import FIRST_IMAGE_ID, Tile
from tests.server.scripted import ScriptedModel, require

ROWS = 8
REPLY_START = b"<|im_start|>assistant\n"


class SeeingModel(ScriptedModel):
    def __init__(self, script="", *, is_whole=False, **settings):
        super().__init__(script, **settings)
        self.backend = self.backend._replace(vision=self)
        self.is_whole = is_whole
        self.before_encode = None
        self.encoded = []  # the key of each tile, each time
        self.image_rows = 0  # evaluated

    def lay_out(self, images):
        opening, between, closing = (self.tokenizer.ids[mark] for mark in (b"(", b"|", b")"))
        return [
            [opening, self._tile(image, 0), between, self._tile(image, 1), closing]
            for image in images
        ]

    def encode(self, tile, meanwhile):
        if self.before_encode and not self.before_encode(tile, meanwhile):
            return None
        self.encoded.append(tile.key)
        colour = tile.image.pixels().getpixel((-tile.number, -tile.number))
        return np.float32([[self.tokenizer.ids[bytes([b])]] for b in b"#%02x%02x%02x." % colour])

    def decode(self, spans):
        for span in spans:
            if shown := span.image:
                rows = slice(shown.first, shown.first + len(span.tokens))
                require(len(spans) == 1 and not span.outputs, "an image is not alone")
                require(tuple(span.tokens) == shown.tile.ids[rows], "rows of another tile")
                require(not self.is_whole or len(span.tokens) == ROWS, "a tile was split")
                spans = [span._replace(tokens=shown.embedding[rows, 0].astype(int).tolist())]
        has_room = super().decode(spans)
        self.image_rows += len(spans[0].tokens) if has_room and spans[0].image else 0
        return has_room

    def texts(self, row):
        prompt, start, reply = b"".join(
            self.tokenizer.pieces[token] for token in self._rows[row]
        ).rpartition(REPLY_START)
        return (prompt + start).decode(errors="replace"), reply

    def _tile(self, image, number):
        first = FIRST_IMAGE_ID + (zlib.crc32(image.digest) >> 4) + number * ROWS
        return Tile(image, number, tuple(range(first, first + ROWS)), self.is_whole)
