"""A tiny random model's multi-token head gives the drafts that it gives in llama-server.

Run by `make test-heads`.
"""

import os
import re
from pathlib import Path

import httpx2
import numpy as np
import pytest

from benchmarks.serving.server import LOGS, command, started
from gramserve.backend.architectures import WITH_HEAD
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from gramserve.engine import common_prefix
from tests.models.check_architectures import (
    CELLS,
    Rig,
    in_child,
    prompt_of,
    with_drafts,
)
from tests.models.random_models import write_model

DRAFT = 3
TOP = 10  # llama-server logs a guess's probability among so many
GUESS = re.compile(r"draft candidate +0, pos +(\d+): +(\d+) \( *([\d.]+)\)")


@pytest.fixture(params=sorted(WITH_HEAD))
def path(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_NO_BACKTRACE", "1")
    path = tmp_path / f"{request.param}.gguf"
    yield write_model(path, request.param, head=True)
    path.unlink()


def test_drafts_are_llama_servers(path):
    in_child(check_drafts, path)


def test_replies_are_those_of_a_fresh_evaluation(path):
    in_child(lambda path: with_drafts(Rig(path, draft="self")), path)


def check_drafts(path):
    prompt = prompt_of(20, 0)
    reply, drafts = ask_peer(path, prompt)
    assert len(drafts) > 8
    backend = load_backend(path, threads=1, context=CELLS, draft="self")
    context, text, held = backend.context, [*prompt, *reply], len(prompt)
    assert context.decode([Span(1, 0, prompt, 1)])
    for draft in drafts:
        tokens = [text[held]]
        for token, probability in draft:
            logits = backend.head.guess({1: tokens[-1]})[1]
            top = np.exp(np.sort(logits)[-TOP:] - logits.max())
            assert logits[token] == pytest.approx(logits.max(), abs=0.005)  # a tie may fall apart
            assert 1 / top.sum() == pytest.approx(probability, abs=0.002)
            tokens.append(token)
        assert context.decode([Span(1, held, tokens, len(tokens))])
        held += common_prefix(tokens, text[held:])
        context.truncate(1, held)


def ask_peer(path, prompt):
    """The reply's tokens, and each step's guesses with their probabilities."""
    flags = f"--spec-type draft-mtp --spec-draft-n-max {DRAFT} --spec-draft-p-min 0 --verbose"
    arguments = [*command(path, 1, Path(os.environ["PEER"]), CELLS), *flags.split()]
    body = {"prompt": prompt, "n_predict": 16, "temperature": 0, "return_tokens": True}
    body["grammar"] = "root ::= [a-z]{99}"  # it fails a reply that is not UTF-8
    with started("heads", arguments) as server:
        response = httpx2.post(f"{server.url}/completion", json=body, trust_env=False, timeout=60)
    drafts = []
    for index, token, chance in GUESS.findall((LOGS / "heads.log").read_text(errors="replace")):
        if index == "0":
            drafts.append([])
        drafts[-1].append((int(token), float(chance)))
    return response.raise_for_status().json()["tokens"], drafts
