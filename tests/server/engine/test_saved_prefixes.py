"""Prefixes that leave the KV pool come back from memory, and from files after a restart."""

import os
import random
import stat
import threading
import zlib
from functools import partial
from unittest.mock import Mock

import pytest

from gramserve.engine import PrefixFiles, prefix_files, saved_prefixes
from gramserve.engine.running import CHECKPOINT_MARGIN
from tests.server.engine.harness import read, wait_until

MEMORIES = ["full", "recurrent", 8]
MIB = 2**20
IDENTITY = bytes(32)
AGENTS = [letter * 300 + "." for letter in "PQW"]


def digest(prompt, reply):
    """Depends on every byte of the prompt."""
    return f"{zlib.crc32(prompt.encode()):x}".translate(str.maketrans("abcdef", "xyzjkq"))


def fresh(result):
    return result.usage.prompt_tokens - result.usage.cached_tokens


@pytest.fixture
def restart(start, tmp_path):
    def restart(identity=IDENTITY, most_bytes=MIB, **settings):
        return start(digest, files=PrefixFiles(tmp_path, identity, most_bytes), **settings)

    return restart


@pytest.fixture
def written(restart, tmp_path):
    """The file of the first agent's prompt."""
    rig = restart()
    rig.run(prompt=AGENTS[0])
    rig.engine.close()
    [path] = tmp_path.glob("*/*")
    return path


@pytest.mark.parametrize("memory", MEMORIES)
def test_agents_that_take_turns_evaluate_their_prompts_once(start, memory):
    rig = start(digest, memory=memory, size=768, cache_bytes=MIB)
    for turn in range(3):
        for agent in AGENTS:
            prompt = agent + "HM" * 10 * turn + "!"  # each turn edits the end of the last
            result = rig.run(prompt=prompt)
            assert result.text == digest(prompt, "")
            assert fresh(result) <= (21 + CHECKPOINT_MARGIN if turn else 302)
    stats = rig.engine.stats()
    assert stats.ram_tokens >= 3 * 290
    assert stats.ram_prefixes == 3 or memory != "full"  # each turn replaces the last


def test_a_short_turn_is_saved_too(start):
    rig = start(digest, size=400, cache_bytes=MIB)
    turns = [rig.run(prompt=agent + "H" * 8 * turn) for turn in range(3) for agent in AGENTS]
    assert [fresh(result) for result in turns[3:]] == [8] * 6


def test_memory_is_bounded_and_the_least_recently_used_goes_first(start):
    rig = start(digest, size=400, cache_bytes=3500)  # two states
    first, second, third, fourth = (letter * 300 + "." for letter in "PQWZ")
    results = [
        rig.run(prompt=each) for each in (first, second, first, third, fourth, first, second)
    ]
    assert [fresh(result) for result in results] == [301, 301, 1, 301, 301, 301, 301]
    assert 0 < rig.engine.stats().ram_bytes <= 3500


@pytest.mark.parametrize("cache_bytes", [0, 100])
def test_a_state_larger_than_the_memory_is_not_kept(start, cache_bytes):
    rig = start(digest, size=400, cache_bytes=cache_bytes)
    assert [fresh(rig.run(prompt=each)) for each in AGENTS * 2] == [301] * 6


def test_prompts_that_differ_little_are_not_copied(start):
    rig = start(digest, parallel=1, slots=3, cache_bytes=MIB)
    for letter in "ABCDEFG":
        rig.run(prompt=AGENTS[0] + letter * 20)
    stats = rig.engine.stats()
    assert stats.evictions > 0 == stats.ram_prefixes


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_preempted_reply_goes_on_where_it_was(start, memory):
    rig = start(lambda *_: {"x": 1}, memory=memory, size=640, cache_bytes=MIB)
    rig.model.pause()
    streams = [rig.submit(prompt=prompt, max_tokens=40) for prompt in AGENTS[:2]]
    rig.model.resume()
    assert [read(stream)[0].text for stream in streams] == ["x" * 40] * 2
    assert rig.engine.stats().preemptions
    assert rig.model.evaluated < 2 * 341 + 30


@pytest.mark.parametrize("memory", MEMORIES)
def test_saved_states_never_change_a_reply(start, restart, monkeypatch, memory):
    for name in ("MIN_GAIN", "MIN_OWN", "MIN_FILE_GAIN"):
        monkeypatch.setattr(saved_prefixes, name, 2)
    rng = random.Random(0)
    prompts = ["".join(rng.choices(["P" * 14, "Q" * 9, "W"], k=5)) + "." for _ in range(12)]
    stats = []
    for begin in (partial(start, digest), restart, restart):  # memory alone, then with files
        rig = begin(memory=memory, size=96, slots=5, max_batch=16, cache_bytes=2000)
        jobs = [(each, rig.submit(prompt=each, n=2)) for each in rng.choices(prompts, k=25)]
        for prompt, stream in jobs:
            assert [result.text for result in read(stream)] == [digest(prompt, "")] * 2
        rig.engine.close()
        stats.append(rig.engine.stats())
    assert min(stats[0].ram_tokens, stats[-1].disk_tokens) > 0


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_prompt_is_in_a_file_before_its_reply_ends(restart, tmp_path, memory):
    killed = restart(memory=memory, step_seconds=0.01)
    killed.model.script = lambda *_: {"x": 1}
    stream = killed.submit(prompt=AGENTS[0])
    wait_until(lambda: killed.engine.stats().disk_prefixes)
    rig = restart(memory=memory)
    results = read(rig.submit(prompt=AGENTS[0], n=2))
    assert not stream.ended
    assert [result.text for result in results] == [digest(AGENTS[0], "")] * 2
    assert max(map(fresh, results)) <= CHECKPOINT_MARGIN


def test_files_are_private(written):
    assert [stat.S_IMODE(path.stat().st_mode) for path in (written, written.parent)] == [
        0o600,
        0o700,
    ]


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    "damage",
    [
        *map(flipped, [0, 16, 20, 52, 53, 57, 64, 100, -9, -1]),  # each field in turn
        *(lambda data: b"", lambda data: data[:-1], lambda data: data + b"\0"),
    ],
)
def test_a_damaged_file_never_reaches_the_model_and_is_replaced(restart, written, damage):
    good = written.read_bytes()
    written.write_bytes(damage(good))
    rig = restart()
    rig.model.restore = None
    assert fresh(rig.run(prompt=AGENTS[0])) == 301
    rig.engine.close()
    assert written.read_bytes() == good


@pytest.mark.parametrize("error", [MemoryError(), OSError(24, "Too many open files")])
def test_a_file_that_cannot_be_read_just_now_is_kept(written, tmp_path, monkeypatch, error):
    files = PrefixFiles(tmp_path, IDENTITY, MIB)
    monkeypatch.setattr(prefix_files, "_checksum", Mock(side_effect=error))
    assert files.read(files.listed[0]).result() is None
    files.stop_thread()
    assert written.exists() and not files.listed


def test_a_file_over_the_bound_takes_no_other_with_it(written, tmp_path):
    larger = written.with_name("other.prefix")
    larger.write_bytes(bytes(MIB + 1))
    os.utime(written, (0, 0))
    PrefixFiles(tmp_path, IDENTITY, MIB).stop_thread()
    assert list(written.parent.iterdir()) == [written]


def test_another_models_file_is_left_alone(restart, written):
    assert fresh(restart(identity=b"\1" * 32).run(prompt=AGENTS[0])) == 301
    assert written.exists()
    assert fresh(restart(identity=bytes(31) + b"\1").run(prompt=AGENTS[0])) == 301  # same name


def test_the_folder_is_bounded_and_the_least_recently_used_goes_first(restart, written):
    most = 5 * written.stat().st_size // 2
    for prompt, expected in zip([*AGENTS[1::-1], *AGENTS[::-1]], [301, 1, 301, 301], strict=False):
        rig = restart(most_bytes=most)
        assert fresh(rig.run(prompt=prompt)) == expected
        rig.engine.close()
        assert sum(path.stat().st_size for path in written.parent.iterdir()) <= most


def test_a_conversation_has_one_file_which_closing_brings_up_to_date(restart, written):
    rig = restart(size=8192)
    longer = AGENTS[0] + "Z" * 3000
    rig.run(prompt=longer)
    wait_until(lambda: not written.exists())
    rig.run(prompt=longer + "J" * 300)  # too little to write it all again
    rig.engine.close()
    assert len(list(written.parent.iterdir())) == 1
    assert fresh(restart(size=8192).run(prompt=longer + "J" * 300)) == 1


def test_a_failing_disk_costs_no_reply(restart, written, caplog):
    rig = restart()
    written.unlink()
    written.parent.rmdir()
    written.parent.touch()
    assert rig.run(prompt=AGENTS[0]).text == digest(AGENTS[0], "")
    rig.engine.close()
    assert "Cannot save a prompt" in caplog.text


def test_a_slow_read_holds_up_no_other_request(restart, written, monkeypatch):
    go_on, checksum = threading.Event(), prefix_files._checksum
    monkeypatch.setattr(prefix_files, "_checksum", lambda *a: go_on.wait(10) and checksum(*a))
    rig = restart()
    abandoned, waiting = rig.submit(prompt=AGENTS[0]), rig.submit(prompt=AGENTS[0])
    assert rig.run(prompt="Hi").text == digest("Hi", "")
    abandoned.cancel()
    go_on.set()
    assert fresh(read(waiting)[0]) == 1
