"""The check that a cloud's library is installed."""

from importlib.util import find_spec

from callsheet.errors import UsageError


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise `UsageError` if `module` is missing, without the cost of importing it."""
    try:
        found = find_spec(module)
    except ModuleNotFoundError:  # its parent package is missing too
        found = None
    if found is None:
        raise UsageError(
            f"{purpose} needs the extra '{extra}'. "
            f'In a clone of callsheet, run: pip install ".[{extra}]"'
        )
