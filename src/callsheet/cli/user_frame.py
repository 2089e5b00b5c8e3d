"""Finds the line of the user's own code where an exception was raised."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


def user_frame(error: BaseException) -> str | None:
    """Return `file:line` of the innermost frame outside callsheet and other libraries."""
    frames = traceback.walk_tb(error.__traceback__)
    locations = [(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        # A file that does not compile never ran, so it has no frame in the traceback.
        locations.append((error.filename, error.lineno))
    return next(
        (f"{file}:{line}" for file, line in reversed(locations) if _is_user_code(file)), None
    )


def _is_user_code(file: str) -> bool:
    return not file.startswith("<") and not any(map(Path(file).is_relative_to, _LIBRARIES))
