"""The `gramserve` command."""

import inspect
import json
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar

import typer
from pydantic import ValidationError

from gramserve import process
from gramserve.errors import LoadError
from gramserve.settings import ModelSettings, Settings

AnySettings = TypeVar("AnySettings", bound=ModelSettings)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _flag(name: str, *short: str) -> Any:
    """`Settings` has each flag's meaning, default and variable."""
    field = Settings.model_fields[name]
    shown = str(field.default) if field.default else False
    return typer.Option(_spelled(name), *short, help=field.description, show_default=shown)


@app.command()
def serve(
    model: Annotated[list[str] | None, _flag("model", "-m")] = None,
    host: Annotated[str | None, _flag("host")] = None,
    port: Annotated[int | None, _flag("port")] = None,
    threads: Annotated[int | None, _flag("threads")] = None,
    context: Annotated[int | None, _flag("context")] = None,
    parallel: Annotated[int | None, _flag("parallel")] = None,
    gpu_layers: Annotated[int | None, _flag("gpu_layers")] = None,
    kv_type: Annotated[str | None, _flag("kv_type")] = None,
    cache_ram: Annotated[int | None, _flag("cache_ram")] = None,
    cache_dir: Annotated[Path | None, _flag("cache_dir")] = None,
    cache_disk: Annotated[int | None, _flag("cache_disk")] = None,
    draft_model: Annotated[str | None, _flag("draft_model")] = None,
    mmproj: Annotated[Path | None, _flag("mmproj")] = None,
    lora: Annotated[list[str] | None, _flag("lora")] = None,
    reproducible: Annotated[bool | None, _flag("reproducible")] = None,
    chat_template: Annotated[Path | None, _flag("chat_template")] = None,
    tool_dialect: Annotated[str | None, _flag("tool_dialect")] = None,
    api_key: Annotated[str | None, _flag("api_key")] = None,
    allow_origin: Annotated[list[str] | None, _flag("allow_origin")] = None,
    max_queue: Annotated[int | None, _flag("max_queue")] = None,
    store: Annotated[Path | None, _flag("store")] = None,
    idle_seconds: Annotated[float | None, _flag("idle_seconds")] = None,
    drain_seconds: Annotated[float | None, _flag("drain_seconds")] = None,
    log_level: Annotated[str | None, _flag("log_level")] = None,
) -> None:
    """Serve a model, or several if --model is repeated.

    Each flag also has a variable: --gpu-layers is GRAMSERVE_GPU_LAYERS.
    """
    settings = _settings(Settings, locals())
    process.set_up_logging(settings.log_level)
    try:
        with process.on_stop_signals(process.interrupt):
            _serve(settings)
    except LoadError as error:
        _fail(str(error), status=1)


def _serve(settings: Settings) -> None:
    # Imported here, so that --help and other commands do not wait for llama.cpp and FastAPI.
    from gramserve.http.server import Server, listen
    from gramserve.http.store import Store
    from gramserve.router import Router
    from gramserve.runtime import load_model

    with listen(settings) as listener, closing(Store(settings.store)) as store:
        if len(settings.models) > 1:
            server = Server(Router(settings), settings, store)
            process.tune_for_router()
            with process.on_stop_signals(server.stop):
                server.run([listener])
            return
        runtime = load_model(settings)
        process.tune_for(runtime.engine)
        server = Server(runtime, settings, store)
        with process.on_stop_signals(server.stop), closing(runtime):
            server.run([listener])
    if runtime.engine.health() == "dead":
        _fail("the engine has stopped; the log above has the cause", status=1)


def _with_model_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Declare each of `ModelSettings` as a flag of a command, which gets them as `**flags`."""
    *own, _ = inspect.signature(command).parameters.values()
    for name, field in ModelSettings.model_fields.items():
        flag = _flag(name, "-m") if name == "model" else _flag(name)
        typed = list[str] if name == "lora" else field.annotation
        annotation = Annotated[typed, flag]  # type: ignore[valid-type]
        kind = inspect.Parameter.KEYWORD_ONLY
        own.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
    command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return command


@app.command()
@_with_model_flags
def run(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="IN",
            help="JSONL in OpenAI's batch format; or, with --schema and --prompt, rows of data or a"
            " folder of images.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="JSONL, a line for each row.")],
    schema: Annotated[str | None, typer.Option(help="A JSON Schema, or a file with one.")] = None,
    prompt: Annotated[
        str | None, typer.Option(help="What to do with a row, which follows it or fills {column}.")
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, help="For a reply that has no limit of its own.")
    ] = 1024,
    row_format: Annotated[
        Literal["jsonl", "csv", "lines"] | None,
        typer.Option("--format", help="Of the rows.", show_default="by the file's name"),
    ] = None,
    encoding: Annotated[str, typer.Option(help="Of the input, such as cp1252.")] = "UTF-8",
    delimiter: Annotated[
        str | None, typer.Option(help=r"Between a CSV's cells; \t is a tab.")
    ] = None,
    header_line: Annotated[
        int | None, typer.Option(min=1, help="The line that names a CSV's columns.")
    ] = None,
    **flags: Any,
) -> None:
    """Answer each row of a file, with no server. The same command resumes a run that stopped."""
    from gramserve.run import BatchTask, Input, Run, RunError, SchemaTask
    from gramserve.runtime import Runtime

    settings = _settings(ModelSettings, flags)
    if (schema is None) != (prompt is None):
        _fail("give both --schema and --prompt, or neither for OpenAI's batch format", status=2)
    if schema is not None and len(settings.lora) > 1:
        _fail("with --schema, give one --lora, which answers every row", status=2)
    process.set_up_logging("info")
    try:
        with process.on_stop_signals(process.interrupt):
            task = (
                BatchTask()
                if schema is None or prompt is None
                else SchemaTask(_schema_text(schema), prompt, *settings.lora)
            )
            rows = Input(source, row_format or task.format, encoding, delimiter, header_line)
            with Run(rows, output, task, settings, max_tokens) as batch:
                if not batch.is_finished:
                    with closing(Runtime.load(settings)) as runtime:
                        process.tune_for(runtime.engine)
                        with process.on_stop_signals(batch.stop):
                            batch.answer_all(runtime)
    except (RunError, LoadError) as error:
        _fail(str(error), status=2)
    typer.echo("\n".join(batch.report()))
    if batch.failure:
        _fail(batch.failure, status=1)
    if not batch.is_finished:
        raise typer.Exit(128 + signal.SIGINT)
    raise typer.Exit(3 if batch.summary.unanswered else 0)


@app.command()
def check(
    schema: Annotated[str | None, typer.Option(help="A JSON Schema, or a file with one.")] = None,
    regex: Annotated[str | None, typer.Option(help="A regex for the whole text.")] = None,
    grammar: Annotated[str | None, typer.Option(help="A GBNF grammar, or a file with one.")] = None,
    lark: Annotated[str | None, typer.Option(help="A Lark grammar, or a file with one.")] = None,
    chat_template: Annotated[
        Path | None, typer.Option(help="A Jinja file, tokenizer_config.json or GGUF file.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="A text to check against it.")] = None,
    against: Annotated[
        str | None, typer.Option(help="A second regex: show where the two differ.")
    ] = None,
    dot: Annotated[
        bool, typer.Option("--dot", help="Print only the regex's DFA, for Graphviz.")
    ] = False,
    samples: Annotated[int, typer.Option(min=0, max=1000, help="Sample outputs to print.")] = 3,
    seed: Annotated[int, typer.Option(help="For the samples.")] = 0,
) -> None:
    """Say what a constraint allows, or what is learnt from a chat template. Needs no model."""
    from gramserve.check import print_graph, print_report, print_template_report

    if [schema, regex, grammar, lark, chat_template].count(None) != 4:
        raise typer.BadParameter(
            "give exactly one of --schema, --regex, --grammar, --lark and --chat-template"
        )
    if regex is None and (dot or against is not None):
        raise typer.BadParameter("--dot and --against need --regex")
    if dot and (text, against) != (None, None):
        raise typer.BadParameter("--dot prints only the graph, so it takes no --text or --against")
    if chat_template is not None:
        if text is not None:
            raise typer.BadParameter("--text is checked against a constraint, not a template")
        try:
            is_fine = print_template_report(chat_template)
        except LoadError as error:
            _fail(str(error), status=2)
    elif schema is not None:
        is_fine = print_report("schema", _schema_text(schema), text, samples, seed)
    elif grammar is not None:
        source = _text("--grammar", grammar, is_inline="::=" in grammar)
        is_fine = print_report("grammar", source, text, samples, seed)
    elif lark is not None:
        source = _text("--lark", lark, is_inline=":" in lark)
        is_fine = print_report("lark", source, text, samples, seed)
    elif dot:
        is_fine = print_graph(regex or "")
    else:
        is_fine = print_report("regex", regex or "", text, samples, seed, against)
    if not is_fine:
        raise typer.Exit(1)


@app.command()
def pull(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL", help="OWNER/REPO[:QUANT], or a folder.")
    ],
) -> None:
    """Download and convert models, so that they start at once and offline."""
    from gramserve.models import commands

    with _failing_plainly(), process.on_stop_signals(process.interrupt):
        commands.pull(models)


@app.command("list")
def list_models() -> None:
    """Show the models in the cache, by the names that --model and rm take."""
    from gramserve.models import commands

    with _failing_plainly():
        commands.print_list()


@app.command()
def rm(
    models: Annotated[list[str], typer.Argument(metavar="MODEL", help="A name from the list.")],
) -> None:
    """Delete what gramserve downloaded or converted for these models, and nothing else."""
    from gramserve.models import commands

    with _failing_plainly():
        commands.remove(models)


@contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # Typer ends quietly, as `list | head` expects
        raise
    except (LoadError, OSError) as error:
        _fail(str(error), status=1)


def _schema_text(argument: str) -> str:
    is_inline = argument.lstrip().startswith("{") or argument in ("true", "false")
    return _text("--schema", argument, is_inline=is_inline)


def _text(flag: str, argument: str, *, is_inline: bool) -> str:
    """The argument itself, or the file that it names."""
    try:
        data = os.fsencode(argument) if is_inline else Path(argument).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        _fail(f"{flag}: cannot read {argument}: {error.strerror}", status=2)
    except UnicodeError:
        _fail(f"{flag}: the text is not UTF-8", status=2)


def _settings(kind: type[AnySettings], arguments: dict[str, Any]) -> AnySettings:
    flags = {name: value for name, value in arguments.items() if value is not None}
    try:
        return kind(**flags)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        source = _spelled(name) if name in flags else f"GRAMSERVE_{name.upper()}"
        _fail(f"{source}: {problem['msg'].removeprefix('Value error, ')}", status=2)


def _fail(message: str, status: int) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(status)
