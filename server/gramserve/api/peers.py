"""Other servers' spellings of our fields. Nothing outside this module knows them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field

import grammask
from gramserve.api import limits
from gramserve.api.errors import invalid, unsupported
from gramserve.api.formats import AnySchema, NamedSchema
from gramserve.api.wire import Closed, ObjectOrText, Texts, TokenId

# Fields that differ from ours in name alone.
RENAMED = {
    "n_predict": "max_tokens",
    "repeat_penalty": "repetition_penalty",
    "thinking_budget_tokens": "reasoning_budget_tokens",
    "thinking_token_budget": "reasoning_budget_tokens",
}

# Tuning that cannot change what a reply may be.
HINTS = ("cache_prompt", "guided_decoding_backend", "id_slot", "timings_per_token")

# Features that we lack, each with the values at which it asks for nothing.
IDLE: dict[str, tuple[Any, ...]] = {
    "add_generation_prompt": (True,),
    "chat_template": (),
    "continue_final_message": (False,),
    "dry_multiplier": (0,),
    "guided_whitespace_pattern": (),
    "ignore_eos": (False,),
    "include_stop_str_in_output": (False,),
    "min_tokens": (0,),
    "mirostat": (0,),
    "reasoning_format": ("auto", "deepseek"),
    "skip_special_tokens": (True,),
    "stop_token_ids": ([],),
    "typical_p": (1,),
    "xtc_probability": (0,),
}


class Spelling(NamedTuple):
    """A constraint as a request gave it: in which field, as which of our kinds, and its source."""

    param: str
    kind: Literal["json_schema", "regex", "choice", "grammar", "structural_tag"]
    source: Any


class StructuredOutputs(Closed):
    """vLLM's constraint."""

    json_schema: AnySchema | None = Field(None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Texts | None = None
    grammar: str | None = None
    structural_tag: ObjectOrText | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False


class GrammarTrigger(Closed):
    """llama-server's trigger. Its type is 0 for a token, 1 a word, 2 a pattern, 3 a full match."""

    type: Literal[0, 1, 2, 3]
    value: str = ""
    token: TokenId | None = None


class PeerFields(Closed):
    structured_outputs: StructuredOutputs | None = None
    guided_json: AnySchema | None = None
    guided_regex: str | None = None
    guided_choice: Texts | None = None
    guided_grammar: str | None = None
    structural_tag: ObjectOrText | None = None
    ebnf: str | None = None
    grammar_lazy: bool | None = None
    grammar_triggers: list[GrammarTrigger] = Field([], max_length=limits.TRIGGERS)
    preserved_tokens: Texts = Field([], max_length=limits.TRIGGERS)


def spellings(fields: PeerFields) -> Iterator[Spelling]:
    """Every peer's constraint field. One that is not set has no source."""
    yield Spelling("guided_json", "json_schema", fields.guided_json)
    yield Spelling("guided_regex", "regex", fields.guided_regex)
    yield Spelling("guided_choice", "choice", fields.guided_choice)
    yield Spelling("guided_grammar", "grammar", fields.guided_grammar)
    yield Spelling("structural_tag", "structural_tag", fields.structural_tag)
    yield Spelling("ebnf", "grammar", fields.ebnf)
    if vllm := fields.structured_outputs:
        any_object = NamedSchema(schema={"type": "object"}) if vllm.json_object else None
        yield Spelling("structured_outputs.json", "json_schema", vllm.json_schema)
        yield Spelling("structured_outputs.json_object", "json_schema", any_object)
        yield Spelling("structured_outputs.regex", "regex", vllm.regex)
        yield Spelling("structured_outputs.choice", "choice", vllm.choice)
        yield Spelling("structured_outputs.grammar", "grammar", vllm.grammar)
        yield Spelling("structured_outputs.structural_tag", "structural_tag", vllm.structural_tag)


def json_options(fields: PeerFields) -> dict[str, Any]:
    options = {}
    if vllm := fields.structured_outputs:
        if vllm.disable_any_whitespace:
            options["whitespace"] = "single_line"
        if vllm.disable_additional_properties:
            options["extra_keys"] = "omit"
    return options


def triggers(fields: PeerFields) -> list[grammask.Trigger]:
    if fields.grammar_lazy is None and fields.grammar_triggers:
        raise invalid("grammar_lazy", "set it to true for grammar_triggers to take effect")
    if not fields.grammar_lazy:
        return []
    if not fields.grammar_triggers:
        raise invalid("grammar_triggers", "a lazy grammar needs at least one trigger")
    return [_trigger(index, given) for index, given in enumerate(fields.grammar_triggers)]


def _trigger(index: int, given: GrammarTrigger) -> grammask.Trigger:
    needed = "token" if given.type == 0 else "value"
    if needed not in given.model_fields_set:
        raise invalid(f"grammar_triggers[{index}].{needed}", "this type of trigger needs it")
    if given.type == 0 and given.token is not None:
        return grammask.Token(given.token, include=True)
    if given.type == 1:
        return grammask.Word(given.value, include=True)
    return grammask.Pattern(given.value, include=True, full=given.type == 3)


def check_preserved_tokens(
    fields: PeerFields, special_tokens: Mapping[str, int], vocabulary: grammask.Vocabulary
) -> None:
    """llama-server writes these tokens into the reply. Here the vocabulary decides that."""
    for text in fields.preserved_tokens:
        if text in special_tokens and not vocabulary.pieces[special_tokens[text]]:
            cause = f"{text} is a control token, which is never written into a reply"
            raise unsupported("preserved_tokens", cause)
