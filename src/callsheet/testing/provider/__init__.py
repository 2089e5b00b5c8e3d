"""A fake provider on loopback, for `LoopbackProvider`.

It shares no code with the codecs and dialects, so a mistake in them is not repeated here.
"""
