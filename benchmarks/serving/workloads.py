"""The requests. Prompts and labels are model-labelled: keep them out of any tuning.

Both servers cache prompts, so no server sees a prompt twice. Each round has its own, and only a
workload's system prompt is shared, as it would be in an application.
"""

import json
import random
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.serving.client import Body

ROUNDS = 4  # an even number, so that each server goes first equally often
PER_ROUND = 8
PROSE_TOKENS = 64
CHAT_TOKENS = 16
JSON_TOKENS = 256  # far more than a reply needs


def _lines(name: str) -> list[str]:
    return (Path(__file__).parent / "data" / name).read_text(encoding="utf-8").splitlines()


ORDERS = [json.loads(line) for line in _lines("orders.jsonl")]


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


def extract(note: str) -> Body:
    text = {"type": "string"}
    return structured(
        "Extract the order from the note as JSON, with the contact's name, the company, the "
        "city, the product, the quantity, the order_id, and whether it is urgent.",
        note,
        record(
            name=text,
            company=text,
            city=text,
            product=text,
            quantity={"type": "integer"},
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


class Workload(NamedTuple):
    name: str
    clients: int
    bodies: list[Body]  # PER_ROUND for each round
    warm_up: Body


def _alone_and_together(name: str, bodies: list[Body], warm_up: Body) -> list[Workload]:
    half = len(bodies) // 2
    return [
        Workload(f"{name}, 1 client", 1, bodies[:half], warm_up),
        Workload(f"{name}, 4 clients", 4, bodies[half:], warm_up),
    ]


EXTRACTION = _alone_and_together(
    "Extract 7 fields",
    [extract(order["note"]) for order in ORDERS],
    extract("Sam Hill of Acme in Rome wants 2 anvils today, on order AC-1000."),
)
CLASSIFICATION = Workload(
    "Classify into 4 fields, 1 client",
    1,
    list(map(classify, _lines("tickets.txt"))),
    classify("Where can I find the manual?"),
)
PROSE = _alone_and_together(
    "Prose", list(map(prose, _lines("questions.txt"))), prose("Say a few words about rain.")
)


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
    messages = [message("system", _catalogue()), message("user", question)]
    return {"messages": messages, "max_tokens": CHAT_TOKENS}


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
