import pytest

from tests.server.live import events, refusal

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK, of this endpoint


def complete(server, **body):
    return server.http.post("/v1/completions", json=body)


def test_the_prompt_is_not_put_into_a_template(server):
    reply = server.client.completions.create(model="m", prompt="one two")
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("Hello there.", "stop")
    assert server.model.prompts == ["one two"]


def test_a_stream_is_constrained_and_traced(server):
    server.model.script = "red"
    chunks = events(complete(server, prompt="a", choice=["red", "blue"], stream=True, trace=True))
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(choice["text"] for choice in choices) == "red"
    assert [token["token"] for choice in choices for token in choice["trace"]] == ["red"]
    assert choices[-1]["finish_reason"] == "stop"


def test_several_prompts_are_numbered_in_order(server):
    server.model.script = lambda prompt, reply: f"{prompt}!"
    reply = server.client.completions.create(model="m", prompt=["red", "blue"], n=2)
    assert [(c.index, c.text) for c in reply.choices] == [
        *[(0, "red!"), (1, "red!")],
        *[(2, "blue!"), (3, "blue!")],
    ]
    assert reply.usage.prompt_tokens == 2


def test_a_prompt_may_be_tokens(server):
    server.model.script = lambda prompt, reply: f"{prompt}!"
    tokens = server.http.post("/tokenize", json={"content": "one two"}).json()["tokens"]
    for prompt in (tokens, [tokens]):
        assert complete(server, prompt=prompt).json()["choices"][0]["text"] == "one two!"


def test_logprob_offsets_count_characters(server):
    server.model.script = "ñ one"
    reply = server.client.completions.create(model="m", prompt="a", logprobs=1)
    logprobs = reply.choices[0].logprobs
    assert logprobs.tokens == ["\ufffd", "\ufffd", " one"]
    assert logprobs.text_offset == [0, 0, 1]
    assert logprobs.top_logprobs[2] == {" one": logprobs.token_logprobs[2]}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1, 10**6]}, "prompt"),
        ({"prompt": [2**32 + 1]}, "prompt[0]"),
        ({"prompt": [-1]}, "prompt[0]"),
        ({"prompt": ["fine", ""]}, "prompt"),
        ({"prompt": ["a"] * 33, "n": 2}, "prompt"),
        ({"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ({"prompt": "a", "suffix": "z"}, "suffix"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
        ({"prompt": "a", "tools": [{"type": "function"}]}, "tools"),
    ],
)
def test_bad_requests_name_their_field(server, body, param):
    assert refusal(complete(server, **body))["param"] == param


@pytest.mark.parametrize("count", [0, 64, 65, 2000, 2001])
def test_a_long_reply_is_written_in_parts_that_join(server, count):
    reply = server.http.post("/tokenize", json={"content": "~" * count, "with_pieces": True})
    entry = {"id": server.model.tokenizer.ids[b"~"], "piece": "~"}
    assert reply.json() == {"tokens": [entry] * count}


def test_tokenize_and_detokenize_are_inverses(server):
    text = "one ñ\0<|im_end|>"
    tokens = server.http.post("/tokenize", json={"content": text}).json()["tokens"]
    assert server.http.post("/detokenize", json={"tokens": tokens}).json() == {"content": text}

    def pieces(**options):
        body = {"content": text, "with_pieces": True, **options}
        return [t["piece"] for t in server.http.post("/tokenize", json=body).json()["tokens"]]

    assert pieces() == ["one", " ", [0xC3], [0xB1], "\0", "<|im_end|>"]
    assert "<|im_end|>" not in pieces(parse_special=False)


@pytest.mark.parametrize("token", [-1, 10**6, 2**32 + 5, 1.5, "5"])
def test_detokenize_refuses_what_is_no_token(server, token):
    response = server.http.post("/detokenize", json={"tokens": [5, token]})
    assert refusal(response)["param"] == "tokens[1]"
