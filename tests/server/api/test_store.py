"""The store of responses: its bound, its file, and a server that is killed."""

import asyncio
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest

from gramserve import limits
from gramserve.errors import LoadError
from gramserve.http.store import Store
from tests.server.live import events, wait_for
from tests.server.test_cli import process, run

# Version 1, written out so that a change to the tables cannot pass unseen.
VERSION_1 = """
    PRAGMA application_id = 0x6772616d;
    PRAGMA user_version = 1;
    CREATE TABLE items (number INTEGER PRIMARY KEY, parent, digest, id, issued, json);
    CREATE TABLE responses (number INTEGER PRIMARY KEY, id, input_end, output_end, json);
    INSERT INTO items VALUES (1, 0, x'00', 'item_1', 1, 'question'), (2, 1, x'01', 'msg_1', 1, 'a');
    INSERT INTO responses VALUES (1, 'resp_1', 1, 2, CAST('{}' AS BLOB));
"""


def write(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def test_conversations_stay_whole_as_they_branch_and_are_deleted():
    async def play(store, chance):
        kept = {}  # what a store with no sharing would hold
        for turn in range(150):
            if kept and chance.random() < 0.4:
                id = chance.choice(list(kept))
                assert await store.delete(id)
                del kept[id]
                assert await store.response(id) is None
                continue
            earlier = chance.choice([[], *kept.values()])
            history = [(chance.choice([id, id, ""]), text) for id, text in earlier]
            asked = [*history, (chance.choice(["", "mine"]), chance.choice("ab"))]
            answer = [(f"msg_{turn}", chance.choice("ab"))] * chance.randrange(2)
            id = f"resp_{turn}"
            assert await store.save(id, b"{}", asked, answer)
            kept[id] = await store.conversation(id, with_output=True)
            assert [text for _, text in kept[id]] == [text for _, text in asked + answer]
        for id, items in kept.items():
            assert await store.conversation(id, with_output=True) == items
            assert len(dict(items)) == len(items)
            await store.delete(id)
        assert store._value("SELECT count(*) FROM items") == 0

    with closing(Store()) as store:
        asyncio.run(play(store, random.Random(1)))


def test_the_oldest_go_first_and_turns_share_their_history(monkeypatch):
    async def play(store):
        history = []
        for turn in range(40):  # 1.6 MB, were each turn to hold its own history
            history.append(("", f"{turn:2000}"))
            assert await store.save(f"turn_{turn}", b"{}", history, [])
        assert await store.response("turn_0")
        for number in range(50):
            assert await store.save(f"resp_{number}", b" " * 20_000, [("", str(number))], [])
        assert not await store.save("huge", b" " * 400_000, [("", "a")], [])
        assert not await store.response("turn_39")
        return [number for number in range(50) if await store.response(f"resp_{number}")]

    monkeypatch.setattr(limits, "STORE_MEMORY_BYTES", 300_000)
    with closing(Store()) as store:
        left = asyncio.run(play(store))
    assert 10 <= len(left) < 15 and left == list(range(50 - len(left), 50))


def test_a_file_of_version_1_is_read(tmp_path):
    write(tmp_path / "store", VERSION_1)
    with closing(Store(tmp_path / "store")) as store:
        assert asyncio.run(store.response("resp_1")) == b"{}"
        items = asyncio.run(store.conversation("resp_1", with_output=True))
    assert items == [("item_1", "question"), ("msg_1", "a")]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (VERSION_1 + "PRAGMA user_version = 2", "version 2"),
        ("CREATE TABLE accounts (name)", "another program's"),
        (None, "not a database"),
    ],
)
def test_a_file_of_another_kind_is_refused_and_left_alone(tmp_path, script, cause):
    path = tmp_path / "store"
    if script:
        write(path, script)
    else:
        path.write_text("My notes.\n" * 99)
    before = path.read_bytes()
    with pytest.raises(LoadError, match=cause):
        Store(path)
    assert path.read_bytes() == before


def test_a_bad_path_is_reported_before_the_model_loads():
    result = run("serve", "--port", "0", "--store", "/no/such/store", "--model", "/no/such.gguf")
    [line] = result.stderr.splitlines()
    assert "cannot store responses in /no/such/store" in line


def test_a_kill_loses_no_response_that_was_acknowledged(tmp_path, own_server):
    path, acknowledged = tmp_path / "store", []

    def converse(http, stream):
        body = {"input": "Hi", "max_output_tokens": 1, "stream": stream}
        with suppress(httpx2.TransportError):
            for _ in range(99):
                reply = http.post("/v1/responses", json=body)
                acknowledged.append(events(reply)[-1]["response"] if stream else reply.json())
                body["previous_response_id"] = acknowledged[-1]["id"]

    with process("--store", path) as (child, http), ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(converse, http, stream) for stream in (False, True)]
        wait_for(lambda: len(acknowledged) >= 8)
        child.kill()
    for client in clients:
        client.result()
    assert path.with_name("store-wal").stat().st_size  # nothing was tidied up
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}

    server = own_server(store=path)
    for response in acknowledged:
        assert server.http.get(f"/v1/responses/{response['id']}").json() == response
    assert server.respond(previous_response_id=acknowledged[-1]["id"]).is_success
    assert server.last_prompt().count("user\nHi") >= 2
