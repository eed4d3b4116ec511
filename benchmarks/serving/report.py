"""Markdown tables, and a chart."""

from collections.abc import Iterable
from pathlib import Path
from statistics import mean, median

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.serving.measure import Comparison, Side


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join(lines) + "\n"


def speed(comparisons: list[Comparison]) -> str:
    return _table(
        ["Workload", "gramserve", "Peer", "Speed-up", "Rounds", "Outside `llama_decode`"],
        (
            [
                comparison.name,
                f"{median(comparison.ours.seconds):.2f} s",
                f"{median(comparison.peer.seconds):.2f} s",
                f"**{median(comparison.speedups):.2f}×**",
                f"{min(comparison.speedups):.2f} to {max(comparison.speedups):.2f}",
                "" if comparison.overhead is None else f"{comparison.overhead:.1%}",
            ]
            for comparison in comparisons
        ),
    )


def tokens(comparisons: list[Comparison]) -> str:
    def counts(side: Side) -> str:
        prompt = mean(reply.prompt_tokens for reply in side.replies)
        cached = mean(reply.cached_tokens for reply in side.replies)
        completion = mean(reply.completion_tokens for reply in side.replies)
        return f"{prompt:.0f} / {cached:.0f} / {completion:.0f}"

    return _table(
        ["Mean tokens: prompt / cached / reply", "gramserve", "Peer"],
        ([each.name, counts(each.ours), counts(each.peer)] for each in comparisons),
    )


def accuracy(ours: dict[str, float], peer: dict[str, float]) -> str:
    def row(name: str, shares: dict[str, float]) -> list[str]:
        return [name, f"**{mean(shares.values()):.1%}**", *(f"{s:.0%}" for s in shares.values())]

    return _table(["Fields right", "All", *ours], [row("gramserve", ours), row("Peer", peer)])


def own_costs(by_length: dict[int, float], memory: dict[str, int]) -> str:
    peak, model, cache = (memory[name] / 1e6 for name in ("peak", "model", "kv_cache"))
    rows = [
        [f"Time for each token of a {length}-token reply", f"{1000 * seconds:.2f} ms"]
        for length, seconds in by_length.items()
    ]
    beyond = f"Peak memory beyond the model ({model:.0f} MB) and KV cache ({cache:.0f} MB)"
    rows.append([beyond, f"{peak - model - cache:.0f} MB"])
    return _table(["gramserve's own cost", ""], rows)


def chart(comparisons: list[Comparison], path: Path) -> None:
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.barh(
        [comparison.name for comparison in comparisons],
        [median(comparison.speedups) for comparison in comparisons],
        height=0.6,
        color="#8fb8de",
    )
    for row, comparison in enumerate(comparisons):
        speedups = comparison.speedups
        axes.plot(speedups, [row] * len(speedups), ".", color="#17324d")
        label = f"{median(speedups):.2f}×"
        axes.annotate(label, (max(speedups), row), (8, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="#555555", linewidth=1, linestyle="--", zorder=0)
    axes.set_xlabel("Speed, as a multiple of the peer's (bars: medians; dots: rounds)")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gramserve"}):
        figure.savefig(path, metadata={"Date": None})
