"""Makes sure that the model can be shown a conversation's images, before a prompt is written."""

from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache

from gramserve import chat, limits
from gramserve.errors import JobError
from gramserve.images import BadImage, Image
from gramserve.runtime.job import Remark

_BLIND = (
    "this model cannot see images; a model that can has a projector, which --mmproj names if it is"
    " not beside the model"
)
_KNOWN_IMAGES = 4096


class Shown(NamedTuple):
    conversation: chat.Conversation
    warnings: tuple[Remark, ...] = ()


class ImageChecker:
    """Call it off the event loop, and from one thread at a time."""

    def __init__(self, sees: bool) -> None:
        self._sees = sees
        # A conversation comes again with each turn, and decoding a photo takes a while.
        self._sound = LRUCache[bytes, bool](_KNOWN_IMAGES)

    def shown(self, conversation: chat.Conversation) -> Shown:
        """Raises `JobError` for an image that cannot be shown, unless it is a tool's.

        That one becomes a note, since a client cannot take it out of its history.
        """
        if self._sees:
            _check_totals(conversation.images)
        warnings = []

        def usable(part: str | Image, role: str) -> str | Image:
            if isinstance(part, str) or not (fault := self._fault(part)):
                return part
            if role != "tool":
                raise JobError(
                    "invalid_value" if self._sees else "unsupported_parameter", fault, part.name
                )
            warnings.append(Remark(f"the model was given a note: {fault}", part.name, None, None))
            cause = "It could not be read" if self._sees else "This model cannot see images"
            return f"[An image was here. {cause}.]"

        messages = tuple(
            each.with_parts(usable(part, each.role) for part in each.parts())
            if each.images
            else each
            for each in conversation.messages
        )
        return Shown(replace(conversation, messages=messages), tuple(warnings))

    def _fault(self, image: Image) -> str | None:
        if not self._sees:
            return _BLIND
        try:
            _ = image.size
            if not self._sound.get(image.digest):
                image.check()
                self._sound[image.digest] = True
        except BadImage as error:
            return str(error)
        return None


def _check_totals(images: list[Image]) -> None:
    """By their headers alone."""
    if len(images) > limits.IMAGES:
        cause = f"a request may have {limits.IMAGES} images, and this one has {len(images)}"
        raise JobError("invalid_value", cause, "messages")
    pixels = 0
    for image in images:
        try:
            pixels += image.stored_pixels
        except BadImage:
            continue
        if pixels > limits.REQUEST_PIXELS:
            cause = f"a request's images may have {limits.REQUEST_PIXELS} pixels together"
            raise JobError("invalid_value", cause, image.name)
