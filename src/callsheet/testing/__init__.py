"""Test an agent without a provider."""

from callsheet.testing.provider.server import LoopbackProvider
from callsheet.testing.script import Request, call
from callsheet.testing.scripted import ScriptedModel

__all__ = ["LoopbackProvider", "Request", "ScriptedModel", "call"]
