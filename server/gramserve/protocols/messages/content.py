"""A request's turns and their content blocks, as the messages of a conversation."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Discriminator, Field, Tag

from gramserve.images import Image
from gramserve.protocols.body import Open
from gramserve.protocols.errors import Remark, invalid, unsupported, warning
from gramserve.protocols.messages.tools import ToolChange
from gramserve.protocols.tools import Arguments
from gramserve.runtime import Message, ToolCall

Role = Literal["user", "assistant", "system"]

B = TypeVar("B")
Blocks = str | Annotated[list[B], Field(fail_fast=True)]


class Readable(Open):
    """A block that the model is given as text."""

    def read(self) -> str:
        raise NotImplementedError


class Text(Readable):
    type: Literal["text"]
    text: str

    def read(self) -> str:
        return self.text


class Opaque(Readable):
    """A PDF, the work of a hosted tool, or a type of block that we do not know."""

    type: str

    def read(self) -> str:
        return f"[A block of type {self.type} was here. This model cannot read it.]"


class ImageSource(Open):
    data: str = Field(default="", description="In base64. The server fetches nothing.")
    url: str = Field(default="", description="A data URL.")


class ImageBlock(Open):
    type: Literal["image"]
    source: ImageSource = ImageSource()


class PlainSource(Open):
    type: Literal["text"]
    data: str


class BlockSource(Open):
    type: Literal["content"]
    content: Blocks[Text]


class Document(Readable):
    type: Literal["document"]
    source: PlainSource | BlockSource = Field(discriminator="type")
    title: str = ""
    context: str = ""

    def read(self) -> str:
        source = self.source
        text = source.data if isinstance(source, PlainSource) else text_of(source.content)
        return _lines([self.title, self.context, text])


class SearchResult(Readable):
    type: Literal["search_result"]
    content: Blocks[Text]
    title: str = ""
    source: str = ""

    def read(self) -> str:
        return _lines([self.title, self.source, text_of(self.content)])


class ToolReference(Readable):
    """What a client's search for tools finds. Deferred tools are in the prompt all along."""

    type: Literal["tool_reference"]
    tool_name: str

    def read(self) -> str:
        return f"The tool {self.tool_name} is available."


class Compaction(Readable):
    """A summary that stands for the turns before it."""

    type: Literal["compaction"]
    content: str = ""

    def read(self) -> str:
        return self.content


class Thought(Open):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class Call(Open):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Arguments = "{}"


def _kind(block: Any) -> str:
    """The name of the block's class."""
    match block:
        case {"type": "document", "source": {"type": "base64" | "url" | "file"}}:
            return "Opaque"
        case {"type": str(kind)}:
            return _KINDS.get(kind, "Opaque")
    return "Opaque"


_KINDS = {
    "text": "Text",
    "image": "ImageBlock",
    "document": "Document",
    "search_result": "SearchResult",
    "tool_reference": "ToolReference",
    "compaction": "Compaction",
    "thinking": "Thought",
    "redacted_thinking": "Thought",
    "tool_use": "Call",
    "tool_result": "Result",
    "tool_addition": "ToolChange",
    "tool_removal": "ToolChange",
}

_Readable = (
    Annotated[Text, Tag("Text")]
    | Annotated[ImageBlock, Tag("ImageBlock")]
    | Annotated[Document, Tag("Document")]
    | Annotated[SearchResult, Tag("SearchResult")]
    | Annotated[ToolReference, Tag("ToolReference")]
    | Annotated[Compaction, Tag("Compaction")]
    | Annotated[Opaque, Tag("Opaque")]
)
_IN_RESULT = Discriminator(
    _kind,
    custom_error_type="misplaced_block",
    custom_error_message="this type of block cannot be in a tool's result",
)


class Result(Open):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Blocks[Annotated[_Readable, _IN_RESULT]] = ""
    is_error: bool = False
    status: str = "completed"

    def message(self, param: str) -> Message:
        parts = list(_parts(_placed(param, self.content)))
        if self.is_error or self.status == "failed":
            parts.insert(0, f"Error: {parts.pop(0) if parts and isinstance(parts[0], str) else ''}")
        return Message("tool", tool_call_id=self.tool_use_id).with_parts(parts)


Block = Annotated[
    _Readable
    | Annotated[Thought, Tag("Thought")]
    | Annotated[Call, Tag("Call")]
    | Annotated[Result, Tag("Result")]
    | Annotated[ToolChange, Tag("ToolChange")],
    Discriminator(_kind),
]
_ONLY_FROM: dict[type, Role] = {
    Thought: "assistant",
    Call: "assistant",
    Result: "user",
    ToolChange: "system",
}


class Turn(Open):
    role: Role
    content: Blocks[Block] = ""
    clear_at: Literal["next_user_message", "never"] = "never"
    tool_calls: None = None  # OpenAI's, which would be lost


def text_of(content: str | Iterable[Readable]) -> str:
    return content if isinstance(content, str) else _lines(block.read() for block in content)


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _placed(param: str, content: str | Sequence[Block]) -> list[tuple[str, Block]]:
    """The blocks of a turn or a result, each after its field's name."""
    blocks = [Text(type="text", text=content)] if isinstance(content, str) else content
    return [(f"{param}.content[{index}]", block) for index, block in enumerate(blocks)]


def _parts(blocks: Iterable[tuple[str, Block]]) -> Iterator[str | Image]:
    for param, block in blocks:
        if isinstance(block, ImageBlock):
            yield Image(block.source.data or block.source.url, param)
        elif isinstance(block, Readable) and (text := block.read()):
            yield text


def _is_left_out(role: Role, block: Block) -> bool:
    return role == "assistant" and isinstance(block, Opaque | ImageBlock)


def placed_blocks(turns: Sequence[Turn]) -> Iterator[tuple[str, Role, Block]]:
    """Each block, after its field's name and its turn's role."""
    for number, turn in enumerate(turns):
        for param, block in _placed(f"messages[{number}]", turn.content):
            yield param, turn.role, block


def check_turns(turns: Sequence[Turn]) -> None:
    for number, turn in enumerate(turns):
        if turn.role == "user" and "content" not in turn.model_fields_set:
            param = f"messages[{number}].content"
            raise invalid(param, "a user message needs it", "missing_required_parameter")
    for param, role, block in placed_blocks(turns):
        if (owner := _ONLY_FROM.get(type(block), role)) != role:
            raise invalid(param, f"a {block.type} block belongs in a message of the role {owner!r}")
        if isinstance(block, Opaque) and role != "assistant":
            raise unsupported(param, f"the model cannot read this {block.type!r:.60}")


def unread_blocks(turns: Sequence[Turn]) -> Iterator[Remark]:
    """A client cannot take these out of its history, so a refusal would end the conversation."""
    for param, role, block in placed_blocks(turns):
        if _is_left_out(role, block):
            yield warning(param, "the model cannot read this type of block, which was left out")
        elif isinstance(block, Result) and not isinstance(block.content, str):
            cause = "the model cannot read this block, and was given a note in its place"
            for index, part in enumerate(block.content):
                if isinstance(part, Opaque):
                    yield warning(f"{param}.content[{index}]", cause)


def messages_of(turns: Sequence[Turn]) -> list[Message]:
    """Anthropic puts a system message after the user's, where a model would answer it instead."""
    messages = list(_joined(turns))
    for index in range(1, len(messages)):
        earlier, later = messages[index - 1 : index + 1]
        if (earlier.role, later.role) == ("user", "system"):
            messages[index - 1 : index + 1] = later, earlier
    return messages


def _joined(turns: Sequence[Turn]) -> Iterator[Message]:
    """Turns of one role in a row are one turn. A user's has its results first."""
    last_user = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
    shown = (n for n, turn in enumerate(turns) if turn.clear_at == "never" or n >= last_user)
    for role, run in groupby(shown, lambda number: turns[number].role):
        placed = [each for n in run for each in _placed(f"messages[{n}]", turns[n].content)]
        blocks = [block for _, block in placed]
        results = [block.message(param) for param, block in placed if isinstance(block, Result)]
        yield from results
        message = Message(
            role,
            reasoning=_lines(b.thinking for b in blocks if isinstance(b, Thought)),
            tool_calls=tuple(
                ToolCall(b.id, b.name, b.input) for b in blocks if isinstance(b, Call)
            ),
        ).with_parts(_parts(each for each in placed if not _is_left_out(role, each[1])))
        if message != Message(role) or (role == "user" and not results):
            yield message
