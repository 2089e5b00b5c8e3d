"""A tool as a model is told of it."""

from dataclasses import dataclass

from callsheet.text import JsonObject


@dataclass(frozen=True, slots=True)
class Definition:
    """`name` is legal on every provider; `parameters` is the tool's own JSON Schema.

    A `standby` tool is of no use until a result names it. It is offered from the start to keep
    the prefix stable, and a backend whose model it would distract may hold it back until then.
    A provider's dialect may rewrite `parameters`, and sets `strict` where that loses nothing.
    A `deferred` tool is for the provider's own search to find; see `Backend.defers_tools`.
    """

    name: str
    description: str
    parameters: JsonObject
    standby: bool = False
    strict: bool = False
    deferred: bool = False
