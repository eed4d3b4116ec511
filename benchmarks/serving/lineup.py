"""The servers that a row compares. All get the same file, threads, context and draft model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.serving import server
from benchmarks.serving.client import Client

OURS = "gramserve"
SELF, NONE = "self", "none"
REPRODUCIBLE = "--reproducible"
NGRAM = ["--spec-type", "ngram-simple"]
NGRAM += ["--spec-ngram-simple-size-n", "3", "--spec-ngram-simple-size-m", "8"]

Servers = dict[str, Client]  # by name


@dataclass(frozen=True)
class Lineup:
    model: Path
    threads: int
    peer: str = NONE  # or SELF, a URL, or the llama-server program
    flags: Sequence[str] = ()
    peer_flags: Sequence[str] = ()
    context: int = server.CONTEXT
    draft: Path | None = None
    tuned: bool = True  # whether llama-server also runs with NGRAM

    @property
    def peer_is_url(self) -> bool:
        return "://" in self.peer

    def with_and_without(self, flag: str) -> "Lineup":
        return replace(self, peer=SELF, flags=[*self.flags, flag], peer_flags=self.flags)

    def commands(self) -> dict[str, list[str]]:
        ours = server.command(self.model, self.threads, context=self.context)
        if self.draft:
            ours += ["--draft-model", str(self.draft)]
        commands = {OURS: [*ours, *self.flags]}
        if self.peer == SELF:
            commands[SELF] = [*ours, *self.peer_flags]
        elif self.peer != NONE and not self.peer_is_url:
            peer = server.command(self.model, self.threads, Path(self.peer), self.context)
            if self.draft:  # with no --spec-type, llama-server would not draft with it
                peer += ["--model-draft", str(self.draft), "--spec-type", "draft-simple"]
            commands["defaults"] = [*peer, *self.peer_flags]
            if self.tuned:
                commands["ngram"] = [*peer, *NGRAM, *self.peer_flags]
        return commands

    @contextmanager
    def together(self) -> Iterator[Servers]:
        with ExitStack() as stack:
            servers = {
                name: Client(stack.enter_context(server.started(name, command)).url)
                for name, command in self.commands().items()
            }
            yield servers | ({"URL": Client(self.peer)} if self.peer_is_url else {})

    def alone(self) -> AbstractContextManager[server.Server]:
        return server.started(OURS, self.commands()[OURS])
