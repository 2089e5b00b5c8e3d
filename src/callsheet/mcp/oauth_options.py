"""The `oauth=` argument of `MCP`, checked without importing the SDK."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, cast

from callsheet.errors import UsageError
from callsheet.tools.wording import suggestion


class OAuthOptions(TypedDict, total=False):
    """How to sign in to an MCP server. With none of these, the client registers itself."""

    client_id: str
    """The id of a client that you registered beforehand."""

    client_secret: str
    """That client's secret, if it has one."""

    issuer: str
    """The only authorization server to use. By default the MCP server names it."""

    scopes: Sequence[str]
    """The scopes to ask for. By default the MCP server names them."""

    redirect_uri: str
    """A loopback address with a port, if the client was registered with one."""

    client_metadata_url: str
    """The address of your Client ID Metadata Document, to use in place of registering."""

    folder: str | os.PathLike[str]
    """Where tokens are kept. Give each account its own."""

    open_url: Callable[[str], Any]
    """Shows the user the sign-in page, and returns at once. By default a browser opens."""


def read_oauth(given: object) -> OAuthOptions | None:
    """The options, or `None` if OAuth is off."""
    if isinstance(given, bool):
        return {} if given else None
    if not isinstance(given, Mapping):
        raise UsageError('oauth must be true, false, or options like {"client_id": "..."}.')
    for key, value in given.items():
        if key not in OAuthOptions.__annotations__:
            hint = suggestion(str(key), list(OAuthOptions.__annotations__))
            raise UsageError(f"oauth has no option {key!r}.{hint}")
        if expected := _expected(key, value):
            raise UsageError(f"oauth: {key} must be {expected}.")
    if "client_secret" in given and "client_id" not in given:
        raise UsageError("oauth: a client_secret needs its client_id.")
    return cast("OAuthOptions", dict(given))


def _expected(key: str, value: object) -> str | None:
    """What an option should have been, or `None` if it is that."""
    if key == "open_url":
        return None if callable(value) else "a function of the URL"
    if key == "scopes":
        is_list = isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
        return None if is_list else "a list of strings"
    is_path = key == "folder" and isinstance(value, os.PathLike)
    return None if is_path or (isinstance(value, str) and value) else "a string that is not empty"
