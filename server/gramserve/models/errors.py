"""An error that stays inside this package."""

from gramserve.errors import ModelError


class Unconvertible(ModelError):
    """The model may be sound, but it is beyond our converter. `resolve` adds what to do next."""
