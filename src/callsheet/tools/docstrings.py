"""A docstring, split into what describes the tool and what describes each parameter."""

import inspect
from contextlib import suppress
from typing import NamedTuple


class Documentation(NamedTuple):
    description: str
    parameters: dict[str, str]


def read_docstring(docstring: str) -> Documentation:
    """Read Google, NumPy or Sphinx style. Text that documents no parameter is kept whole."""
    from docstring_parser import DocstringParam, ParseError, google, numpydoc, rest

    keywords = [
        google.Section(title, "param", google.SectionType.MULTIPLE)
        for title in ("Keyword Args", "Keyword Arguments", "Other Parameters")
    ]
    readings = []
    for parse in (
        google.GoogleParser([*google.DEFAULT_SECTIONS, *keywords]).parse,
        numpydoc.parse,
        rest.parse,
    ):
        with suppress(ParseError):
            readings.append(parse(docstring))
    best = max(readings, key=lambda reading: len(reading.params), default=None)
    if best is None or not best.params:
        return Documentation(inspect.cleandoc(docstring).strip(), {})

    other_sections = [
        f"{' '.join(section.args).capitalize()}: {section.description}"
        for section in best.meta
        if section.description and not isinstance(section, DocstringParam)
    ]
    return Documentation(
        "\n\n".join([(best.description or "").strip(), *other_sections]).strip(),
        {
            name.strip(): " ".join(parameter.description.split())
            for parameter in best.params
            if parameter.description
            for name in parameter.arg_name.split(",")
        },
    )
