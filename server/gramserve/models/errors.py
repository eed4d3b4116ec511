"""The one error of this package."""


class ModelError(Exception):
    """A model is missing, corrupt or unsupported. `str()` is one line for the user."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))
