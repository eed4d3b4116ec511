"""What is decided with no model loaded."""

import pytest
from typer.testing import CliRunner

from gramserve import cli
from gramserve.errors import LoadError
from gramserve.protocols.errors import RequestError
from gramserve.router.lineup import choose, line_up
from gramserve.settings import Settings


def lined_up(folder, *names, **settings):
    return line_up(Settings(model=[str(folder / name) for name in names], **settings))


@pytest.mark.parametrize(
    ("flags", "variable", "expected"),
    [
        (["-m", "a/b", "--model", "c/d:Q8_0"], "e/f", ["a/b", "c/d:Q8_0"]),
        ([], "a/b,c/d", ["a/b", "c/d"]),
        ([], " a/b, my model.gguf,\r", ["a/b", "my model.gguf"]),
        ([], "a/b\r\nc/d\r\n", ["a/b", "c/d"]),
        ([], "a/b,", ["a/b"]),
        ([], "small, fast.gguf", ["small, fast.gguf"]),
        (["-m", "small, fast.gguf", "-m", "a/b"], "", ["small, fast.gguf", "a/b"]),
    ],
)
def test_how_several_are_written(flags, variable, expected, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(cli, "_serve", seen.append)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small, fast.gguf").touch()
    CliRunner().invoke(cli.app, ["serve", *flags], env={"GRAMSERVE_MODEL": variable})
    assert seen[0].models == expected
    assert len(expected) > 1 or seen[0].model == expected[0]


@pytest.mark.parametrize(
    ("name", "kind", "has_images", "expected"),
    [
        ("second", "text", False, "second"),
        ("tuned", "text", False, "first"),
        ("gpt-5", "text", False, "first"),
        ("", "embedding", False, "vectors"),
        ("rerank-v3", "reranking", False, "scores"),
        ("gpt-5", "text", True, "seer"),
        ("second", "text", True, "second"),  # which will say that it cannot see
        ("", None, False, "first"),
        ("scores", None, False, "scores"),
    ],
)
def test_who_gets_a_request(folder, name, kind, has_images, expected):
    names = ("vectors", "first", "second", "seer", "scores")
    entries = lined_up(folder, *names, lora={"tuned": folder / "first"})
    assert choose(entries, name, kind, has_images).name == expected


def test_a_listed_name_is_never_answered_by_another_model(folder):
    with pytest.raises(RequestError, match="vectors is an embedding model"):
        choose(lined_up(folder, "first", "vectors"), "vectors", "text", has_images=False)


def test_one_models_flags_go_to_the_first_that_generates(folder):
    own = {"tool_dialect": "hermes", "draft_model": str(folder / "third"), "chat_template": folder}
    entries = lined_up(folder, "vectors", "first", "second", parallel=3, context=512, **own)
    for flag, value in own.items():
        assert [getattr(entry.settings, flag) for entry in entries] == [None, value, None]
    assert [entry.settings.parallel for entry in entries] == [None, 3, 3]
    assert [entry.settings.context for entry in entries] == [512] * 3
    assert entries[1].weight_bytes == 2 * entries[2].weight_bytes


def test_a_projector_is_found_or_named_and_counts_as_weights(folder):
    model, projector = folder / "seer", folder / "mmproj-seer.gguf"
    for names, mmproj, expected in [
        (["first", "seer"], None, [False, True]),
        (["vectors", "first", "second"], projector, [False, True, False]),
        (["seer", "first"], "none", [False, False]),
    ]:
        entries = lined_up(folder, *names, mmproj=mmproj)
        assert [entry.takes_images for entry in entries] == expected
    seer, _ = lined_up(folder, "seer", "first")
    assert seer.weight_bytes == model.stat().st_size + projector.stat().st_size


def test_mistakes_stop_the_start(folder, tmp_path):
    (tmp_path / "first").symlink_to(folder / "second")
    for names, settings, words in [
        (["first", "absent.gguf"], {}, "absent.gguf"),
        (["first", tmp_path / "first"], {}, "2 models would be named first"),
        (["first", "second"], {"lora": {"second": folder / "first"}}, "be named second"),
        (["first", "second"], {"mmproj": folder / "absent.gguf"}, "--mmproj"),
        (["vectors", "scores"], {"tool_dialect": "hermes"}, "--tool-dialect needs"),
    ]:
        with pytest.raises(LoadError, match=words):
            lined_up(folder, *names, **settings)
