"""The two routes of the Hugging Face hub that a download uses, served from a folder."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class StandInHub(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = "1" * 40
        self.requests = []
        self.downloads = []
        self.cut_short = set()  # names of files of which only half arrives
        self.refusal = None  # the status and error code of every reply


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        owner, name, *rest = path.removeprefix("/api/models").strip("/").split("/")
        repository = hub.root / owner / name
        if hub.refusal or not repository.is_dir():
            status, code = hub.refusal or (404, "RepoNotFound")
            self._reply(status, b"{}", {"X-Error-Code": code})
        elif not rest:
            files = [f.relative_to(repository) for f in repository.rglob("*") if f.is_file()]
            siblings = [{"rfilename": file.as_posix()} for file in files]
            info = {"id": f"{owner}/{name}", "sha": hub.commit, "siblings": siblings}
            self._reply(200, json.dumps(info).encode(), {})
        else:
            self._send_file(repository.joinpath(*rest[2:]))

    do_HEAD = do_GET  # noqa: N815

    def _send_file(self, file):
        body = file.read_bytes()
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": self.server.commit}
        if self.command == "GET":
            self.server.downloads.append(file.name)
            if file.name in self.server.cut_short:
                body = body[: len(body) // 2]
        self._reply(200, body, headers)

    def _reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
