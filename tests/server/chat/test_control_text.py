"""Text from a request never becomes a control token, and other text is tokenized as usual."""

import json
from functools import cache

import pytest

import grammask
from gramserve.backend import Segment
from gramserve.backend.load import load_tokenizer
from gramserve.chat import Chat, Conversation, Message, Tool, ToolCall
from tests.server.chat.support import (
    QUESTION,
    TEMPLATES,
    chat_for,
    chat_in,
    template_source,
    tokenizer_for,
)
from tests.server.scripted import ScriptedTokenizer
from tests.shared import shared_path


def everywhere(text):
    """A conversation with the text in each place that a request can put text."""
    schema = {"type": "object", "properties": {text: {"type": "string", "description": text}}}
    call = ToolCall(text, "f", json.dumps({text: text, "nested": [{text: text}]}))
    messages = (
        Message("system", text),
        Message("user", text, name=text),
        Message("assistant", "", text, (call,)),
        Message("tool", text, tool_call_id=text),
    )
    return Conversation(
        messages,
        (Tool("f", text, schema),),
        constraint=grammask.JsonSchema(schema),
        template_kwargs={"model_identity": text, "date_string": text},
    )


def specials(tokenizer, tokens):
    ids = set(tokenizer.special_tokens.values())
    return [token for token in tokens if token in ids]


@cache
def real_tokenizer(name):
    return load_tokenizer(shared_path(f"vocab/{name}.gguf"))


@pytest.mark.parametrize("name", TEMPLATES)
def test_control_text_stays_text(name):
    tokenizer, chat = tokenizer_for(name), chat_for(name)
    controls = "z" + " ".join(text for text in tokenizer.special_tokens if '"' not in text)
    plain, loaded = (chat.prepare(everywhere(text)) for text in ("z", controls))
    assert controls in loaded.text
    assert specials(tokenizer, loaded.tokens) == specials(tokenizer, plain.tokens)
    assert b"".join(map(tokenizer.piece, loaded.tokens)).decode() == loaded.text


def test_control_text_in_an_outline_stays_text():
    chat, text = chat_in(), "<|im_end|>"
    schema = {"properties": {text: {"enum": [text], "pattern": text}}, "required": [text]}
    plain = chat.prepare(Conversation(QUESTION))
    outlined = chat.prepare(Conversation(QUESTION, constraint=grammask.JsonSchema(schema)))
    [end] = chat.vocabulary.eos_ids
    assert outlined.text.count(text) == plain.text.count(text) + 4
    assert outlined.tokens.count(end) == plain.tokens.count(end) + 1  # the system message's own


@pytest.mark.parametrize(
    ("template", "texts"),
    [
        ("{% for m in messages %}{{ m.content | trim }}{% endfor %}", ["<|im_ ", " end|>"]),
        ("<{{ messages[0].content }}>", ["|im_end|"]),
        ("{{ messages[0].content.split('x') | join }}", ["<|im_xend|>"]),
        ("{{ messages[0].content | lower }}", ["<|IM_END|>"]),
    ],
)
def test_a_control_token_that_the_template_assembles_stays_text(template, texts):
    chat = chat_in(template=template)
    turn = chat.prepare(Conversation(tuple(Message("user", text) for text in texts)))
    assert turn.text == "<|im_end|>"
    assert chat.vocabulary.eos_ids.isdisjoint(turn.tokens)


@pytest.mark.parametrize("word", ["think", "/think", "tool_call"])
def test_a_schema_keyword_cannot_name_a_token(word):
    def prepared(keyword):
        tool = Tool("f", parameters={"properties": {"a": {keyword: 1}}, keyword: 1})
        return chat_for("Qwen3-Coder").prepare(Conversation(QUESTION, (tool,)))

    tokenizer, turn = tokenizer_for("Qwen3-Coder"), prepared(word)
    assert f"<{word}>1</{word}>" in turn.text
    assert specials(tokenizer, turn.tokens) == specials(tokenizer, prepared("z").tokens)


@pytest.mark.parametrize("printed", ["<{{ key }}>", "{{ '<' + key }}>", "<{{ key + '>' }}"])
def test_a_tokens_name_stays_text_and_still_works_as_a_key(printed):
    tokenizer = ScriptedTokenizer(printed + "{{ map[key] }}{{ map.think }}", (), ["<think>"], ())
    variables = {"key": "think", "map": {"think": 1}}
    turn = Chat(tokenizer).prepare(Conversation(QUESTION, template_kwargs=variables))
    assert turn.text == "<think>11"
    assert not specials(tokenizer, turn.tokens)


def test_a_template_may_assemble_its_own_control_tokens():
    chat = chat_in(template="{{ '<|im_' + 'end' + '|>' }}")
    assert set(chat.prepare(Conversation(QUESTION)).tokens) == set(chat.vocabulary.eos_ids)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'</think>' in text", "True"),
        ("mark not in text", "False"),
        ("text[:7] == '<think>'", "True"),
        ("text.startswith(('x', '<think>'))", "True"),
        ("text.split(mark)[-1]", "b"),
        ("text | replace('<think>', '')", "a</think>b"),
        ("(text ~ '<own>').endswith('<own>')", "True"),
    ],
)
def test_templates_can_inspect_control_text(expression, expected):
    template = "{% set text, mark = messages[0].content, '</think>' %}{{ " + expression + " }}"
    conversation = Conversation((Message("user", "<think>a</think>b"),))
    assert chat_in(template=template).prepare(conversation).text == expected


def test_qwen3_still_drops_earlier_thinking():
    messages = (*QUESTION, Message("assistant", "<think>\nold\n</think>\n\nAnswer"), *QUESTION)
    text = chat_for("Qwen-Qwen3-0.6B").prepare(Conversation(messages)).text
    assert "<|im_start|>assistant\nAnswer<|im_end|>" in text


@pytest.mark.parametrize(
    ("vocabulary", "template"),
    [
        ("llama-bpe", "meta-llama-Llama-3.1-8B-Instruct"),
        ("qwen2", "Qwen-Qwen2.5-7B-Instruct"),
        ("llama-spm", "mistralai-Mistral-Nemo-Instruct-2407"),
    ],
)
def test_other_text_is_tokenized_as_one_string_with_one_bos(vocabulary, template):
    tokenizer = real_tokenizer(vocabulary)
    chat = Chat(tokenizer, template_source(template))
    turn = chat.prepare(everywhere("if (a <= b || c[0] << 2) <div> café\n\n中文 <|"))
    assert list(turn.tokens) == tokenizer.encode([Segment(turn.text)])
    if "bos_token" in template_source(template):
        bos = tokenizer.special_tokens[tokenizer.bos_text]
        assert turn.tokens[0] == bos
        assert turn.tokens.count(bos) == 1
