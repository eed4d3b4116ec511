"""Messages between the router and a child. They are pickles, so nobody else may reach a socket."""

import asyncio
import pickle
import socket
import struct
from typing import Any, NamedTuple

EXIT_SECONDS = 30  # for a child to save its prompts, once the router has hung up

_LENGTH = struct.Struct("<Q")


class Ready(NamedTuple):
    """What a child says once its model has loaded."""

    context_size: int
    takes_images: bool


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(data)) + data


def receive_now(connection: socket.socket) -> Any:
    """With no event loop. Nothing may follow the message."""
    with connection.makefile("rb") as file:
        file.read(_LENGTH.size)
        return pickle.load(file)


class Channel(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, message: object) -> None:
        self.writer.write(framed(message))
        await self.writer.drain()

    async def receive(self) -> Any:
        """A message that is an exception is raised. So is `EOFError`, if the other end closes."""
        (size,) = _LENGTH.unpack(await self.reader.readexactly(_LENGTH.size))
        message = pickle.loads(await self.reader.readexactly(size))
        if isinstance(message, Exception):
            raise message
        return message

    def abort(self) -> None:
        self.writer.transport.abort()
