"""Images through the real engine and llama.cpp, against libmtmd's own way of evaluating them."""

import ctypes
import io
from contextlib import ExitStack, closing
from dataclasses import replace

import llama_cpp
import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image

import gramserve
from gramserve.backend.model import Model
from gramserve.backend.projector import Projector, _Chunks
from gramserve.images import Image as RequestImage
from tests.server import pictures
from tests.server.backend import tiny
from tests.server.backend.tiny_vision import LAYERS, write_pair, write_projector


def noise(seed, size):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return pictures.saved(Image.fromarray(pixels))


# For Qwen, the first has more rows than a batch.
WIDE, TALL, SMALL = noise(0, (200, 96)), noise(1, (40, 72)), noise(2, (1, 1))


@pytest.fixture(scope="module", params=LAYERS)
def pair(request, tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp(request.param), request.param)


def expected(pair, *parts):
    """The prompt's length, and the five likeliest logprobs after it."""
    with ExitStack() as cleanup:
        model = Model(pair[0])
        params = llama_cpp.llama_context_default_params()
        params.n_ctx, params.n_threads, params.n_threads_batch = 1024, 1, 1
        context = llama_cpp.llama_init_from_model(model.handle, params)
        cleanup.callback(llama_cpp.llama_free, context)
        options = mtmd.mtmd_context_params_default()
        options.n_threads = 1
        projector = mtmd.mtmd_init_from_file(bytes(pair[1]), model.handle, options)
        cleanup.callback(mtmd.mtmd_free, projector)
        files = [part for part in parts if isinstance(part, bytes)]
        bitmaps = (ctypes.c_void_p * len(files))()
        for index, file in enumerate(files):
            image = Image.open(io.BytesIO(file))
            data = (ctypes.c_uint8 * len(image.tobytes())).from_buffer_copy(image.tobytes())
            bitmaps[index] = mtmd.mtmd_bitmap_init(*image.size, data)
        said = "".join(part if isinstance(part, str) else "<__media__>" for part in parts)
        text = f"user: {said}</s>assistant:".encode()
        chunks, end = mtmd.mtmd_input_chunks_init(), ctypes.c_int32()
        prompt = mtmd.mtmd_input_text(text, len(text), True, True)
        assert not mtmd.mtmd_tokenize(projector, chunks, prompt, bitmaps, len(files))
        assert not mtmd.mtmd_helper_eval_chunks(projector, context, chunks, 0, 0, 512, True, end)
        logits = llama_cpp.llama_get_logits_ith(context, -1)[: model.vocab_size]
        logprobs = np.sort(logits - np.logaddexp.reduce(logits))[::-1][:5]
        return mtmd.mtmd_helper_get_n_tokens(chunks), pytest.approx(logprobs, abs=0.01)


def request(*parts, **fields):
    content = [
        {"type": "text", "text": each}
        if isinstance(each, str)
        else pictures.part(pictures.url_of(each))
        for each in parts
    ]
    defaults = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
    return {"messages": [{"role": "user", "content": content}], **defaults, **fields}


def seen(reply):
    logprobs = [each["logprob"] for each in reply.logprobs[0]["top_logprobs"]]
    return reply.usage["prompt_tokens"], logprobs


def cached(reply):
    return reply.usage["prompt_tokens_details"]["cached_tokens"]


def load(pair, **settings):
    return gramserve.load(pair[0], threads=1, **{"context": 1024, "parallel": 2} | settings)


@pytest.mark.parametrize("reproducible", [False, True])
def test_logits_are_those_of_libmtmd_whatever_is_cached(pair, reproducible):
    prompts = [
        (WIDE, "abc"),
        (WIDE, "cd" * 9),
        (WIDE, "ab", TALL, "h"),
        ("e", TALL, SMALL, "f"),
        (TALL, "abc"),
        (WIDE, "abc"),
    ]
    with load(pair, reproducible=reproducible) as model:
        alone = [model.chat(**request(*parts)) for parts in prompts]
    with load(pair, reproducible=reproducible) as model:
        together = model.batch(request(*parts) for parts in prompts)
    wanted = [expected(pair, *parts) for parts in prompts]
    assert list(map(seen, alone)) == wanted
    assert list(map(seen, together)) == wanted
    assert seen(alone[0]) != wanted[4] and seen(alone[0])[1] != wanted[4][1]
    if reproducible:
        assert list(map(seen, alone)) == list(map(seen, together))
    else:
        assert cached(alone[1]) >= alone[0].usage["prompt_tokens"] - len("abc</s>assistant:")


def test_a_saved_prompt_keeps_its_images_positions(pair, tmp_path):
    start = (WIDE, "h" * 300)
    with load(pair, cache_dir=tmp_path) as model:
        model.chat(**request(*start, "e" * 20))
    with load(pair, cache_dir=tmp_path) as model:
        again = model.chat(**request(*start, "e" * 20))
    assert cached(again) > 300
    assert seen(again) == expected(pair, WIDE, "h" * 300 + "\n" + "e" * 20)


def test_replies_outlast_a_full_pool(tmp_path):
    # Unquantized weights are reproducible only a token at a time, and so would take turns.
    pair = write_pair(tmp_path, "qwen2vl", quantized=True)
    fields = {"max_tokens": 200, "regex": "[a-h]{200}", "n": 2, "temperature": 1}

    def replies(context):
        with load(pair, context=context, reproducible=True) as model:
            reply = model.chat(**request(noise(0, (96, 80)), "h" * 90, **fields))
            preemptions = model._runtime.engine.stats().preemptions
            return [(each.text, each.logprobs) for each in reply.choices], bool(preemptions)

    roomy, was_preempted = replies(1024)
    assert roomy[0] != roomy[1] and not was_preempted
    assert replies(512) == (roomy, True)


def test_an_image_of_any_allowed_shape_is_read(pair):
    with load(pair) as model:
        for size in (200, 1), (1, 200), (3000, 15):
            assert model.chat("ab", images=[noise(0, size)], choice=["a", "b"]).text in "ab"


def test_an_encoding_can_be_given_up(pair):
    model = Model(pair[0])
    projector = Projector(pair[1], model, threads=1, gpu=False)
    [layout] = projector.lay_out([RequestImage(pictures.url_of(TALL), "image")])
    [tile] = (part for part in layout if not isinstance(part, int))
    whole = projector.encode(tile, lambda: True)
    assert projector.encode(tile, lambda: bool(projector._prepared)) is None  # in mid-graph
    with pytest.raises(ZeroDivisionError):
        projector.encode(tile, lambda: bool(projector._prepared) or 1 / 0)
    assert (projector.encode(tile, lambda: True) == whole).all()
    projector.close()


def test_images_whose_tiles_take_turns_are_each_decoded_once(pair, monkeypatch):
    decoded, pixels, tiles = [], RequestImage.pixels, _Chunks.tiles
    monkeypatch.setattr(RequestImage, "pixels", lambda self: decoded.append(self) or pixels(self))
    monkeypatch.setattr(_Chunks, "tiles", lambda self: tiles(self) * 2)  # as SmolVLM has several
    images = [RequestImage(pictures.url_of(file), "image") for file in (TALL, SMALL)]
    with closing(Projector(pair[1], Model(pair[0]), threads=1, gpu=False)) as projector:
        firsts = [p for own in projector.lay_out(images) for p in own if not isinstance(p, int)]
        for tile in *firsts, *(replace(first, number=1) for first in firsts):
            projector.encode(tile, lambda: True)
        assert decoded == images and not projector._prepared


def test_a_projector_of_another_model(tmp_path, caplog):
    path = tiny.write_model(tmp_path / "tiny.gguf", "llama")
    other = write_projector(tmp_path / "mmproj-F32.gguf", "gemma3", width=32)
    with pytest.raises(gramserve.LoadError, match="cannot load the projector"):
        gramserve.load(path, threads=1, mmproj=other)
    with gramserve.load(path, threads=1) as model:  # one that is only found does not stop it
        assert "cannot load the projector" in caplog.text
        with pytest.raises(gramserve.RequestError, match="cannot see images"):
            model.chat("ab", images=[SMALL])


def test_none_leaves_the_projector_out(pair):
    with load(pair, mmproj="none") as model, pytest.raises(gramserve.RequestError, match="see"):
        model.chat("ab", images=[SMALL])
