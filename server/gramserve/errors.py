"""The errors that every layer may raise. They know no wire format."""

from typing import Literal

JobErrorCode = Literal[
    "invalid_value",
    "unsupported_parameter",
    "context_length_exceeded",
    "invalid_constraint",
    "constraint_unsatisfiable",
    "constraint_too_complex",
    "limit_too_small",  # no valid reply fits, under `on_limit="close"`
    "no_token_allowed",  # `logit_bias` bans all that the constraint allows
    "client_too_slow",
    "queue_full",  # worth a retry
    "unavailable",  # the model is being closed
    "internal_error",
]


class LoadError(Exception):
    """The model cannot be loaded or served as asked. The message is one line, fit for a user."""


class ModelError(LoadError):
    """A model's files are missing, corrupt or unsupported."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class JobError(Exception):
    """A job was refused, or failed in mid-reply.

    `part` names the part of the job at fault, such as "messages", "constraint" or "tools", and
    `index` says which tool or trigger. A protocol turns those into the name of its own field.
    `location` is a JSON Pointer into a schema, or a byte offset into a regex or grammar.
    """

    def __init__(
        self,
        code: JobErrorCode,
        message: str,
        part: str | None = None,
        index: int | None = None,
        location: str | int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.part = part
        self.index = index
        self.location = location

    def __reduce__(self) -> tuple[type["JobError"], tuple[object, ...]]:
        """So that it can be pickled."""
        return JobError, (self.code, self.message, self.part, self.index, self.location)
