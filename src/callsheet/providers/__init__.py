"""Models: codecs without I/O, one transport, and the embedded model."""
