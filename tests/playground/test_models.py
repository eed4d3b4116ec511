"""The menu of models. The list is made up here; tests/server/router checks the real one."""

from playwright.sync_api import expect

LISTED = [
    {"id": "vectors", "kind": "embedding", "status": "loaded", "max_model_len": 512},
    {"id": "first", "kind": "text", "status": "loaded", "max_model_len": 2048},
    {"id": "<b>second</b>", "kind": "text", "status": "unloaded", "max_model_len": None},
]


def test_one_model_has_no_menu(playground):
    expect(playground.page.locator("#model")).to_have_text("scripted · 4096 tokens of context")
    expect(playground.page.get_by_label("Model", exact=True)).to_be_hidden()


def test_the_chosen_model_is_sent_and_copied(page, visit, server):
    with page.route("**/models", lambda route: route.fulfill(json={"data": LISTED})):
        playground = visit(server.url)
        expect(page.locator("#modelChoice option")).to_have_text(["first", "<b>second</b>"])
        playground.set(modelChoice="<b>second</b>")
        assert playground.text("#model") == "loads on first use"
        for _ in range(2):  # each run lists the models again
            with page.expect_request("**/chat/completions") as sent:
                playground.run("regex", source="yes")
            assert sent.value.post_data_json["model"] == "<b>second</b>"
        assert 'model="<b>second</b>"' in playground.copy("Python")
