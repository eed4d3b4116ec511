"""Gives the same notes to gramserve and to llama-server, and scores the values in the replies."""

import argparse
from pathlib import Path

from benchmarks.serving import server
from benchmarks.values import cost, report
from benchmarks.values.notes import HALVES, Note, read_notes
from benchmarks.values.replies import Replies

SIDES = ("gramserve", "peer")


def main() -> None:
    options = _options()
    notes = [note for note in read_notes() if options.half in (None, note.half)]
    if options.cost:
        for model in options.models:
            with server.serving(model, options.threads) as url:
                ratios = cost.time_ratios(url, notes)
            print(f"{model.stem}: `confidence` costs {cost.summary(ratios)}")
        return

    values = {}
    for model in options.models:
        ours, peer = (_replies(side, model, notes, options) for side in SIDES)
        print(f"{model.stem}\n\n{report.table(notes, ours, peer)}")
        if options.mistakes:
            tuning = [note for note in notes if note.half == "tuning"]
            print(*report.mistakes(tuning, ours), sep="\n")
        values[model.stem] = report.judged_values(notes, ours)
    if any(values.values()):
        report.calibration_plot(values, options.chart or options.saved / "calibration.svg")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-values", description=__doc__)
    add = parser.add_argument
    add("models", type=Path, nargs="+", help="GGUF files")
    add("--peer", type=Path, required=True, help="the llama-server program")
    add("--threads", type=int, default=2)
    add("--half", choices=HALVES, help="only these notes")
    add("--run", choices=SIDES, nargs="*", default=SIDES, help="others' saved replies are reused")
    add("--resume", action="store_true", help="ask only what has no saved reply")
    add("--saved", type=Path, default=Path("build/values"), help="where replies are saved")
    add("--chart", type=Path, help="where to draw the calibration plot")
    add("--mistakes", action="store_true", help="show gramserve's, in the tuning half")
    add("--cost", action="store_true", help="instead, measure the time that confidence adds")
    return parser.parse_args()


def _replies(side: str, model: Path, notes: list[Note], options: argparse.Namespace) -> Replies:
    replies = Replies(options.saved / f"{model.stem}.{side}.jsonl")
    if side not in options.run:
        return replies
    if not options.resume:
        replies.forget()
    missing = [note for note in notes if not replies.to(note)]
    if side == "peer":
        missing = [note for note in missing if note.labels]  # it reports no conflicts
        with server.serving(model, options.threads, options.peer) as url:
            replies.collect(url, missing, {})
    else:
        with server.serving(model, options.threads) as url:
            replies.collect(url, missing, {"confidence": True})
    return replies


if __name__ == "__main__":
    main()
