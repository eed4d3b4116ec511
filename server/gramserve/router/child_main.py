"""The program that a child runs: it loads one model, and answers one call on each connection."""

import asyncio
import logging
import os
import shutil
import socket
import sys
import threading
import time
from contextlib import aclosing, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from anyio import CancelScope

from gramserve import process
from gramserve.errors import JobError, LoadError
from gramserve.http.served import Model
from gramserve.protocols.errors import RequestError
from gramserve.router.channel import EXIT_SECONDS, Channel, Ready, framed, receive_now
from gramserve.runtime import Encoder, Runtime, load_model

_TICK_SECONDS = 0.1
_BACKLOG = 2048

logger = logging.getLogger("gramserve.router")


class Lifeline:
    """Ends this process once the router hangs up. On a thread, since loading blocks the loop."""

    def __init__(self, folder: Path) -> None:
        self.loaded: Runtime | Encoder | None = None
        self._folder = folder
        threading.Thread(target=self._watch, name="lifeline", daemon=True).start()

    def _watch(self) -> None:
        with suppress(ConnectionError):
            os.read(sys.stdin.fileno(), 1)
        shutil.rmtree(self._folder, ignore_errors=True)
        if self.loaded:
            self.loaded.engine.drain(0)
            time.sleep(EXIT_SECONDS)  # the main thread should end the process long before
        os._exit(1)


def main() -> None:
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as control:
        try:
            settings, address = receive_now(control)
        except (EOFError, ConnectionError):
            return
        name = sys.argv[1].replace("%", "%%")
        process.set_up_logging(settings.log_level, f"%(asctime)s %(levelname)s {name}: %(message)s")
        lifeline = Lifeline(address.parent)
        try:
            listener = socket.create_server(str(address), family=socket.AF_UNIX, backlog=_BACKLOG)
            loaded = lifeline.loaded = load_model(settings)
        except (LoadError, OSError) as error:
            control.sendall(framed(LoadError(str(error))))
            sys.exit(1)
        process.tune_for(loaded.engine)
        # A service manager may signal every process, and not only the router.
        drain = partial(loaded.engine.drain, settings.drain_seconds)
        with process.on_stop_signals(drain), closing(loaded):
            takes_images = isinstance(loaded, Runtime) and loaded.sees_images
            with suppress(ConnectionError):
                control.sendall(framed(Ready(loaded.engine.context_size, takes_images)))
            asyncio.run(_serve(loaded, listener))
    sys.exit(loaded.engine.health() == "dead")


async def _serve(loaded: Runtime | Encoder, listener: socket.socket) -> None:
    model = Model(loaded)
    server = await asyncio.start_unix_server(
        lambda *streams: _answer(model, Channel(*streams)), sock=listener, backlog=_BACKLOG
    )
    while loaded.engine.health() == "ok":
        await asyncio.sleep(_TICK_SECONDS)
    server.close()
    while calls := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(calls)


async def _answer(model: Model, channel: Channel) -> None:
    """The router closes the connection when it has what it wants, or its client has left."""
    with suppress(EOFError, ConnectionError), closing(channel.writer):
        method, arguments = await channel.receive()
        with CancelScope() as scope:
            closed = asyncio.ensure_future(_until_closed(channel))
            closed.add_done_callback(lambda _: scope.cancel())
            try:
                await _call(model, channel, method, arguments)
            except (JobError, RequestError) as error:
                await channel.send(error)
            except ConnectionError:
                raise
            except Exception:
                logger.exception("a request failed")
                message = "The server failed on this request. Its log has the cause."
                await channel.send(JobError("internal_error", message))
            await closed


async def _until_closed(channel: Channel) -> None:
    with suppress(ConnectionError):
        await channel.reader.read()


async def _call(model: Model, channel: Channel, method: str, arguments: tuple[Any, ...]) -> None:
    result = await getattr(model, method)(*arguments)
    if method != "start":
        await channel.send(result)
        return
    with result as reply:
        async with aclosing(reply.events()) as events:
            async for event in events:
                await channel.send(event)


if __name__ == "__main__":
    main()
