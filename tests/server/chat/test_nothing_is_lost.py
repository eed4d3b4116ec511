"""Whatever a request holds reaches the prompt, in every template."""

import json
import random
from itertools import count

import pytest

from gramserve.chat import Conversation, Message, Tool, ToolCall
from tests.server.chat.collection import PATHS, chat_of
from tests.server.chat.support import BELL, QUESTION, WEATHER, chat_in
from tests.server.scripted import CHATML

ONLY_PARTS = CHATML.replace(
    "{{ message.content }}", "{{ message.content | join(attribute='text') }}"
)
ODD_TEMPLATES = {
    "only-parts": ONLY_PARTS,  # as SmolVLM's
    "only-the-last-message": "{{ messages[-1].content }}\nAnswer:",
    "only-questions": CHATML.replace("in messages", "in messages if message.role == 'user'"),
    "one-turn": "{{ raise_exception('One turn only') if messages | length > 2 }}" + CHATML,
}


def random_history(rng):
    """Messages in any order, and the words in them."""
    numbers, words = count(), []

    def word():
        words.append(f"word{next(numbers)}x")
        return words[-1]

    def sometimes():
        return word() if rng.random() < 0.3 else ""

    messages = []
    for kind in rng.choices("suuaaccceo", k=rng.randint(1, 8)):
        match kind:
            case "s" | "u" | "a":
                role = {"s": "system", "u": "user", "a": "assistant"}[kind]
                thought = "A thought" * (kind == "a" and rng.random() < 0.3)
                messages.append(Message(role, word(), thought, name=sometimes()))
            case "e":
                messages.append(Message("assistant"))
            case "o":
                messages.append(Message("tool", word(), tool_call_id=rng.choice(["", "gone"])))
            case "c":
                keys = rng.choices(["city", "type", "description"], k=rng.randint(1, 2))
                calls = tuple(
                    ToolCall(rng.choice(["", f"call_{i}"]), "weather", json.dumps({key: word()}))
                    for i, key in enumerate(keys)
                )
                thought = "A thought" * (rng.random() < 0.3)
                messages.append(Message("assistant", sometimes(), thought, calls, name=sometimes()))
                answered = rng.sample(calls, rng.choice([len(calls), len(calls), 0, 1]))
                messages += (Message("tool", word(), tool_call_id=call.id) for call in answered)
    return tuple(messages), words


@pytest.mark.parametrize("name", [*PATHS, *ODD_TEMPLATES])
def test_every_word_of_any_history_is_shown_once(name):
    chat = chat_of(name) if name in PATHS else chat_in(template=ODD_TEMPLATES[name])
    rng = random.Random(name)
    for _ in range(20):
        messages, words = random_history(rng)
        tools = rng.choice([(), (WEATHER, BELL)])
        prompt = chat.prepare(Conversation(messages, tools)).text
        assert [word for word in words if word not in prompt] == [], messages
        assert all(prompt.count(m.content) == 1 for m in messages if m.content), messages


@pytest.mark.parametrize("name", PATHS)
def test_every_word_of_a_tool_is_shown(name):
    inner = {"type": "object", "properties": {"wordA": {"type": "number", "description": "wordB"}}}
    for properties in [
        {"type": {"type": "string", "description": "wordA"}},
        {"description": {"type": "string", "description": "wordA"}},
        {"a": {"type": ["string", "null"], "enum": ["wordA", "wordB", None]}},
        {"a": {"anyOf": [{"enum": ["wordA", "wordB"]}, {"type": "null"}]}},
        {"a": {"type": "array", "items": {"type": "string", "enum": ["wordA", "wordB"]}}},
        {"a": {"type": "integer", "enum": [40961, 40962]}},
        {"a": inner},
        {"a": {"type": "array", "items": inner}},
    ]:
        tool = Tool("f", "wordC", {"type": "object", "properties": properties})
        prompt = chat_of(name).prepare(Conversation(QUESTION, (tool,))).text
        words = [w for w in ("wordA", "wordB", "wordC", "40961") if w in str(tool)]
        assert [word for word in words if word not in prompt] == [], properties


@pytest.mark.parametrize("name", PATHS)
def test_an_opening_greeting_stays_the_assistants(name):
    def prompt(role):
        messages = (Message(role, "Welcome."), *QUESTION)
        return chat_of(name).prepare(Conversation(messages, (WEATHER,))).text

    assert prompt("assistant").partition("Welcome.")[0] != prompt("user").partition("Welcome.")[0]


def test_a_template_that_prints_only_parts_gets_them_in_every_role():
    roles = ("system", "user", "assistant", "user")
    conversation = Conversation(tuple(Message(role, "Hello.") for role in roles))
    prompt = chat_in(template=ONLY_PARTS).prepare(conversation).text
    assert prompt == chat_in().prepare(conversation).text
