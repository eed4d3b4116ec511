"""Whether the model thinks, and how much. Each vendor has its own field for that."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BeforeValidator, Field

from gramserve.protocols.body import JsonObject
from gramserve.protocols.errors import invalid
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.tolerance import Lenient

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

T = TypeVar("T")


class Reasoning(Lenient):
    """OpenAI's, and OpenRouter's."""

    hints: ClassVar[tuple[str, ...]] = ("summary", "generate_summary", "context")
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = {"exclude": (False,)}

    effort: Effort | None = None
    enabled: bool | None = None
    max_tokens: int | None = Field(default=None, ge=0)


def _in_full(reasoning: Any) -> Any:
    """Some clients send only the switch, or only the effort."""
    match reasoning:
        case bool():
            return {"enabled": reasoning}
        case str():
            return {"effort": reasoning}
    return reasoning


class Thinking(Lenient):
    """Anthropic's, and DeepSeek's."""

    hints: ClassVar[tuple[str, ...]] = ("display",)

    type: Literal["enabled", "auto", "adaptive", "between_tools", "disabled"] = "enabled"
    budget_tokens: int | None = Field(None, ge=0)


class ThinkingFields(GenerationFields):
    chat_template_kwargs: JsonObject = Field({})
    reasoning_effort: Effort | None = None
    reasoning_budget_tokens: int = Field(-1, ge=-1, description="-1 sets no budget.")
    reasoning: Annotated[
        Reasoning, BeforeValidator(_in_full, json_schema_input_type=Reasoning | Effort | bool)
    ] = Reasoning()
    thinking: Thinking | bool | None = None
    enable_thinking: bool | None = None  # Qwen's
    think: Effort | bool | None = None  # Ollama's

    def thinking_switch(self) -> bool | None:
        """None leaves it to the effort, and then to the template."""
        thinking, in_template = self.thinking, self.chat_template_kwargs.get("enable_thinking")
        return _agreed(
            (
                "chat_template_kwargs.enable_thinking",
                None if in_template is None else bool(in_template),
            ),
            ("enable_thinking", self.enable_thinking),
            ("think", self.think if isinstance(self.think, bool) else None),
            (
                "thinking",
                thinking.type != "disabled" if isinstance(thinking, Thinking) else thinking,
            ),
            ("reasoning.enabled", self.reasoning.enabled),
        )

    def thinking_effort(self) -> Effort | None:
        return _agreed(
            ("reasoning_effort", self.reasoning_effort),
            ("reasoning.effort", self.reasoning.effort),
            ("think", None if isinstance(self.think, bool) else self.think),
        )

    def thinking_tokens(self) -> int | None:
        ours, thinking = self.reasoning_budget_tokens, self.thinking
        return _agreed(
            ("reasoning_budget_tokens", None if ours == -1 else ours),
            ("reasoning.max_tokens", self.reasoning.max_tokens),
            (
                "thinking.budget_tokens",
                thinking.budget_tokens if isinstance(thinking, Thinking) else None,
            ),
        )


def _agreed(*spellings: tuple[str, T | None]) -> T | None:
    """Gateways send one setting under several names, for whichever the server knows."""
    given = [(param, value) for param, value in spellings if value is not None]
    for param, value in given:
        if value != given[0][1]:
            raise invalid(param, f"it disagrees with {given[0][0]}")
    return given[0][1] if given else None
