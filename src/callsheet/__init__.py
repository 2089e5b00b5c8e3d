"""A runtime for LLM tool calling."""
