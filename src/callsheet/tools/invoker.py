"""How the runtime calls a tool. It is apart from `Tool` to keep it out of the public API."""

from collections.abc import Callable, Mapping
from typing import Any

from callsheet.tools.arguments import Arguments
from callsheet.tools.containers import unshared
from callsheet.tools.context import Context
from callsheet.tools.functions import runs_on_loop
from callsheet.tools.options import Options
from callsheet.tools.origin import OriginRules
from callsheet.tools.results import Result
from callsheet.tools.signature import Signature
from callsheet.tools.templates import Template


class Invoker:
    """Calls a tool's function, and renders the templates in its options.

    Attributes:
        role: Set by the runtime on the tools that it makes itself, such as a sub-agent.
        allows: Set by the MCP guard's policy. True for arguments that may run despite taint.
    """

    def __init__(
        self, function: Callable[..., Any], signature: Signature, options: Options
    ) -> None:
        self.signature = signature
        self.is_async = runs_on_loop(function)
        self.role: object = None
        self.allows: Callable[[Mapping[str, Any]], bool] | None = None
        self.origin: OriginRules | None = None
        if options.origin is not None or options.vouches is not None:
            rules = options.origin or {}, options.vouches or {}
            self.origin = OriginRules(*rules, signature.schema)
        self._function = function
        self._concise = options.concise
        self._resources = [Template(text, signature.names) for text in options.resource]
        once = options.once
        self._once = Template(once, signature.names) if isinstance(once, str) else None

    def invoke(self, arguments: Arguments, context: Context[Any]) -> Any:
        """Run the function. The result is awaitable if the tool is async."""
        return self.signature.invoke(self._function, unshared(arguments.values), context)

    def resources(self, values: Mapping[str, Any], deps: Any) -> frozenset[str]:
        """The resources that a call with these values touches. Empty if the tool declares none."""
        return frozenset(
            resource
            for template in self._resources
            for resource in template.each(self.signature.with_defaults(values), deps)
        )

    def once_key(self, values: Mapping[str, Any], deps: Any) -> str | None:
        """The key of a call with these values, if `once` is a template."""
        return self._once.key(self.signature.with_defaults(values), deps) if self._once else None

    def shown(self, value: Any, arguments: Arguments) -> Any:
        """The part of a result that the model sees: its content, shortened by `concise`."""
        content = value.content if isinstance(value, Result) else value
        return content if self._concise is None or arguments.detailed else self._concise(content)
