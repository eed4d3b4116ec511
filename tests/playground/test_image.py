"""The image that goes with the prompt."""

from PIL import Image
from playwright.sync_api import expect

from tests.server.pictures import saved

RED, BLUE = (saved(Image.new("RGB", (8, 8), colour)) for colour in ("red", "blue"))
COLOURS = "(#[0-9a-f]{6})|-"
SEND = """([kind, bytes, type, texts]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], kind, {type}));
    for (const each of texts) data.setData(each, "a");
    const event = kind === "drop"
        ? new DragEvent(kind, {dataTransfer: data})
        : new ClipboardEvent(kind, {clipboardData: data});
    document.dispatchEvent(event);
}"""


def test_an_image_is_chosen_pasted_dropped_and_removed(page, visit, seeing_server):
    playground = visit(seeing_server.url)
    playground.choose_file(RED)
    expect(page.get_by_role("img", name="The image")).to_be_visible()
    assert playground.run("regex", source=COLOURS) == "#ff0000"
    page.evaluate(SEND, ["paste", list(BLUE), "image/png", []])
    assert playground.run() == "#0000ff"
    page.evaluate(SEND, ["drop", list(RED), "image/png", []])
    page.evaluate(SEND, ["paste", list(BLUE), "image/png", ["text/plain", "text/html"]])  # cells
    page.evaluate(SEND, ["drop", list(b"%PDF"), "application/pdf", []])
    assert playground.note("prompt") == "That file is not an image."
    assert playground.run() == "#ff0000"
    page.get_by_role("button", name="Remove").click()
    expect(page.locator("#preview")).to_be_hidden()
    assert playground.run() == "-"


def test_an_image_that_cannot_be_shown_is_an_error(visit, seeing_server, server):
    for url, file, words in [
        (seeing_server.url, b"no", "not PNG"),
        (server.url, RED, "cannot see"),
    ]:
        playground = visit(url)
        playground.choose_file(file)
        playground.run()
        assert words in playground.note("prompt")


def test_an_image_moves_the_menu_to_a_model_that_sees(page, visit, server):
    listed = [{"id": name, "images": name != "blind"} for name in ("blind", "one", "other")]
    with page.route("**/models", lambda route: route.fulfill(json={"data": listed})):
        playground = visit(server.url)
        for chosen, expected in [("blind", "one"), ("other", "other")]:
            playground.set(modelChoice=chosen)
            playground.choose_file(RED, f"{chosen}.png")
            expect(page.locator("#imageName")).to_have_text(f"{chosen}.png")
            expect(page.locator("#modelChoice")).to_have_value(expected)
