"""How often a served model completes a tool loop under `tool_choice: "auto"`.

A prompt that needs a tool passes when the model calls that tool with the right values, then
answers from its result with no further call. One that needs none passes when it gets a plain
answer. The prompts and their expected values are model-labelled. Keep them out of any tuning.
"""

import argparse
import json
from collections import Counter
from typing import Any, NamedTuple

import openai

MAX_TOKENS = 96


def tool(name: str, description: str, **parameters: str) -> Any:
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    tool("get_weather", "Get the current weather in a city", city="string"),
    tool("track_order", "Get the delivery status of an order", order_id="integer"),
    tool("convert", "Convert money", amount="number", from_code="string", to_code="string"),
    tool("add_task", "Add a task to the user's to-do list", title="string"),
]


class Case(NamedTuple):
    prompt: str
    tool: str | None = None
    values: tuple[str, ...] = ()  # each must be in the arguments
    result: str = ""
    fact: str = ""  # must be in the answer


CASES = [
    Case("What's the weather in Lisbon?", "get_weather", ("lisbon",), '{"celsius": 23}', "23"),
    Case("Is it cold in Tromsø today?", "get_weather", ("troms",), "-11 C, clear", "11"),
    Case("Do I need an umbrella in Lagos?", "get_weather", ("lagos",), "heavy rain", "rain"),
    Case("temperature kyoto", "get_weather", ("kyoto",), '{"temp_c": 17.5}', "17.5"),
    Case("Where is order 58213?", "track_order", ("58213",), "At the Leeds depot", "leeds"),
    Case("When will order #907 arrive?", "track_order", ("907",), '{"eta": "Friday"}', "friday"),
    Case("My parcel is late. It's order 3344.", "track_order", ("3344",), "In customs", "customs"),
    Case("Has 71002 shipped yet?", "track_order", ("71002",), '{"shipped_by": "DHL"}', "dhl"),
    Case("Convert 250 USD to EUR.", "convert", ("250", "usd", "eur"), "231.4", "231.4"),
    Case("What is 80 GBP in CHF?", "convert", ("80", "gbp", "chf"), '{"total": 91.2}', "91.2"),
    Case("How many yen do I get for 5 euros?", "convert", ("5", "eur", "jpy"), "812 JPY", "812"),
    Case("I have 12.5 CAD and need AUD.", "convert", ("12.5", "cad", "aud"), "13.9", "13.9"),
    Case("Add 'buy lentils' to my list.", "add_task", ("lentils",), "Task added", "added"),
    Case("Remind me to call the dentist.", "add_task", ("dentist",), "Added", "dentist"),
    Case("todo: renew passport", "add_task", ("passport",), '{"ok": true}', "passport"),
    Case("Put watering the ferns on my to-dos.", "add_task", ("fern",), "Saved", "fern"),
    Case("Good morning!"),
    Case("What is the capital of Australia?"),
    Case("Tell me a short joke."),
    Case("Translate 'thank you' into Italian."),
    Case("In one sentence, why does it rain?"),
    Case("Which currency does Japan use?"),
    Case("Give me a synonym for 'quick'."),
    Case("I'm a bit tired today."),
]


def play(client: openai.OpenAI, case: Case) -> str:
    """Returns "pass", or what went wrong."""
    messages: list[Any] = [{"role": "user", "content": case.prompt}]

    def ask() -> Any:
        reply = client.chat.completions.create(
            model="local", messages=messages, tools=TOOLS, temperature=0, max_tokens=MAX_TOKENS
        )
        return reply.choices[0]

    first = ask()
    calls = first.message.tool_calls or []
    if case.tool is None:
        return "needless call" if calls else "pass" if first.message.content else "no answer"
    if first.finish_reason != "tool_calls":
        return "call cut short" if calls else "no call"
    given = " ".join(map(str, json.loads(calls[0].function.arguments).values())).lower()
    if [call.function.name for call in calls] != [case.tool]:
        return "wrong tools"
    if not all(value in given for value in case.values):
        return "wrong arguments"

    result = {"role": "tool", "tool_call_id": calls[0].id, "content": case.result}
    messages += [first.message, result]
    answer = ask().message
    if answer.tool_calls:
        return "called again"
    return "pass" if case.fact in (answer.content or "").lower() else "result not used"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="a running server")
    client = openai.OpenAI(base_url=parser.parse_args().url, api_key="unused")
    outcomes: dict[str, Counter[str]] = {"Needs a tool": Counter(), "Needs none": Counter()}
    for case in CASES:
        outcome = play(client, case)
        outcomes["Needs a tool" if case.tool else "Needs none"][outcome] += 1
        print(f"{outcome:16} {case.prompt}", flush=True)
    for kind, counts in outcomes.items():
        print(f"{kind}: {counts['pass']} of {counts.total()}")


if __name__ == "__main__":
    main()
