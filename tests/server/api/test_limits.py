"""What is too large or too slow is refused early, and holds up nobody else."""

import json
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gramserve import limits
from tests.server.api.samples import HELLO, tool
from tests.server.live import refusal, wait_for

CHAT = "/v1/chat/completions"
HEAD = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n"


def test_values_are_counted_outside_strings_only(server, monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUES", 1000)
    many = [[]] * limits.JSON_VALUES
    assert "values" in refusal(server.chat(metadata=many))["message"]
    assert server.say(metadata=['\\"', json.dumps(many)]) == "Hello there."


def test_a_long_prompt_is_refused_in_words_that_frameworks_know(server):
    error = refusal(server.http.post("/v1/completions", json={"prompt": "~" * 20_000}))
    assert error["code"] == "context_length_exceeded"
    for words in ("prompt is too long", "maximum context length", "20000", "16384"):
        assert words in error["message"]


def test_a_large_body_is_refused_with_or_without_its_length(server):
    megabytes = [b" " * 2**20] * (limits.BODY_BYTES // 2**20 + 1)
    for content in (b"".join(megabytes), iter(megabytes)):
        assert refusal(server.http.post(CHAT, content=content), 413)["code"] == "request_too_large"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, lambda text: {"messages": [{"role": "user", "content": text}]}),
        ("/v1/responses", lambda text: {"input": text}),
        ("/v1/completions", lambda text: {"prompt": text}),
    ],
)
def test_a_prompt_far_past_the_context_is_not_read_to_its_end(server, path, body):
    error = refusal(server.http.post(path, json=body("~" * 200_000)))
    least, context = map(int, re.search(r"at least (\d+) .* is (\d+)", error["message"]).groups())
    assert context == 16384 <= least <= sum(map(len, server.model.prompts)) < 100_000


def test_a_prompt_that_no_tokens_could_fit_is_not_read_at_all(server):
    error = refusal(server.http.post("/v1/completions", json={"prompt": " " * 1_000_000}))
    assert error["code"] == "context_length_exceeded" and not server.model.prompts


def test_a_long_text_of_few_tokens_is_not_refused(server):
    prompt = "<|im_start|>" * 16_000
    reply = server.http.post("/v1/completions", json={"prompt": prompt, "choice": ["a"]})
    assert reply.json()["usage"]["prompt_tokens"] == 16_000


def test_prompts_after_one_that_is_too_long_are_not_read(server):
    refusal(server.http.post("/v1/completions", json={"prompt": ["~" * 20_000, "later"]}))
    assert "later" not in server.model.prompts


def test_json_inside_strings_shares_the_limit_on_values(server, monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUES", 1000)
    text = json.dumps({"examples": [0] * 600})
    tools = [tool("first", text)]
    assert server.chat(tools=tools).status_code == 200
    error = refusal(server.chat(tools=[*tools, tool("second", text)]))
    assert error["param"] == "tools[1].function.parameters"
    past = {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": text}}]}
    assert "1000 values" in refusal(server.chat(messages=[*HELLO, past], tools=tools))["message"]


@pytest.mark.parametrize(("path", "field"), [(CHAT, "messages"), ("/v1/responses", "input")])
def test_parts_are_counted_over_all_messages(server, monkeypatch, path, field):
    monkeypatch.setattr(limits, "MESSAGE_PARTS", 3)
    message = {"role": "user", "content": [{"type": "text", "text": "a"}] * 2}
    assert server.http.post(path, json={field: [message]}).status_code == 200
    assert refusal(server.http.post(path, json={field: [message] * 2}))["param"] == field


def test_large_requests_do_not_hold_up_small_ones(server, monkeypatch):
    released, encode = threading.Event(), server.model.tokenizer.encode
    started = threading.Event()

    def slow_for_large(segments, **options):
        if len(segments[0].text) < 1000:
            return encode(segments, **options)
        started.set()
        assert released.wait(20)
        return []

    monkeypatch.setattr(server.model.tokenizer, "encode", slow_for_large)
    body = {"content": "a" * 300_000}
    with ThreadPoolExecutor(6) as pool:
        large = [pool.submit(server.http.post, "/tokenize", json=body) for _ in range(6)]
        started.wait(20)
        assert [server.say(), server.say()] == ["Hello there."] * 2
        released.set()
    assert {each.result().status_code for each in large} == {200}


def test_open_bodies_hold_bounded_memory(own_server, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_BODY_BYTES", 500_000)
    server, padding = own_server(), {"user": "a" * 300_000}
    server.model.pause()
    with server.send(CHAT, {"messages": HELLO} | padding):
        wait_for(lambda: server.engine.stats().running)
        assert refusal(server.chat(**padding), 429)["code"] == "queue_full"
        assert server.http.post("/tokenize", json={"content": "a"}).status_code == 200
    server.model.resume()
    wait_for(lambda: server.chat(**padding).status_code == 200)


def test_waiting_grammars_hold_bounded_memory(own_server, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_GRAMMAR_BYTES", 3_000_000)
    monkeypatch.setattr(limits, "CACHED_GRAMMAR_BYTES", 0)
    server, large = own_server(), {"regex": "[a-z]" * 3000, "max_tokens": 2}
    server.model.pause()
    with server.send(CHAT, {"messages": HELLO} | large):
        wait_for(lambda: server.engine.stats().running)
        assert refusal(server.chat(regex="[A-Z]" * 3000), 429)["code"] == "queue_full"
    server.model.resume()
    wait_for(lambda: server.chat(regex="[A-Z]" * 3000, max_tokens=2).status_code == 200)


def test_a_grammar_that_has_grown_large_is_not_kept(own_server, monkeypatch):
    monkeypatch.setattr(limits, "CACHED_GRAMMAR_BYTES", 200_000)
    server = own_server()
    for regex in [r"Hello there\.", r"(?s).*[aeiou].{9}"] * 2:
        server.say(regex=regex, max_tokens=3)
    assert 'gramserve_grammar_cache_total{result="hit"} 1.0' in server.http.get("/metrics").text


def test_a_body_that_does_not_arrive_is_a_408(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(HEAD + b"\r\n{")
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 408")
    assert json.loads(body)["error"]["code"] == "request_timeout"


def test_only_a_connection_that_does_nothing_is_dropped(own_server, monkeypatch):
    monkeypatch.setattr(limits, "KEEP_ALIVE_SECONDS", 0.3)
    server = own_server()
    server.model.pause()
    with server.send(CHAT, {"messages": HELLO}) as waiting:
        wait_for(lambda: server.engine.stats().running)
        for sent in (b"", HEAD):
            with socket.create_connection(("127.0.0.1", server.port), timeout=20) as idle:
                idle.sendall(sent)
                assert idle.recv(1) == b""
        server.model.resume()
        assert waiting.recv(12) == b"HTTP/1.1 200"
