"""What a client may send, how much of it, and the form that both protocols are read into."""

import binascii
import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel
from starlette.exceptions import HTTPException
from starlette.requests import Request

from callsheet.errors import UsageError
from callsheet.messages import Document, File, Image, Part, Prompt, media_type_of
from callsheet.providers.prompts import as_prompt
from callsheet.text import JsonObject, clean_text

MAX_BODY_BYTES = 16 * 2**20
MAX_BODY_OBJECTS = 200_000
MAX_FILE_BYTES = 8 * 2**20
MAX_FILES = 10
MAX_TEXT_CHARS = 100_000
MAX_RESULT_CHARS = 1_000_000
MAX_UNREAD_MESSAGES = 20

# No slash and no leading dot, since an id is a segment of a path.
CONVERSATION_ID = "[A-Za-z0-9_-][A-Za-z0-9_.:-]{0,199}"

ConversationId = Annotated[str, StringConstraints(pattern=f"^{CONVERSATION_ID}$")]
Id = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Reason = Annotated[str, StringConstraints(max_length=2_000)]

T = TypeVar("T")
# An error for each of a million bad items would take over a gigabyte.
Items = Annotated[list[T], Field(fail_fast=True)]

_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_ID_CHARS = 200
_NAME_CHARS = 255


class Body(BaseModel):
    """JSON from a client. Fields that are not declared are ignored."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


BodyT = TypeVar("BodyT", bound=Body)


class Decision(Body):
    """The answer to the request for approval with this `id`."""

    id: str
    approved: bool
    reason: Reason | None = None


@dataclass(frozen=True, slots=True)
class BrowserResult:
    """What a tool that ran in the browser returned, or else its `error`."""

    value: Any
    error: str | None


@dataclass(frozen=True, slots=True)
class LastMessage:
    """The user's last message. Only if it is new are its parts read, and its files decoded."""

    id: str
    text: str
    parts: Callable[[], Sequence[Part]]

    def prompt(self) -> Prompt:
        if not (0 < len(self.id) <= _ID_CHARS and self.id.isprintable()):
            raise HTTPException(400, f"A message's id has 1 to {_ID_CHARS} printable characters.")
        if len(self.text) > MAX_TEXT_CHARS:
            raise HTTPException(413, f"A message may have at most {MAX_TEXT_CHARS:,} characters.")
        parts = list(self.parts())
        if sum(not isinstance(part, str) for part in parts) > MAX_FILES:
            raise HTTPException(413, f"A message may have at most {MAX_FILES} files.")
        try:
            return as_prompt(parts)
        except UsageError:
            raise HTTPException(400, "The message is empty.") from None

    def is_edit_of(self, stored: Prompt) -> bool:
        return clean_text(self.text).split() != stored.text.split()


@dataclass(frozen=True, slots=True)
class Submission:
    """All that is taken from a chat request. Clients send the whole history, which is ignored.

    Attributes:
        results: By call id. Only those for a browser's tools that still wait are used.
        is_retry: The client asks for its last message to be answered again.
    """

    conversation_id: str
    message: LastMessage | None = None
    decisions: Sequence[Decision] = ()
    results: dict[str, BrowserResult] = field(default_factory=dict)
    is_retry: bool = False


async def read_body(request: Request, shape: type[BodyT]) -> BodyT:
    """The request's JSON, read no further than the limit."""
    too_large = HTTPException(413, f"A request may have at most {MAX_BODY_BYTES >> 20} MiB.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return validated(shape, _parsed(body))


def _parsed(body: bytearray) -> object:
    """Objects are counted, since validating each holds up every other request of the process."""
    objects = itertools.count(1)

    def counted(value: JsonObject) -> JsonObject:
        if next(objects) > MAX_BODY_OBJECTS:
            limit = f"{MAX_BODY_OBJECTS:,} JSON objects"
            raise HTTPException(413, f"A request may have at most {limit}. Send less history.")
        return value

    try:
        return json.loads(body, object_hook=counted)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not valid JSON.") from None


def validated(shape: type[BodyT], data: object) -> BodyT:
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "the body"
        problem = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise HTTPException(400, f"The request is not valid at {where}: {problem}.") from None


def upload(base64: str, media_type: str, name: str | None) -> File:
    """An uploaded file. It is an image only if its bytes say so."""
    try:
        data = binascii.a2b_base64(base64, strict_mode=True)
    except ValueError:
        raise HTTPException(400, "A file is not valid base64.") from None
    if len(data) > MAX_FILE_BYTES:
        raise HTTPException(413, f"A file may have at most {MAX_FILE_BYTES >> 20} MiB.")
    if (media_type_of(data) or "").startswith("image/"):
        return Image(data)
    declared = media_type.partition(";")[0].strip()
    known = declared if _MEDIA_TYPE.fullmatch(declared) else "application/octet-stream"
    return Document(data, known, name=name and name[:_NAME_CHARS])


def not_inline() -> HTTPException:
    return HTTPException(400, "Send a file's bytes in the message. The server fetches no URL.")
