"""The commands. Each imports its machinery when called, so `--help` is quick."""
