"""Tools: their declarations, schemas, arguments and results."""
