"""A conversation as plain data, the same for every provider.

These classes are stored in the journal, so their names and fields must not change.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from callsheet.errors import UsageError
from callsheet.text import JsonObject, clean_text

Stop: TypeAlias = Literal[
    "end",  # the model finished, with calls or without
    "length",  # a token limit cut the reply off
    "refusal",  # the model or a filter declined; such a reply has no calls
    "pause",  # the provider wants the reply sent back so that it can go on
    "invalid",  # the model meant to call a tool, and no usable call came of it
]

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-\d"),
}
# Few providers and browsers take these. Knowing them gives a clear error in place of a broken PNG.
_RARER_IMAGES = {
    "image/heic": re.compile(rb".{4}ftyp(heic|heix|mif1)", re.DOTALL),
    "image/avif": re.compile(rb".{4}ftypavif", re.DOTALL),
    "image/tiff": re.compile(rb"II\*\x00|MM\x00\*"),
    "image/bmp": re.compile(rb"BM.{4}\x00{4}", re.DOTALL),
}
# What browsers call an upload that they do not know. On Windows, a CSV file gets the last.
_VAGUE_TYPES = ("", "application/octet-stream", "application/vnd.ms-excel")
_TEXT_BY_SUFFIX = {
    "csv": "text/csv",
    "json": "application/json",
    "md": "text/markdown",
    **dict.fromkeys(("txt", "tsv", "log", "jsonl", "yaml", "yml", "toml"), "text/plain"),
}
# Only real character sets: Python has other codecs, and punycode takes quadratic time.
_CHARSET = re.compile(r'(?i);\s*charset="?((?:utf|iso|windows|cp|shift|euc|gb|big|koi)[\w-]+)')
_TEXT_TYPES = re.compile(r"text/.*|.*[/+](json|xml|yaml|toml|sql|javascript|x-ndjson|x-yaml)")
_BYTES_AS_BASE64 = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}
_PARAGRAPH_BREAK = "\n\n"


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a prompt or in a tool's result.

    Attributes:
        data: The bytes of the image file, not base64.
        media_type: Its format. For the common formats, it is read from the bytes.
    """

    data: bytes = field(repr=False)
    media_type: str = "image/png"

    __pydantic_config__ = _BYTES_AS_BASE64

    def __post_init__(self) -> None:
        _check_file(self)
        found = media_type_of(self.data) or _matching(_RARER_IMAGES, self.data)
        object.__setattr__(self, "media_type", found or self.media_type)


@dataclass(frozen=True, slots=True)
class Document:
    """A PDF or another file, in a prompt or in a tool's result.

    Attributes:
        data: The bytes of the file, not base64. Text in another encoding is converted to UTF-8.
        media_type: Its format, such as `"application/pdf"` or `"text/csv"`.
        name: A file name or title, which the model may see.
        untrusted: Whether it taints the run, as a file that someone else wrote can hold
            instructions. Pass `False` only for a file of your own.
    """

    data: bytes = field(repr=False)
    media_type: str
    _: KW_ONLY
    name: str | None = None
    untrusted: bool = True

    __pydantic_config__ = _BYTES_AS_BASE64

    def __post_init__(self) -> None:
        _check_file(self)
        if not isinstance(self.name, str | None):
            raise UsageError(f"A Document's name is a str, not a {type(self.name).__name__}.")
        # An upload's type may be in capitals or have parameters, which providers refuse.
        declared = self.media_type.partition(";")[0].strip().lower()
        if declared in _VAGUE_TYPES and self.name:
            declared = _TEXT_BY_SUFFIX.get(self.name.rpartition(".")[2].lower(), declared)
        charset = _CHARSET.search(self.media_type)
        object.__setattr__(self, "media_type", media_type_of(self.data) or declared)
        if _TEXT_TYPES.fullmatch(self.media_type):
            object.__setattr__(self, "data", _as_utf8(self.data, charset[1] if charset else None))
        object.__setattr__(self, "name", self.name and clean_text(self.name))

    @property
    def text(self) -> str | None:
        """What it says, if its format is text, such as CSV or JSON."""
        if not _TEXT_TYPES.fullmatch(self.media_type):
            return None
        return self.data.decode("utf-8-sig", errors="replace")


File: TypeAlias = Image | Document
Part: TypeAlias = str | Image | Document


def media_type_of(data: bytes) -> str | None:
    """The format of an image or a PDF, from its first bytes."""
    return _matching(_SIGNATURES, data)


def _matching(signatures: dict[str, re.Pattern[bytes]], data: bytes) -> str | None:
    return next((name for name, start in signatures.items() if start.match(data)), None)


def _as_utf8(data: bytes, charset: str | None) -> bytes:
    """A text file in the one encoding that every provider reads."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace").encode()
    if charset:
        with suppress(LookupError, ValueError):  # uploads are often labelled wrongly
            return data.decode(charset).encode()
    # If none of its other bytes are UTF-8, a spreadsheet on Windows probably saved it.
    if not data.isascii() and data.decode(errors="ignore").isascii():
        return data.decode("cp1252", "replace").encode()
    return data


def as_file(file: File) -> File:
    """The file, as a `Document` if it was given as an `Image` and is not one."""
    if isinstance(file, Image) and not file.media_type.startswith("image/"):
        return Document(file.data, file.media_type)
    return file


def images_and_documents(parts: Iterable[Part]) -> tuple[tuple[Image, ...], tuple[Document, ...]]:
    given = list(parts)
    images = tuple(part for part in given if isinstance(part, Image))
    return images, tuple(part for part in given if isinstance(part, Document))


def _check_file(file: File) -> None:
    if not (isinstance(file.data, bytes | bytearray | memoryview) and type(file.media_type) is str):
        raise UsageError(
            f"{type(file).__name__} takes a file's bytes and a media type, not a "
            f"{type(file.data).__name__} and a {type(file.media_type).__name__}. "
            "For a path, pass Path(...).read_bytes()."
        )
    object.__setattr__(file, "data", bytes(file.data))


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, for one reply or a whole run. Two can be added with `+`.

    Attributes:
        input: All tokens sent, including `cached` and `cache_write`.
        output: All tokens generated, including `reasoning`.
        cached: Input tokens read from the provider's prompt cache.
        cache_write: Input tokens written to that cache.
        reasoning: Output tokens spent on reasoning.
    """

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    reasoning: int = 0

    @property
    def total(self) -> int:
        """`input` plus `output`."""
        return self.input + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.reasoning + other.reasoning,
        )


@dataclass(frozen=True, slots=True)
class Taint:
    """Whether a message brings untrusted, private or masked content into a conversation.

    Each field names the first source of that kind, usually a tool, or is `None`. `a | b` combines
    two, and keeps the earlier sources.
    """

    untrusted: str | None = None
    private: str | None = None
    masked: str | None = None

    def __or__(self, later: "Taint") -> "Taint":
        if later is CLEAN:
            return self
        return Taint(
            self.untrusted or later.untrusted,
            self.private or later.private,
            self.masked or later.masked,
        )


CLEAN = Taint()


@dataclass(frozen=True, slots=True)
class Origins:
    """What a message makes known to tools that declare `origin`.

    A prompt that has no `Origins` was written by the user.

    Attributes:
        user_text: What the user wrote: for a summary, in the messages that it replaces.
        vouched: The kinds and the values that results have vouched for.
    """

    user_text: tuple[str, ...] = ()
    vouched: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Prompt:
    """A message from the user.

    Attributes:
        text: Its strings, joined as paragraphs. What its documents say is not part of it.
        layout: The order of its parts, unless that is text, images, documents. A number is the
            length of the next string.
    """

    text: str
    images: tuple[Image, ...] = ()
    taint: Taint = CLEAN
    role: Literal["user"] = field(default="user", repr=False)
    documents: tuple[Document, ...] = ()
    layout: tuple[int | Literal["image", "document"], ...] = field(default=(), repr=False)
    origins: Origins | None = field(default=None, repr=False, compare=False, kw_only=True)

    @property
    def parts(self) -> list[Part]:
        """Its strings, images and documents, in the order in which they were given."""
        files: dict[str, list[File]] = {"image": [*self.images], "document": [*self.documents]}
        lengths = [step + len(_PARAGRAPH_BREAK) for step in self.layout if isinstance(step, int)]
        # A copy with other text or files no longer fits the layout.
        if max(sum(lengths) - len(_PARAGRAPH_BREAK), 0) != len(self.text) or any(
            self.layout.count(kind) != len(given) for kind, given in files.items()
        ):
            return [*filter(None, [self.text]), *self.images, *self.documents]
        parts: list[Part] = []
        start = 0
        for step in self.layout:
            if isinstance(step, int):
                parts.append(self.text[start : start + step])
                start += step + len(_PARAGRAPH_BREAK)
            else:
                parts.append(files[step].pop(0))
        return parts


def prompt_of(parts: Sequence[Part], taint: Taint = CLEAN) -> Prompt:
    """The prompt that has these parts, with the taint of its documents."""
    joined: list[Part] = []
    for part in parts:
        if isinstance(part, str) and joined and isinstance(last := joined[-1], str):
            joined[-1] = last + _PARAGRAPH_BREAK + part
        else:
            joined.append(part)
    text = _PARAGRAPH_BREAK.join(part for part in joined if isinstance(part, str))
    images, documents = images_and_documents(joined)
    if any(document.untrusted for document in documents):
        taint |= Taint("a document")
    prompt = Prompt(text, images, taint, documents=documents)
    if prompt.parts == joined:
        return prompt
    layout: list[int | Literal["image", "document"]] = [
        len(part) if isinstance(part, str) else "image" if isinstance(part, Image) else "document"
        for part in joined
    ]
    return Prompt(text, images, taint, documents=documents, layout=tuple(layout))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model proposed it, before validation.

    Attributes:
        id: What the call's result refers to.
        name: The tool that the model asked for, which may not exist.
        arguments: The parsed arguments. Empty if there is a `fault`.
        fault: Why the call must not run: its arguments were not a JSON object (`"malformed"`), or a
            token limit ended them (`"cut_off"`).
        raw: The argument text as it was sent, if there is a `fault`.
        repairs: A note for each harmless correction made while reading the call.
    """

    id: str
    name: str
    arguments: JsonObject
    fault: Literal["malformed", "cut_off"] | None = None
    raw: str | None = None
    repairs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ProviderCall:
    """A call of a tool that the provider ran itself, such as its web search.

    Its result is only in the reply's `native`.
    """

    id: str
    name: str
    arguments: JsonObject


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of the model.

    Attributes:
        text: What it wrote, without its reasoning.
        calls: The calls that it asks for, in order.
        stop: Why it ended: `"end"`, `"length"`, `"refusal"`, `"pause"` or `"invalid"`.
        usage: The tokens of this request and reply.
        model: The model's name, as the provider reported it.
        origin: The provider and host that it came from.
        native: The provider's own JSON for it, with any signed reasoning. It is sent back verbatim
            to `origin`. Any other provider is sent `text` and `calls`.
        taint: Set if the provider's own tools brought in untrusted content.
        provider_calls: The calls of tools that the provider ran itself.
        refused_files: The files that `origin` refused, so that this answers a request without
            them. They count back from here: 1 is the last image or document before it.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    usage: Usage = Usage()
    model: str = ""
    origin: str = ""
    native: Any = field(default=None, repr=False)
    taint: Taint = CLEAN
    provider_calls: tuple[ProviderCall, ...] = ()
    role: Literal["assistant"] = field(default="assistant", repr=False)
    refused_files: tuple[int, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The answer to one `ToolCall`, as the model sees it.

    Attributes:
        call_id: The call's `id`.
        name: The call's `name`.
        text: The value or the error, as text. It is never empty.
        images: Any images that the tool returned.
        is_error: Whether `text` reports a failure.
        documents: Any documents that the tool returned.
    """

    call_id: str
    name: str
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False
    documents: tuple[Document, ...] = ()

    @property
    def files(self) -> tuple[File, ...]:
        """Its images, then its documents."""
        return self.images + self.documents


@dataclass(frozen=True, slots=True)
class Results:
    """One result for each call of the reply before it, in call order."""

    results: tuple[ToolResult, ...]
    taint: Taint = CLEAN
    role: Literal["tool"] = field(default="tool", repr=False)
    origins: Origins | None = field(default=None, repr=False, compare=False, kw_only=True)


Message: TypeAlias = Prompt | Reply | Results


def files_in(message: Message) -> list[File]:
    """A message's images and documents, in order."""
    if isinstance(message, Results):
        return [file for result in message.results for file in result.files]
    if isinstance(message, Prompt) and (message.images or message.documents):
        return [part for part in message.parts if not isinstance(part, str)]
    return []
