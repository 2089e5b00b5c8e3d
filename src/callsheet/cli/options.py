"""The options that commands share."""

from typing import Annotated

from typer import Option

DEFAULT_MODEL = "local"

Tools = Annotated[
    list[str] | None,
    Option(
        "--tools",
        metavar="SOURCE",
        help="A Python file or module; add :NAME for one tool or list in it. Repeatable.",
    ),
]
ModelName = Annotated[
    str,
    Option("--model", metavar="MODEL", envvar="CALLSHEET_MODEL", help="PROTOCOL:NAME, or local."),
]
BaseUrl = Annotated[
    str | None, Option("--base-url", metavar="URL", help="Where the model is served.")
]
Instructions = Annotated[
    str | None, Option("--instructions", metavar="TEXT", help="The system prompt.")
]
MaxTurns = Annotated[
    int | None,
    Option("--max-turns", metavar="N", min=1, help="Stop after this many replies to one prompt."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
