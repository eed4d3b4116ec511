import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.playground.driver import Driver
from tests.server.api.conftest import THINKING_TEMPLATE, SteadyModel, cleaned, start
from tests.server.api.conftest import own_server as own_server
from tests.server.conftest import patient as patient
from tests.server.scripted_vision import SeeingModel


# Not by session, because Playwright keeps an event loop running in this thread while it is open.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("the playground's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture(scope="package")
def page(browser):
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
    page.set_default_timeout(15_000)
    return page


@pytest.fixture
def phone(page):
    usual, size = page.viewport_size, {"width": 390, "height": 600}
    page.set_viewport_size(size)
    yield size
    page.set_viewport_size(usual)


@pytest.fixture
def visit(page):
    """Opens the page at a URL. An uncaught error or a breach of the policy fails the test."""
    faults = []

    def on_console(line):
        if line.type == "error" and not line.text.startswith("Failed to load resource"):
            faults.append(line.text)

    def on_error(error):
        faults.append(error)

    page.on("console", on_console)
    page.on("pageerror", on_error)
    yield lambda url: Driver(page, url)
    page.remove_listener("console", on_console)
    page.remove_listener("pageerror", on_error)
    assert not faults


@pytest.fixture(scope="session")
def scripted_server():
    server = start(SteadyModel())
    yield server
    server.close()


@pytest.fixture
def server(scripted_server):
    yield from cleaned(scripted_server)


@pytest.fixture
def drafter(own_server):
    """It drafts the same tokens in every run. A shared server has learnt from earlier tests."""
    return own_server()


@pytest.fixture
def locked_server(own_server):
    key = "open $(sesame)"
    server = own_server(SteadyModel("yes"), api_key=key)
    server.key = key
    return server


@pytest.fixture
def thinker(own_server):
    model = SteadyModel(chat_template=THINKING_TEMPLATE, user_defined=("<think>", "</think>"))
    return own_server(model)


@pytest.fixture(scope="session")
def seeing_server():
    """Its reply is the colours that it was shown."""
    server = start(SeeingModel(lambda prompt, _: " ".join(re.findall(r"\((#\w+)", prompt)) or "-"))
    yield server
    server.close()


@pytest.fixture
def playground(visit, server):
    return visit(server.url)
