import re
from importlib.resources import files

from tests.server.live import refusal


def test_every_file_is_served_without_a_key_under_a_strict_policy(locked_server):
    names = {file.name for file in (files("gramserve") / "playground").iterdir()}
    paths = ["/", *(f"/playground/{name}" for name in names - {"index.html"})]
    for path in paths:
        response = locked_server.http.get(path)
        assert response.status_code == 200, path
        policy = dict(
            directive.split(" ", 1)
            for directive in response.headers["content-security-policy"].split("; ")
        )
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        assert not re.search(r"https?://(?!www\.w3\.org/2000/svg)", response.text)


def test_nothing_else_gets_past_the_key(locked_server):
    for path in ["/playground/%2e%2e/cli.py", "/playground/", "/playground/absent.js"]:
        refusal(locked_server.http.get(path), 401)
    refusal(locked_server.http.post("/"), 401)
