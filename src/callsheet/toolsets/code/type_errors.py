"""Which of the type checker's findings keep a script from running.

Scripts are written without annotations, so much of what it finds is no fault: a value that may be
`None`, a dict built before the call that takes it. Arguments are validated at the call anyway.
"""

import re

_FINDING = re.compile(r"^\S+?:(\d+):\d+: \w+\[([\w-]+)\] (.*)$", re.MULTILINE)
_FATAL_RULES = {
    "invalid-syntax",
    "missing-argument",
    "missing-typed-dict-key",
    "parameter-already-assigned",
    "too-many-positional-arguments",
    "unknown-argument",
    "unresolved-import",
    "unresolved-reference",
    "unused-awaitable",
}
_FATAL_MESSAGE = re.compile(
    r"Argument to function .* found `Literal\[[^`|]*\]`$"
    r"|Object of type `(?!None)[A-Z]\w*` has no attribute"
    r"|Module `\S+` has no member"
    r"|.*(type|on|found) `CoroutineType\["
)
_UNKNOWN_KEY = re.compile(r'Unknown key "(.*?)"')


def fatal_errors(findings: str, code: str) -> list[str]:
    """The findings that are certain to be faults in `code`, each with its line number."""
    return [
        f"line {line}: {message}"
        for line, rule, message in _FINDING.findall(findings)
        if rule in _FATAL_RULES or _FATAL_MESSAGE.match(message) or _names_absent_key(message, code)
    ]


def _names_absent_key(message: str, code: str) -> bool:
    """A script may add keys of its own to a result."""
    unknown = _UNKNOWN_KEY.match(message)
    return bool(unknown and not re.search(rf"\[.{re.escape(unknown[1])}.\]\s*=(?!=)", code))
