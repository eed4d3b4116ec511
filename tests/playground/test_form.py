"""The form: its tabs, undo, and line numbers."""

from playwright.sync_api import expect

from tests.server.api.conftest import SteadyModel
from tests.server.live import wait_for

LONG_GRAMMAR = [f'rule{n} ::= "{"a line that wraps " * (n % 7)}"' for n in range(150)]


def texts(playground):
    return [playground.page.input_value(box) for box in ("#prompt", "#source")]


def test_a_tab_keeps_its_edits_until_it_is_reset(playground):
    example = playground.page.input_value("#source")
    playground.set(source="true")
    playground.set("grammar")
    expect(playground.page.get_by_label("GBNF grammar")).not_to_have_value("true")
    playground.set("schema")
    assert playground.page.get_by_label("JSON Schema").input_value() == "true"
    playground.page.click("#restore")
    assert playground.page.input_value("#source") == example


def test_a_temperature_is_sent_only_if_one_is_typed(visit, own_server):
    server = own_server(SteadyModel("yes", metadata={"general.sampling.temp": "0.6"}))
    playground = visit(server.url)
    playground.run("regex", source="yes|no")
    assert "temperature" not in playground.copy("curl")
    playground.run(temperature="0")
    assert [sampling.temperature for sampling in server.model.samplings] == [0.6, 0]


def test_undo_does_not_reach_into_another_tab(playground):
    page = playground.page
    for box in ("#prompt", "#source"):
        page.press(box, "Control+A")
        page.press(box, "x")
    playground.set("grammar")
    example = texts(playground)
    for key in ["Control+Z"] * 3 + ["Control+Shift+Z"] * 3:
        page.press("#source", key)
        assert texts(playground) == example


def test_undo_takes_back_a_reset(playground):
    example = texts(playground)
    playground.page.locator("#source").press_sequentially("typed")
    edited = texts(playground)
    playground.page.click("#restore")
    assert texts(playground) == example != edited
    for expected in (edited, example):
        playground.page.keyboard.press("Control+Z")
        assert texts(playground) == expected
        assert playground.page.locator("#lines div").count() == len(expected[1].splitlines())


def test_a_reply_goes_with_its_request(playground, server):
    page = playground.page
    left_over = ("#content", "#calls", "#tokens", "#status")
    playground.run("tools")
    playground.copy("curl")
    page.click("#restore")
    assert not any(map(playground.text, left_over))
    expect(page.locator("#code")).to_be_hidden()

    server.model.script, server.model.step_seconds = "one " * 2000, 0.02
    playground.set("regex", source="[a-z ]*", maxTokens="3000")
    page.click("#run")
    expect(page.locator("#content")).to_contain_text("one one")
    playground.set("grammar")
    wait_for(server.is_idle, seconds=5)
    assert not any(map(playground.text, left_over))
    expect(page.locator("#stop")).to_be_disabled()


def test_each_number_stands_beside_its_line(phone, playground):
    playground.set("grammar", source="\n".join(LONG_GRAMMAR))
    for number in (150, 1, 76):
        line = playground.page.locator("#lines div").nth(number - 1)
        line.click(position={"x": 2, "y": 4}, force=True)  # lands on the text box, which covers it
        before = "".join(f"{text}\n" for text in LONG_GRAMMAR[: number - 1])
        assert playground.selection() == ("source", before, "")


def test_the_box_scrolls_to_an_error(phone, playground):
    lines = [*LONG_GRAMMAR[:99], "root ::= *", *LONG_GRAMMAR[99:]]
    playground.run("grammar", source="\n".join(lines))
    faulty = playground.page.locator(".faulty")
    expect(faulty).to_have_attribute("data-text", "root ::= *")
    expect(faulty).to_be_in_viewport(ratio=0.95)
    expect(playground.page.locator(".error b")).to_be_in_viewport()
    playground.page.keyboard.type('"a"')
    expect(faulty).to_have_count(0)
