"""Journals in tables: all that SQLite and PostgreSQL have in common."""
