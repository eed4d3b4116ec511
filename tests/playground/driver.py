"""The playground, as a person at the page uses it."""

import json
import re

from playwright.sync_api import expect

AWKWARD = (
    'it\'s "q" \'\'\'""" \\ \\n \\N{x} $(touch ran) `touch ran` $HOME !! é中😀\u2028\x7f\t\n'
    "JSON\n</script><img src=x onerror=alert(1)><b>&amp;</b>\\"
)


class Driver:
    def __init__(self, page, url):
        self.page = page
        page.goto(url)

    def set(self, tab=None, **controls):
        """Pick a tab, then fill controls by their ids."""
        if tab:
            self.page.check(f"input[value={tab}][name=tab]", force=True)
        for name, value in controls.items():
            control = self.page.locator(f"#{name}")
            if control.evaluate("control => control.matches('select')"):
                control.select_option(value)
            else:
                control.fill(value)

    def choose_file(self, content, name="red.png", media_type="image/png"):
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name="Choose an image").click()
        chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": content})

    def run(self, tab=None, **controls):
        """Run to the end, and return the reply's text."""
        self.set(tab, **controls)
        self.page.keyboard.press("Control+Enter")
        return self.reply()

    def trace(self, tab=None, **controls):
        """Run to the end, and return the tokens that the server sent."""
        bodies = []

        def overhear(route):  # Chromium does not always keep a stream's body
            response = route.fetch()
            bodies.append(response.text())
            route.fulfill(response=response)

        with self.page.route("**/chat/completions", overhear):
            self.run(tab, **controls)
        chunks = map(json.loads, re.findall("^data: ({.*)", bodies[0], re.MULTILINE))
        return [token for chunk in chunks for token in chunk["choices"][0].get("trace", ())]

    def reply(self):
        self.page.locator("#stop:disabled").wait_for(timeout=120_000)
        return self.text("#tokens")

    def copy(self, language):
        self.page.get_by_role("button", name=f"Copy as {language}").click()
        expect(self.page.locator("#copied")).to_be_visible()
        assert self.text("#copied") == "Copied"
        return self.page.evaluate("navigator.clipboard.readText()")

    def note(self, control, part="p"):
        """A part of the error or warning under a control."""
        return self.text(f".field:has(#{control}) .note {part}")

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def selection(self):
        """The focused control's id, and its text before and inside the selection."""
        return tuple(
            self.page.evaluate("""() => {
                const {id, value, selectionStart, selectionEnd} = document.activeElement;
                const selected = value.slice(selectionStart, selectionEnd);
                return [id, value.slice(0, selectionStart), selected];
            }""")
        )
