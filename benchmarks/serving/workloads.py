"""The requests. Prompts and labels are model-labelled: keep them out of any tuning.

The servers cache prompts, so none sees a prompt twice. Each round has its own, and only a
workload's system prompt is shared, as it would be in an application.
"""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.serving.client import Body
from benchmarks.serving.server import CONTEXT

ROUNDS = 4  # an even number, so that no server goes earlier than another on average
PROSE_TOKENS = 64
EDIT_TOKENS = 192  # fewer than any of the files has, so that every server writes as many
AGENT_PROMPT_TOKENS = 3200
AGENT_MIN_CONTEXT = 2048
AGENT_ROOM = 384  # tokens, for all of one agent's turns
AGENT_TURNS = 3
AGENT_TOKENS = 32
LONG_PROMPT_TOKENS = 3000
BRIEF_TOKENS = 1000
CHAT_TOKENS = 16
JSON_TOKENS = 256  # far more than a reply needs


def _read(name: str) -> str:
    return (Path(__file__).parent / "data" / name).read_text(encoding="utf-8")


ORDERS = [json.loads(line) for line in _read("orders.jsonl").splitlines()]
TICKETS = _read("tickets.txt").splitlines()
QUESTIONS = _read("questions.txt").splitlines()
EDITS = _read("edits.txt").split("\n====\n")


def message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def structured(system: str, user: str, schema: Any) -> Body:
    envelope = {"name": "reply", "strict": True, "schema": schema}
    return {
        "messages": [message("system", system), message("user", user)],
        "response_format": {"type": "json_schema", "json_schema": envelope},
        "max_tokens": JSON_TOKENS,
    }


def extract(note: str, bounded: bool = False) -> Body:
    """Random weights need `bounded` values, since they would never end one."""
    text = {"type": "string"} | ({"maxLength": 16} if bounded else {})
    number = {"type": "integer"} | ({"minimum": 1, "maximum": 999} if bounded else {})
    return structured(
        "Extract the order from the note as JSON, with the contact's name, the company, the "
        "city, the product, the quantity, the order_id, and whether it is urgent.",
        note,
        record(
            name=text,
            company=text,
            city=text,
            product=text,
            quantity=number,
            order_id=text,
            urgent={"type": "boolean"},
        ),
    )


def classify(ticket: str) -> Body:
    return structured(
        "Classify the support ticket as JSON: its category (billing, technical, shipping or "
        "account), sentiment (positive, neutral or negative), priority (low, medium or high), "
        "and whether it asks for a refund.",
        ticket,
        record(
            category={"type": "string", "enum": ["billing", "technical", "shipping", "account"]},
            sentiment={"type": "string", "enum": ["positive", "neutral", "negative"]},
            priority={"type": "string", "enum": ["low", "medium", "high"]},
            refund={"type": "boolean"},
        ),
    )


def prose(question: str) -> Body:
    return {"messages": [message("user", question)], "max_tokens": PROSE_TOKENS}


def about(brief: str, question: str, tokens: int) -> Body:
    return {"messages": [message("system", brief), message("user", question)], "max_tokens": tokens}


def edit(request: str) -> Body:
    system = "You edit files. Reply with the whole file after the change, and nothing else."
    return about(system, request, EDIT_TOKENS)


class Size(NamedTuple):
    rounds: int = ROUNDS
    share: float = 1.0  # of a round's requests, and of a long prompt's tokens

    def of(self, whole: int) -> int:
        return max(1, round(self.share * whole))


class Workload(NamedTuple):
    bodies: list[Body]  # an equal part for each of ROUNDS
    warm_up: Body
    clients: int = 1

    def rounds(self, size: Size) -> list[list[Body]]:
        """At any size, a round starts with the same request, and has one for each client."""
        whole = len(self.bodies) // ROUNDS
        count = max(self.clients, size.of(whole))
        return [self.bodies[number * whole :][:count] for number in range(size.rounds)]


def extraction(orders: list[Any], clients: int = 1, bounded: bool = False) -> Workload:
    warm_up = extract("Sam Hill of Acme in Rome wants 2 anvils today, on order AC-1000.", bounded)
    return Workload([extract(order["note"], bounded) for order in orders], warm_up, clients)


PROSE_WARM_UP = prose("Say a few words about rain.")
CLASSIFICATION = Workload(list(map(classify, TICKETS[:16])), classify("Where is the manual?"))
PROSE = Workload(list(map(prose, QUESTIONS[:8])), PROSE_WARM_UP)
PROSE_TOGETHER = Workload(list(map(prose, QUESTIONS[32:48])), PROSE_WARM_UP, clients=4)
COPYING = Workload(list(map(edit, EDITS)), edit("Change 1 to 2 in this file:\n\nretries = 1"))
# Sampled, since greedy text that may not end falls into a loop, which drafts would follow.
ENDLESS_STORY = {
    "messages": [message("user", "Tell me a very long story.")],
    "regex": "[A-Za-z ,.]{30000}",
    "temperature": 1,
    "seed": 0,
}


def ledger(duty: str) -> str:
    """A system prompt of over 4,000 tokens, to be cut. No two duties have the same entries."""
    rng = random.Random(duty)
    entries = []
    for _ in range(200):
        who, what, where = (order["labels"] for order in rng.sample(ORDERS, 3))
        entries.append(
            f"{who['name']} of {who['company']} ordered {rng.randrange(2, 500)} {what['product']} "
            f"for {where['city']}, which are {rng.choice(['packed', 'sent', 'late', 'paid for'])}."
        )
    return "\n".join([f"{duty} These are the orders so far.", *entries])


def briefed(briefs: list[str]) -> Workload:
    question = "Explain step by step what you will do about the late orders."
    return Workload([about(brief, question, AGENT_TOKENS) for brief in briefs], PROSE_WARM_UP)


def agent_sizes(context: int) -> tuple[int, int]:
    """A context, and the tokens of a brief, such that two conversations fit and three do not.

    If two did not fit, llama-server could not restore a saved prompt, which would flatter us.
    """
    context = max(context, AGENT_MIN_CONTEXT)
    return context, min(AGENT_PROMPT_TOKENS * context // CONTEXT, context // 2 - AGENT_ROOM)


def agent_briefs() -> list[str]:
    duties = ("Plan the warehouse's deliveries.", "Write to customers.", "Check the invoices.")
    return list(map(ledger, duties))


def agent_turn(agent: int, brief: str, answers: list[str]) -> Body:
    """The conversation that follows the agent's `answers` so far. Each turn brings a new note."""
    notes = (order["note"] for order in ORDERS[agent * AGENT_TURNS :])
    asked = (message("user", f"{note}\nExplain step by step what you will do.") for note in notes)
    messages = [message("system", brief), next(asked)]
    for answer in answers:
        messages += [message("assistant", answer), next(asked)]
    return {"messages": messages, "max_tokens": AGENT_TOKENS}


def _catalogue() -> str:
    """About 1,500 tokens in SmolLM2's vocabulary."""
    rng = random.Random(0)
    entries = (
        f"We sell {order['labels']['product']} at {rng.randrange(5, 100)} euros each, and deliver "
        f"them to {order['labels']['city']} within {rng.randrange(2, 10)} working days."
        for order in ORDERS
    )
    return "\n".join(["You answer customers' questions from this catalogue.", *entries])


def first_turn(order: Any) -> Body:
    question = f"How much do {order['labels']['product']} cost?"
    return about(_catalogue(), question, CHAT_TOKENS)


def second_turn(order: Any, answer: str) -> Body:
    body, labels = first_turn(order), order["labels"]
    question = f"And how soon could you deliver {labels['quantity']} of them to {labels['city']}?"
    body["messages"] += [message("assistant", answer), message("user", question)]
    return body


def endless_list(topic: str, tokens: int) -> Body:
    """A constrained reply that only its token limit ends."""
    item = record(name={"type": "string"}, year={"type": "integer"})
    schema = {"type": "array", "items": item, "minItems": tokens}
    return structured("Answer in JSON.", f"List {topic}.", schema) | {"max_tokens": tokens}


def correct_fields(reply: str, labels: dict[str, Any]) -> list[str]:
    """The fields that equal their labels, but for case. A reply that is not JSON has none."""
    try:
        fields = json.loads(reply)
    except ValueError:
        return []
    return [key for key in labels if str(fields.get(key)).lower() == str(labels[key]).lower()]
