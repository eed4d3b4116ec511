"""Drops connections that do nothing, which Uvicorn would keep for ever."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


class Connection(H11Protocol):
    """Uvicorn times only the silence after a reply. A client can also send no request, send its
    head a byte at a time, or leave a reply unread.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check(before=None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check(self, before: object) -> None:
        unsent = self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        now = (self.cycle, answering, unsent)
        if now == before and (unsent or not answering):
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(self.timeout_keep_alive, self._check, now)
