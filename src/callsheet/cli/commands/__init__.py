"""The commands, grouped by subject.

`callsheet --help` imports every module here, so a command imports anything slow (rich, aiohttp,
pydantic, the workbench) inside its function. A command's docstring is its help text.
"""
