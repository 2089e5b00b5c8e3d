"""Finds faults in tool definitions that lead a model to choose or call them wrongly."""

from callsheet.workbench.lint.report import Report, lint

__all__ = ["Report", "lint"]
