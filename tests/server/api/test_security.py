import logging

import pytest

from tests.server.api.samples import HELLO
from tests.server.live import refusal


def test_the_key_guards_all_but_health_and_static_pages(own_server):
    server = own_server(api_key="sésame")
    paths = server.http.get("/openapi.json").json()["paths"]
    assert server.http.get("/health").status_code == 200
    assert "security" not in paths.pop("/health")["get"]
    assert len(paths) >= 9
    for path, operations in paths.items():
        for method, operation in operations.items():
            assert operation["security"]
            assert refusal(server.http.request(method, path), 401)["code"] == "invalid_api_key"

    for header, status in [
        ("Bearer sésame", 200),
        ("bearer  sésame", 200),
        ("Bearer sésam", 401),
        ("Basic sésame", 401),
        ("sésame", 401),
    ]:
        response = server.http.get("/v1/models", headers={"authorization": header.encode()})
        assert response.status_code == status, header


def from_page(server, **headers):
    return server.http.post("/v1/chat/completions", json={"messages": HELLO}, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"origin": "http://["},
        {"origin": "http://rebound.example:8000", "host": "rebound.example:8000"},
    ],
)
def test_another_origins_page_cannot_drive_the_server(server, headers):
    assert refusal(from_page(server, **headers), 403)["code"] == "origin_not_allowed"
    assert not server.model.prompts


def test_the_servers_own_page_can(server):
    assert from_page(server, origin=server.url).status_code == 200
    assert from_page(server, origin="http://localhost:9", host="localhost:9").status_code == 200


def test_a_listed_origin_passes_preflight_and_may_read_errors(own_server):
    server = own_server(allow_origin="https://a.example, https://App.example/", api_key="key")
    origin = "https://app.example"
    asking = {"access-control-request-method": "POST", "origin": origin}
    for response, status in [
        (server.http.options("/v1/chat/completions", headers=asking), 200),
        (from_page(server, origin=origin, authorization="Bearer key"), 200),
        (from_page(server, origin=origin), 401),
    ]:
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == origin
    other = from_page(server, origin="https://b.example", authorization="Bearer key")
    assert other.status_code == 403


def test_logs_hold_no_prompt_and_no_forged_line(server, caplog):
    with caplog.at_level(logging.DEBUG, "gramserve"):
        server.say("a secret")
        server.chat("a secret", secret=1)
        server.http.get("/a%0Aforged")
        server.http.get("/health")  # by its answer, the lines before it have been written
    assert "/a%0Aforged 404" in caplog.text
    assert "secret" not in caplog.text
    assert "Hello" not in caplog.text
