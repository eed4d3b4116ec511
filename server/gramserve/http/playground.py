"""Serves the playground: its page at `/`, and the page's files under `/playground/`."""

from importlib.resources import files
from pathlib import PurePath

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

# Not `mimetypes`, whose answers come from the machine: a browser refuses a mislabelled module.
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # no string can become markup, even by mistake
    "trusted-types 'none'",
)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
}


class Playground:
    """Comes before `AccessControl`, so that the page loads and can say why a call is refused."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._files = {
            f"/playground/{file.name}": (file.read_bytes(), media_type)
            for file in (files("gramserve") / "playground").iterdir()
            if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
        }
        self._files["/"] = self._files.pop("/playground/index.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["method"] in ("GET", "HEAD"):
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if path in self._files:
                content, media_type = self._files[path]
                app = Response(content, headers=_HEADERS, media_type=media_type)
        await app(scope, receive, send)
