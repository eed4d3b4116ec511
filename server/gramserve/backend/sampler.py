"""A llama.cpp sampler chain whose first member is the token mask.

The mask comes before every truncating sampler, so top-k and top-p choose among allowed tokens.
llama.cpp aborts when a chain selects nothing, and ctypes swallows a callback's exceptions, so
the callback is never entered with an empty mask and carries its errors out by hand.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from gramserve.backend.interface import BackendError, Bitmask, NoTokenAllowed, Sampling

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
# Dividing float32 logits by less overflows; the draw is greedy long before.
MIN_TEMPERATURE = 1e-5
# Far past the point where a bias decides alone, and far below float32's range.
MAX_BIAS = 1e4


class ChainSampler:
    def __init__(
        self,
        draw: Callable[[llama_cpp.llama_sampler_p, int], int],
        sampling: Sampling,
        *,
        seed: int,
        suppressed: Mapping[int, float],
        vocab_size: int,
        max_reply: int,
    ) -> None:
        bias = {**sampling.logit_bias, **suppressed}
        finite = {token: value for token, value in bias.items() if value > -math.inf}
        self._draw = draw
        self._who_bans = "logit_bias" if sampling.logit_bias else "the model file"
        self._vocab_size = vocab_size
        self._banned = np.fromiter(bias.keys() - finite.keys(), np.intp)
        self._biased = np.fromiter(finite, np.intp)
        self._biases = np.fromiter(finite.values(), float).clip(-MAX_BIAS, MAX_BIAS)
        self._allowed: NDArray[np.bool_] | None = None
        self._error: Exception | None = None

        # llama.cpp keeps only a pointer to this.
        self._interface: llama_cpp.llama_sampler_i | None = llama_cpp.llama_sampler_i(
            apply=llama_cpp.llama_sampler_i_apply(self._apply)
        )
        self._chain = llama_cpp.llama_sampler_chain_init(
            llama_cpp.llama_sampler_chain_default_params()
        )
        mask = llama_cpp.llama_sampler_init(ctypes.pointer(self._interface), ctypes.c_void_p())
        for member in (mask, *_native_samplers(sampling, seed, vocab_size, max_reply)):
            llama_cpp.llama_sampler_chain_add(self._chain, member)

    def sample(self, row: int, mask: Bitmask | None) -> int:
        self._allowed = self._unpack(mask)
        token = self._draw(self._chain, row)
        if self._error:
            raise BackendError(f"the sampler callback failed: {self._error!r}") from self._error
        return token

    def accept(self, token: int) -> None:
        llama_cpp.llama_sampler_accept(self._chain, token)

    def close(self) -> None:
        if self._interface is not None:
            llama_cpp.llama_sampler_free(self._chain)
            self._interface = None

    def _unpack(self, mask: Bitmask | None) -> NDArray[np.bool_] | None:
        if mask is not None:
            bits = np.unpackbits(mask.view(np.uint8), count=self._vocab_size, bitorder="little")
            allowed = bits.view(np.bool_)
        elif len(self._banned):
            allowed = np.ones(self._vocab_size, np.bool_)
        else:
            return None
        allowed[self._banned] = False
        if not allowed.any():
            raise NoTokenAllowed(f"{self._who_bans} bans every token that may come next")
        return allowed

    def _apply(self, _: object, array: Any) -> None:
        try:
            if self._allowed is not None or len(self._biased):
                self._restrict(array.contents)
        except Exception as error:
            self._error = error

    def _restrict(self, array: llama_cpp.llama_token_data_array) -> None:
        """Bias and mask the candidates, which arrive whole and in id order."""
        memory = ctypes.c_char * (array.size * CANDIDATE.itemsize)
        address = ctypes.addressof(array.data.contents)  # type: ignore[attr-defined]
        candidates = np.frombuffer(memoryview(memory.from_address(address)), CANDIDATE)
        logits = candidates["logit"]
        if len(self._biased):
            logits[self._biased] += self._biases
        if self._allowed is None:
            return
        count = int(np.count_nonzero(self._allowed))
        if 2 * count > array.size:
            logits[np.flatnonzero(~self._allowed)] = -np.inf
        else:  # the rest of the chain then reads only these
            ids = np.flatnonzero(self._allowed)
            logits[:count] = logits[ids]
            candidates["id"][:count] = ids
            array.size = count


def _native_samplers(
    sampling: Sampling, seed: int, vocab_size: int, max_reply: int
) -> list[llama_cpp.llama_sampler_p]:
    """In llama-server's order. Each does nothing at its neutral setting."""
    penalties = llama_cpp.llama_sampler_init_penalties(
        vocab_size,
        max_reply,
        sampling.repetition_penalty,
        sampling.frequency_penalty,
        sampling.presence_penalty,
    )
    if sampling.temperature < MIN_TEMPERATURE:
        return [penalties, llama_cpp.llama_sampler_init_greedy()]
    return [
        penalties,
        llama_cpp.llama_sampler_init_top_k(min(max(sampling.top_k, 0), vocab_size)),
        llama_cpp.llama_sampler_init_top_p(sampling.top_p, 1),
        llama_cpp.llama_sampler_init_min_p(sampling.min_p, 1),
        llama_cpp.llama_sampler_init_temp(sampling.temperature),
        llama_cpp.llama_sampler_init_dist(seed),
    ]
