"""A tool's definition, as it is sent to a model."""

from dataclasses import dataclass

from callsheet.text import JsonObject


@dataclass(frozen=True, slots=True)
class Definition:
    """What a model is told about one tool.

    Attributes:
        name: A name that every provider accepts.
        description: What the tool does, with its examples.
        parameters: The JSON Schema of the arguments. A provider's dialect may rewrite it.
        standby: The tool is useful only after a result mentions it, as `read_result` is. It is sent
            from the start to keep the prompt cache valid, but a small model's backend may hide it.
        strict: The provider should enforce the schema. A dialect sets this if it loses nothing.
        deferred: The provider's own tool search loads it on demand; see `Backend.defers_tools`.
        writes: A call may change something, so a small model's backend asks it to report the call.
    """

    name: str
    description: str
    parameters: JsonObject
    standby: bool = False
    strict: bool = False
    deferred: bool = False
    writes: bool = False
