"""What can be checked of docker/ with no Docker engine. Needs Linux, Compose, curl and objdump."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.deployment.installed import MODEL, ROOT, ask, free_port, run, serving

LLAMA = ROOT / "build/portable"  # make puts the portable wheel there


def instructions(name, image="cpu"):
    """The arguments of each instruction of this name in an image's Dockerfile."""
    text = (ROOT / f"docker/{image}.Dockerfile").read_text()
    return re.findall(rf"^{name} (.*)", re.sub(r"\s*\\\n\s*", " ", text), re.MULTILINE)


def health_command():
    return instructions("HEALTHCHECK")[0].partition(" CMD ")[2]


def compose_service(*files):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    options = [f"--file=docker/{file}" for file in files]
    config = run(*compose, *options, "config", "--format=json", cwd=ROOT)
    return json.loads(config)["services"]["gramserve"]


@pytest.fixture(scope="module")
def image():
    """A stand-in for the CPU image's root, installed from only the files that it copies."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        for *sources, target in map(str.split, instructions("COPY")):
            if not sources[0].startswith("--from"):
                folder = root / "src" / (target if target.endswith("/") else "")
                folder.mkdir(parents=True, exist_ok=True)
                run("cp", "-r", *sources, folder, cwd=ROOT)
        run("sh", "docker/install.sh", LLAMA, root / "opt/gramserve", cwd=root / "src")
        shutil.rmtree(root / "src")
        run("chmod", "-R", "a-w", root / "opt")
        yield root


def test_compose_has_a_model_volume_and_the_images_health_check():
    service = compose_service("compose.yaml")
    assert Path(service["build"]["context"]) == ROOT
    assert [volume["target"] for volume in service["volumes"]] == instructions("VOLUME")
    assert service["healthcheck"]["test"][1].replace("$$", "$") == health_command()
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]


def test_the_cuda_override_asks_for_gpus():
    service = compose_service("compose.yaml", "compose.cuda.yaml")
    assert service["build"]["dockerfile"] == "docker/cuda.Dockerfile"
    [device] = service["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


@pytest.mark.parametrize("name", ["COPY", "ENV", "USER", "HEALTHCHECK", "ENTRYPOINT", "CMD"])
def test_the_images_run_alike(name):
    assert instructions(name, "cuda") == instructions(name, "cpu") != []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the baseline is x86-64's")
def test_llama_cpp_keeps_to_the_baseline(image):
    """Disassemble it, and assemble each instruction again for a processor with only x86-64-v3."""
    baseline = "generic64+sse4.2+popcnt+cx16+avx2+fma+f16c+bmi+bmi2+lzcnt+movbe+xsave"
    libraries = list(image.glob("opt/**/llama_cpp/lib/*.so"))
    assert {"libggml-cpu.so", "libmtmd.so"} <= {library.name for library in libraries}
    found = set()
    for library in libraries:
        listing = run("objdump", "-d", "--no-addresses", "--no-show-raw-insn", library)
        found |= set(re.findall(r"^\t([^<#\n]+?)\s*(?:#.*)?$", listing, re.MULTILINE))
    # objdump's spelling of padding does not assemble, and endbr64 is a no-op on older processors.
    source = "".join(f"{line}\n" for line in found if not re.search("nop|endbr64", line))
    assert "%ymm" in source
    run("as", f"-march={baseline}", "-o", image / "baseline.o", input=source)


def test_it_serves_as_a_user_who_can_write_only_to_the_volume(image):
    user = int(instructions("USER")[0]) if os.getuid() == 0 else None
    volume = image / "data"
    volume.mkdir()
    volume.chmod(0o777)
    port = free_port()
    settings = dict(pair.split("=") for pair in shlex.split(instructions("ENV")[0]))
    environment = os.environ | {
        name: os.path.expandvars(f"{image}{value}") if value.startswith("/") else value
        for name, value in settings.items()
    }
    environment |= {"HOME": str(image / "opt"), "GRAMSERVE_MODEL": MODEL}
    environment |= {"GRAMSERVE_HOST": "127.0.0.1", "GRAMSERVE_PORT": str(port)}
    command = json.loads(instructions("ENTRYPOINT")[0]) + json.loads(instructions("CMD")[0])

    def is_healthy():
        return subprocess.run(health_command(), shell=True, env=environment).returncode == 0

    assert not is_healthy()
    with serving(command, port, env=environment, user=user, group=user, cwd=image) as http:
        assert is_healthy()
        ask(http)
    assert list(volume.glob("huggingface/gramserve/**/*.gguf"))
    assert list(volume.glob("numba/**/kernels.walk-*"))
