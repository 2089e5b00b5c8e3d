"""`Tool` and the `@tool` decorator."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import MethodType
from typing import Any, Concatenate, Generic, Self, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from callsheet.errors import ToolError, UsageError
from callsheet.text import JsonObject, clean_text
from callsheet.tools.arguments import Arguments
from callsheet.tools.context import check_takes_call
from callsheet.tools.functions import name_of, needs_instance
from callsheet.tools.invoker import Invoker
from callsheet.tools.options import BehaviourOptions, Options, ToolOptions, read_options
from callsheet.tools.problems import InvalidArguments, Problem
from callsheet.tools.raw_signature import RawSignature
from callsheet.tools.results import as_text, simplify
from callsheet.tools.signature import Invalid, Signature
from callsheet.tools.typed_signature import TypedSignature
from callsheet.tools.wording import quote

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
Bound = ParamSpec("Bound", default=...)

_DETAIL: JsonObject = {
    "type": "string",
    "enum": ["concise", "detailed"],
    "default": "concise",
    "description": "Ask for the detailed result only when the concise one is not enough.",
}


class Tool(Generic[P, R]):
    """A function that a model can call, made by `@tool` or `Tool.from_schema`.

    Calling it directly calls the function, with no validation, approval or other check.

    Attributes:
        name: The name as declared. A provider may be sent another spelling that it accepts.
        namespace: The prefix of the full name, or `None`.
        full_name: `namespace.name`, or the name if there is no namespace.
        options: The declared options, with defaults filled in.
        invoker: How the runtime calls the function. It is not part of the public API.
    """

    def __init__(self, function: Callable[P, R], signature: Signature, options: Options) -> None:
        self.__wrapped__ = function
        self.__name__ = name_of(function)
        self.__doc__ = function.__doc__
        self.options = options
        self.name = options.name
        self.namespace = options.namespace
        self.full_name = f"{self.namespace}.{self.name}" if self.namespace else self.name
        self._needs_instance = isinstance(signature, TypedSignature) and needs_instance(function)
        self._signature = signature
        self.invoker = Invoker(function, signature, options)
        self._check_declaration()

    @staticmethod
    def from_schema(
        *,
        name: str,
        description: str | None = None,
        parameters: JsonObject,
        handler: Callable[..., Any],
        **options: Unpack[BehaviourOptions],
    ) -> "Tool":
        """Make a tool from a JSON Schema and a function that handles its calls.

        Args:
            name: The name that the model calls.
            description: What the model reads about the tool.
            parameters: The JSON Schema of the arguments. Its defaults are not filled in.
            handler: Takes `(arguments)` or `(arguments, ctx)`, and may be async.
            **options: Any other option of `tool`.
        """
        with _defining(name):
            read = read_options({"name": name, "description": description, **options})
            return Tool(handler, RawSignature(parameters, handler), Options(**read))

    def with_options(self, **options: Unpack[ToolOptions]) -> "Tool[P, R]":
        """Return a copy with some options changed. They are the options of `tool`."""
        with _defining(self.full_name):
            changed = dataclasses.replace(self.options, **read_options(options))
            made = Tool(self.__wrapped__, self._signature, changed)
        made.invoker.role = self.invoker.role
        return made

    @cached_property
    def description(self) -> str:
        """What the model reads, examples included."""
        given = self.options.description
        text = self._signature.description if given is None else given
        if examples := [as_text(simplify(example)[0]) for example in self.options.examples]:
            text = "\n".join([text, "", "Example arguments:", *examples]).lstrip()
        return clean_text(text)

    @cached_property
    def parameters(self) -> JsonObject:
        """The JSON Schema of the arguments. It is shared: copy it before changing it."""
        schema = self._signature.schema
        if self.options.concise is None:
            return schema
        return {**schema, "properties": {**(schema.get("properties") or {}), "detail": _DETAIL}}

    def validate(self, arguments: JsonObject) -> Arguments:
        """Validate JSON arguments without running the tool.

        Raises:
            ToolError: They are not valid. The message lists the problems, worded for the model.
        """
        sent, detail = arguments, None
        if self.options.concise is not None:
            sent = dict(arguments)
            detail = sent.pop("detail", None)
        problems = []
        if detail is not None and detail not in _DETAIL["enum"]:
            rule = f'must be "concise" or "detailed" (got {quote(detail)}).'
            problems.append(Problem(["detail"], "not an allowed value", rule))
        try:
            validated = self._signature.validate(sent)
        except Invalid as invalid:
            problems += invalid.problems
        if problems:
            raise InvalidArguments(problems)
        detailed, is_read = detail == "detailed", self.options.effect == "read"
        return Arguments(self._signature, arguments, validated, detailed=detailed, is_read=is_read)

    def restore(self, given: JsonObject | None, shown: JsonObject) -> Arguments:
        """Validate a stored call again, reusing the defaults that were generated for it.

        It raises what `validate` raises. If the result fails `matches(shown)`, the tool has
        changed what these arguments mean.

        Args:
            given: The `given` of the stored arguments, or `None` if that is equal to `shown`.
            shown: Their `json`. To apply a reviewer's edits, merge them into both.
        """
        arguments = self.validate(shown if given is None else given)
        if arguments.json == shown:
            return arguments
        if self.options.concise is not None:
            shown = {name: value for name, value in shown.items() if name != "detail"}
        return arguments.with_stored_defaults(shown)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Bound], R]", instance: object, owner: type | None = None
    ) -> "Tool[Bound, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not self._needs_instance:
            return self
        bound = copy.copy(self)
        bound.__wrapped__ = MethodType(self.__wrapped__, instance)
        bound.invoker = Invoker(bound.__wrapped__, self._signature, self.options)
        bound._needs_instance = False
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.full_name}>"

    def _check_declaration(self) -> None:
        if self.name == "<lambda>":
            raise UsageError('a lambda has no name. Give it one: tool(function, name="...").')
        if self.options.concise is not None and "detail" in self._signature.names:
            raise UsageError("concise= adds a parameter named 'detail'. Rename the tool's own.")
        for option in ("approval", "authorize", "reconcile"):
            check_takes_call(getattr(self.options, option), option, self._signature.names)
        for number, example in enumerate(self.options.examples, 1):
            try:
                self.validate(example)
            except ToolError as error:
                raise UsageError(f"example {number} would be refused. {error}") from None


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = ..., /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool, as `@tool`, `@tool(effect="read")` or `tool(function, ...)`.

    The function's annotations give the schema, and its docstring gives the descriptions. It may be
    async, and a parameter annotated `Context` is filled by the runtime. It stays callable.

    Args:
        function: A function, method, partial, callable object or another tool.
        name: The name that the model calls. Defaults to the function's name.
        description: What the model reads about the tool. Defaults to the docstring.
        namespace: A prefix that makes the full name `namespace.name`.
        examples: Argument dicts. They are validated now and added to the description.
        defer: `True` hides the definition until the model searches for it, and `False` always sends
            it. By default the number of tools decides.
        available: A function of the `Context`. The tool is offered only while it returns true.
        concise: A function from the full result to a short one. The model gets the short one unless
            it passes `detail="detailed"`.
        effect: `"read"` changes nothing, so it may start early, run in parallel and be retried.
            `"idempotent"` is safe to repeat with the same `ctx.idempotency_key`. `"write"`, the
            default, is never retried.
        resource: What a call touches, as one or more templates like `"order:{order_id}"`. Calls
            that share a resource run in the model's order, unless both are reads. A tool with none
            shares with every other.
        untrusted: Its results may hold injected text, as a web page or an email may. Once the model
            has seen one, every call that is not a read needs approval.
        private: Its results must not leak. Once the model has seen both private and untrusted
            content, reads that are `untrusted` need approval too.
        allow_tainted: Do not ask for approval just because the model has seen untrusted content.
        origin: By argument path, the kind of value that it must be, like `{"order_id": "order"}`.
            After untrusted content, a call needs no approval if the user wrote each such value or a
            result vouched for it. List every parameter that can carry free text, or give it `None`.
        vouches: By path in the result, the kind of value that it makes known.
        reveal: Fields of the result that are not to be masked, like `["access_token"]`, or `True`
            for all of it. The model and the store then get them as they are.
        approval: `True`, or a predicate of `(call)` or `(call, ctx)`, which may return its reason.
            A call that needs approval waits until a person decides.
        authorize: A predicate of `(call)` or `(call, ctx)`, asked before the call runs. A false
            answer or an exception denies it. Raise `ToolError` to tell the model why.
        once: Answer a repeat with the first result, without running it. `True` compares arguments
            within a run. A template like `"{deps.id}:{order_id}"` is a key across all runs of the
            store.
        reconcile: A function of `(call)` or `(call, ctx)`, asked when a write's outcome is unknown.
            Return the result if it happened, raise `ToolError` if it did not, or return `None` if
            you cannot tell.
        timeout: Seconds for one attempt, or `None` for no limit. The default is 300.
        retries: Further attempts at a read or an idempotent call after a transient failure. The
            default is 2.
        rate: The most calls a second, or a string like `"10/minute"`, across all runs of the
            process.
        final: A successful call ends the run, with its value as the run's `output`.
        inline: Run a sync function on the thread that began the run, not on a pool thread. It then
            has no timeout.
        version: Starts at 1. Raise it when the parameters change their shape or meaning, so that
            stored calls go through `migrate`.
        migrate: A function of `(old_version, arguments)` that returns the JSON arguments for this
            version. If it changes them, an approved call needs approval again.
        former_names: Earlier names of the tool, so that stored calls and `once` keys still find it.
        lint_ignore: Codes of the lint rules that do not apply to this tool.

    Raises:
        UsageError: An option is not valid, or a parameter's type cannot be read from JSON.
    """
    if function is ...:
        return partial(tool, **options)
    if isinstance(function, MethodType) and isinstance(function.__func__, Tool):
        function = function.__func__.__get__(function.__self__)  # under `@classmethod`
    if isinstance(function, Tool):
        return function.with_options(**options) if options else function
    if not callable(function):
        raise UsageError(
            f"A tool is made from a function, not from a {type(function).__name__}. Pass the "
            'function itself, and options by keyword: @tool(name="...").'
        )
    declared = Options(name_of(function))
    if isinstance(function, partial) and isinstance(function.func, Tool):
        declared = function.func.options  # fixing an argument must not drop an approval
        function = partial(function.func.__wrapped__, *function.args, **function.keywords)
    with _defining(options.get("name", declared.name)):
        declared = dataclasses.replace(declared, **read_options(options))
        return Tool(function, TypedSignature(function), declared)


def as_tool(candidate: Callable[..., Any]) -> Tool:
    """Make any callable a tool, and refuse a method that is not bound to an instance."""
    made = tool(candidate)
    if made._needs_instance:
        raise UsageError(
            f"Tool {made.full_name!r} is a method. Take it from an instance, not from its class."
        )
    return made


@contextmanager
def _defining(name: str) -> Iterator[None]:
    """Add the tool's name to any `UsageError` raised while it is defined."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"Tool {name!r}: {error}") from error.__cause__
