"""The fields that can hold a constraint, in our spelling or another server's."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

import grammask
from gramserve import limits
from gramserve.protocols.body import Closed, ObjectOrText, Texts, TokenId
from gramserve.protocols.errors import invalid
from gramserve.protocols.formats import (
    AnySchema,
    NamedSchema,
    ObjectFormat,
    ResponseFormat,
    SchemaFormat,
    TagFormat,
)
from gramserve.protocols.tolerance import Lenient

# Narrower than grammask's defaults, because a fixed layout forces more tokens.
_REPLY_DEFAULTS: dict[str, Any] = {
    "whitespace": "single_line",
    "key_order": "required",
    "extra_keys": "omit",
}

# Past any comments, Lark starts with a directive, or with a rule whose colon is not GBNF's `::=`.
_LARK_START = re.compile(r'\ufeff?(?:\s+|(?:#|//)[^\r\n]*)*+(?:%|[^:"\r\n]*+:(?![:=]))')


class Trigger(Closed):
    """Exactly one of `word`, `pattern` and `token`."""

    word: str | None = None
    pattern: str | None = None
    token: TokenId | None = None
    include: bool = False

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if len(self.model_fields_set - {"include"}) != 1:
            raise ValueError("a trigger has exactly one of word, pattern and token")
        return self

    def trigger(self) -> grammask.Trigger:
        if self.token is not None:
            return grammask.Token(self.token, include=self.include)
        if self.pattern is not None:
            return grammask.Pattern(self.pattern, include=self.include)
        return grammask.Word(self.word or "", include=self.include)


class JsonOptions(Closed):
    whitespace: Literal["flexible", "single_line", "compact"] | None = None
    key_order: Literal["declared", "required", "any"] | None = None
    extra_keys: Literal["allow", "omit"] | None = None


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

    def trigger(self, param: str) -> grammask.Trigger:
        needed = "token" if self.type == 0 else "value"
        if needed not in self.model_fields_set:
            raise invalid(f"{param}.{needed}", "this type of trigger needs it")
        if self.type == 0 and self.token is not None:
            return grammask.Token(self.token, include=True)
        if self.type == 1:
            return grammask.Word(self.value, include=True)
        return grammask.Pattern(self.value, include=True, full=self.type == 3)


class _Spelling(NamedTuple):
    """A constraint as a request gave it: in which field, as which kind, and its source."""

    param: str
    kind: Literal["json_schema", "regex", "choice", "grammar", "lark", "structural_tag"]
    source: Any  # None if the field is not set

    def constraint(self, options: dict[str, Any]) -> grammask.Constraint:
        source = self.source
        match self.kind:
            case "json_schema":
                return grammask.JsonSchema(source.described(), strict=source.strict, **options)
            case "regex":
                return grammask.Regex(source)
            case "choice":
                return grammask.Choice(tuple(source))
            case "grammar":
                return grammask.Gbnf(source.removeprefix("\ufeff"))
            case "lark":
                return grammask.Lark(source.removeprefix("\ufeff"))
            case "structural_tag":
                return grammask.StructuralTag(source, **options)


def _either_grammar(param: str, source: str | None) -> _Spelling:
    """vLLM has one field for both notations."""
    return _Spelling(param, "lark" if _LARK_START.match(source or "") else "grammar", source)


def _narrowed_to_objects(spelling: _Spelling) -> list[_Spelling]:
    """JSON mode beside a schema asks for both. Empty if the two cannot be one constraint."""
    if spelling.kind != "json_schema" or spelling.source.json_schema is False:
        return []
    schema = {} if spelling.source.json_schema is True else spelling.source.json_schema
    types = schema.get("type", "object")
    if "object" not in (types if isinstance(types, list) else [types]):
        return []
    narrowed = spelling.source.model_copy(update={"json_schema": schema | {"type": "object"}})
    return [spelling._replace(source=narrowed)]


class ConstraintFields(Lenient):
    regex: str | None = None
    choice: Texts | None = None
    json_schema: AnySchema | None = None
    grammar: str | None = None
    lark: str | None = None
    triggers: list[Trigger] = Field([], max_length=limits.TRIGGERS)
    json_options: JsonOptions = JsonOptions()
    on_limit: Literal["truncate", "close"] = "truncate"
    confidence: bool = False

    # vLLM's, SGLang's and llama-server's.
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

    def format(self) -> tuple[str, ResponseFormat | None]:
        """The protocol's own field for a response format: its name and its value."""
        raise NotImplementedError

    def constraint(self) -> grammask.Constraint | None:
        """The one constraint on the answer."""
        given, triggers = self._given(), self._triggers()
        if len(given) > 1:
            cause = f"a reply has one constraint, and {given[0].param} is set as well"
            raise invalid(given[1].param, cause)
        if not given:
            if triggers:
                raise invalid(self.trigger_param(), "there is no constraint for a trigger to start")
            return None
        constraint = given[0].constraint(_REPLY_DEFAULTS | self.layout())
        return grammask.Lazy(constraint, triggers) if triggers else constraint

    def layout(self) -> dict[str, Any]:
        """The JSON options that are set. Replies and tool arguments have their own defaults."""
        options = {}
        if vllm := self.structured_outputs:
            if vllm.disable_any_whitespace:
                options["whitespace"] = "single_line"
            if vllm.disable_additional_properties:
                options["extra_keys"] = "omit"
        return options | self.json_options.model_dump(exclude_none=True)

    def constraint_param(self) -> str:
        return self._given()[0].param

    def trigger_param(self, index: int | None = None) -> str:
        """Ours are numbered first, then llama-server's."""
        if index is None:
            return "triggers" if self.triggers else "grammar_triggers"
        ours = len(self.triggers)
        return f"triggers[{index}]" if index < ours else f"grammar_triggers[{index - ours}]"

    def _given(self) -> list[_Spelling]:
        given = [spelling for spelling in self._spellings() if spelling.source is not None]
        _, form = self.format()
        is_json_mode = isinstance(form, ObjectFormat) and form.json_schema == {"type": "object"}
        if is_json_mode and len(given) == 2:
            return _narrowed_to_objects(given[1]) or given
        return given

    def _spellings(self) -> Iterator[_Spelling]:
        param, response_format = self.format()
        match response_format:
            case ObjectFormat(json_schema=schema):
                yield _Spelling(param, "json_schema", NamedSchema(schema=schema))
            case SchemaFormat(json_schema=named):
                yield _Spelling(param, "json_schema", named)
            case TagFormat():
                tag = {name: value for name, value in response_format if value is not None}
                yield _Spelling(param, "structural_tag", tag)
        yield _Spelling("json_schema", "json_schema", self.json_schema)
        yield _Spelling("regex", "regex", self.regex)
        yield _Spelling("choice", "choice", self.choice)
        yield _Spelling("grammar", "grammar", self.grammar)
        yield _Spelling("lark", "lark", self.lark)
        yield _Spelling("guided_json", "json_schema", self.guided_json)
        yield _Spelling("guided_regex", "regex", self.guided_regex)
        yield _Spelling("guided_choice", "choice", self.guided_choice)
        yield _either_grammar("guided_grammar", self.guided_grammar)
        yield _Spelling("structural_tag", "structural_tag", self.structural_tag)
        yield _Spelling("ebnf", "grammar", self.ebnf)
        if vllm := self.structured_outputs:
            prefix = "structured_outputs"
            any_object = NamedSchema(schema={"type": "object"}) if vllm.json_object else None
            yield _Spelling(f"{prefix}.json", "json_schema", vllm.json_schema)
            yield _Spelling(f"{prefix}.json_object", "json_schema", any_object)
            yield _Spelling(f"{prefix}.regex", "regex", vllm.regex)
            yield _Spelling(f"{prefix}.choice", "choice", vllm.choice)
            yield _either_grammar(f"{prefix}.grammar", vllm.grammar)
            yield _Spelling(f"{prefix}.structural_tag", "structural_tag", vllm.structural_tag)

    def _triggers(self) -> list[grammask.Trigger]:
        if self.grammar_lazy is None and self.grammar_triggers:
            raise invalid("grammar_lazy", "set it to true for grammar_triggers to take effect")
        if self.grammar_lazy and not self.grammar_triggers:
            raise invalid("grammar_triggers", "a lazy grammar needs at least one trigger")
        theirs = enumerate(self.grammar_triggers if self.grammar_lazy else ())
        return [
            *(given.trigger() for given in self.triggers),
            *(given.trigger(f"grammar_triggers[{index}]") for index, given in theirs),
        ]
