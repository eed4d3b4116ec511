import gguf
import numpy as np

from benchmarks.gpu import random_model
from benchmarks.gpu.random_model import SHAPES
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from tests.server.backend.tiny import PIECES, add_vocabulary, save


def test_llama_cpp_runs_it_and_only_printable_words_get_a_logit(tmp_path):
    vocabulary = gguf.GGUFWriter(tmp_path / "vocabulary.gguf", "llama")
    add_vocabulary(vocabulary)
    random_model.write(tmp_path / "model.gguf", SHAPES["tiny"], save(vocabulary), "template")
    backend = load_backend(tmp_path / "model.gguf", threads=1, context=256)
    try:
        assert backend.context.decode([Span(0, 0, [1, 7, 9], outputs=1)])
        logits = backend.context.logits(2).copy()
    finally:
        backend.close()
    assert {PIECES[token] for token in np.flatnonzero(logits)} == {*"abcdefgh<>", "ab", "cd"}
    assert 0.3 < logits[logits != 0].std() < 3
