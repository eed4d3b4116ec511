"""Dialects that are derived from templates, against what plain Jinja makes of those templates."""

import logging
import re
from dataclasses import replace

import pytest

import grammask
from gramserve.chat import Chat, Conversation, Message, Sources, Tool, ToolCall
from gramserve.runtime.runtime import _log_findings
from tests.server.chat.collection import PATHS, chat_of, ends_of, source_of, turn_of
from tests.server.chat.support import (
    BELL,
    QUESTION,
    THINKER,
    WEATHER,
    Played,
    chat_in,
    check_markers_in_any_order,
)
from tests.server.scripted import CHATML, ScriptedTokenizer

SHOW_NO_CALLS = {
    "HuggingFaceTB-SmolLM3-3B": "generic",  # its vocabulary says more
    "LFM2-8B-A1B": "lfm2",
    "LFM2.5-Instruct": "lfm2",
    "google-gemma-2-2b-it": "generic",
    "google-translategemma-4b-it": "generic",
    "ibm-granite-granite-3.3-2B-Instruct": "granite-3",
    "llama-cpp-rwkv-world": "generic",
    "microsoft-Phi-3.5-mini-instruct": "generic",
}
CALLERS = [name for name in PATHS if name not in SHOW_NO_CALLS]
FRAMED = [  # each has something around its answers or calls that no named dialect has
    "Apriel-1.6-15b-Thinker-fixed",
    "Cohere2MoE",
    "GigaChat3-10B-A1.8B",
    "Kimi-K3",
    "MiniMax-M3",
    "Reka-Edge",
    "deepseek-ai-DeepSeek-V4",
    "meetkai-functionary-medium-v3.2",
    "muse-spark",
    "thinkingmachines-Inkling",
    "upstage-Solar-Open-100B",
]
UNESCAPED = ("LFM2.5-8B-A1B", "LFM2.5-VL")  # their templates quote strings as they are

STRING = {"type": "string"}
SAVE = Tool(
    "save",
    parameters={
        "type": "object",
        "properties": {
            **dict.fromkeys(["text", "quoted", "type", "zip"], STRING),
            "count": {"type": "integer"},
            "draft": {"type": "boolean"},
            "rows": {"type": "array", "items": {"properties": {"x": {}, "y": STRING}}},
        },
    },
)
SAVE_ALL = replace(BELL, name="save.all-2")  # its name extends another's
AWKWARD = {
    "count": -3,
    "draft": True,
    "quoted": 'it\'s "so" \\n C:\\new\\',
    "rows": [{"x": 1.5, "y": 'it\'s "so"\n'}, {"x": False}],
    "text": "  é🦦 <think> </tool_call> [TOOL_CALLS] }, ] & \n\tend ",
    "type": "",
    "zip": "007",
}
THOUGHT, ANSWER = "Let me see.", "It is <b>24</b>."


def reply_in(name, rename, played, **turn):
    """The template's turn, as the model would write it after our prompt. None if they differ."""
    question = QUESTION[0].content
    written = turn_of(source_of(name, rename), question, enable_thinking=True, **turn)
    prompt = played.turn.text.rpartition(question)[2]
    start = re.match(r"\s*".join(map(re.escape, "".join(prompt.split()))), written)
    if not start:
        return None
    rest = written[start.end() :].removeprefix(prompt.removeprefix(prompt.rstrip()))
    return re.split("|".join(map(re.escape, ends_of(name, rename))), rest)[0].rstrip()


def a_thought(turn):
    if not (thinking := turn.thinking):
        return ""
    return thinking.opening * (not turn.in_thinking) + THOUGHT + thinking.closing + thinking.gap


def calls_after_a_thought(name, rename, played, calls):
    """Where the template leaves out the thought that the prompt opens, it is put in by hand."""
    text = reply_in(name, rename, played, calls=calls, thought=THOUGHT)
    if text and (THOUGHT in text or not played.turn.in_thinking):
        return text
    written = turn_of(source_of(name, rename), QUESTION[0].content, calls)
    text = written[written.index(chat_of(name, rename).dialect.calls.opening) :]
    text = re.split("|".join([*map(re.escape, ends_of(name, rename)), "(?<=```)\n<"]), text)[0]
    return a_thought(played.turn) + text.rstrip()


@pytest.mark.parametrize("rename", [False, True], ids=["", "renamed"])
@pytest.mark.parametrize("name", CALLERS)
def test_the_templates_calls_pass_the_mask_and_parse_back(name, rename):
    chat = chat_of(name, rename)
    assert chat.findings.round_trip, chat.findings.reason
    awkward = {k: v for k, v in AWKWARD.items() if k != "quoted" or name not in UNESCAPED}
    calls = [("save", awkward), ("save.all-2", {})]
    is_parallel = "save.all-2" in turn_of(source_of(name), "Q", calls)
    assert is_parallel == (chat.dialect.calls.separator is not None)

    choice = "required" if rename else "auto"
    played = Played(chat, tools=(SAVE, SAVE_ALL), tool_choice=choice, reasoning_effort="high")
    for run in [calls] if is_parallel else [calls[:1], calls[1:]]:
        text = calls_after_a_thought(name, rename, played, run)
        reply = played.reply(text)
        assert reply.calls == run
        assert (reply.reasoning, reply.content) == (THOUGHT * (THOUGHT in text), "")


@pytest.mark.parametrize("rename", [False, True], ids=["", "renamed"])
@pytest.mark.parametrize("name", CALLERS)
def test_nothing_but_the_answer_reaches_the_content(name, rename):
    played = Played(chat_of(name, rename), reasoning_effort="high")
    text = reply_in(name, rename, played, content=ANSWER, thought=THOUGHT)
    if text is None or (played.turn.in_thinking and THOUGHT not in text):
        text = a_thought(played.turn) + ANSWER
    reply = played.reply(text)
    assert (reply.reasoning, reply.content) == (THOUGHT * (THOUGHT in text), ANSWER)


@pytest.mark.parametrize("name", FRAMED)
@pytest.mark.parametrize("pattern", [None, r"[^!]{0,60}!"], ids=["prose", "regex"])
def test_markers_in_any_order_neither_leak_nor_get_round_a_constraint(name, pattern):
    check_markers_in_any_order(chat_of(name), pattern, name)


@pytest.mark.parametrize("name", SHOW_NO_CALLS)
def test_a_template_that_shows_no_calls_may_still_name_its_family(name):
    assert not turn_of(source_of(name), "Q", [("save", {})])
    assert (chat_of(name).dialect.name, chat_of(name).findings.round_trip) == (
        SHOW_NO_CALLS[name],
        None,
    )


def test_the_vocabulary_names_the_family_of_a_template_that_knows_of_tools():
    def dialect(source):
        return Chat(ScriptedTokenizer(source, (), ["<tool_call>"], ())).dialect.name

    assert dialect(source_of("HuggingFaceTB-SmolLM3-3B")) == "hermes"
    assert dialect(CHATML) == "generic"


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("Apertus-8B-Instruct", "<|inner_prefix|>Hm.<|inner_suffix|>24"),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\nHm.\n</think>\n24"),
        ("IFM-K2-Horizon", "Hm.</ifm|think_faster>24"),
        ("LFM2.5-Instruct", "<think>Hm.</think>\n\n24"),
        ("ibm-granite-granite-3.3-2B-Instruct", "<think>Hm.</think><response>24</response>"),
        ("llama-cpp-rwkv-world", "Hm.</think>\n\n24"),
        (
            "unsloth-Apriel-1.5",
            "Here are my reasoning steps:\nHm.\n[BEGIN FINAL RESPONSE]\n24[END FINAL RESPONSE]",
        ),
    ],
)
@pytest.mark.parametrize("constraint", [None, grammask.Regex(r"\d+")])
def test_reasoning_that_no_past_turn_shows(name, reply, constraint):
    parsed = Played(chat_of(name), reasoning_effort="low", constraint=constraint).reply(reply)
    assert (parsed.reasoning, parsed.content) == ("Hm.", "24")


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("ByteDance-Seed-OSS", True),
        ("Cohere2MoE", True),
        ("MiniMax-M3", True),
        ("Qwen3.5-4B", True),
        ("google-gemma-4-31B-it", False),
        ("tencent-Hy3", False),
        ("upstage-Solar-Open-100B", True),
    ],
)
def test_the_thinking_switch_has_any_name(name, default, caplog):
    def may_think(effort):
        turn = chat_of(name).prepare(Conversation(QUESTION, reasoning_effort=effort))
        return turn.thinking is not None

    assert (may_think("high"), may_think("none"), may_think(None)) == (True, False, default)
    with caplog.at_level(logging.INFO):
        _log_findings(chat_of(name).findings)
    assert f"Thinking: {'on' if default else 'off'}" in caplog.text


def template_with(call):
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
        "{% for c in m.tool_calls or [] %}{% set c = c.function %}" + call + "{% endfor %}"
        "<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("<c>{{ c.arguments | tojson }} {{ c.name }}</c>", "name before the arguments"),
        ("<c>{{ c.name }}:{{ c.arguments | list }}</c>", "name and then its value"),
        ("<c>{{ c.name }}:{{ c.arguments | tojson | replace('é', 'e') }}</c>", "read as another"),
        (
            "<c>{{ c.name }}{% for k, v in c.arguments.items() %} <k>{{ k }}</k>{{ v | e }}</v>"
            "{% endfor %}</c>",
            "would",
        ),
        ("{{ c.name }}\n{{ c.arguments | tojson }}", "mention of the tool"),
        (
            "{{ '<calls of=%d>' % loop.length if loop.first }}"
            "<c>{{ c.name }} {{ c.arguments | tojson }}</c>",
            "read as another",
        ),
    ],
)
def test_a_format_that_would_corrupt_a_call_is_not_used(call, cause, caplog):
    chat = chat_in(template=template_with(call))
    _log_findings(chat.findings)
    assert (chat.dialect.name, chat.findings.round_trip) == ("generic", False)
    assert cause in caplog.text
    assert caplog.records[0].levelname == "WARNING"
    made = Message("assistant", tool_calls=(ToolCall("1", "weather", '{"city": "é"}'),))
    prompt = chat.prepare(Conversation((*QUESTION, made), (WEATHER,))).text
    assert '<tool_call>[{"name": "weather", "arguments": {"city": "é"}}]</tool_call>' in prompt


@pytest.mark.parametrize(
    ("call", "written"),
    [
        (
            "«call» {{ c.name }} {{ c.arguments | tojson }}«/call»",
            '«call» weather {"city": "Oslo"}«/call»',
        ),
        ("@@{{ c.name }}@@{{ c.arguments | tojson }}", '@@weather@@{"city": "Oslo"}'),
        (
            "⟦do {{ c.name }}⟧{% for k, v in c.arguments.items() %}⟦arg {{ k }}⟧"
            "{{ v if v is string else v | tojson }}⟦end⟧{% endfor %}⟦done⟧",
            "⟦do weather⟧⟦arg city⟧Oslo⟦end⟧⟦done⟧",
        ),
    ],
)
def test_a_family_that_nobody_knows(call, written):
    played = Played(chat_in(template=template_with(call)), tools=(WEATHER,))
    reply = played.reply("One moment.\n" + written * 2)
    assert (reply.content, reply.calls) == ("One moment.", [("weather", {"city": "Oslo"})] * 2)


AS_JSON = '{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}'
AS_PYTHON = (
    "{{ c.name }}({% for k, v in c.arguments.items() %}"
    "{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}{% endfor %})"
)
NAMED_TWICE = "{{ c.name }}>{{ c.arguments | tojson }}</{{ c.name }}>"


def listed(call, start="[", end="]"):
    return f"{{{{ {start!r} if loop.first else ', ' }}}}{call}{{{{ {end!r} if loop.last }}}}"


@pytest.mark.parametrize(
    "call",
    [
        listed(AS_JSON),
        listed(AS_JSON, '{"tool_calls": [', "]}"),
        listed(AS_PYTHON),
        listed(AS_PYTHON.replace("', '", "','")),
        f"```json\n{AS_JSON}\n```",
        f"<{NAMED_TWICE}",
        f"<call {NAMED_TWICE}",
    ],
    ids=["list", "object", "python", "tight", "fenced", "tag", "marked-tag"],
)
def test_calls_with_no_marker_or_with_the_name_again_at_their_end(call):
    source, calls = template_with(call), [("weather", {"city": "Oslo"}), ("ring_bell", {})]
    chat = chat_in(template=source)
    text = turn_of(source, "Q", calls).partition("assistant\n")[2].partition("<|im_end|>")[0]
    prose = 'The weather: [1], [{"name": "Bo"}], <b>\n```json\n{"name": 1}\n```'
    played = Played(chat, tools=(WEATHER, BELL))
    reply = played.reply(f"{prose}\n{text}")
    assert (reply.content, reply.calls) == (prose, calls)
    assert not played.allows(text.replace("city", "town"))
    assert "</weather>" not in text or not played.allows(text.replace("/weather", "/ring_bell"))
    assert Played(chat, tools=(WEATHER, BELL), tool_choice="required").reply(text).calls == calls
    assert not Played(chat, tools=(WEATHER, BELL), tool_choice="none").allows(text)


def test_an_answer_that_starts_as_calls_do_is_still_an_answer():
    framed = "{{ '<a>%s</a>' % (m.content or '') if m.role == 'assistant' else m.content }}"
    source = template_with(f"<c>{AS_JSON}</c>").replace("{{ m.content or '' }}", framed)
    played = Played(chat_in(template=source), tools=(BELL,), constraint=grammask.Regex(".*!"))
    assert played.reply("<a></a>!</a>").content == "</a>!"
    call = '<a></a><c>{"name": "ring_bell", "arguments": {}}</c>'
    assert played.reply(call).calls == [("ring_bell", {})]


def test_a_template_may_want_its_tools_and_calls_flat():
    source = "{% for t in tools or [] %}{{ '# ' + t.description }}{% endfor %}"
    source += template_with("<c>{{ c.name + ' ' }}{{ c.arguments | tojson }}</c>")
    chat = chat_in(template=source.replace("{% set c = c.function %}", ""))
    made = Message("assistant", tool_calls=(ToolCall("1", "ring_bell", ""),))
    played = Played(chat, (*QUESTION, made), tools=(BELL,))
    assert played.turn.text.startswith("# Ring the bell")
    assert played.reply("<c>ring_bell {}</c>").calls == [("ring_bell", {})]


def thinker_with(thought="", prompt=""):
    content = "{{ message.content }}"
    return CHATML.replace(content, thought + content) + prompt


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        (thinker_with("{{ '<a>%s</a>' % message.thought if message.thought }}"), "<a>Hm.</a>24"),
        (
            thinker_with("{{ '# Plan: %s# Reply\\n' % message.reasoning if message.reasoning }}"),
            "# Plan:Hm.# Reply\n24",
        ),
        (
            thinker_with("{{ '```plan%s```' % message.reasoning if message.reasoning }}"),
            "```plan\nHm.\n```24",
        ),
        (thinker_with("{{ '<a>%s<a>' % message.thought if message.thought }}"), "<a>Hm.<a>24"),
        (thinker_with(prompt="{{ '<reasoning>' if add_generation_prompt }}"), "Hm.</reasoning>24"),
    ],
    ids=["own-key", "headings", "fenced", "one-marker", "only-opened"],
)
def test_reasoning_that_nobody_knows(source, reply):
    parsed = Played(chat_in(template=source)).reply(reply)
    assert (parsed.reasoning, parsed.content) == ("Hm.", "24")


@pytest.mark.parametrize("name", ["use_reasoning", "thinking_enabled", "reasoning"])
def test_a_switch_may_change_only_the_start_of_the_prompt(name):
    chat = chat_in(template="{{ 'Think.' if " + name + " else 'Be quick.' }}" + THINKER)
    assert not chat.findings.thinks_by_default
    assert chat.prepare(Conversation(QUESTION, reasoning_effort="low")).text.startswith("Think.")


@pytest.mark.parametrize("name", ["disable_thinking", "no_think"])
def test_a_switch_may_be_named_for_its_off(name):
    chat = chat_in(template="{{ 'Be quick.' if " + name + " }}" + THINKER)
    turns = (Conversation(QUESTION, reasoning_effort=each) for each in (None, "low", "none"))
    assert ["Be quick." in chat.prepare(turn).text for turn in turns] == [False, False, True]


def test_calls_that_we_write_have_the_templates_spacing():
    compact = "<c>{{ c.name }}{{ c.arguments | tojson(separators=(',', ':')) }}</c>"
    played = Played(chat_in(template=template_with(compact)), tools=(WEATHER,))
    assert '<c>tool_name{"parameter":"value"}</c>' in played.turn.text


def test_an_id_may_be_the_only_mention_of_the_tool():
    chat = chat_in(
        template=template_with(
            "<c>{{ m.tool_calls[loop.index0].id }}<a>{{ c.arguments | tojson }}</c>"
        )
    )
    made = Message("assistant", tool_calls=(ToolCall("call_1", "ring_bell", ""),))
    played = Played(chat, (*QUESTION, made), tools=(BELL,))
    assert "<c>functions.ring_bell:0<a>{}</c>" in played.turn.text
    assert played.reply("<c>functions.ring_bell:1<a>{}</c>").calls == [("ring_bell", {})]


def test_tools_go_under_the_templates_own_variable():
    source = "{{ xml_tools | tojson if xml_tools }}{# <tool_call> #}" + CHATML
    prompt = chat_in(template=source).prepare(Conversation(QUESTION, (WEATHER,))).text
    assert prompt.startswith('[{"type": "function", "function": {"name": "weather"')
    assert prompt.count("Weather in a city") == 1


@pytest.mark.parametrize("in_the_model", [True, False])
def test_a_second_template_is_for_requests_with_tools(in_the_model):
    hermes = source_of("NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use")
    tokenizer = ScriptedTokenizer(CHATML, (), (), ())
    tokenizer.tool_use_template = hermes if in_the_model else None
    chat = Chat(tokenizer, None if in_the_model else Sources(CHATML, hermes))
    assert chat.dialect.name == "hermes"
    assert "<tools>" in chat.prepare(Conversation(QUESTION, (WEATHER,))).text
    plain = Conversation(QUESTION)
    assert chat.prepare(plain).text == chat_in().prepare(plain).text


def test_a_prompt_may_open_the_answer_itself():
    opened = "{{ '<|channel|>final<|message|>' if enable_thinking is false }}"
    chat = chat_in(template=source_of("openai-gpt-oss-120b") + opened)
    number = grammask.Regex(r"\d+")
    assert Played(chat, constraint=number, reasoning_effort="none").reply("24").content == "24"


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages if m.role == 'user' %}Q: {{ m.content }}\n{% endfor %}A:",
        "{% for m in messages %}{{ m.role }} on {{ messages[0].content }}: "
        "{{ m.content }}\n{% endfor %}",
        CHATML.replace("assistant\n{% endif", "assistant\n<|a|><|b|>{% endif"),
    ],
)
def test_an_odd_template_puts_no_frame_around_plain_replies(source):
    dialect = chat_in(template=source).dialect
    assert (dialect.answer_opening, dialect.reasoning) == ("", None)


@pytest.mark.parametrize("name", ["MiniMax-M1", "MiMo-VL"])
def test_a_thought_is_read_where_only_the_model_knows_of_it(name):
    parsed = Played(chat_of(name)).reply("<think>\nHm.\n</think>\n\n24")
    assert (parsed.reasoning, parsed.content) == ("Hm.", "24")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Qwen-Qwen3-0.6B", True),
        ("HuggingFaceTB-SmolLM3-3B", True),
        ("GLM-4.7-Flash", False),
        ("openai-gpt-oss-120b", False),
    ],
)
def test_a_thought_closes_on_a_new_line_unless_the_template_shows_otherwise(name, expected):
    assert chat_of(name).dialect.reasoning.closes_on_new_line == expected
