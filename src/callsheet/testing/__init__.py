"""Test an agent without a provider."""

from callsheet.testing.script import Request, call
from callsheet.testing.scripted import ScriptedModel

__all__ = ["Request", "ScriptedModel", "call"]
