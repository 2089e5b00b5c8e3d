"""The one place where providers are reached over the network."""
