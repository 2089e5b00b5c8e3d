"""Aids for tool authors: lint, the lock file, evals and statistics."""
