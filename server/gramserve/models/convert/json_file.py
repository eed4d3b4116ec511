"""Reads a checkpoint's JSON files into typed records."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from gramserve.models.errors import ModelError

Record = TypeVar("Record", bound=BaseModel)


def read_json(path: Path, record: type[Record]) -> Record:
    if not path.exists():
        raise ModelError(f"{path.parent} has no {path.name}")
    try:
        return record.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the top level"
        raise ModelError(f"{path} is not supported: {field}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error


def read_optional_json(path: Path, record: type[Record]) -> Record:
    return read_json(path, record) if path.exists() else record()
