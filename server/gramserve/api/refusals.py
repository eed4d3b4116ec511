"""Other layers' errors as ours, each naming the field at fault as the request spelt it."""

import grammask
from gramserve import chat, engine
from gramserve.api.constraints import trigger_param
from gramserve.api.errors import RETRY, ApiError, busy, invalid
from gramserve.api.job import Job
from gramserve.api.reports import Relaxation


def from_refused(refused: engine.Refused, job: Job) -> ApiError:
    if refused.code == "queue_full":
        return busy(refused.message)
    if refused.code == "unavailable":
        return ApiError(refused.message, code=refused.code, status=503, headers=RETRY)
    return _about(job, refused.param, refused.message, refused.code)


def from_failure(failure: engine.Failure) -> ApiError:
    if failure.code == "no_token_allowed":
        return invalid("logit_bias", failure.message, failure.code)
    status = {"unavailable": 503, "internal_error": 500}.get(failure.code, 400)
    return ApiError(failure.message, code=failure.code, status=status)


def from_chat(error: chat.ChatError, job: Job) -> ApiError:
    return _about(job, error.field, error.message, "invalid_value")


def from_constraint(error: grammask.ConstraintError, job: Job, turn: chat.Turn | None) -> ApiError:
    param = _owner(error.constraint, job, turn)
    return ApiError(
        f"{param}: {error}", param=param, code=_constraint_code(error), location=error.location
    )


def _constraint_code(error: grammask.ConstraintError) -> str:
    if isinstance(error, grammask.TooComplex):
        return "constraint_too_complex"
    if isinstance(error, grammask.Unsatisfiable):
        return "constraint_unsatisfiable"
    return "invalid_constraint"


def relaxations(
    grammar: grammask.CompiledGrammar, job: Job, turn: chat.Turn | None
) -> list[Relaxation]:
    return [
        {
            "message": remark.message,
            "param": _owner(remark.constraint, job, turn),
            "location": remark.location,
        }
        for remark in grammar.warnings
    ]


def _about(job: Job, field: str | None, message: str, code: str) -> ApiError:
    if field is None:
        return ApiError(message, code=code)
    return invalid(job.params.get(field, field), message, code)


def _owner(
    part: grammask.Constraint | grammask.Trigger | None, job: Job, turn: chat.Turn | None
) -> str:
    """The field that a part of the reply's whole constraint came from."""
    if isinstance(part, grammask.Trigger):
        return trigger_param(job.fields, part)
    name = turn.tool_at_fault(part) if turn else None
    if name and isinstance(job.source, chat.Conversation):
        index = [tool.name for tool in job.source.tools].index(name)
        return f"tools[{index}].{job.params.get('parameters', 'parameters')}"
    if job.requested is None:
        return "tools"
    if isinstance(part, grammask.Lazy):
        return "triggers" if job.fields.triggers else "grammar_triggers"
    return job.requested.param
