"""A llama.cpp context that pools each input's tokens into one row: a vector, or a score.

Nothing is kept from one batch to the next, so there are no slots to manage.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import llama_cpp
import numpy as np
from numpy.ctypeslib import as_array
from numpy.typing import NDArray

from gramserve.backend import architectures
from gramserve.backend.interface import BackendError, Segment, Tokenizer
from gramserve.backend.model import Model, failure, read_lexicon
from gramserve.backend.tokenizer import SegmentTokenizer

Tokens = NDArray[np.int32]
Rows = NDArray[np.float32]

MAX_INPUTS = 64  # in one batch
_TEMPLATE = re.compile(r"(.*)\{query\}(.*)\{document\}(.*)", re.DOTALL)
_BLOCK = re.compile(r".{1,16384}(?= |\Z)|.{16384}", re.DOTALL)  # ends at a space, if there is one


class Frame(NamedTuple):
    """What the model expects before, between and after its texts: one, or a query and document."""

    tokens: Sequence[Sequence[int]]
    texts: Sequence[str] = ()  # the same parts as text, if they come from a template


class PoolingBackend(NamedTuple):
    tokenizer: Tokenizer
    context: PoolingContext
    frame: Frame
    close: Callable[[], None]  # frees the context and the weights; the tokenizer then raises


class PoolingContext:
    """Takes inputs of up to `size` tokens. Short ones should share a batch of `best_batch`."""

    def __init__(
        self, model: Model, size: int, *, ranks: bool, threads: int, best_batch: int, alone: bool
    ) -> None:
        self.size = size
        self.best_batch = best_batch
        self.max_batch = max(size, best_batch)
        alone |= model.architecture in architectures.ONE_AT_A_TIME
        self.max_inputs = 1 if alone else MAX_INPUTS
        self.width = 1 if ranks else llama_cpp.llama_model_n_embd_out(model.handle)

        params = llama_cpp.llama_context_default_params()
        params.embeddings = params.kv_unified = True
        if ranks:  # most rerankers' files name no pooling
            params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_RANK
        # In one pass, since llama.cpp would pool each part of a split input by itself.
        params.n_ctx = params.n_batch = params.n_ubatch = self.max_batch
        params.n_seq_max = self.max_inputs
        params.n_threads = params.n_threads_batch = threads
        handle = llama_cpp.llama_init_from_model(model.handle, params)
        if not handle:
            raise failure(f"cannot create a context of {size} tokens")
        self._handle = handle
        self._memory = llama_cpp.llama_get_memory(handle)  # only a decoder has any

        self._batch = batch = llama_cpp.llama_batch_init(self.max_batch, 0, 1)
        self._tokens = as_array(batch.token, (self.max_batch,))
        self._positions = as_array(batch.pos, (self.max_batch,))
        as_array(batch.logits, (self.max_batch,))[:] = True
        as_array(batch.n_seq_id, (self.max_batch,))[:] = 1
        self._sequences = [batch.seq_id[row] for row in range(self.max_batch)]

    def try_out(self) -> None:
        """Raises `BackendError` if the model cannot pool. It also pages the weights in."""
        self.pool([np.zeros(2, np.int32)])

    def pool(self, inputs: Sequence[Tokens]) -> Rows:
        """A row of `width` numbers for each input. Raises `BackendError`."""
        self._fill(inputs)
        if self._memory:
            llama_cpp.llama_memory_clear(self._memory, False)
        if status := llama_cpp.llama_decode(self._handle, self._batch):
            raise failure(f"llama_decode returned {status}")
        rows = np.empty((len(inputs), self.width), np.float32)
        for index in range(len(inputs)):
            pooled = llama_cpp.llama_get_embeddings_seq(self._handle, index)
            if not pooled:
                raise BackendError("the model gave no pooled output")
            rows[index] = as_array(pooled, (self.width,))
        return rows

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._handle)

    def _fill(self, inputs: Sequence[Tokens]) -> None:
        """llama.cpp aborts on a position that the model lacks, and on an oversized batch."""
        lengths = list(map(len, inputs))
        if not all(0 < length <= self.size for length in lengths):
            raise BackendError(f"an input holds 1 to {self.size} tokens")
        if len(inputs) > self.max_inputs or sum(lengths) > self.max_batch:
            raise BackendError(f"a batch holds {self.max_inputs} inputs, {self.max_batch} tokens")
        start = 0
        for index, tokens in enumerate(inputs):
            end = start + len(tokens)
            self._tokens[start:end] = tokens
            self._positions[start:end] = np.arange(len(tokens))
            for sequence in self._sequences[start:end]:
                sequence[0] = index
            start = end
        self._batch.n_tokens = start


def read_tokenizer(model: Model) -> Tokenizer:
    # No dialect gives user-defined tokens a meaning here. They are words, for llama.cpp to find.
    lexicon = replace(read_lexicon(model), user_defined={})
    normalizing = (llama_cpp.LLAMA_VOCAB_TYPE_WPM, llama_cpp.LLAMA_VOCAB_TYPE_UGM)
    if llama_cpp.llama_vocab_type(model.vocab) in normalizing:
        return _NormalizingTokenizer(lexicon)
    return SegmentTokenizer(lexicon)


def read_frame(model: Model, tokenizer: Tokenizer, ranks: bool) -> Frame:
    """As llama-server frames its inputs. Raises `BackendError` if that cannot be done."""
    if f"{model.architecture}.decision.type" in model.metadata:
        raise model.refusal("it is a decision model, whose outputs are no vectors or scores")
    vocab = model.vocab

    def token(number: int, is_added: bool = True) -> list[int]:
        return [number] if is_added and number >= 0 else []

    bos, eos = llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab)
    separator = llama_cpp.llama_vocab_sep(vocab)
    start = token(bos, llama_cpp.llama_vocab_get_add_bos(vocab))
    end = token(eos if eos >= 0 else separator, llama_cpp.llama_vocab_get_add_eos(vocab))
    if not ranks:
        is_word_piece = llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_WPM
        return Frame((token(bos), token(separator)) if is_word_piece else (start, end))

    if template := model.metadata.get("tokenizer.chat_template.rerank"):
        if not (parts := _TEMPLATE.fullmatch(template)):
            raise model.refusal("its rerank template lacks {query}, followed by {document}")
        return Frame([tokenizer.encode([Segment(text)]) for text in parts.groups()], parts.groups())
    if (labels := llama_cpp.llama_model_n_cls_out(model.handle)) > 1:
        raise model.refusal(f"it is a classifier with {labels} labels, not a reranker")
    between = end + token(separator, llama_cpp.llama_vocab_get_add_sep(vocab))
    if not between:
        raise model.refusal("it has no token or template to part a query from a document")
    return Frame((start, between, end))


class _NormalizingTokenizer(SegmentTokenizer):
    """WordPiece and Unigram drop the control character that keeps texts apart in one call.

    They need none: no regex of theirs can overflow, and a cut before a space changes nothing.
    """

    def _encode_text(self, text: str, prefixed: bool) -> list[int]:
        return [token for block in _BLOCK.findall(text) for token in self._lexicon.tokenize(block)]

    def _encode_texts(self, texts: list[str]) -> Iterator[list[int]]:
        return (self._encode_text(text, prefixed=True) for text in texts)
