"""A constraint from the command line, or from the file that it names."""

import json
from decimal import Decimal
from pathlib import Path

import typer

import grammask


def constraint(schema: str | None, regex: str | None, grammar: str | None) -> grammask.Constraint:
    """One of the three is given."""
    if regex is not None:
        return grammask.Regex(regex)
    try:
        if schema is not None:
            inline = schema.lstrip().startswith("{") or schema in ("true", "false")
            source = schema if inline else Path(schema).read_bytes()
            return grammask.JsonSchema(json.loads(source, parse_float=Decimal))
        assert grammar is not None
        return grammask.Gbnf(grammar if "::=" in grammar else Path(grammar).read_bytes().decode())
    except OSError as error:
        raise typer.BadParameter(f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise typer.BadParameter("the file is not UTF-8") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise typer.BadParameter(f"the schema is not valid JSON: {error}") from None
