"""The vocabulary that masks and replies use."""

import grammask
from gramserve.backend.load import load_tokenizer
from tests.shared import shared_path


def forced(vocabulary, text):
    return grammask.compile(grammask.Choice((text,)), vocabulary).matcher().forced_tokens()


def test_control_tokens_are_silent_unless_they_are_markers(backend):
    tokenizer = backend.tokenizer
    start, end, think = (tokenizer.special_tokens[text] for text in ("<s>", "</s>", "<think>"))
    plain, marked = tokenizer.vocabulary(), tokenizer.vocabulary(frozenset({"a<s>", "</s>"}))
    assert [plain.pieces[token] for token in (start, end, think)] == [b"", b"", b"<think>"]
    assert [marked.pieces[token] for token in (start, end)] == [b"<s>", b""]
    assert start not in forced(plain, "<s>")
    assert forced(marked, "<s><think>") == [start, think]
    assert tokenizer.vocabulary(frozenset({"no control token"})) is plain


def test_forced_tokens_are_the_usual_ones_with_no_space_prefix():
    vocabulary = load_tokenizer(shared_path("vocab/llama-spm.gguf")).vocabulary()
    pieces = [vocabulary.pieces[token] for token in forced(vocabulary, "Hello world")]
    assert pieces == [b"Hello", b" world"]
