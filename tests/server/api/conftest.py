import numpy as np
import pytest

from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer, wait_for
from tests.server.scripted import ScriptedModel
from tests.server.scripted_vision import SeeingModel

# Tools in the Hermes format, and a block of reasoning that is open unless it is turned off.
THINKING_TEMPLATE = """\
{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{ message.content }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant{% if reasoning_effort %} effort={{ reasoning_effort }}{% endif %}
{{ '\\n<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '\\n<think>\\n' }}"""


class SteadyModel(ScriptedModel):
    """Pushed off a fixed script, it closes what is open, strings too, the same at any seed."""

    def logits(self, row):
        logits = super().logits(row)
        if callable(self.script):
            return logits
        if self.texts(row)[1].count(b'"') % 2:
            quote = self.tokenizer.ids[b'"']
            logits[quote] = max(logits[quote], 50)
        shortest_first = [-256 * len(piece) - piece[0] for piece in self.tokenizer.pieces]
        return 20 * np.where(logits == 0, shortest_first, logits).astype(np.float32)


def start(model, **settings):
    settings = Settings(**settings)
    server = LiveServer(Runtime("scripted", model.backend, max_queue=settings.max_queue), settings)
    server.model = model
    return server


def shared(kind=SteadyModel, **model_settings):
    """A fixture for a server that is started once."""

    @pytest.fixture(scope="session")
    def running():
        server = start(kind(**model_settings))
        yield server
        server.close()

    return running


def cleaned(server):
    model = server.model
    model.script = "Hello there."
    yield server
    model.before_decode = model.before_sample = None
    model.step_seconds = 0
    model.resume()
    wait_for(server.is_idle)
    assert server.engine.health() == "ok"
    model.tokenizer.encoded.clear()


plain_server = shared(size=16384)
seeing_server = shared(SeeingModel, size=16384)
thinking_server = shared(chat_template=THINKING_TEMPLATE, user_defined=("<think>", "</think>"))


@pytest.fixture
def server(plain_server):
    """A scripted model whose template knows neither tools nor reasoning."""
    yield from cleaned(plain_server)


@pytest.fixture
def thinker(thinking_server):
    yield from cleaned(thinking_server)


@pytest.fixture
def seer(seeing_server):
    yield from cleaned(seeing_server)


@pytest.fixture
def own_server():
    """Starts servers that a test may set up, and break, as it likes."""
    servers = []

    def own_server(model=None, **settings):
        servers.append(start(model or SteadyModel("Hello there."), **settings))
        return servers[-1]

    yield own_server
    for server in servers:
        server.model.resume()
        server.close()
