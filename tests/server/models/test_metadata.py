"""What a publisher writes beside the weights comes through the converter and llama.cpp."""

from contextlib import closing

from gramserve.backend import Sampling
from gramserve.backend.load import load_tokenizer
from gramserve.models import resolve_model
from gramserve.runtime import Runtime
from gramserve.settings import ModelSettings
from tests.server.models.checkpoints import TEMPLATE, write_checkpoint, write_json


def test_the_sampling_defaults_reach_the_runtime(folder):
    write_checkpoint(folder)
    published = {"temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.05}
    write_json(folder / "generation_config.json", published | {"min_p": 7})
    with closing(Runtime.load(ModelSettings(model=str(folder), threads=1))) as runtime:
        assert runtime.sampling == Sampling(**published)


def test_the_tool_use_template_reaches_the_tokenizer(folder):
    write_checkpoint(folder)
    assert load_tokenizer(resolve_model(str(folder))).tool_use_template is None
    templates = {"default": TEMPLATE, "rag": "documents", "tool_use": "«tools»" * 2000}
    named = [{"name": name, "template": text} for name, text in templates.items()]
    write_json(folder / "tokenizer_config.json", {"chat_template": named})
    tokenizer = load_tokenizer(resolve_model(str(folder)))
    assert tokenizer.chat_template == TEMPLATE
    assert tokenizer.tool_use_template == templates["tool_use"]
