"""Gives the same BFCL questions to gramserve and to llama-server, and scores their tool calls."""

import argparse
from pathlib import Path

from benchmarks.serving import server
from benchmarks.tools import report
from benchmarks.tools.questions import CATEGORIES, Question, read_questions
from benchmarks.tools.replies import ToolReplies
from tests.shared import SHARED

SIDES = ("gramserve", "peer")


def main() -> None:
    options = _options()
    if not options.corpus.exists():
        print(f"Skipped: {options.corpus} is absent; set GRAMSERVE_SHARED.")
        return
    later = read_questions(options.corpus, options.thinking)[options.start :]
    questions = [each for each in later if each.category in options.categories][: options.questions]
    for model in options.models:
        answered = {side: _answered(side, model, questions, options) for side in SIDES}
        print(f"{model.stem}\n\n{report.table(answered)}")
        if options.mistakes:
            print(*report.mistakes(answered[options.mistakes]), sep="\n")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-tools", description=__doc__)
    add = parser.add_argument
    add("models", type=Path, nargs="+", help="GGUF files")
    add("--peer", type=Path, required=True, help="the llama-server program")
    add("--threads", type=int, default=2)
    add("--corpus", type=Path, default=SHARED / "corpus/bfcl.jsonl.xz")
    add("--questions", type=int, default=120, help="how many to ask")
    add("--start", type=int, default=0, help="lines to skip; tune on others than you report")
    add("--categories", choices=CATEGORIES, nargs="+", default=CATEGORIES)
    add("--thinking", action="store_true", help="let a reasoning model think first")
    add("--run", choices=SIDES, nargs="*", default=SIDES, help="others' saved replies are reused")
    add("--resume", action="store_true", help="ask only what has no saved reply")
    add("--saved", type=Path, default=Path("build/tools"), help="where replies are saved")
    add("--mistakes", choices=SIDES, help="show this server's")
    return parser.parse_args()


def _answered(
    side: str, model: Path, questions: list[Question], options: argparse.Namespace
) -> report.Answered:
    setting = "thinking" if options.thinking else "direct"
    replies = ToolReplies(options.saved / f"{model.stem}.{setting}.{side}.jsonl")
    if side in options.run:
        if not options.resume:
            replies.forget()
        if missing := [each for each in questions if not replies.to(each)]:
            peer = options.peer if side == "peer" else None
            with server.serving(model, options.threads, peer) as url:
                replies.ask_all(url, missing)
    return [(each, choice) for each in questions if (choice := replies.to(each))]


if __name__ == "__main__":
    main()
