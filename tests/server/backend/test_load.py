import gc
import logging
import signal
import threading
from contextlib import closing

import llama_cpp
import pytest

from gramserve.backend import BackendError, Segment, model
from gramserve.backend.context import LlamaContext
from gramserve.backend.load import load_backend, load_tokenizer
from tests.server.backend import tiny
from tests.server.backend.tiny import LAYERS, PIECES, write_model
from tests.server.engine.harness import wait_until


def test_defaults_follow_the_model_and_loading_is_silent(tiny_path, capfd):
    context = load_backend(tiny_path).context
    assert (context.size, context.rewinds) == (512, True)
    assert context.slots > context.parallel > 1
    context.close()
    assert capfd.readouterr() == ("", "")


def test_the_warm_up_leaves_no_thread_that_has_decoded(tiny_path, monkeypatch):
    threads = []
    monkeypatch.setattr(
        LlamaContext, "try_out", lambda *_: threads.append(threading.current_thread())
    )
    load_backend(tiny_path).context.close()
    assert [thread.is_alive() for thread in threads] == [False]


def test_a_pool_may_be_larger_than_the_longest_sequence(tiny_path):
    context = load_backend(tiny_path, context=2048, threads=1).context
    assert (context.size, context.cells) == (512, 2048)
    context.close()


def test_the_most_slots_fit_in_the_smallest_context(tiny_path):
    context = load_backend(tiny_path, context=256, parallel=128, threads=1).context
    assert context.slots == 256
    context.close()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"not a model, at all, by any means", "magic"),
        (lambda data: data[: len(data) // 2], "corrupted or incomplete"),
        (lambda data: data.replace(b"llama", b"lemur", 1), "unknown model architecture"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(tiny_path, capfd, damage, reason):
    tiny_path.write_bytes(damage(tiny_path.read_bytes()))
    with pytest.raises(BackendError, match=reason) as caught:
        load_backend(tiny_path)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_an_embedding_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(LAYERS, "llama-embed", LAYERS["llama"])
    with pytest.raises(BackendError, match="no probabilities"):
        load_backend(write_model(tmp_path / "tiny.gguf", "llama-embed"), threads=1)


@pytest.mark.parametrize("load", [load_backend, load_tokenizer])
@pytest.mark.parametrize("token", [b"<0x", b"<0x00>", b"<0xF0>"])
def test_a_vocabulary_that_lacks_bytes_is_refused(tiny_path, load, token):
    tiny_path.write_bytes(tiny_path.read_bytes().replace(token, token.replace(b"x", b"y")))
    with pytest.raises(BackendError, match=r"\Acannot serve .* lacks byte tokens.*\Z"):
        load(tiny_path)


def test_a_character_may_stand_in_for_its_byte(tiny_path):
    tiny_path.write_bytes(tiny_path.read_bytes().replace(b"<0x61>", b"<0y61>"))
    assert load_tokenizer(tiny_path).size == len(PIECES)


def test_a_tokenizer_loads_alone_or_says_why_not_in_one_line(tiny_path, capfd):
    assert load_tokenizer(tiny_path).size == len(PIECES)
    tiny_path.write_bytes(b"not a model, at all, by any means")
    for path in (tiny_path, tiny_path.with_name("absent.gguf")):
        with pytest.raises(BackendError, match=r"\Acannot load .*\Z"):
            load_tokenizer(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("setting", ["threads", "context", "parallel"])
@pytest.mark.parametrize("value", [0, -1, 2**32])
def test_settings_out_of_range_are_named(tiny_path, setting, value):
    with pytest.raises(BackendError, match=setting):
        load_backend(tiny_path, **{setting: value})


def test_the_tokenizer_outlives_the_context(tiny_path):
    tokenizer, context, *_ = load_backend(tiny_path, threads=1)
    before = tokenizer.encode([Segment("ab cd")])
    context.close()
    del context
    gc.collect()
    assert tokenizer.encode([Segment("ab cd")]) == before


def test_the_tokenizer_of_a_closed_backend_refuses(tiny_path):
    backend = load_backend(tiny_path, threads=1)
    backend.close()
    with pytest.raises(BackendError, match="closed"):
        backend.tokenizer.encode([Segment("ab cd")])


def test_the_log_says_what_was_chosen_and_why(tiny_path, caplog):
    with caplog.at_level(logging.INFO, "gramserve"):
        load_backend(tiny_path, threads=1).close()
    lines = dict(message.split(": ", 1) for message in caplog.messages)
    assert lines.keys() == {"File", "Context", "Device", "Threads", "Memory"}
    assert str(tiny_path) in lines["File"] and "F32" in lines["File"]
    assert lines["Context"].startswith("512 tokens (the model's own)")
    assert lines["Threads"] == "1 (from --threads)"


@pytest.mark.parametrize(
    ("setting", "words"), [({"context": 2048}, "capped at 512"), ({"gpu_layers": 9}, "no effect")]
)
def test_a_setting_that_is_not_followed_is_warned_of(
    tiny_path, caplog, monkeypatch, setting, words
):
    monkeypatch.setattr(llama_cpp, "llama_supports_gpu_offload", lambda: False)
    with caplog.at_level(logging.WARNING, "gramserve"):
        load_backend(tiny_path, threads=1, **setting).close()
    [warning] = caplog.messages
    assert words in warning


def test_ctrl_c_is_not_lost_in_the_log_callback(tiny_path, monkeypatch):
    def interrupt(*_):
        monkeypatch.undo()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(model.logger, "debug", interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    with pytest.raises(KeyboardInterrupt):
        load_backend(tiny_path, threads=1)
    signal.signal(signal.SIGINT, handler)
    wait_until(lambda: "load" not in [thread.name for thread in threading.enumerate()])


def test_a_draft_model_must_have_the_served_models_vocabulary(tiny_path, tmp_path, monkeypatch):
    with closing(load_backend(tiny_path, threads=1, draft=tiny_path)) as backend:
        assert backend.draft.context.cells == backend.context.cells
    monkeypatch.setattr(tiny, "PIECES", [*tiny.PIECES[:-8], *"stuvwxyz"])
    other = write_model(tmp_path / "other.gguf", "llama")
    with pytest.raises(BackendError, match="--draft-model needs the served model's vocabulary"):
        load_backend(tiny_path, threads=1, draft=other)
