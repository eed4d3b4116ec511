"""`echo`, as evaluation harnesses send it."""

import math

import pytest

from gramserve.engine.planner import MAX_SCORED
from tests.server.live import events, refusal
from tests.server.scripted import END, ScriptedModel


def complete(server, **body):
    return server.http.post("/v1/completions", json={"echo": True, "temperature": 0} | body)


def by_last_byte(prompt, reply):
    return {"a": 0.25, "b": 0.75} if (prompt + reply).endswith("a") else {"a": 0.9, "b": 0.1}


def expected_logprobs(text):
    return [None] + [math.log(by_last_byte("", text[:i])[text[i]]) for i in range(1, len(text))]


def test_each_choice_begins_with_its_prompt(server):
    server.model.script = " 4"
    choices = complete(server, prompt=["one", "two"], n=2, regex=r" \d").json()["choices"]
    assert [choice["text"] for choice in choices] == ["one 4", "one 4", "two 4", "two 4"]


@pytest.mark.parametrize("memory", ["full", "recurrent"])
def test_prompts_are_scored_in_bounded_batches_though_they_are_cached(own_server, memory):
    server = own_server(ScriptedModel(by_last_byte, memory=memory))
    texts = ["aabab" * 40, "aab", "b"]
    prompts = [[server.model.tokenizer.ids[each.encode()] for each in text] for text in texts]
    for _ in range(2):
        reply = complete(server, prompt=prompts, logprobs=1, max_tokens=0).json()
        assert reply["usage"]["completion_tokens"] == 0
        for text, choice in zip(texts, reply["choices"], strict=True):
            logprobs = choice["logprobs"]
            assert (choice["text"], logprobs["tokens"]) == (text, list(text))
            assert logprobs["token_logprobs"] == pytest.approx(expected_logprobs(text), abs=1e-5)
            assert logprobs["text_offset"] == list(range(len(text)))
            best = [top and max(top, key=top.get) for top in logprobs["top_logprobs"]]
            assert best == [None, *("b" if last == "a" else "a" for last in text[:-1])]
    spans = [span for batch in server.model.batches for span in batch]
    assert max(len(span.more_outputs) for span in spans) == MAX_SCORED


def test_a_stream_has_the_prompt_first_and_counts_offsets_on(server):
    server.model.script = " one two"
    chunks = events(complete(server, prompt="ñ a", logprobs=0, max_tokens=2, stream=True))
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == "ñ a one two"
    assert [at for each in choices for at in each["logprobs"]["text_offset"]] == [0, 0, 1, 3, 7]


def test_the_end_of_text_has_an_entry_since_harnesses_drop_the_last_one(server):
    server.model.script = lambda prompt, reply: {END: 0.8, " two": 0.2}
    [choice] = complete(server, prompt="one two", logprobs=1, max_tokens=1).json()["choices"]
    assert choice["text"] == "one two"
    assert choice["logprobs"]["token_logprobs"][1:-1] == pytest.approx([math.log(0.2)])


def test_an_id_out_of_range_is_refused(server):
    assert refusal(complete(server, prompt=[1, 10**6], logprobs=1))["param"] == "prompt"
