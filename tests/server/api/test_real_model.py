"""The main paths, on real weights. What a model says depends on the CPU, so no test reads that."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import lark
import pydantic

from tests.lark_grammars import SQL
from tests.server.api.samples import record, tool

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
NO_END = {"0": -100, "2": -100}  # bans SmolLM2's end-of-text tokens


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: int = pydantic.Field(ge=0, le=120)
    mood: Literal["happy", "sad"]


def test_streamed_and_whole_replies_are_the_text_of_their_tokens(live):
    request = {"model": "m", "messages": QUESTION, "max_tokens": 12, "logprobs": True}
    request |= {"temperature": 0, "logit_bias": NO_END, "extra_body": {"regex": "[ -~]+"}}
    [whole] = live.client.chat.completions.create(**request).choices
    chunks = [
        chunk.choices[0] for chunk in live.client.chat.completions.create(stream=True, **request)
    ]
    streamed = "".join(chunk.delta.content or "" for chunk in chunks)
    streamed_tokens = [token for chunk in chunks[1:] for token in chunk.logprobs.content]
    for text, tokens in [
        (whole.message.content, whole.logprobs.content),
        (streamed, streamed_tokens),
    ]:
        assert len(tokens) == 12
        assert text == "".join(token.token for token in tokens)


def test_the_sdk_parses_a_schema_on_both_endpoints(live):
    text = "Extract the person: Ada is 36 and happy."
    request = {"model": "m", "temperature": 0}
    reply = live.client.chat.completions.parse(
        messages=[{"role": "user", "content": text}], response_format=Person, **request
    )
    response = live.client.responses.parse(input=text, text_format=Person, **request)
    assert isinstance(reply.choices[0].message.parsed, Person)
    assert isinstance(response.output_parsed, Person)
    assert reply.usage.completion_tokens_details.forced_tokens > 5
    assert response.usage.input_tokens_details.cached_tokens > 20


def test_requests_at_once_each_obey_their_own_regex(live):
    patterns = [r"\d{4}-\d{2}", "(yes|no)!", "[α-ω]{3} 🦉", r"[A-Z]{2}\.[a-z]{3}"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda pattern: live.say(regex=pattern, seed=1), patterns))
    for pattern, reply in zip(patterns, replies, strict=True):
        assert re.fullmatch(pattern, reply)


def test_a_reply_under_a_lark_grammar_parses(live):
    messages = [{"role": "user", "content": "Write a SQL query for the users over 30."}]
    reply = live.say(messages=messages, lark=SQL, max_tokens=16, on_limit="close", seed=1)
    lark.Lark(SQL).parse(reply)


def test_a_trigger_hands_free_text_over_to_the_constraint(live):
    fields = {"regex": r"#\d{3}", "triggers": [{"pattern": "[^#]{12}"}], "temperature": 0}
    assert re.fullmatch(
        r"(?s).{12,}#\d{3}", live.say(messages=QUESTION, logit_bias=NO_END, **fields)
    )


def test_a_required_call_has_valid_arguments(live):
    parameters = record(city={"type": "string", "maxLength": 12})
    reply = live.client.chat.completions.create(
        model="m",
        messages=QUESTION,
        tools=[tool("look_up", parameters)],
        tool_choice="required",
        parallel_tool_calls=False,
        seed=1,
    )
    [call] = reply.choices[0].message.tool_calls
    assert (call.function.name, reply.choices[0].finish_reason) == ("look_up", "tool_calls")
    jsonschema.validate(json.loads(call.function.arguments), parameters)


def test_a_completion_has_logprobs_and_stops_at_a_string(live):
    def complete(**fields):
        body = {"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 4} | fields
        return live.http.post("/v1/completions", json=body).json()["choices"][0]

    logprobs = complete(logprobs=2)["logprobs"]
    assert logprobs["tokens"]
    for chosen, top in zip(logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True):
        assert chosen == max(top.values())
        assert 0 < sum(map(math.exp, top.values())) < 1.001
    [seven] = live.http.post("/tokenize", json={"content": "7"}).json()["tokens"]
    stopped = complete(logit_bias={seven: 100}, stop="77")
    assert (stopped["text"], stopped["finish_reason"]) == ("", "stop")


def test_the_rendered_prompt_tokenizes_to_the_reported_count(live):
    messages = [{"role": "user", "content": "café\nnext\n中文\0end"}]
    prompt = live.http.post("/apply-template", json={"messages": messages}).json()["prompt"]
    tokens = live.http.post("/tokenize", json={"content": prompt}).json()["tokens"]
    assert live.http.post("/detokenize", json={"tokens": tokens}).json() == {"content": prompt}
    usage = live.chat(messages=messages, max_tokens=1).json()["usage"]
    assert usage["prompt_tokens"] == len(tokens)
