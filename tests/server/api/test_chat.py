import math

import pytest

from gramserve.backend import Sampling
from tests.server.api.samples import HELLO
from tests.server.live import events, refusal
from tests.server.scripted import END


def test_a_reply_has_openais_shape(server):
    reply = server.client.chat.completions.create(model="any name", messages=HELLO)
    [choice] = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Hello there.", "stop")
    assert reply.model == "scripted"
    assert reply.id == f"chatcmpl-{reply._request_id}"
    assert reply.usage.completion_tokens == reply.timings["predicted_n"] == 3
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 3


def test_a_stream_ends_with_usage_only_when_asked(server):
    chunks = list(
        server.client.chat.completions.create(
            model="m", messages=HELLO, stream=True, stream_options={"include_usage": True}
        )
    )
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == "Hello there."
    assert [c.choices[0].finish_reason for c in chunks[-3:-1]] == [None, "stop"]
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 3)

    response = server.chat(stream=True)
    last = events(response)[-1]
    assert response.text.endswith("data: [DONE]\n\n")
    assert "usage" not in last
    assert (last["choices"][0]["finish_reason"], last["timings"]["predicted_n"]) == ("stop", 3)


def test_sampling_fields_reach_the_sampler(server):
    fields = {
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "min_p": 0.1,
        "frequency_penalty": 0.2,
        "presence_penalty": -0.3,
        "repetition_penalty": 1.1,
        "seed": 2**70,
    }
    server.say(**fields, logit_bias={"5": 1.5, "6": -100})
    assert server.model.samplings[-1] == Sampling(**fields, logit_bias={5: 1.5, 6: -math.inf})


def test_a_seed_repeats_a_reply_and_no_seed_draws_a_fresh_one(server):
    server.model.script = lambda prompt, reply: {"a": 0.5, "b": 0.5}
    assert server.say(seed=1, max_tokens=40) == server.say(seed=1, max_tokens=40)
    assert server.say(max_tokens=40) != server.say(max_tokens=40)
    assert server.say(seed=-1, max_tokens=40) != server.say(seed=-1, max_tokens=40)


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_a_token_limit_reports_length(server, limit):
    [choice] = server.chat(**{limit: 2}).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello there", "length")


def test_n_choices_count_their_prompt_once(server):
    one, three = server.chat().json(), server.chat(n=3).json()
    assert [choice["index"] for choice in three["choices"]] == [0, 1, 2]
    assert three["usage"]["prompt_tokens"] == one["usage"]["prompt_tokens"]
    assert three["usage"]["completion_tokens"] == 9
    with server.client.chat.completions.stream(model="m", messages=HELLO, n=3) as stream:
        choices = stream.get_final_completion().choices
    assert [(c.message.content, c.finish_reason) for c in choices] == [("Hello there.", "stop")] * 3


@pytest.mark.parametrize("stop", ["o the", ["nothing", "o the", ""]])
def test_a_stream_leaks_no_part_of_a_stop_string(server, stop):
    chunks = events(server.chat(stop=stop, stream=True))
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == "Hell"


def test_a_stop_string_does_not_cut_a_constraint_short(server):
    server.model.script = "one,two"
    assert server.say(regex="one,(two|three)", stop=",") == "one,two"


def test_text_parts_and_the_developer_role_reach_the_template(server):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    assert server.http.post("/apply-template", json={"messages": messages}).json() == {
        "prompt": "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\none\ntwo<|im_end|>\n<|im_start|>assistant\n"
    }


def test_logprobs_are_the_models_own(server):
    server.model.script = lambda prompt, reply: {END: 1} if reply else {"red": 0.75, "blue": 0.25}
    reply = server.client.chat.completions.create(
        model="m", messages=HELLO, temperature=0, logprobs=True, top_logprobs=2
    )
    [entry] = reply.choices[0].logprobs.content
    assert (entry.token, entry.bytes) == ("red", list(b"red"))
    assert {top.token: math.exp(top.logprob) for top in entry.top_logprobs} == pytest.approx(
        {"red": 0.75, "blue": 0.25}, abs=1e-5
    )
    assert refusal(server.chat(top_logprobs=2))["param"] == "top_logprobs"


def test_a_repeated_prompt_reports_cached_tokens(server):
    first, second = (server.chat("a prompt of its own " * 20).json() for _ in range(2))
    cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert first["timings"]["cache_n"] < 10 < cached == second["timings"]["cache_n"]
    assert cached + second["timings"]["prompt_n"] == second["usage"]["prompt_tokens"]


def test_a_trace_shows_where_the_mask_overruled_the_model(server):
    server.model.script = lambda prompt, reply: {"red": 0.9, "blue": 0.1}
    reply = server.chat(regex="(blue|green)!!!", trace=True, temperature=0).json()
    first, *rest = trace = reply["choices"][0]["trace"]
    assert "".join(token["token"] for token in trace) == "blue!!!"
    assert (first["kind"], first["wanted"]["token"]) == ("sampled", "red")
    assert math.exp(first["wanted"]["logprob"]) == pytest.approx(0.9, abs=1e-5)
    assert {token["kind"] for token in rest} == {"forced"}
    assert reply["usage"]["completion_tokens_details"]["forced_tokens"] == 3
    assert "trace" not in server.chat(max_tokens=1).json()["choices"][0]


def test_a_streamed_trace_marks_the_trigger(server):
    server.model.script = "the answer 12"
    fields = {"regex": r" \d+", "triggers": [{"word": "answer"}], "trace": True, "stream": True}
    chunks = events(server.chat(**fields))
    trace = [token for chunk in chunks for token in chunk["choices"][0].get("trace", [])]
    assert [token["token"] for token in trace if token.get("trigger")] == [" answer"]
    assert trace[0]["kind"] == "free"


def test_models_lists_the_loaded_one(server):
    assert [model.id for model in server.client.models.list()] == ["scripted"]
    assert server.client.models.retrieve("some/other").max_model_len == server.model.size
