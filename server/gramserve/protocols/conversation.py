"""What the conversational protocols share: messages' content, and the conversation's options."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from gramserve import limits
from gramserve.images import Image
from gramserve.protocols.body import Open
from gramserve.protocols.errors import Remark, invalid, warning
from gramserve.protocols.thinking import ThinkingFields
from gramserve.protocols.tools import ToolChoice, type_of
from gramserve.runtime import ArgumentOptions, Conversation, Message, Tool


class TextPart(Open):
    type: Literal[
        "text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal", "thinking"
    ]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _find_text(cls, data: Any) -> Any:
        """Some kinds have their text under their own name, or have none that we can read."""
        match data:
            case {"type": "thinking", "thinking": list(chunks)}:  # Mistral's
                texts = (chunk.get("text") for chunk in chunks if isinstance(chunk, dict))
                return {"type": "thinking", "text": "".join(t for t in texts if isinstance(t, str))}
            case {"type": "thinking" | "reasoning" | "redacted_thinking"}:
                return {"type": "thinking", "text": data.get("thinking") or data.get("text") or ""}
            case {"type": "refusal"}:
                return {"type": "refusal", "text": data.get("refusal")}
        return data


class ImageUrl(Open):
    url: str


class ImagePart(Open):
    type: Literal["image_url", "input_image"]
    image_url: str | ImageUrl = Field("", description="A data URL. The server fetches nothing.")
    detail: str = Field(default="auto", description="Has no effect.")

    @property
    def url(self) -> str:
        return self.image_url if isinstance(self.image_url, str) else self.image_url.url


_IMAGE_TYPES = ("image_url", "input_image")
_Part = Annotated[
    Annotated[TextPart, Tag("<text>")] | Annotated[ImagePart, Tag("<image>")],
    Discriminator(lambda part: "<image>" if type_of(part) in _IMAGE_TYPES else "<text>"),
]
Text = str | Annotated[list[TextPart], Field(fail_fast=True)]
Content = str | Annotated[list[_Part], Field(fail_fast=True)]


def parts_of(param: str, content: Content, role: str) -> Iterator[str | Image]:
    """For `Message.with_parts`. Raises `RequestError`."""
    if isinstance(content, str):
        yield content
        return
    for index, part in enumerate(content):
        if isinstance(part, ImagePart):
            if role == "assistant":
                raise invalid(f"{param}[{index}]", "an assistant's message cannot hold an image")
            yield Image(part.url, f"{param}[{index}]")
        elif part.type != "thinking":
            yield part.text


def text_of(content: Text) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content if part.type != "thinking")


def thinking_of(content: Content) -> str:
    parts = [] if isinstance(content, str) else content
    return "\n".join(part.text for part in parts if part.type == "thinking" and part.text)


_FILE_NOTE = TextPart(type="text", text="[A file was here. This model cannot read it.]")
_FILE_TYPES = ("file", "input_file", "audio", "input_audio", "audio_url", "video_url")


def readable_result(result: Any) -> Any:
    """Whatever a tool returned. It stays in the history, so a refusal would end a conversation."""
    if result is None or isinstance(result, str):
        return result
    parts = result if isinstance(result, list) else [result]
    if parts and not any(map(_known_part, parts)):
        return _as_text(result)
    return [_known_part(part) or {"type": "text", "text": _as_text(part)} for part in parts]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _known_part(part: Any) -> Any:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str()}:
            return part
        case {"type": "image" | "image_url" | "input_image"}:
            return ImagePart(type="input_image", image_url=_url_in(part))
        case {"type": str(kind)} if kind in _FILE_TYPES:
            return _FILE_NOTE
    return None


def _url_in(image: dict[str, Any]) -> str:
    """Clients pass a tool's image on in OpenAI's shapes, Anthropic's or MCP's."""
    match image:
        case (
            {"image_url": str(url) | {"url": str(url)}}
            | {"source": {"data": str(url)}}
            | {"data": str(url)}
        ):
            return url
    return ""


Result = Annotated[Content, BeforeValidator(readable_result, json_schema_input_type=Any)]


def unread_parts(param: str, result: Content) -> Iterator[Remark]:
    for index, part in enumerate([] if isinstance(result, str) else result):
        if part is _FILE_NOTE:
            cause = "the model cannot read this part, and was given a note in its place"
            yield warning(f"{param}[{index}]", cause)


def _few_parts(messages: Any) -> Any:
    """Counted before any is validated, which takes some microseconds each."""
    objects = (m for m in messages if isinstance(m, dict)) if isinstance(messages, list) else ()
    lists = (field for message in objects for field in message.values() if isinstance(field, list))
    if sum(map(len, lists)) > limits.MESSAGE_PARTS:
        raise ValueError(f"there are more than {limits.MESSAGE_PARTS} content parts and tool calls")
    return messages


FEW_PARTS = BeforeValidator(_few_parts)


class ConversationFields(ThinkingFields):
    parallel_tool_calls: bool = True
    describe_schema: bool | None = Field(
        None, description="Show the model the whole schema, or nothing. By default, an outline."
    )
    continue_final_message: bool = Field(
        False, description="The last message, the assistant's, is the start of the reply."
    )
    add_generation_prompt: bool = Field(
        True, description="False only beside continue_final_message, where it has no effect."
    )

    def conversation(self) -> Conversation:
        """Raises `RequestError` for fields that do not go together."""
        raise NotImplementedError

    def _conversation(
        self, messages: list[Message], tools: list[Tool], choice: ToolChoice
    ) -> Conversation:
        if not (self.add_generation_prompt or self.continue_final_message):
            cause = "false needs continue_final_message, or the model has no turn to write in"
            raise invalid("add_generation_prompt", cause, "unsupported_parameter")
        if self.continue_final_message and messages[-1].role != "assistant":
            raise invalid("continue_final_message", "the last message is not the assistant's")
        switch = self.thinking_switch()
        switches = {} if switch is None else {"enable_thinking": switch}
        return Conversation(
            messages=tuple(messages),
            tools=tuple(tools),
            tool_choice=choice.mode,
            allowed_tools=choice.names,
            parallel_tool_calls=self.parallel_tool_calls and not choice.once,
            argument_options=ArgumentOptions(**self.layout()),
            constraint=self.constraint(),
            describe_schema=self.describe_schema,
            template_kwargs=self.chat_template_kwargs | switches,
            reasoning_effort=self.thinking_effort(),
            thinking_budget=self.thinking_tokens(),
            continues=self.continue_final_message,
        )
