"""Finding the few tools that a request needs among many."""

from callsheet.tools.search.index import Index

__all__ = ["Index"]
