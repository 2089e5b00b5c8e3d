"""Test an agent without a provider."""

from callsheet.testing.faults import Crash, crashes
from callsheet.testing.provider.server import LoopbackProvider
from callsheet.testing.scripted import Request, ScriptedModel, call

__all__ = ["Crash", "LoopbackProvider", "Request", "ScriptedModel", "call", "crashes"]
