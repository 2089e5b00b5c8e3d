"""What a client does when the server speaks first: its questions and its notifications."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from callsheet.text import JsonObject

if TYPE_CHECKING:
    import mcp_types as types

Elicit: TypeAlias = Callable[["types.ElicitRequestParams"], Awaitable["types.ElicitResult"]]
ListRoots: TypeAlias = Callable[[], Awaitable["types.ListRootsResult"]]
Sample: TypeAlias = Callable[
    ["types.CreateMessageRequestParams"], Awaitable["types.CreateMessageResult"]
]
Notify: TypeAlias = Callable[["types.ServerNotification"], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Callbacks:
    """The server is told that the client can answer only the questions that have a callback.

    Each runs on the background loop, unless it is wrapped in `on_this_loop`. The callback for a
    question sees the context variables of the request that caused it. Servers from before 2026 do
    not say which that is, so it is taken to be the newest request in flight.

    Attributes:
        elicit: Asks the user to fill in a form or to visit a URL.
        list_roots: Gives the folders in which the server may work.
        sample: Asks a model on the server's behalf.
        notify: Gets every notification, such as a changed list or a log message.
        capabilities: Gives what to tell the server that the client can answer, in place of what
            the callbacks imply. A proxy can answer only what its own client can.
    """

    elicit: Elicit | None = None
    list_roots: ListRoots | None = None
    sample: Sample | None = None
    notify: Notify | None = None
    capabilities: Callable[[], JsonObject] | None = None
