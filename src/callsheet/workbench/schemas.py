"""Converts a tool's parameters to the one JSON Schema draft that the workbench reads."""

from callsheet.errors import ToolError, UsageError
from callsheet.text import JsonObject
from callsheet.tools.raw_signature import RawSignature
from callsheet.tools.schema_repair import repair_schema
from callsheet.tools.schemas import shapes, takes
from callsheet.tools.signature import Invalid
from callsheet.tools.tool import Tool


def checked_schema(parameters: JsonObject) -> JsonObject:
    """Return the repaired schema. Raise `UsageError` if no call could ever satisfy it."""
    schema: JsonObject = repair_schema(parameters)
    try:
        RawSignature(schema, lambda arguments: None).validate({})
    except Invalid:
        pass  # the schema compiled; it only rejected the empty arguments
    except ToolError as error:
        raise UsageError(str(error.__cause__ or error).partition("\n")[0]) from None
    if not takes(shapes(schema, schema), "object"):
        raise UsageError('its "type" is not "object"')
    return schema


def schema_of(tool: Tool) -> JsonObject:
    """Return a tool's `checked_schema`, naming the tool in any error."""
    try:
        return checked_schema(tool.parameters)
    except UsageError as fault:
        raise UsageError(f"Tool {tool.full_name!r} has a faulty schema: {fault}.") from None
