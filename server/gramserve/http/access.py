"""Who may call: holders of the API key, and web pages from listed origins only."""

import ipaddress
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gramserve.protocols.errors import RequestError


class AccessControl:
    """Raises `RequestError` for a request that may not pass, before its body is read."""

    def __init__(
        self,
        app: ASGIApp,
        api_key: str | None,
        origins: Collection[str],
        open_paths: Collection[str],
    ) -> None:
        self._app = app
        self._key = api_key.encode() if api_key else None
        self._origins = origins
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            self._check_origin(headers)
            if scope["path"].removeprefix(scope.get("root_path", "")) not in self._open_paths:
                self._check_key(headers)
        await self._app(scope, receive, send)

    def _check_origin(self, headers: Headers) -> None:
        # CORS alone only hides the reply from the page: the request would still run.
        origin = headers.get("origin")
        if origin is None or origin in self._origins or "*" in self._origins:
            return
        if not _is_own_page(origin, headers.get("host", "")):
            message = f"The origin {origin} is not allowed. List it with --allow-origin."
            raise RequestError(message, code="origin_not_allowed", status=403)

    def _check_key(self, headers: Headers) -> None:
        if self._key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # Either will do: Anthropic's clients may send both, one of them left over for Anthropic.
        keys = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        if not any(secrets.compare_digest(k.strip().encode("latin-1"), self._key) for k in keys):
            raise RequestError(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY', or as"
                " 'x-api-key: KEY'.",
                code="invalid_api_key",
                status=401,
                headers={"WWW-Authenticate": "Bearer"},
            )


def _is_own_page(origin: str, host: str) -> bool:
    """Whether this server sent the page. A DNS name proves nothing: its owner can rebind it."""
    try:
        url = urlsplit(origin)
        if url.hostname != "localhost":
            ipaddress.ip_address(url.hostname or "")
    except ValueError:
        return False
    return url.netloc == host
