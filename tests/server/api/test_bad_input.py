import gzip
import json
import zlib

import pytest

from gramserve import limits
from tests.server.api.samples import HELLO, WEATHER
from tests.server.live import refusal

CHAT = "/v1/chat/completions"
BODY = json.dumps({"messages": HELLO})


def with_field(text):
    return f"{BODY[:-1]}, {text}}}"


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (BODY, {}),
        (BODY, {"content-type": "application/x-www-form-urlencoded"}),
        (BODY, {"content-type": "text/plain"}),
        (BODY.encode("utf-8-sig"), {"content-type": "application/json; charset=utf-8"}),
        (BODY.encode("utf-16"), {}),
        (BODY.replace(" ", "\r\n"), {}),
    ],
)
def test_a_body_is_read_however_it_was_saved_or_labelled(server, content, headers):
    reply = server.http.post(CHAT, content=content, headers=headers).json()
    assert reply["choices"][0]["message"]["content"] == "Hello there."


def test_null_means_absent_for_every_field(server):
    schema = server.http.get("/openapi.json").json()["components"]["schemas"]["ChatRequest"]
    nulls = dict.fromkeys(schema["properties"].keys() - {"messages"})
    assert len(nulls) > 50
    assert server.say(**nulls) == "Hello there."


def test_fields_that_ask_for_nothing_pass(server):
    idle = {"store": False, "modalities": ["text"], "mirostat": 0, "tools": [], "stop": []}
    assert server.say(**idle, user="u", cache_prompt=True, max_tokens=-1) == "Hello there."


def test_a_whole_number_may_have_a_point(server):
    reply = server.chat(max_tokens=1.0, n=2.0, top_k=40.0, seed=7.0).json()
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["Hello"] * 2
    for wrong in (1.5, "60"):
        assert "integer" in refusal(server.chat(max_tokens=wrong))["message"]


def test_nul_is_text_like_any_other(server):
    server.say("before\0after")
    assert "before\0after" in server.model.prompts[-1]


@pytest.mark.parametrize("content", ["", "{", "[]", "null", b'{"a": "\xff"}', "[" * 10_000])
def test_a_body_that_is_no_json_object_is_refused(server, content):
    assert refusal(server.http.post(CHAT, content=content))["code"] == "invalid_json"


@pytest.mark.parametrize(
    ("field", "param", "cause"),
    [
        ('"temperature": NaN', "temperature", "finite"),
        ('"top_p": -Infinity', "top_p", "finite"),
        ('"json_schema": {"maximum": 1e999}', "json_schema.maximum", "finite"),
        ('"json_schema": {"minimum": 1e-99999999}', "json_schema.minimum", "digits"),
        ('"json_schema": "{\\"maximum\\": NaN}"', "json_schema", "finite"),
        ('"stop": ["a", "\\ud800"]', "stop[1]", "surrogate"),
        ('"logit_bias": {"\\udc00": 1}', "logit_bias", "surrogate"),
        ('"json_schema": "{\\"const\\": \\"\\\\ud800\\"}"', "json_schema", "surrogate"),
        ('"json_schema": ' + '{"not": ' * 300 + "{}" + "}" * 300, "json_schema", "nested"),
        ('"json_schema": "' + "[" * 10_000 + '"', "json_schema", "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_json_that_later_code_could_not_handle_is_refused(server, field, param, cause):
    error = refusal(server.http.post(CHAT, content=with_field(field)))
    assert error["param"].startswith(param)
    assert cause in error["message"]


def test_a_surrogate_hidden_in_replayed_arguments_is_no_server_error(server):
    call = {"id": "c", "function": {"name": "weather", "arguments": '{"city": "\\ud800"}'}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}]
    assert server.chat(messages=messages, tools=[WEATHER]).status_code < 500


IMAGE = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "a.png"}}]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": ["Hello"]}, "messages[0]"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": IMAGE}]}, "messages[0].content[1]"),
        ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0].audio"),
        ({"messages": HELLO * (limits.MESSAGES + 1)}, "messages"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": 10**400}, "temperature"),
        ({"top_k": 2**32}, "top_k"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": True}, "max_tokens"),
        ({"max_tokens": 5, "n_predict": 6}, "n_predict"),
        ({"n": limits.CHOICES + 1}, "n"),
        ({"stop": ["a"] * (limits.STOP_STRINGS + 1)}, "stop"),
        ({"stop": "a" * (limits.STOP_CHARACTERS + 1)}, "stop"),
        ({"tools": [WEATHER] * (limits.TOOLS + 1)}, "tools"),
        ({"logit_bias": {"1000000": 1}}, "logit_bias"),
        ({"logit_bias": {"4294967301": 1}}, "logit_bias.4294967301"),
        ({"logit_bias": {"5": 101}}, "logit_bias.5"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"chat_template": "{{ messages }}"}, "chat_template"),
        ({"min_tokens": 2}, "min_tokens"),
        ({f"unknown{number}": 1 for number in range(1000)}, f"unknown{limits.UNKNOWN_FIELDS}"),
    ],
)
def test_a_bad_field_is_named(server, fields, param):
    error = refusal(server.chat(**fields))
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert error["message"].startswith(f"{param}: ")


def test_a_bias_that_bans_all_that_is_allowed_is_a_400(server):
    ban = {str(server.model.tokenizer.ids[digit]): -100 for digit in (b"7", b"8")}
    error = refusal(server.chat(regex="[78]", logit_bias=ban))
    assert (error["param"], error["code"]) == ("logit_bias", "no_token_allowed")


def test_unknown_routes_and_methods_have_openais_shape(server):
    assert "/v1/moderations" in refusal(server.http.post("/v1/moderations"), 404)["message"]
    response = server.http.get(CHAT)
    assert refusal(response, 405)["code"] == "unknown_route"
    assert response.headers["allow"] == "POST"


@pytest.mark.parametrize("headers", [{"content-encoding": "gzip"}, {}])
def test_a_gzip_body_is_read(server, headers):
    reply = server.http.post(CHAT, content=gzip.compress(BODY.encode()), headers=headers).json()
    assert reply["choices"][0]["message"]["content"] == "Hello there."


def test_other_compressed_bodies_are_refused_with_the_cause(server):
    bomb = gzip.compress(b" " * 4 * limits.BODY_BYTES)
    assert refusal(server.http.post(CHAT, content=bomb), 413)["code"] == "request_too_large"
    assert "gzip" in refusal(server.http.post(CHAT, content=bomb[:100]))["message"]
    deflated = {"content": zlib.compress(BODY.encode()), "headers": {"content-encoding": "deflate"}}
    assert "deflate" in refusal(server.http.post(CHAT, **deflated), 415)["message"]
