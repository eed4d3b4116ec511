"""Each architecture of llama.cpp is served correctly, or refused at start-up in one line.

Run by `make test-architectures`. The models are tiny and random, so a reply means nothing. Its
logprobs do: each must be that of one evaluation from an empty context, however the engine came by
the tokens before it.
"""

import asyncio
import math
import multiprocessing
import random
import re
from unittest.mock import patch

import numpy as np
import pytest

import grammask
import gramserve
from gramserve.backend import BackendError
from gramserve.backend.architectures import LARGE_STATE, NO_FLASH_ATTENTION, SMALL_STATE
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend, load_tokenizer
from gramserve.engine import saved_prefixes
from gramserve.runtime import Job, Piece, Prompts, Runtime, SamplingOptions, Totals
from tests.models.random_models import architectures, quantize, write_model
from tests.server.backend.test_rollback import walk
from tests.server.engine.harness import free_drafts

ENCODERS = {
    *("bert", "eurobert", "jina-bert-v2", "jina-bert-v3", "modern-bert", "neo-bert"),
    *("nomic-bert", "nomic-bert-moe", "t5", "t5encoder"),
    *("gemma-embedding", "gemma-embedding2", "llama-embed"),
}
EMBEDDING_DECODERS = {"gemma3", "lfm2", "llama", "qwen2", "qwen3", "qwen35", "qwen3vl"}
MEAN, LAST = 1, 3  # as a file names its pooling
DIFFUSION = {"dream", "llada", "llada-moe", "rnd1"}
DRAFT_HEADS = {"dflash", "eagle3", "gemma4-assistant"}
SPEECH = {"kokoro", "moshi", "pockettts", "qwen3tts", "tiny-voca", "wavtokenizer-dec", "zonos3"}
BROKEN = {"chameleon", "plm"}  # in llama.cpp
REFUSED = ENCODERS | DIFFUSION | DRAFT_HEADS | SPEECH | BROKEN
# llama.cpp loads no model of the first two. The others are classifiers, whose heads it cannot
# make up.
NO_MODEL = {"clip", "gptj", "clef", "vllm-decision2"}
SERVED = sorted(set(architectures()) - REFUSED - NO_MODEL)
NOT_QUANTIZABLE = {"qwen4exp"}  # llama.cpp cannot run what its quantizer makes of the tiny one

CELLS = 256
END = 2
TOLERANCE = 0.02  # of a logprob: the cache holds half floats
DEEP = {"gemma3n": 0.2}  # it cannot be made with few layers, and each adds to the rounding
PATTERN = "(abcd [a-h]{2,5};){2}"
SECONDS = 300


@pytest.fixture(scope="module", autouse=True)
def _compile_kernels_once(tmp_path_factory):
    """Each child would otherwise pay for Numba again."""
    path = write_model(tmp_path_factory.mktemp("warm") / "llama.gguf", "llama")
    vocabulary = load_tokenizer(path).vocabulary()
    matcher = grammask.compile(grammask.Regex("[a-h]+"), vocabulary).matcher()
    matcher.fill_bitmask(np.empty(math.ceil(len(vocabulary) / 32), np.int32))


@pytest.fixture
def path(name, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_NO_BACKTRACE", "1")  # an abort would start a debugger
    path = tmp_path / f"{name}.gguf"
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize("name", SERVED)
def test_served(name, path):
    in_child(check_served, write_model(path, name))


@pytest.mark.parametrize("name", SERVED)
def test_reproducible(name, path):
    """Quantized, since such kernels can hide a difference from the start-up trial."""
    write_model(path, name)
    in_child(check_reproducible, path if name in NOT_QUANTIZABLE else quantize(path))


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_refused(name, path):
    in_child(check_refused, write_model(path, name))


@pytest.mark.parametrize("name", sorted(SMALL_STATE | LARGE_STATE))
def test_rolls_back(name, path):
    changes = {"attention.sliding_window": None} if name == "lfm2" else {}
    in_child(check_rolls_back, write_model(path, name, changes))


@pytest.mark.parametrize("name", ["glm4moe", "qwen35"])
def test_a_draft_head_is_refused_without_its_model(name, path):
    head = {"block_count": 3, "nextn_predict_layers": 1}
    in_child(check_served, write_model(path, name, head))
    in_child(check_refused, write_model(path, name, head, without="blk."))


@pytest.mark.parametrize("name", ["qwen3", "lfm2"])
def test_attention_in_both_directions_is_refused(name, path):
    in_child(check_refused, write_model(path, name, {"attention.causal": False}))


@pytest.mark.parametrize("name", sorted(ENCODERS - {"t5"} | EMBEDDING_DECODERS))
@pytest.mark.parametrize("pooling", [MEAN, LAST])
def test_embeds(name, pooling, path):
    in_child(check_embeds, write_model(path, name, {"pooling_type": pooling}))


def in_child(check, path):
    """An abort fails one test alone. A fork has the parent's imports."""
    child = multiprocessing.get_context("fork").Process(target=check, args=[path])
    child.start()
    child.join(SECONDS)
    child.kill()
    child.join()
    if child.exitcode:
        pytest.fail(f"the child ended with status {child.exitcode}", pytrace=False)


def check_refused(path):
    with pytest.raises(BackendError, match=r"\Acannot (serve|create a context) .*\Z"):
        load_backend(path, threads=1, context=CELLS)


def check_embeds(path):
    """Each text of a batch gets the vector that it gets alone."""
    texts = ["ab cd", "h", "a bad cab fed a deaf bee " * 4]
    with gramserve.load(path, threads=1) as model:
        alone = np.array([model.embed(text) for text in texts])
        assert np.sum(model.embed(texts) * alone, axis=1).min() > 0.9999 > alone[0] @ alone[1]


def check_served(path):
    for name in ("MIN_GAIN", "MIN_OWN"):  # so that short prompts are saved too
        setattr(saved_prefixes, name, 8)
    rig = Rig(path)
    if rig.context.parallel > 1:
        side_by_side(rig.oracle, rig.tolerance)
    saved_and_restored(rig.oracle, rig.tolerance)
    for check in (constrained, second_turn, two_choices, confidence, preemption, crowd):
        asyncio.run(check(rig))


def check_reproducible(path):
    """Texts that share batches of random sizes get the bits that they get alone, token by token."""
    context = load_backend(path, threads=1, context=CELLS, parallel=2, reproducible=True).context
    if context.slots == 1:  # one reply at a time, which never shares a batch
        assert path.stem in NO_FLASH_ATTENTION
        return
    rng = random.Random(0)

    def logits(texts, most):
        rows = [[] for _ in texts]
        while unfinished := [slot for slot, text in enumerate(texts) if text[len(rows[slot]) :]]:
            slots = rng.sample(unfinished, min(len(unfinished), context.parallel, most))
            spans = []
            for slot in slots:
                part = texts[slot][len(rows[slot]) :][: rng.randint(1, most // len(slots))]
                spans.append(Span(slot, len(rows[slot]), part, len(part)))
            assert context.decode(spans)
            for row, slot in enumerate(span.slot for span in spans for _ in span.tokens):
                rows[slot].append(hash(context.logits(row).tobytes()))
        for slot in range(len(texts)):
            context.truncate(slot, 0)
        return rows

    for seed in range(0, 10, 2):
        texts = [prompt_of(100, seed), prompt_of(100, seed + 1)]
        assert logits(texts, context.max_batch) == [logits([text], 1)[0] for text in texts]


def check_rolls_back(path):
    """With itself as its draft model."""
    rig = Rig(path, draft=path)
    walk(load_backend(path, threads=1, context=CELLS, draft=path).context, rig.oracle, steps=200)
    with_drafts(rig)


def with_drafts(rig):
    with free_drafts():
        asyncio.run(drafts(rig))
        asyncio.run(crowd(rig))


def side_by_side(context, tolerance):
    """Which prompts share a batch in the engine depends on timing. Here three surely do."""
    prompts = {slot: prompt_of(7, slot) for slot in (1, 2, 3)}

    def next_logits(slots):
        assert context.decode([Span(slot, 0, prompts[slot], 0) for slot in slots])
        assert context.decode([Span(slot, 7, [9], 1) for slot in slots])
        rows = [context.logits(row).copy() for row in range(len(slots))]
        for slot in slots:
            context.truncate(slot, 0)
        return rows

    alone = [next_logits([slot])[0] for slot in prompts]
    np.testing.assert_allclose(next_logits(prompts), alone, atol=2 * tolerance)


def saved_and_restored(context, tolerance):
    """A state goes on in another slot as it did in its own."""

    def next_logits(slot):
        assert context.decode([Span(slot, 40, [9], 1)])
        logits = context.logits(0).copy()
        context.truncate(slot, 0)
        return logits

    assert context.decode([Span(1, 0, prompt_of(40, 9), 0)])
    state, expected = context.save(1), next_logits(1)
    assert context.restore(2, state)
    assert context.reusable(2, 40)
    np.testing.assert_allclose(next_logits(2), expected, atol=2 * tolerance)


async def constrained(rig):
    [reply], totals = await rig.generate([prompt_of(20, 0)], grammask.Regex(PATTERN))
    assert re.fullmatch(PATTERN, reply.content())
    assert totals.forced_tokens


async def second_turn(rig):
    prompt = prompt_of(40, 1)  # longer than a sliding window
    [first], _ = await rig.generate([prompt], max_tokens=6)
    _, totals = await rig.generate([[*prompt, *ids(first), 9, 9]], max_tokens=6)
    assert totals.cached_tokens > len(prompt)
    _, totals = await rig.generate([[*prompt[:-2], 9, 9, 9]], max_tokens=6)  # an edited turn
    assert totals.cached_tokens > len(prompt) / 2


async def two_choices(rig):
    shared = rig.runtime.engine.stats().cached_tokens
    await rig.generate([prompt_of(20, 2)], n=2, max_tokens=8)
    assert rig.runtime.engine.stats().cached_tokens > shared


async def confidence(rig):
    options = grammask.Choice(["red wine", "red tape", "green tea"])
    job = Job(Prompts([prompt_of(20, 3)], options), SamplingOptions(temperature=0), confidence=True)
    with (
        patch("gramserve.engine.prefix_cache.common_prefix", return_value=0),
        patch.object(saved_prefixes.SavedPrefixes, "find", return_value=None),
    ):
        [cold], _ = await rig.run(job)
    with patch.object(rig.context, "share", wraps=rig.context.share) as share:
        [warm], _ = await rig.run(job)
    assert share.called
    [expected], [found] = cold.confidence, warm.confidence
    assert len(expected.options) == 3
    assert found.options == pytest.approx(expected.options, rel=4 * rig.tolerance)


async def preemption(rig):
    """The prompts fit side by side, and their replies do not."""
    prompts = [prompt_of(CELLS // 2 - 6, seed) for seed in (4, 5)]
    with rig.limited_pool():
        replies, _ = await rig.generate(prompts, max_tokens=12)
    assert [len(reply.tokens) for reply in replies] == [12, 12]
    assert rig.runtime.engine.stats().preemptions or rig.context.parallel == 1


async def drafts(rig):
    """Each turn goes on from a slot that may just have dropped a draft."""
    prompt = prompt_of(20, 9)
    for _ in range(3):
        [reply], _ = await rig.generate([prompt], grammask.Regex("[ab]{40}"))
        prompt = [*prompt, *ids(reply), 9]
    stats = rig.runtime.engine.stats()
    assert stats.drafted_tokens
    assert stats.rejected_drafts


async def crowd(rig):
    """More choices than slots, which branch from one another and repeat themselves into drafts."""
    prompt = prompt_of(30, 6)
    prompts = [prompt, prompt + prompt_of(9, 7), prompt[:25] + prompt_of(13, 8)]
    await rig.generate(prompts, grammask.Regex("[ab]{12}"), n=3)


class Rig:
    def __init__(self, path, **settings):
        backend = load_backend(path, threads=1, context=CELLS, parallel=3, **settings)
        self.context = backend.context
        self.tolerance = DEEP.get(path.stem, TOLERANCE)
        self.runtime = Runtime("tiny", backend, cache_bytes=2**30)
        self.oracle = load_backend(path, threads=1, context=CELLS, parallel=1).context

    async def run(self, job):
        pieces = {}
        with await self.runtime.start(job) as generation:
            async for event in generation.events():
                if isinstance(event, Piece):
                    pieces.setdefault(event.choice, Piece(event.choice)).extend(event)
                elif isinstance(event, Totals):
                    totals = event
        return [pieces[choice] for choice in sorted(pieces)], totals

    async def generate(self, prompts, constraint=None, **fields):
        """Replies whose logprobs have been checked."""
        sampling = SamplingOptions(seed=1, logit_bias={END: -math.inf})
        job = Job(Prompts(prompts, constraint), sampling, logprobs=0, **fields)
        replies, totals = await self.run(job)
        for reply in replies:
            expected = self._logprobs(prompts[reply.choice // job.n], ids(reply))
            found = [token.logprob for token in reply.tokens]
            assert found == pytest.approx(expected, abs=self.tolerance)
        return replies, totals

    def limited_pool(self):
        """Memory with room of its own for each slot is never full, so it is made to say so."""
        decode = self.context.decode

        def limited(spans):
            cells = sum(span.position + len(span.tokens) for span in spans)
            return cells <= CELLS and decode(spans)

        self.oracle.truncate(0, 0)
        self.oracle.decode([Span(0, 0, [5] * (CELLS // 2 + 1), 0)])
        has_pool = not self.oracle.decode([Span(1, 0, [5] * (CELLS // 2), 0)])
        self.oracle.truncate(1, 0)
        return patch.object(self.context, "decode", decode if has_pool else limited)

    def _logprobs(self, prompt, reply):
        self.oracle.truncate(0, 0)
        assert self.oracle.decode([Span(0, 0, [*prompt, *reply], len(reply) + 1)])
        rows = (self.oracle.logits(len(prompt) - 1 + index) for index in range(len(reply)))
        return [
            float(logits[token] - np.logaddexp.reduce(logits))
            for logits, token in zip(rows, reply, strict=True)
        ]


def prompt_of(length, seed):
    return random.Random(seed).choices(range(3, 128), k=length)


def ids(reply):
    return [token.id for token in reply.tokens]
