"""A tool's parameters in the one draft of JSON Schema that the workbench reads."""

from callsheet.errors import ToolError, UsageError
from callsheet.text import JsonObject
from callsheet.tools.raw_signature import RawSignature
from callsheet.tools.schema_repair import repair_schema
from callsheet.tools.schemas import shapes, takes
from callsheet.tools.signature import Invalid
from callsheet.tools.tool import Tool


def sound_schema(parameters: JsonObject) -> JsonObject:
    """Raises a `UsageError` with the fault, if no call could ever pass the schema."""
    schema: JsonObject = repair_schema(parameters)
    try:
        RawSignature(schema, lambda arguments: None).validate({})
    except Invalid:
        pass  # it compiled, and wants arguments
    except ToolError as error:
        raise UsageError(str(error.__cause__ or error).partition("\n")[0]) from None
    if not takes(shapes(schema, schema), "object"):
        raise UsageError('its "type" is not "object"')
    return schema


def schema_of(tool: Tool) -> JsonObject:
    """`sound_schema`, with the tool named in its error."""
    try:
        return sound_schema(tool.parameters)
    except UsageError as fault:
        raise UsageError(f"Tool {tool.full_name!r} has a faulty schema: {fault}.") from None
