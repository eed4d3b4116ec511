import random
import struct

import pytest

from gramserve.models import ModelError, resolve_model
from tests.server.models.checkpoints import refusal, write_gguf
from tests.shared import shared_path

pytestmark = pytest.mark.usefixtures("home")


@pytest.mark.parametrize(
    "spec", ["my modèls/m.gguf", "./my modèls/m.gguf", "~/my modèls/m.gguf", " my modèls/ \n"]
)
def test_a_path_as_people_type_it(spec, tmp_path, monkeypatch):
    [file] = write_gguf(tmp_path / "my modèls" / "m.gguf")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_model(spec) == file


def test_any_part_or_the_folder_of_a_split_model_gives_the_first_part(folder):
    parts = write_gguf(folder / "m.gguf", parts=3)
    assert {resolve_model(str(path)) for path in [*parts, folder]} == {parts[0]}


def test_a_missing_or_short_part_is_named(folder):
    parts = write_gguf(folder / "m.gguf", parts=3)
    parts[2].write_bytes(parts[2].read_bytes()[:-1])
    assert refusal(parts[0]).startswith(f"{parts[2]} is truncated")
    parts[1].unlink()
    assert refusal(parts[0]).startswith(f"{parts[1]} is missing")


def test_a_renamed_part_is_explained(folder):
    first, _ = write_gguf(folder / "m.gguf", parts=2)
    assert "one of 2 parts" in refusal(first.rename(folder / "renamed.gguf"))


def test_every_truncation_is_refused(folder):
    [file] = write_gguf(folder / "m.gguf")
    whole = file.read_bytes()
    for length in range(4, len(whole)):
        file.write_bytes(whole[:length])
        assert "truncated" in refusal(file).removeprefix(str(file))


def test_a_damaged_header_raises_only_model_error(folder):
    [file] = write_gguf(folder / "m.gguf")
    whole, rng, refused = file.read_bytes(), random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole) - 256)] = rng.randrange(256)
        file.write_bytes(damaged)
        try:
            resolve_model(str(file))
        except ModelError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "GGUF version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**62, 2**62), "runs past the end"),
        (b"GGUF" + struct.pack("<IQQ", 3, 9, 9) + bytes(999), "is corrupt"),
    ],
)
def test_a_file_that_is_no_model(content, cause, tmp_path):
    (tmp_path / "m.gguf").write_bytes(content)
    assert cause in refusal(tmp_path / "m.gguf")


def test_a_real_vocabulary_file_is_read_through_and_has_no_weights():
    assert refusal(shared_path("vocab/llama-bpe.gguf")).endswith("holds no weights")


@pytest.mark.parametrize("spec", ["m.gguf", "models/m.gguf", "/no/such", "./a/b", "~nobody0/m"])
def test_a_missing_path_is_not_looked_up_on_the_hub(spec):
    assert refusal(spec).startswith(f"{spec} is not an existing file or folder")


def test_other_names_that_are_no_model(folder):
    folder.mkdir()
    assert "is empty" in refusal("")
    assert "neither GGUF nor safetensors" in refusal(folder)
    (folder / "model.safetensors").touch()
    assert "give its folder" in refusal(folder / "model.safetensors")
    write_gguf(folder / "a.gguf")
    write_gguf(folder / "b.gguf")
    assert refusal(folder).endswith("name one of a.gguf, b.gguf")
