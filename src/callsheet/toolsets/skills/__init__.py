"""Folders in the Agent Skills format."""

from callsheet.toolsets.skills.toolset import Skills

__all__ = ["Skills"]
