"""A provider on loopback. It shares no code with the codecs and dialects, so it can judge them."""
