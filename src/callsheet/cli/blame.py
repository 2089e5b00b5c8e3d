"""Where in the user's own code an exception arose."""

import sysconfig
import traceback
from pathlib import Path

_LIBRARIES = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


def location(error: BaseException) -> str | None:
    """`file:line` of the innermost frame that is no library's."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    return next((f"{file}:{line}" for file, line in reversed(places) if _is_users(file)), None)


def _is_users(file: str) -> bool:
    return not file.startswith("<") and not any(map(Path(file).is_relative_to, _LIBRARIES))
