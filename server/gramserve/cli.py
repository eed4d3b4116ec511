"""The `gramserve` command."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from pydantic import ValidationError

from gramserve.check.command import check
from gramserve.settings import Settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gramserve {version('gramserve')}")
        raise typer.Exit


@app.callback()
def main(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible server for GGUF models whose replies obey their constraints."""


def _flag(name: str) -> Any:
    """`Settings` has each flag's meaning, default and variable."""
    field = Settings.model_fields[name]
    shown = str(field.default) if field.default else False
    return typer.Option(help=field.description, show_default=shown)


@app.command()
def serve(
    model: Annotated[str | None, _flag("model")] = None,
    host: Annotated[str | None, _flag("host")] = None,
    port: Annotated[int | None, _flag("port")] = None,
    threads: Annotated[int | None, _flag("threads")] = None,
    context: Annotated[int | None, _flag("context")] = None,
    parallel: Annotated[int | None, _flag("parallel")] = None,
    gpu_layers: Annotated[int | None, _flag("gpu_layers")] = None,
    chat_template: Annotated[Path | None, _flag("chat_template")] = None,
    tool_dialect: Annotated[str | None, _flag("tool_dialect")] = None,
    api_key: Annotated[str | None, _flag("api_key")] = None,
    allow_origin: Annotated[list[str] | None, _flag("allow_origin")] = None,
    max_queue: Annotated[int | None, _flag("max_queue")] = None,
    drain_seconds: Annotated[float | None, _flag("drain_seconds")] = None,
) -> None:
    """Serve a model. Each flag also has a variable: --gpu-layers is GRAMSERVE_GPU_LAYERS."""
    settings = _settings({name: value for name, value in locals().items() if value is not None})
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gramserve").setLevel(logging.INFO)

    # Imported here, so that --help and other commands do not wait for llama.cpp and FastAPI.
    from gramserve import serve, startup

    try:
        serve.serve(settings)
    except (startup.StartupError, serve.EngineDied) as error:
        _fail(str(error), status=1)


app.command()(check)


def _settings(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in flags else f"GRAMSERVE_{name.upper()}"
        _fail(f"{source}: {problem['msg']}", status=2)


def _fail(message: str, status: int) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(status)
