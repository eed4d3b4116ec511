"""The wheel and the git URL, each installed in a fresh environment outside the checkout."""

import sys
import tomllib
import zipfile

import pytest

from tests.deployment.installed import MODEL, ROOT, ask, free_port, run, serving


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, tmp_path_factory):
    """The environment's bin folder. Nothing is pinned, as in a user's install."""
    source = (
        request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    )
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", source, cwd=folder)
    return folder / "bin"


def test_the_wheel_holds_both_packages_whole_and_the_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    tracked = run("git", "ls-files", "grammars", "server", cwd=ROOT).splitlines()
    assert names >= {name.partition("/")[2] for name in tracked}
    assert names >= {"grammask/py.typed", "gramserve/py.typed", "gramserve/playground/index.html"}
    [metadata] = {name.partition("/")[0] for name in names} - {"grammask", "gramserve"}
    assert f"{metadata}/licenses/LICENSE" in names


def test_version(programs):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(programs / "gramserve", "--version") == f"gramserve {version}\n"


def test_grammask_loads_no_server(programs):
    script = "import sys, grammask; print(*sys.modules)"
    loaded = set(run(programs / "python", "-c", script, cwd=programs).split())
    assert "grammask" in loaded
    assert not loaded & {"llama_cpp", "fastapi", "gramserve"}


def test_it_serves_a_constrained_reply_and_the_page(programs):
    port = free_port()
    command = [programs / "gramserve", "serve", "--model", MODEL, "--port", str(port)]
    with serving(command, port, cwd=programs) as http:
        ask(http)
        assert http.get("/").raise_for_status().headers["content-type"].startswith("text/html")
