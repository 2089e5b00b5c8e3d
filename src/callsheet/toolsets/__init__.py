"""Toolsets of our own: sandboxed code and skills."""
