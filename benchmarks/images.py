"""Images beside llama-server: the prompt's tokens, the wait for the first token, and what an
image's encoding does to another stream.

It exits with 1 if a target is missed. Run it with `make bench-images`.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx2

from benchmarks.serving import server
from tests.server import pictures

OURS, PEER = "gramserve", "llama-server"
QUESTIONS = "What is the total?", "What is the name of the shop?"
LEAST_SECOND_GAIN = 5


class Answer(NamedTuple):
    first_token: float  # seconds
    prompt_tokens: int
    text: str


def chunks(url: str, content: Any, **fields: Any) -> Iterator[dict[str, Any]]:
    body = {"messages": [{"role": "user", "content": content}], "temperature": 0, **fields}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    address = f"{url}/v1/chat/completions"
    with httpx2.stream("POST", address, json=body, timeout=600, trust_env=False) as response:
        response.raise_for_status()
        for line in response.iter_lines():
            if line.startswith("data: {"):
                yield json.loads(line.removeprefix("data: "))


def text_in(chunk: dict[str, Any]) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])


def ask(url: str, image: str, question: str) -> Answer:
    content = [pictures.part(image), {"type": "text", "text": question}]
    started = time.perf_counter()
    timed = [(time.perf_counter() - started, each) for each in chunks(url, content, max_tokens=16)]
    return Answer(
        next(seconds for seconds, chunk in timed if text_in(chunk)),
        timed[-1][1]["usage"]["prompt_tokens"],
        "".join(text_in(chunk) for _, chunk in timed).strip(),
    )


def new_receipt(number: int) -> str:
    page = pictures.receipt(date=f"2026-03-{number + 1:02}")
    return pictures.url_of(pictures.saved(page, "PNG"))


def longest_pause(url: str, image: str) -> tuple[float, float]:
    """Of a stream while another request's image is read, and that request's first token."""
    stream = filter(text_in, chunks(url, "Tell a story.", max_tokens=6000, ignore_eos=True))
    next(stream)
    with ThreadPoolExecutor(1) as pool:
        times, answer = [time.perf_counter()], pool.submit(ask, url, image, QUESTIONS[0])
        for _ in stream:
            times.append(time.perf_counter())
            if answer.done():
                break
    return max(later - earlier for earlier, later in pairwise(times)), answer.result().first_token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("projector", type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="the llama-server program")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-pauses", action="store_true", help="leave out the other stream")
    options = parser.parse_args()

    firsts: dict[str, list[Answer]] = {OURS: [], PEER: []}
    seconds: dict[str, list[Answer]] = {OURS: [], PEER: []}
    with ExitStack() as stack:
        urls = {}
        for name, peer in (OURS, None), (PEER, options.peer):
            command = server.command(options.model, options.threads, peer)
            command += ["--mmproj", str(options.projector)]
            urls[name] = stack.enter_context(server.started(name, command)).url
        for number in range(options.rounds):
            for name in reversed(urls) if number % 2 else urls:
                firsts[name].append(ask(urls[name], new_receipt(number), QUESTIONS[0]))
                seconds[name].append(ask(urls[name], new_receipt(number), QUESTIONS[1]))
        for name in urls:
            first, second = firsts[name], seconds[name]
            print(
                f"{name}: {first[0].prompt_tokens} prompt tokens; first token after"
                f" {median(each.first_token for each in first):.2f} s, and for a second question"
                f" {median(each.first_token for each in second):.3f} s."
                f" It read {first[0].text!r} and {second[0].text!r}.",
                flush=True,
            )
        for name, url in {} if options.no_pauses else urls.items():
            pause, wait = longest_pause(url, new_receipt(options.rounds))
            print(
                f"{name} beside a stream: it paused {pause:.2f} s; first token after {wait:.2f} s"
            )

    pairs = list(zip(firsts[OURS] + seconds[OURS], firsts[PEER] + seconds[PEER], strict=True))
    same_tokens = all(ours.prompt_tokens == theirs.prompt_tokens for ours, theirs in pairs)
    same_texts = sum(ours.text == theirs.text for ours, theirs in pairs)
    speeds = [theirs.first_token / ours.first_token for ours, theirs in pairs[: options.rounds]]
    gain = median(
        first.first_token / second.first_token
        for first, second in zip(firsts[OURS], seconds[OURS], strict=True)
    )
    print(f"The same prompt tokens: {same_tokens}. The same reply: {same_texts} of {len(pairs)}")
    print(f"First token: {median(speeds):.2f}× ({min(speeds):.2f} to {max(speeds):.2f})")
    print(f"A second question: {gain:.0f}× faster than the first")
    is_met = same_tokens and median(speeds) >= 1 and gain >= LEAST_SECOND_GAIN
    sys.exit(0 if is_met else "A target was missed.")


if __name__ == "__main__":
    main()
