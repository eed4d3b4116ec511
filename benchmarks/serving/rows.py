"""The benchmark's rows. Each starts its own servers, so none depends on those before it."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from benchmarks.serving import limit, measure, own_costs, workloads
from benchmarks.serving.client import Body, Client
from benchmarks.serving.lineup import OURS, REPRODUCIBLE, Lineup
from benchmarks.serving.measure import Comparison
from benchmarks.serving.workloads import ORDERS, ROUNDS, Size, Workload


class Limit(NamedTuple):
    name: str
    ours: float  # seconds for one request
    one_batch: float


@dataclass
class Run:
    """The options that all rows share, and what the rows have found."""

    size: Size = field(default_factory=Size)
    random_weights: bool = False
    comparisons: list[Comparison] = field(default_factory=list)
    scored: list[tuple[list[Body], Comparison]] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    reproducible: list[Comparison] = field(default_factory=list)
    own_costs: dict[str, str] = field(default_factory=dict)


def _throughput(name: str, workload: Workload, run: Run, lineup: Lineup) -> Comparison:
    with lineup.together() as servers:
        run.comparisons.append(measure.throughput(servers, name, workload, run.size))
    return run.comparisons[-1]


def _extraction(
    name: str, orders: slice, run: Run, lineup: Lineup, clients: int = 1, scored: bool = False
) -> None:
    workload = workloads.extraction(ORDERS[orders], clients, bounded=run.random_weights)
    comparison = _throughput(name, workload, run, lineup)
    if scored and not run.random_weights:
        bodies = [body for each in workload.rounds(run.size) for body in each]
        run.scored.append((bodies, comparison))
    if clients == 1:
        least = limit.seconds(lineup.model, lineup.threads, comparison.ours.replies)
        run.limits.append(Limit(name, mean(comparison.ours.seconds), least))


def _tools(run: Run, lineup: Lineup) -> None:
    # These need the tests' packages, which `make bench-gpu` does without.
    from benchmarks.tools.questions import read_questions
    from tests.shared import SHARED

    corpus = SHARED / "corpus/bfcl.jsonl.xz"
    if not corpus.exists():
        print(f"Skipped tools: {corpus} is absent; set GRAMSERVE_SHARED.", file=sys.stderr)
        return
    warm_up, *bodies = (each.body for each in read_questions(corpus, thinking=False)[:33])
    workload = Workload(bodies, warm_up)
    _throughput("Tool calls, Granite 4.0 350M", workload, run, replace(lineup, tuned=False))


def _agents(run: Run, lineup: Lineup) -> None:
    context, tokens = workloads.agent_sizes(run.size.of(lineup.context))
    with replace(lineup, context=context).together() as servers:
        run.comparisons += measure.agents(servers, tokens)


def _second_turn(run: Run, lineup: Lineup) -> None:
    with lineup.together() as servers:
        run.comparisons.append(measure.second_turn(servers, run.size))


def _long_prompt(run: Run, lineup: Lineup) -> None:
    """The same prompt again and again, so each time on a new server."""
    alone: list[float] = []
    beside: list[own_costs.Shared] = []
    for is_alone in [True, False, False, True, True, False, False, True][: 2 * run.size.rounds]:
        with lineup.alone() as server:
            ours = Client(server.url)
            ledger = workloads.ledger("Answer questions.")
            brief = ours.cut(ledger, run.size.of(workloads.LONG_PROMPT_TOKENS))
            body = workloads.about(brief, "Which orders are late?", tokens=1)
            ours.chat(workloads.PROSE_WARM_UP)
            if is_alone:
                alone.append(ours.chat(body).first_text_seconds)
            else:
                beside.append(own_costs.beside_a_stream(ours, body))
    shared = [each.reply.first_text_seconds for each in beside]
    ratios = [each / least for each, least in zip(shared, alone, strict=True)]
    run.own_costs |= {
        f"A {beside[0].reply.prompt_tokens:,}-token prompt, alone": f"{median(alone):.2f} s",
        "The same beside one stream": f"{median(shared):.2f} s, **{median(ratios):.2f}×**"
        f" ({min(ratios):.2f} to {max(ratios):.2f})",
        "That stream's longest pause": f"{max(each.longest_pause for each in beside):.2f} s",
    }


def _reproducible(run: Run, lineup: Lineup) -> None:
    with lineup.with_and_without(REPRODUCIBLE).together() as servers:
        tokens = run.size.of(workloads.BRIEF_TOKENS)
        ledgers = (workloads.ledger(f"{number}. Answer questions.") for number in range(ROUNDS))
        kinds = {
            "Extract 7 fields, 1 client": workloads.extraction(ORDERS[:16], 1, run.random_weights),
            "Prose, 1 client": workloads.PROSE,
            "Prose, 4 clients": workloads.PROSE_TOGETHER,
            f"Prose after a new {tokens:,}-token prompt": workloads.briefed(
                [servers[OURS].cut(ledger, tokens) for ledger in ledgers]
            ),
        }
        for name, workload in kinds.items():
            run.reproducible.append(measure.throughput(servers, name, workload, run.size))


def _overhead(run: Run, lineup: Lineup) -> None:
    with lineup.alone() as server:
        by_length = own_costs.cost_by_length(Client(server.url), run.size.of(500))
        peak = server.stop() / 1e6
    for length, seconds in by_length.items():
        run.own_costs[f"Time for each token of a {length}-token reply"] = f"{1e3 * seconds:.2f} ms"
    model = lineup.model.stat().st_size / 1e6
    run.own_costs[f"Peak memory beyond the model's {model:.0f} MB"] = f"{peak - model:.0f} MB"


class Row(NamedTuple):
    measure: Callable[[Run, Lineup], object]
    model: str | Path | None = None  # in place of --model; a Path is a file in --models
    draft: str | None = None


_LARGE, _SMALL = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("1.7B", "135M"))
_WITH_DRAFT = "SmolLM2-1.7B with a draft model"

USUAL = {
    "extraction": Row(partial(_extraction, "Extract 7 fields, 1 client", slice(32), scored=True)),
    "extraction-4": Row(
        partial(_extraction, "Extract 7 fields, 4 clients", slice(32, 64), clients=4, scored=True)
    ),
    "classification": Row(
        partial(_throughput, "Classify into 4 fields, 1 client", workloads.CLASSIFICATION)
    ),
    "prose": Row(partial(_throughput, "Prose, 1 client", workloads.PROSE)),
    "copying": Row(partial(_throughput, "Copy a file with one edit", workloads.COPYING)),
    "agents": Row(_agents),
    "long-prompt": Row(_long_prompt),
}
ON_REQUEST = {
    "prose-4": Row(partial(_throughput, "Prose, 4 clients", workloads.PROSE_TOGETHER)),
    "overhead": Row(_overhead),
    "reproducible": Row(_reproducible),
    "second-turn": Row(_second_turn),
    "tools": Row(_tools, Path("granite-4.0-350m-Q8_0.gguf")),
    "smollm3": Row(
        partial(_extraction, "Extract 7 fields, SmolLM3-3B", slice(8)),
        Path("SmolLM3-3B-Q4_K_M.gguf"),
    ),
    "draft-extraction": Row(
        partial(_extraction, f"Extract 7 fields, {_WITH_DRAFT}", slice(8)), _LARGE, _SMALL
    ),
    "draft-prose": Row(
        partial(_throughput, f"Prose, {_WITH_DRAFT}", workloads.PROSE), _LARGE, _SMALL
    ),
}
ROWS = USUAL | ON_REQUEST
FOR_RANDOM_WEIGHTS = [name for name in USUAL if name != "copying"]  # they copy nothing
