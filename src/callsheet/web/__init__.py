"""An agent as a chat server, for the Vercel AI SDK's and AG-UI's clients."""

from importlib.util import find_spec

from callsheet.errors import UsageError

if find_spec("starlette") is None:
    raise UsageError('A chat app needs the web extra. In a clone, run: pip install ".[web]"')

from callsheet.web.app import ChatApp

__all__ = ["ChatApp"]
