"""The real server on a loopback port, in a thread of the test process."""

import json
import socket
import threading
import time

import httpx2
import openai

from gramserve.http.server import Server
from gramserve.http.store import Store


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


class LiveServer:
    """`client` is the OpenAI SDK, and `http` a plain client with the server as its base URL."""

    def __init__(self, runtime, settings):
        self.runtime = runtime
        self.store = Store(settings.store)
        self._server = Server(runtime, settings.model_copy(update={"drain_seconds": 0}), self.store)
        listener = socket.socket(proto=socket.IPPROTO_TCP)
        listener.bind(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        self.http = httpx2.Client(base_url=self.url, timeout=30, trust_env=False, verify=False)
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            http_client=self.http,
            _strict_response_validation=True,
        )
        wait_for(lambda: self._server.started)

    def close(self):
        self.http.close()
        self._server.stop()
        self._thread.join()
        self.store.close()
        self.close_models()

    def close_models(self):
        self.runtime.close()

    @property
    def engine(self):
        return self.runtime.engine

    def chat(self, content="Hello", **fields):
        """POST a chat request, and return the HTTP response."""
        body = {"messages": [{"role": "user", "content": content}]} | fields
        return self.http.post("/v1/chat/completions", json=body)

    def respond(self, **fields):
        """POST a request to the Responses API, and return the HTTP response."""
        return self.http.post("/v1/responses", json={"input": "Hello"} | fields)

    def say(self, content="Hello", **fields):
        """The content of a chat reply that has to succeed."""
        response = self.chat(content, **fields)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]["message"]["content"]

    def send(self, path, body, headers=()):
        """POST on a bare socket, which the caller closes."""
        data = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        fields = {"Host": "localhost", "Content-Length": len(data), **dict(headers)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + data)
        return connection

    def last_prompt(self):
        """A scripted model's. Its tokenizer has also seen thoughts, which are counted."""
        return [text for text in self.model.prompts if text.startswith("<|im_start|>")][-1]

    def is_idle(self):
        stats = self.engine.stats()
        return stats.running == stats.waiting == 0


def events(response):
    """The JSON payloads of a streamed reply."""
    assert response.status_code == 200, response.text
    lines = [line for line in response.text.split("\n") if line.startswith("data: ")]
    return [json.loads(line.removeprefix("data: ")) for line in lines if line != "data: [DONE]"]


def refusal(response, status=400):
    """The error in a reply that has to have this status."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() >= {"message", "type", "param", "code"}
    return error
