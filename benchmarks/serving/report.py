"""Markdown tables, as docs/performance.md has them."""

from collections.abc import Iterator
from statistics import mean, median

from benchmarks.serving import measure
from benchmarks.serving.client import Body
from benchmarks.serving.lineup import OURS, REPRODUCIBLE
from benchmarks.serving.measure import Comparison, Side
from benchmarks.serving.rows import Limit, Run


def _table(rows: list[dict[str, str]]) -> str:
    """A column that is empty in every row is left out."""
    header = [key for key in rows[0] if any(row[key] for row in rows)]
    cells = (header, ["---"] * len(header), *([row[key] for key in header] for row in rows))
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def tables(run: Run) -> Iterator[str]:
    """Those that the run has figures for, in the order of docs/performance.md."""
    if run.comparisons:
        yield speed(run.comparisons)
        yield tokens(run.comparisons)
    if run.limits:
        yield limits(run.limits)
    if run.scored:
        yield accuracy(run.scored)
    if run.reproducible:
        yield flag_cost(REPRODUCIBLE, run.reproducible)
    if run.own_costs:
        yield _table([{"gramserve's own cost": k, "": v} for k, v in run.own_costs.items()])


def speed(comparisons: list[Comparison]) -> str:
    return _table(list(map(_speed, comparisons)))


def _speed(comparison: Comparison) -> dict[str, str]:
    def seconds(name: str) -> str:
        return f"{median(comparison.sides[name].seconds):.2f} s"

    row = {"Workload": comparison.name, "gramserve": seconds(OURS)}
    if comparison.peers:
        faster, *slower = comparison.peers
        speedups = comparison.speedups
        row |= {
            "Peer": f"{seconds(faster)} ({faster})",
            "Speed-up": f"**{median(speedups):.2f}×**",
            "Rounds": f"{min(speedups):.2f} to {max(speedups):.2f}" if len(speedups) > 1 else "",
            "Slower peer": ", ".join(map(seconds, slower)),
        }
    overhead = comparison.overhead
    return row | {"Outside `llama_decode`": "" if overhead is None else f"{overhead:.1%}"}


def tokens(comparisons: list[Comparison]) -> str:
    def counts(side: Side) -> str:
        prompt = mean(reply.prompt_tokens for reply in side.replies)
        cached = mean(reply.cached_tokens for reply in side.replies)
        completion = mean(reply.completion_tokens for reply in side.replies)
        return f"{prompt:.0f} / {cached:.0f} / {completion:.0f}"

    return _table(
        [
            {"Mean tokens: prompt / cached / reply": each.name}
            | {server: counts(side) for server, side in _shown(each).items()}
            for each in comparisons
        ]
    )


def limits(found: list[Limit]) -> str:
    return _table(
        [
            {
                "Mean time of a request": name,
                "gramserve": f"{ours:.2f} s",
                "In one batch": f"{one_batch:.2f} s",
                "Distance": f"**{ours / one_batch:.2f}×**",
            }
            for name, ours, one_batch in found
        ]
    )


def flag_cost(flag: str, comparisons: list[Comparison]) -> str:
    """In these comparisons, the peer is gramserve without the flag."""

    def row(comparison: Comparison) -> dict[str, str]:
        costs = [1 / speedup - 1 for speedup in comparison.speedups]
        return {
            "Workload": comparison.name,
            f"With `{flag}`": f"{median(comparison.ours.seconds):.2f} s",
            "Without": f"{median(comparison.peer.seconds):.2f} s",
            "Cost": f"**{median(costs):+.1%}**",
            "Rounds": f"{min(costs):+.0%} to {max(costs):+.0%}" if len(costs) > 1 else "",
        }

    return _table(list(map(row, comparisons)))


def accuracy(scored: list[tuple[list[Body], Comparison]]) -> str:
    bodies = [body for each, _ in scored for body in each]
    shown = [_shown(comparison) for _, comparison in scored]
    rows = []
    for server in shown[0]:
        replies = [reply for sides in shown for reply in sides[server].replies]
        shares = measure.accuracy(bodies, replies)
        row = {"Fields right": server, "All": f"**{mean(shares.values()):.1%}**"}
        rows.append(row | {key: f"{share:.0%}" for key, share in shares.items()})
    return _table(rows)


def _shown(comparison: Comparison) -> dict[str, Side]:
    return {"gramserve": comparison.ours} | ({"Peer": comparison.peer} if comparison.peers else {})
