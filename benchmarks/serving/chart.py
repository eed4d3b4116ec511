"""The speed-ups as bars."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.serving.measure import Comparison


def draw(comparisons: list[Comparison], path: Path) -> None:
    figure = Figure(figsize=(7.5, 1 + 0.4 * len(comparisons)), layout="constrained")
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
