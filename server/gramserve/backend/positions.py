"""Where a slot's tokens lie for llama.cpp, which knows a cell only by its position.

A token's position is its index, but for models with M-RoPE, such as Qwen-VL. They place an image's
rows on a grid, which takes far fewer positions, and all that follows moves up.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_NUMBER = np.dtype("<i4")


class _Stretch(NamedTuple):
    """As much of a tile as a slot holds."""

    start: int
    end: int
    next_position: int  # of the token after the whole tile


class Positions(NamedTuple):
    """Of one slot."""

    tiles: tuple[_Stretch, ...] = ()

    def of(self, index: int) -> int:
        """The position of a token, or of a tile that starts there."""
        for _, end, next_position in reversed(self.tiles):
            if end <= index:
                return next_position + index - end
        return index

    def length(self, last_position: int) -> int:
        """How many tokens the slot holds."""
        _, end, next_position = self.tiles[-1] if self.tiles else (0, 0, 0)
        return end + max(0, last_position + 1 - next_position)

    def splits_tile(self, length: int) -> bool:
        """Its rows may share a position, so they can only be dropped together."""
        return any(start < length < end for start, end, _ in self.tiles)

    def truncated(self, length: int) -> "Positions":
        return Positions(tuple(tile for tile in self.tiles if tile.end <= length))

    def with_tile(self, start: int, end: int, advance: int) -> "Positions":
        earlier = self.truncated(start).tiles
        return Positions((*earlier, _Stretch(start, end, self.of(start) + advance)))

    def trailer(self) -> NDArray[np.uint8]:
        """For the end of a saved state."""
        numbers = [*(number for tile in self.tiles for number in tile), len(self.tiles)]
        return np.array(numbers, _NUMBER).view(np.uint8)

    @staticmethod
    def from_trailer(state: NDArray[np.uint8]) -> "Positions":
        count = int.from_bytes(state[-_NUMBER.itemsize :].tobytes(), "little")
        numbers = np.frombuffer(state[-_NUMBER.itemsize * (3 * count + 1) :].tobytes(), _NUMBER)
        return Positions(tuple(_Stretch(*tile) for tile in numbers[:-1].reshape(-1, 3).tolist()))
