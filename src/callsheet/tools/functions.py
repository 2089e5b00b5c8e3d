"""Introspection of a Python callable: its name, docstring, parameters and annotations."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from callsheet.errors import UsageError
from callsheet.tools.annotations import injection_marker, with_real_default
from callsheet.tools.containers import SCALARS
from callsheet.tools.context import Context

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def name_of(function: Callable[..., Any]) -> str:
    """The name of a function, of the function in a partial, or of a callable object's class."""
    if name := getattr(function, "__name__", None):
        return str(name)
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def docstring_of(function: Callable[..., Any]) -> str:
    """The docstring of a function, partial or callable object. Empty if it has none."""
    if isinstance(function, partial):
        return vars(function).get("__doc__") or docstring_of(function.func)
    if inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__"):
        return inspect.getdoc(function) or ""
    return type(function).__call__.__doc__ or function.__doc__ or ""


def needs_instance(function: Callable[..., Any]) -> bool:
    """Whether this is an unbound method, which still needs its `self` or `cls`."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not inspect.isfunction(function):
        return False
    return bool(code.co_argcount) and code.co_varnames[0] in ("self", "cls")


def open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The named parameters that are not bound yet, with their annotations resolved."""
    body = _body(function)
    if inspect.isasyncgenfunction(body):
        raise UsageError("an async generator has no result. Return a list, or use ctx.progress().")
    parameters = _unbound(function)[needs_instance(function) :]
    named = [parameter for parameter in parameters if parameter.kind not in _VARIADIC]
    if parameters and not named:
        raise UsageError(
            "it takes only *args or **kwargs, which tell the model nothing. Name its parameters, "
            "put functools.wraps on its decorator, or use Tool.from_schema."
        )
    if any(p.name == "ctx" and p.annotation is p.empty for p in named):
        raise UsageError("the model would be asked for `ctx`. Annotate it: `ctx: Context`.")
    module = sys.modules.get(getattr(body, "__module__", ""))
    namespace = getattr(body, "__globals__", getattr(module, "__dict__", {}))
    resolved = [with_real_default(p.replace(annotation=_annotation(p, namespace))) for p in named]
    for parameter in resolved:
        # Hiding it would be no safer: the function would get the marker itself, which is truthy.
        if not is_plain(parameter) and (marker := injection_marker(parameter)):
            raise UsageError(
                f"parameter {parameter.name!r} is marked {marker}, or has a field that is, for a "
                "framework to fill in. That does not happen here, and the model must not choose "
                "it. Fix it with functools.partial, or wrap the function in one that takes it "
                "from `ctx.deps`."
            )
    return resolved


def withheld_names(function: Callable[..., Any]) -> set[str]:
    """The names of the parameters that a partial fixes."""
    if isinstance(function, partial):
        every = inspect.signature(function.func).parameters.keys() | function.keywords.keys()
        return (every - {p.name for p in _unbound(function)}) | withheld_names(function.func)
    return set()


def runs_on_loop(function: Any) -> bool:
    """Whether calling this only makes a coroutine.

    A plain wrapper of an async function does not count, as it may block or call `asyncio.run`.
    """
    if isinstance(function, partial):
        return runs_on_loop(function.func)
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def is_context(annotation: Any) -> bool:
    """Whether an annotation is `Context`, perhaps generic, optional or annotated."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return is_context(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return any(map(is_context, get_args(annotation)))
    return (origin or annotation) is Context


def _body(function: Any) -> Any:
    """The function that holds the annotations."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _body(function.func)
    if inspect.isroutine(function) or inspect.isclass(function):
        return function
    return _body(type(function).__call__)


def _unbound(function: Callable[..., Any]) -> list[inspect.Parameter]:
    fixed: set[str] = set()
    if isinstance(function, partial):
        # A fresh partial has no `__wrapped__` to hide what is bound.
        function = inner = partial(function.func, *function.args, **function.keywords)
        while isinstance(inner, partial):
            fixed.update(inner.keywords)
            inner = inner.func  # type: ignore[assignment]
    try:
        parameters = inspect.signature(function).parameters
    except (ValueError, NameError) as error:
        raise UsageError(f"its signature cannot be read ({error}). Wrap it in a def.") from error
    return [parameter for name, parameter in parameters.items() if name not in fixed]


def _annotation(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    written = parameter.annotation
    if written is parameter.empty:
        return Any
    if type(written) is type:
        return written
    try:
        # The type of the deps need not exist at run time.
        if isinstance(written, str) and is_context(_resolve(written.partition("[")[0], namespace)):
            return Context
    except (NameError, AttributeError, SyntaxError, TypeError):
        pass
    try:
        return Context if is_context(written) else _resolve(written, namespace)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise UsageError(
            f"the type of parameter {parameter.name!r} cannot be resolved ({error}). Define or "
            "import it at module level, before the tool and not under TYPE_CHECKING."
        ) from error


def _resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, namespace, {}, include_extras=True)["it"]


def is_plain(parameter: inspect.Parameter) -> bool:
    """Whether a parameter's type and default are simple JSON, which pydantic always supports."""
    default = parameter.default
    plain_default = default is parameter.empty or type(default) in SCALARS
    return plain_default and _is_plain_type(parameter.annotation)


def _is_plain_type(annotation: Any) -> bool:
    if annotation in (*SCALARS, list, dict, Any):
        return True
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(value) in SCALARS for value in arguments)
    return origin in (list, dict, Union, UnionType) and all(map(_is_plain_type, arguments))


def literals(annotation: Any) -> list[Any]:
    """The values of every `Literal` in a plain type, at any depth."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return list(arguments)
    return [value for argument in arguments for value in literals(argument)]
