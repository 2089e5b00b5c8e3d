"""The options that commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from callsheet.errors import UsageError

RunId = Annotated[str, Argument(metavar="RUN", help="The run's id.")]
CallId = Annotated[
    str | None, Argument(metavar="CALL", help="The call's id, unless only one is pending.")
]
By = Annotated[
    str | None, Option("--by", metavar="NAME", help="Who decides. By default your login name.")
]
Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="NAME=VALUE", help="A label of the run. Repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        metavar="MODEL",
        envvar="CALLSHEET_MODEL",
        help="PROVIDER:NAME, or local, the embedded model and the default.",
    ),
]
BaseUrl = Annotated[
    str | None, Option("--base-url", metavar="URL", help="Where the model is served.")
]
StoreName = Annotated[
    str | None,
    Option(
        "--store",
        metavar="FILE",
        envvar="CALLSHEET_STORE",
        help="Where runs are kept. By default a file in your data folder.",
    ),
]


@dataclass(frozen=True, slots=True)
class AgentOptions:
    """The options that describe an agent. A command takes them all as one parameter."""

    tools: Annotated[
        list[str] | None,
        Option(
            "--tools",
            metavar="SOURCE",
            help="A Python file or module; add :NAME for one tool or list in it. Repeatable.",
        ),
    ] = None
    mcp: Annotated[
        list[str] | None,
        Option("--mcp", metavar="FILE", help="A JSON or TOML file of servers. Repeatable."),
    ] = None
    skills: Annotated[
        list[str] | None,
        Option("--skills", metavar="FOLDER", help="A skill, or a folder of them. Repeatable."),
    ] = None
    model: ModelName = None
    base_url: BaseUrl = None
    instructions: Annotated[
        str | None, Option("--instructions", metavar="TEXT", help="The system prompt.")
    ] = None
    max_turns: Annotated[
        int | None,
        Option(
            "--max-turns", metavar="N", min=1, help="Stop after this many replies to one prompt."
        ),
    ] = None
    store: StoreName = None

    def as_arguments(self) -> list[str]:
        """Return the command-line arguments that would set these options."""
        words = []
        for field in fields(self):
            flag, value = f"--{field.name.replace('_', '-')}", getattr(self, field.name)
            if value != field.default:
                for item in value if isinstance(value, list) else [value]:
                    words += [flag, str(item)]
        return words


def read_labels(given: list[str] | None) -> dict[str, str]:
    """Parse the values of `--label`."""
    labels: dict[str, str] = {}
    for label in given or ():
        name, _, value = label.partition("=")
        if not (name and value):
            raise UsageError(f"--label takes NAME=VALUE, like user=ada, not {label!r}.")
        if labels.setdefault(name, value) != value:
            raise UsageError(f"The label {name!r} is given twice. A run has one value for each.")
    return labels


def expand_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `AgentOptions` parameter with one parameter for each field.

    Typer reads options from a function's signature, and cannot group them in a dataclass.
    """
    own = dict(inspect.signature(command).parameters)
    name = next((name for name in own if own[name].annotation is AgentOptions), None)
    if name is None:
        return command
    del own[name]
    shared = inspect.signature(AgentOptions).parameters

    @wraps(command)
    def expanded(**given: Any) -> None:
        given[name] = AgentOptions(**{option: given.pop(option) for option in shared})
        command(**given)

    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared.values(), *own.values())]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in parameters}
    return expanded
