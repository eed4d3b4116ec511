"""Parts of requests that several tests use."""

HELLO = [{"role": "user", "content": "Hello"}]


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def schema_format(schema, **envelope):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **envelope}}


def tool(name, parameters, **function):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **function}}


def hermes(*calls):
    """Calls, each a name and the text of its arguments, as a Hermes model writes them."""
    return "\n".join(
        f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'
        for name, arguments in calls
    )


AGE = record(age={"type": "integer"})
CITY = record(city={"type": "string"})
WEATHER = tool("weather", CITY)
CLOCK = tool("clock", record())
THOUGHT = "I think it is red.\n</think>\n\n"
UNENFORCEABLE = {"type": "string", "pattern": r"^(a+)b\1$"}
