"""The OpenAI Responses protocol, used without state on the server."""
