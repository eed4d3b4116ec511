"""The HTTP face: routes and wire models.

A request passes `exchange`, `guard` and `body`, and becomes a `job`. `service` turns that into a
`generation`, whose events `chat_completions`, `completions` and `responses` each write their own
way. Reading order: `app`, `routes`, `service`, `generation`; then `fields` and `constraints`.
"""

from gramserve.api.app import create_app
from gramserve.api.service import ServedModel

__all__ = ["ServedModel", "create_app"]
