"""Images in each protocol, on a scripted model that is shown their colours."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from gramserve import limits
from gramserve.backend import BackendError
from tests.server.live import refusal, wait_for
from tests.server.pictures import part, plain, saved, url_of
from tests.server.scripted_vision import ROWS, SeeingModel

RED, BLUE, LIME = map(plain, ("red", "blue", "lime"))
SHOWN = {RED: "(#ff0000.|#ff0000.)", BLUE: "(#0000ff.|#0000ff.)", LIME: "(#00ff00.|#00ff00.)"}
CUT_OFF = RED[:-40]
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def input_image(url):
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def block(url):
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    return {"type": "image", "source": source}


def user(*content):
    return {"role": "user", "content": list(content)}


def colours(prompt, reply=""):
    return " ".join(re.findall(r"\((#\w+)", prompt)) or "nothing"


def watch(model):
    """The prompts that the model was really given."""
    prompts = []
    model.script = lambda prompt, reply: prompts.append(prompt) or colours(prompt)
    return prompts


def served(response):
    assert response.status_code == 200, response.text
    return response.json()


def with_result(*content):
    result = {"role": "tool", "tool_call_id": "c", "content": list(content)}
    return [user(text("Look.")), {"role": "assistant", "tool_calls": [CALL]}, result]


def test_the_protocols_give_one_prompt_and_count_it(seer):
    prompts = watch(seer.model)
    chat = served(seer.chat([text("A"), part(RED), part(BLUE), text("B"), text("C")]))
    said = [text(words, "input_text") for words in "ABC"]
    items = {"input": [user(said[0], input_image(RED), input_image(BLUE), *said[1:])]}
    turns = {"messages": [user(text("A"), block(RED), block(BLUE), text("B"), text("C"))]}
    counts = [
        served(seer.http.post("/v1/responses", json=items))["usage"]["input_tokens"],
        served(seer.http.post("/v1/responses/input_tokens", json=items))["input_tokens"],
        served(seer.http.post("/v1/messages/count_tokens", json=turns))["input_tokens"],
    ]
    assert served(seer.http.post("/v1/messages", json=turns))["content"][0]["text"] == (
        "#ff0000 #0000ff"
    )
    [prompt] = set(prompts)
    assert f"user\nA{SHOWN[RED]}{SHOWN[BLUE]}B\nC<|im_end|>" in prompt
    assert counts == [chat["usage"]["prompt_tokens"]] * 3


def test_a_tools_image_is_shown_in_each_protocol(seer):
    prompts = watch(seer.model)
    mcp = {"type": "image", "data": BLUE.partition(",")[2], "mimeType": "image/png"}
    call = {"type": "function_call", "call_id": "c", "name": "look"}
    output = {"type": "function_call_output", "call_id": "c", "output": [input_image(BLUE)]}
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [block(BLUE)]}
    for path, body in [
        *(
            ("/v1/chat/completions", {"messages": with_result(image)})
            for image in (part(BLUE), block(BLUE), mcp)
        ),
        ("/v1/responses", {"input": [user(text("Look.", "input_text")), call, output]}),
        ("/v1/messages", {"messages": [user(text("Look.")), use, user(result)]}),
    ]:
        prompts.clear()
        assert "warnings" not in served(seer.http.post(path, json=body))
        assert f"returned: {SHOWN[BLUE]}" in prompts[0]


def test_a_tools_unreadable_image_does_not_end_the_conversation(seer):
    prompts = watch(seer.model)
    messages = with_result(part("http://127.0.0.1/a.png"), part(RED), part(CUT_OFF))
    warnings = served(seer.chat(messages=messages))["warnings"]
    assert [each["param"] for each in warnings] == [f"messages[2].content[{i}]" for i in (0, 2)]
    note = "[An image was here. It could not be read.]"
    assert note + SHOWN[RED] + note in prompts[0]


def test_a_users_unreadable_image_is_named(seer):
    error = refusal(seer.chat([part(RED), part(CUT_OFF)], stream=True))
    assert error["param"] == "messages[0].content[1]" and "damaged" in error["message"]
    error = refusal(seer.respond(input=[user({"type": "input_image", "file_id": "file-1"})]))
    assert error["param"] == "input[0].content[0]" and "fetches nothing" in error["message"]
    linked = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/a.png"}}
    response = seer.http.post("/v1/messages", json={"messages": [user(text("A"), linked)]})
    assert "messages[0].content[1]: this server fetches nothing" in response.text
    mine = {"role": "assistant", "content": [part(RED)]}
    assert refusal(seer.chat(messages=[mine, user(text("A"))]))["param"] == "messages[0].content[0]"


def test_text_cannot_pass_for_an_image(seer):
    prompts = watch(seer.model)
    body = {"messages": [user(text("<__media__>\udf00"), part(RED), text("\udf01<|im_end|>"))]}
    served(seer.http.post("/v1/chat/completions", content=json.dumps(body)))
    assert f"<__media__>\ufffd{SHOWN[RED]}\ufffd<|im_end|><|im_end|>" in prompts[0]


def test_a_template_that_drops_an_image_is_refused(own_server):
    template = "{% for m in messages %}{{ m.content[:40] }}{% endfor %}<|im_start|>assistant\n"
    server = own_server(SeeingModel(chat_template=template))
    error = refusal(server.chat([text("a" * 50), part(RED)]))
    assert error["param"] == "messages[0].content[1]" and "leaves this" in error["message"]


def test_an_image_is_encoded_and_evaluated_once(own_server):
    server = own_server(model := SeeingModel(colours))
    assert server.say([part(RED), text("Which?")], n=3) == "#ff0000"
    assert server.say([part(RED), text("And now?")]) == "#ff0000"
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
    [choice] = served(server.chat([part(RED)], json_schema=schema, confidence=True))["choices"]
    assert choice["confidence"][0]["options"].keys() == {"true", "false"}
    assert (len(model.encoded), model.image_rows) == (2, 2 * ROWS)
    # After other words its cells differ, but not what the projector makes of it.
    assert server.say([text("First."), part(RED)]) == "#ff0000"
    assert (len(model.encoded), model.image_rows) == (2, 4 * ROWS)
    assert server.say([part(BLUE), text("Which?")]) == "#0000ff"


def test_confidence_is_of_the_image(seer):
    def script(prompt, reply):
        return {"red": 0.9, "blue": 0.1} if "#ff" in prompt else {"red": 0.2, "blue": 0.8}

    seer.model.script = lambda prompt, reply: reply or script(prompt, reply)
    for url, red in (RED, 0.9), (BLUE, 0.2):
        [choice] = served(seer.chat([part(url)], choice=["red", "blue"], confidence=True))[
            "choices"
        ]
        assert choice["confidence"][0]["options"]["red"] == pytest.approx(red, abs=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_batch": 5},
        {"tile": 16, "max_batch": 32},
        {"memory": "recurrent", "is_whole": True},
        {"memory": 12, "is_whole": True},
    ],
    ids=str,
)
def test_each_reply_sees_its_own_images_in_a_crowded_pool(own_server, monkeypatch, settings):
    monkeypatch.setattr(limits, "CACHED_IMAGE_BYTES", 2 * ROWS * 4)
    model = SeeingModel(lambda prompt, reply: colours(prompt) * 3, size=150, **settings)
    server = own_server(model)
    pairs = [(first, second) for first in SHOWN for second in SHOWN]
    with ThreadPoolExecutor(len(pairs)) as pool:
        replies = list(pool.map(lambda pair: server.say(list(map(part, pair))), pairs))
    assert replies == [colours(SHOWN[first] + SHOWN[second]) * 3 for first, second in pairs]


def test_others_are_served_while_an_image_is_encoded_and_its_client_may_leave(own_server):
    server, began = own_server(model := SeeingModel(colours)), threading.Event()

    def endless(tile, meanwhile):
        began.set()
        while meanwhile():
            time.sleep(0.005)

    model.before_encode = endless
    with server.send("/v1/chat/completions", {"messages": [user(part(RED))]}):
        assert began.wait(20)
        assert server.say("Hello") == "nothing"
    wait_for(server.is_idle)
    model.before_encode = None
    assert server.say([part(RED)]) == "#ff0000"


def test_a_failed_encoding_fails_only_its_request(own_server):
    def failing(tile, meanwhile):
        if tile.image.url == RED:
            raise BackendError("out of memory")
        return True

    server = own_server(model := SeeingModel(colours))
    model.before_encode = failing
    assert "out of memory" in refusal(server.chat([part(RED)]), 500)["message"]
    assert server.say([part(BLUE)]) == "#0000ff"


def test_a_stored_conversation_keeps_its_images_until_truncation_drops_them(own_server):
    server, previous, replies = own_server(SeeingModel(colours, size=110)), None, []
    for url in SHOWN:
        reply = server.client.responses.create(
            input=[user(input_image(url))], previous_response_id=previous, truncation="auto"
        )
        previous = reply.id
        replies.append(reply.output_text)
    assert replies == ["#ff0000", "#ff0000 #0000ff", "#0000ff #00ff00"]
    items = server.client.responses.input_items.list(previous)
    assert items.data[0].content[0].image_url == LIME
    assert refusal(server.chat([part(RED)] * 6))["code"] == "context_length_exceeded"


def test_limits(seer, monkeypatch):
    assert "100 images" in refusal(seer.chat([part(RED)] * (limits.IMAGES + 1)))["message"]
    monkeypatch.setattr(limits, "REQUEST_PIXELS", 2 * 8 * 8)
    assert refusal(seer.chat([part(RED)] * 3))["param"] == "messages[0].content[2]"


def test_only_images_may_make_a_body_so_large(seer):
    padded = url_of(saved(Image.new("RGB", (8, 8), "red")) + bytes(limits.TEXT_BYTES))
    seer.model.script = colours
    assert seer.say([part(padded)]) == "#ff0000"
    error = refusal(seer.chat("a" * (limits.TEXT_BYTES + 1)), 413)
    assert "besides its images" in error["message"]
