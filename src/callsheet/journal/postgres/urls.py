"""PostgreSQL's URLs, and keeping their passwords out of sight."""

import re
from urllib.parse import unquote

# With an `@` anywhere else, libpq may take part of a password for a host, and so repeat it.
_URL = re.compile(r"(\w+://)(?:([^:@/?]*)(?::[^@/?]*)?@)?([^@?]*)(?:\?([^@]*))?")


def is_postgres(spec: str) -> bool:
    return spec.startswith(("postgresql://", "postgres://"))


def is_unambiguous(url: str) -> bool:
    return _URL.fullmatch(url) is not None


def without_password(spec: str) -> str:
    """The name of any store, fit to be shown."""
    if not is_postgres(spec):
        return spec
    if not (parts := _URL.fullmatch(spec)):
        return "postgresql://..."
    scheme, user, place, query = parts.groups("")
    kept = "&".join(pair for pair in query.split("&") if not _is_secret(pair.partition("=")[0]))
    return scheme + (user and f"{user}@") + place + (kept and f"?{kept}")


def _is_secret(parameter: str) -> bool:
    return unquote(parameter).strip().endswith(("password", "secret", "_key"))
