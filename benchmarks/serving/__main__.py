"""Times gramserve beside a peer on the same model, and prints docs/performance.md's tables."""

import argparse
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

import httpx2

from benchmarks.serving import chart, report, rows
from benchmarks.serving.client import Client
from benchmarks.serving.lineup import NONE, SELF, Lineup
from benchmarks.serving.workloads import ROUNDS, Size
from gramserve.errors import LoadError
from gramserve.models import resolve_model


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if not 0 < options.size <= 1:
        parser.error("--size must be above 0, and at most 1")
    if options.chart and options.peer == NONE:
        parser.error("--chart needs a peer")
    names = options.only or (rows.FOR_RANDOM_WEIGHTS if options.random_weights else rows.USUAL)
    try:  # before any timing, so that nothing is downloaded or found missing midway
        lineups = {name: _lineup(name, options) for name in [*names, *options.also]}
    except (LoadError, ValueError) as error:
        parser.error(str(error))

    run = rows.Run(Size(options.rounds, options.size), options.random_weights)
    try:
        for name, lineup in lineups.items():
            started = time.monotonic()
            rows.ROWS[name].measure(run, lineup)
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    finally:  # a row that fails does not cost those before it
        print(*report.tables(run), sep="\n")
    if options.chart:
        chart.draw(run.comparisons, options.chart)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="make bench",
        description=__doc__,
        epilog=f"Usual rows: {', '.join(rows.USUAL)}. Others: {', '.join(rows.ON_REQUEST)}.",
    )
    add = parser.add_argument
    add("--peer", required=True, help=f"the llama-server program, a URL, {SELF} or {NONE}")
    add("--only", nargs="+", choices=rows.ROWS, metavar="ROW", help="in place of the usual rows")
    add("--also", nargs="+", choices=rows.ROWS, metavar="ROW", default=[], help="more rows")
    add("--rounds", type=int, choices=range(1, ROUNDS + 1), default=ROUNDS)
    add("--size", type=float, default=1, help="a share of the requests, and of long prompts")
    add("--flags", type=shlex.split, default=[], help="for gramserve, as --flags='--parallel 4'")
    add("--peer-flags", type=shlex.split, default=[], help="the same for the peer")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    add("--models", type=Path, default=Path("build/models"), help="where `make models` wrote")
    add("--random-weights", action="store_true", help="the model has them; bounds the values")
    add("--threads", type=int, default=2, help="for each server")
    add("--chart", type=Path, help="where to draw one, as SVG or PNG")
    return parser


def _lineup(name: str, options: argparse.Namespace) -> Lineup:
    row = rows.ROWS[name]
    model = row.model or options.model
    if isinstance(model, Path) and not (model := options.models / model).exists():
        raise ValueError(f"the row {name} needs {model}, from `make models`")
    lineup = Lineup(
        resolve_model(str(model)), options.threads, options.peer, options.flags, options.peer_flags
    )
    if lineup.peer_is_url:
        if row.model:
            raise ValueError(f"the row {name} has its own model, so it must start the peer")
        try:
            Client(lineup.peer)
        except httpx2.HTTPError as error:
            raise ValueError(f"no peer answers at {lineup.peer}: {error}") from None
    elif lineup.peer not in (SELF, NONE) and not Path(lineup.peer).is_file():
        raise ValueError(f"there is no program {lineup.peer}")
    return replace(lineup, draft=resolve_model(row.draft)) if row.draft else lineup


if __name__ == "__main__":
    main()
