"""The options of `@tool`: their types, their defaults and their validation."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Literal, TypeAlias, TypedDict

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.text import JsonObject
from callsheet.tools.context import Context, accepts, is_async, with_context
from callsheet.tools.wording import suggestion

Effect: TypeAlias = Literal["read", "idempotent", "write"]
CallCallback: TypeAlias = Callable[[Call, Context[Any]], Any]
_GivenCallback: TypeAlias = Callable[[Call], Any] | CallCallback


class BehaviourOptions(TypedDict, total=False):
    """The keyword options of `tool`, except `name` and `description`."""

    namespace: str | None
    """A prefix that makes the full name `namespace.name`."""

    examples: Sequence[JsonObject]
    """Argument dicts. They are validated now and added to the description."""

    defer: bool | None
    """`True` hides the definition until the model searches for it, and `False` always sends it. By
    default the number of tools decides.
    """

    available: Callable[[Context[Any]], bool] | None
    """A function of the `Context`. The tool is offered only while it returns true."""

    concise: Callable[[Any], Any] | None
    """A function from the full result to a short one. The model gets the short one unless it passes
    `detail="detailed"`.
    """

    effect: Effect
    """`"read"` changes nothing, so it may start early, run in parallel and be retried.
    `"idempotent"` is safe to repeat with the same `ctx.idempotency_key`. `"write"`, the default, is
    never retried.
    """

    resource: str | Sequence[str] | None
    """What a call touches, as one or more templates like `"order:{order_id}"`. Calls that share a
    resource run in the model's order, unless both are reads. A tool with none shares with every
    other.
    """

    untrusted: bool
    """Its results may hold injected text, as a web page or an email may. Once the model has seen
    one, every call that is not a read needs approval.
    """

    private: bool
    """Its results must not leak. Once the model has seen both private and untrusted content, reads
    that are `untrusted` need approval too.
    """

    allow_tainted: bool
    """Do not ask for approval just because the model has seen untrusted content."""

    origin: Mapping[str, str | None] | None
    """By argument path, the kind of value that it must be, like `{"order_id": "order"}`. After
    untrusted content, a call needs no approval if the user wrote each such value or a result
    vouched for it. List every parameter that can carry free text, or waive it with `None`.
    """

    vouches: Mapping[str, str] | None
    """By path in the result, the kind of value that it makes known, like `{"orders.id": "order"}`.
    A result vouches only if its own call's `origin` values were known.
    """

    reveal: bool | Sequence[str]
    """Fields of the result that are not to be masked, like `["access_token"]`, or `True` for all of
    it. The model and the store then get them as they are.
    """

    approval: bool | _GivenCallback | None
    """`True`, or a predicate of `(call)` or `(call, ctx)`, which may return its reason as a string.
    A call that needs approval waits until a person decides.
    """

    authorize: _GivenCallback | None
    """A predicate of `(call)` or `(call, ctx)`, asked before the call runs. A false answer or an
    exception denies it. Raise `ToolError` to tell the model why.
    """

    once: bool | str
    """Answer a repeat with the first result, without running it. `True` compares arguments within a
    run. A template like `"{deps.id}:{order_id}"` is a key across all runs of the store.
    """

    reconcile: _GivenCallback | None
    """A function of `(call)` or `(call, ctx)`, asked when a write's outcome is unknown. Return the
    result if it happened, raise `ToolError` if it did not, or return `None` if you cannot tell.
    """

    timeout: float | None
    """Seconds for one attempt, or `None` for no limit. The default is 300."""

    retries: int
    """Further attempts at a read or an idempotent call after a transient failure. The default is 2.
    """

    rate: float | str | None
    """The most calls a second, or a string like `"10/minute"`, across all runs of the process."""

    final: bool
    """A successful call ends the run, with its value as the run's `output`."""

    inline: bool
    """Run a sync function on the thread that began the run, not on a pool thread. It then has no
    timeout.
    """

    version: int
    """Starts at 1. Raise it when the parameters change their shape or meaning, so that stored calls
    go through `migrate`.
    """

    migrate: Callable[[int, JsonObject], JsonObject] | None
    """A function of `(old_version, arguments)` that returns the JSON arguments for this version. If
    it changes them, an approved call needs approval again.
    """

    former_names: Sequence[str]
    """Earlier names of the tool, so that stored calls and `once` keys still find it."""

    lint_ignore: Sequence[str]
    """Codes of the lint rules that do not apply to this tool."""


class ToolOptions(BehaviourOptions, total=False):
    """The keyword options of `tool`."""

    name: str
    """The name that the model calls. Defaults to the function's name."""

    description: str | None
    """What the model reads about the tool. Defaults to the docstring."""


@dataclass(frozen=True, slots=True)
class Options:
    """A tool's options after validation. `ToolOptions` says what each means.

    Each has one form: callbacks take `(call, ctx)`, lists are tuples, and `rate` is a pair of calls
    and seconds.
    """

    name: str
    description: str | None = None
    namespace: str | None = None
    examples: tuple[JsonObject, ...] = ()
    defer: bool | None = None
    available: Callable[[Context[Any]], bool] | None = None
    concise: Callable[[Any], Any] | None = None
    effect: Effect = "write"
    resource: tuple[str, ...] = ()
    untrusted: bool = False
    private: bool = False
    allow_tainted: bool = False
    origin: Mapping[str, str | None] | None = None
    vouches: Mapping[str, str] | None = None
    reveal: bool | tuple[str, ...] = False
    approval: CallCallback | None = None
    authorize: CallCallback | None = None
    once: bool | str = False
    reconcile: CallCallback | None = None
    timeout: float | None = 300
    retries: int = 2
    rate: tuple[int, float] | None = None
    final: bool = False
    inline: bool = False
    version: int = 1
    migrate: Callable[[int, JsonObject], JsonObject] | None = None
    former_names: tuple[str, ...] = ()
    lint_ignore: tuple[str, ...] = ()


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate keyword options, and convert each to the form that `Options` holds."""
    if unknown := given.keys() - _READERS.keys():
        option = min(unknown)
        hint = suggestion(option, _READERS) or f" The options are {', '.join(_READERS)}."
        raise UsageError(f"there is no option {option!r}.{hint}")
    return {option: _READERS[option](value, option) for option, value in given.items()}


_Reader: TypeAlias = Callable[[Any, str], Any]
_PERIODS = {"second": 1.0, "minute": 60.0, "hour": 3600.0, "day": 86400.0}
_RATE = re.compile(rf"\s*([1-9]\d*)\s*/\s*({'|'.join(_PERIODS)})\s*")


def _must_be(wanted: str, test: Callable[[Any], bool]) -> _Reader:
    def read(value: Any, option: str) -> Any:
        if not test(value):
            raise UsageError(f"{option}= must be {wanted}, not {value!r}.")
        return value

    return read


def _optional(read: _Reader) -> _Reader:
    return lambda value, option: None if value is None else read(value, option)


def _list_of(wanted: str, test: Callable[[Any], bool]) -> _Reader:
    read = _must_be(wanted, lambda v: isinstance(v, list | tuple) and all(map(test, v)))
    return lambda value, option: tuple(read(value, option))


def _paths(example: str, *, may_waive: bool) -> _Reader:
    def is_entry(path: Any, kind: Any) -> bool:
        is_path = isinstance(path, str) and (not path or all(path.split(".")))
        return is_path and (_is_text(kind) or (may_waive and kind is None))

    wanted = f"a dict of dotted paths and kinds, like {example}"
    read = _must_be(wanted, lambda v: isinstance(v, Mapping) and all(starmap(is_entry, v.items())))
    return lambda value, option: dict(read(value, option))


def _function_of(*parameters: str) -> _Reader:
    wanted = f"a function of ({', '.join(parameters)}) that is not async"
    return _optional(_must_be(wanted, lambda v: accepts(v, len(parameters)) and not is_async(v)))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def _callback(value: Any, option: str) -> CallCallback:
    return with_context(value, f"{option}=")


def _approval(value: Any, option: str) -> CallCallback | None:
    if isinstance(value, bool):
        return _callback(lambda _: True, option) if value else None
    return _callback(value, option)


def _reveal(value: Any, option: str) -> bool | tuple[str, ...]:
    read = _list_of('True, or a list of fields like ["access_token"]', _is_text)
    return value if isinstance(value, bool) else read(value, option)


def _resource(value: Any, option: str) -> tuple[str, ...]:
    templates = [value] if isinstance(value, str) else () if value is None else value
    return tuple(_list_of('one or more templates like "order:{id}"', _is_text)(templates, option))


def _rate(value: Any, option: str) -> tuple[int, float]:
    if _is_positive(value):
        calls = max(1, int(value))
        return calls, calls / value
    if isinstance(value, str) and (match := _RATE.fullmatch(value)):
        return int(match[1]), _PERIODS[match[2]]
    raise UsageError(
        f'{option}= must be calls per second, or like "10/minute" '
        f"(per {', '.join(_PERIODS)}), not {value!r}."
    )


_flag = _must_be("True or False", lambda v: isinstance(v, bool))
_text = _must_be("a string that is not blank", _is_text)

_READERS: dict[str, _Reader] = {
    "name": _text,
    "description": _optional(_must_be("a string", lambda v: isinstance(v, str))),
    "namespace": _optional(_text),
    "examples": _list_of("a list of argument dicts", lambda v: isinstance(v, dict)),
    "defer": _optional(_flag),
    "available": _function_of("ctx"),
    "concise": _function_of("value"),
    "effect": _must_be(
        '"read", "idempotent" or "write"', lambda v: v in ("read", "idempotent", "write")
    ),
    "resource": _resource,
    "untrusted": _flag,
    "private": _flag,
    "allow_tainted": _flag,
    "origin": _optional(_paths('{"order_id": "order", "note": None}', may_waive=True)),
    "vouches": _optional(_paths('{"orders.id": "order"}', may_waive=False)),
    "reveal": _reveal,
    "approval": _optional(_approval),
    "authorize": _optional(_callback),
    "once": _must_be(
        'True, False or a template like "{order_id}"',
        lambda v: isinstance(v, bool) or (isinstance(v, str) and "{" in v),
    ),
    "reconcile": _optional(_callback),
    "timeout": _optional(_must_be("seconds above 0, or None for no limit", _is_positive)),
    "retries": _must_be("a whole number from 0", lambda v: type(v) is int and v >= 0),
    "rate": _optional(_rate),
    "final": _flag,
    "inline": _flag,
    "version": _must_be("a whole number from 1", lambda v: type(v) is int and v >= 1),
    "migrate": _function_of("old_version", "arguments"),
    "former_names": _list_of("a list of names", _is_text),
    "lint_ignore": _list_of("a list of rule codes", _is_text),
}
