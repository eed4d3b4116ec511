"""The page in a browser, on the scripted backend."""

import pytest
from playwright.sync_api import expect

from tests.playground.driver import AWKWARD
from tests.server.live import wait_for
from tests.server.scripted import END

KINDS = ("free", "sampled", "forced", "drafted")
ANYTHING = r"[\s\S]*"


def test_each_token_is_drawn_as_the_api_traces_it(visit, drafter):
    playground = visit(drafter.url)
    prompt = "Say: one two three red green blue one two"
    drafter.model.script = "Hello: the answer is one two three red green blue one two"
    regex = " the answer is [a-z ]+"
    trace = playground.trace("triggers", prompt=prompt, trigger=":", source=regex)
    assert playground.texts("#tokens .token") == [token["token"] for token in trace]
    underlines = set()
    for kind in KINDS:
        expected = [token["token"] for token in trace if token["kind"] == kind]
        assert playground.texts(f"#tokens .{kind}") == expected
        assert playground.text(f"#{kind}-count") == str(len(expected))
        token = playground.page.locator(f"#tokens .{kind}").first
        underlines.add(token.evaluate("token => getComputedStyle(token).borderBottomStyle"))
    assert len(underlines) == len(KINDS)
    assert playground.texts(".trigger") == [":"]
    assert playground.text("#status").startswith(f"Finished · {len(trace)} tokens")


def test_an_overruled_token_shows_what_the_model_wanted(playground, server):
    first = {"Hello": 0.7, "yes": 0.2, "no": 0.1}
    server.model.script = lambda prompt, reply: {END: 0.9, " there": 0.1} if reply else first
    assert playground.run("regex", source="(yes|no) there", temperature="0") == "yes there"
    assert playground.texts("#refused td") == ["1", '"Hello"', "70.0%", '"yes"', "20.0%"]
    playground.page.hover("[data-refused='1']")
    assert playground.text("#inspector").endswith('at 20.0%. The model wanted "Hello" at 70.0%.')

    playground.page.get_by_label("Ask the model about forced tokens").check()
    playground.run()
    assert playground.texts("#refused td")[5:] == ["2", f'"{END}"', "90.0%", '" there"', "10.0%"]


def test_the_keyboard_is_enough(playground, server):
    server.model.script = "one two three"
    keyboard = playground.page.keyboard
    for key in ["Tab", "Tab", "ArrowLeft", "Tab", "Tab", "Control+A"]:
        keyboard.press(key)
    keyboard.type("[a-z ]+")
    keyboard.press("Control+Enter")
    assert playground.reply() == "one two three"
    for _ in range(13):  # past the settings, the buttons and the reply
        keyboard.press("Tab")
    for key, token in [("ArrowRight", "one"), ("End", " three"), ("ArrowLeft", " two")]:
        keyboard.press(key)
        assert playground.text("#inspector").startswith(f'"{token}" is token')


def test_a_reply_streams_and_can_be_stopped_or_replaced(playground, server):
    server.model.script, server.model.step_seconds = "one " * 2000, 0.02
    playground.set("regex", source=ANYTHING, maxTokens="3000")
    playground.page.click("#run")
    expect(playground.page.locator("#tokens")).to_contain_text("one one")
    playground.page.keyboard.press("Escape")
    assert playground.reply().startswith("one one")
    assert playground.text("#status") == "Stopped"
    wait_for(server.is_idle, seconds=5)

    playground.page.click("#run")
    expect(playground.page.locator("#tokens")).to_contain_text("one one")
    assert playground.run(source="blue") == "blue"
    wait_for(server.is_idle, seconds=5)
    assert playground.text("#tokens") == "blue"
    assert playground.text("#status").startswith("Finished")


def test_on_a_phone_the_reply_comes_into_view_and_nothing_is_too_wide(phone, playground):
    page = playground.page
    expect(page.locator("#marked")).not_to_be_in_viewport()
    playground.run()
    expect(page.locator("#reply")).to_be_in_viewport(ratio=0.95)
    playground.copy("Python")
    assert page.evaluate("document.documentElement.scrollWidth") == phone["width"]


def test_an_unfinished_reply_says_so(playground, server):
    server.model.script = "one two three red"
    assert playground.run("regex", source="[a-z ]+!", maxTokens="3") == "one two three"
    assert playground.text("#status").startswith("Cut off")
    assert playground.run(onLimit="close") == "one two!"
    assert playground.text("#status").startswith("Closed")

    server.model.before_sample = lambda prompt, token: 1 / 0
    playground.run()
    assert playground.text("#status") == "Failed"
    assert playground.text("#reply .error p")


def test_text_stays_text(playground, server):
    server.model.script = AWKWARD
    assert playground.run("regex", prompt=AWKWARD, source=ANYTHING) == AWKWARD
    assert AWKWARD in server.model.prompts[-1]
    assert playground.text("#content") == AWKWARD
    assert playground.page.locator(":is(#tokens, #content) :not(span)").count() == 0

    playground.run(source="<img src=x>(")
    assert playground.text(".error pre") == "<img src=x>("
    assert playground.page.locator("main img").count() == 0


def test_a_schema_is_sent_as_typed(playground):
    members = '"b": {"const": 9007199254740993}, "1": {"const": 0.1000000000000000000001}'
    schema = f'{{"type": "object", "properties": {{{members}}}, "required": ["b", "1"]}}'
    assert playground.run(source=schema) == '{"b": 9007199254740993, "1": 0.1000000000000000000001}'


def test_the_key_field_opens_a_locked_server(visit, locked_server):
    playground = visit(locked_server.url)
    expect(playground.page.locator("#model")).to_have_text("This server needs its API key.")
    playground.run("regex", source="yes|no")
    assert playground.selection()[0] == "key"
    assert "missing or wrong" in playground.text("#key + .error")
    assert playground.run(key=locked_server.key) == "yes"
    expect(playground.page.locator("#model")).to_contain_text("scripted")


@pytest.mark.parametrize("width", [1280, 390])
def test_the_first_click_after_a_corrected_key_runs(phone, visit, locked_server, width):
    playground = visit(locked_server.url)
    page = playground.page
    page.set_viewport_size({"width": width, "height": 1000})
    long_name = {"data": [{"id": "owner/" + "model-" * 30, "max_model_len": 1}]}
    playground.run("regex", source="yes|no", key="wrong")
    assert "missing or wrong" in playground.note("key")

    with page.route("**/models", lambda route: route.fulfill(json=long_name)):
        playground.set(key=locked_server.key)
        page.hover("#run")
        page.mouse.down()  # which leaves the key's field, so the page asks for the model
        expect(page.locator("#model")).to_contain_text("owner/")
        page.mouse.up()
        expect(page.locator("#content")).to_have_text("yes")


def test_under_an_unlisted_name_the_page_loads_and_says_what_to_do(visit, server):
    playground = visit(f"http://other.localhost:{server.port}")  # Chromium keeps it on loopback
    playground.run()
    assert "--allow-origin" in playground.text(".error")
