"""One module for each command. Each imports its machinery when called, so `--help` is quick."""
