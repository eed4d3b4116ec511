"""Starts gramserve, and compares it with a peer that serves the same model."""

import argparse
import sys
from pathlib import Path
from statistics import median

import httpx2

from benchmarks.serving import measure, report, server
from benchmarks.serving.client import Client
from benchmarks.serving.workloads import CLASSIFICATION, EXTRACTION, PROSE
from gramserve.models import resolve_model


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--peer", required=True, help="the URL of a freshly started server")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=2, help="as many as the peer has")
    parser.add_argument("--chart", type=Path, help="where to draw one, as SVG or PNG")
    options = parser.parse_args()

    try:
        listed = Client(options.peer, "").http.get("/v1/models").raise_for_status()
    except httpx2.HTTPError as error:
        parser.error(f"no peer answers at {options.peer}: {error}")
    name = listed.json()["data"][0]["id"]
    model = resolve_model(options.model)

    with server.serving(model, options.threads) as url:
        servers = measure.Servers(Client(url, name), Client(options.peer, name))
        comparisons = []
        for workload in (*EXTRACTION, CLASSIFICATION, *PROSE):
            comparisons.append(_announced(measure.throughput(servers, workload)))
        comparisons.append(_announced(measure.second_turn(servers)))
        by_length = measure.cost_by_length(servers.ours)

    extractions = comparisons[: len(EXTRACTION)]
    ours = measure.accuracy([reply for each in extractions for reply in each.ours.replies])
    peer = measure.accuracy([reply for each in extractions for reply in each.peer.replies])
    print(report.speed(comparisons))
    print(report.tokens(comparisons))
    print(report.accuracy(ours, peer))
    print(report.own_costs(by_length, server.memory(model)))
    if options.chart:
        report.chart(comparisons, options.chart)


def _announced(comparison: measure.Comparison) -> measure.Comparison:
    print(f"{comparison.name}: {median(comparison.speedups):.2f}×", file=sys.stderr)
    return comparison


if __name__ == "__main__":
    main()
