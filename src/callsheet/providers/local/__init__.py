"""The embedded model: a Llama-architecture checkpoint, run on the CPU in this process."""

from callsheet.providers.local.backend import LocalBackend

__all__ = ["LocalBackend"]
