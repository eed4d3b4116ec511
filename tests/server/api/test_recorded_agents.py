"""Request bodies that real agents sent."""

import json
import re

import pytest

from tests.server.api.samples import THOUGHT
from tests.server.live import events
from tests.shared import shared_path

CASES = json.loads(shared_path("cases/agent-requests.json").read_bytes())
LAST_EVENTS = ("response.completed", "response.incomplete", "message_stop")
EARLIER_ID = re.compile(r'(?<=")(rs|msg|resp)_\d+(?=")')


def cases(wanted):
    chosen = [case for case in CASES if wanted(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda c: f"{c['client']} {c['job']}")


def shows_image(case):
    return "image" in case["job"] and "tool result" not in case["job"]


def needs_only_text(case):
    needs_more = shows_image(case) or re.search("embeddings|rerank", case["job"])
    return not (needs_more or "thread" in case["body"])  # test_messages.py has the SDK's fallback


def check_served(server, case, body):
    limit = "max_output_tokens" if "responses" in case["path"] else "max_tokens"
    short = {} if "count_tokens" in case["path"] else {limit: 16}
    response = server.http.post(case["path"], json=body | short, headers=case["headers"])
    assert response.status_code == 200, response.text
    if body.get("stream"):
        last = events(response)[-1]
        assert last.get("type") in LAST_EVENTS or "usage" in last


@cases(lambda case: needs_only_text(case) and not case.get("needs_earlier_reply"))
def test_a_request_is_served(server, case):
    check_served(server, case, case["body"])


@cases(lambda case: needs_only_text(case) and case.get("needs_earlier_reply"))
def test_a_request_that_refers_to_an_earlier_reply_is_served(thinker, case):
    thinker.model.script = THOUGHT + "It is mild."
    earlier = thinker.http.post("/v1/responses", json={"input": "Weather in Porto?"}).json()
    ids = {each["id"].partition("_")[0]: each["id"] for each in (earlier, *earlier["output"])}
    body = json.loads(EARLIER_ID.sub(lambda found: ids[found[1]], json.dumps(case["body"])))
    check_served(thinker, case, body)
    assert any("It is mild." in prompt for prompt in thinker.model.prompts)


@cases(lambda case: "image" in case["job"])
def test_a_model_that_sees_is_shown_the_image(seer, case):
    prompts = []
    seer.model.script = lambda prompt, reply: prompts.append(prompt) or "Red."
    check_served(seer, case, case["body"])
    assert "#ff0000" in prompts[0]


@cases(shows_image)
def test_a_text_model_refuses_a_users_image(server, case):
    response = server.http.post(case["path"], json=case["body"], headers=case["headers"])
    assert response.status_code == 400
    assert "image" in response.json()["error"]["message"]
