"""A docstring, split into what describes the tool and what describes each parameter."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from docstring_parser import Docstring


class Documentation(NamedTuple):
    description: str
    parameters: dict[str, str]


def read_docstring(docstring: str) -> Documentation:
    """Read Google, NumPy or Sphinx style. Text that documents no parameter is kept whole."""
    from docstring_parser import DocstringParam, ParseError

    readings = []
    for sign, parse in _styles():
        if sign.search(docstring):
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


@cache
def _styles() -> "list[tuple[re.Pattern[str], Callable[[str], Docstring]]]":
    """Each style's parser, after a sign without which it would find no parameter."""
    from docstring_parser import google, numpydoc, rest

    keywords = [
        google.Section(title, "param", google.SectionType.MULTIPLE)
        for title in ("Keyword Args", "Keyword Arguments", "Other Parameters")
    ]
    sections = [*google.DEFAULT_SECTIONS, *keywords]
    return [
        (re.compile(r"(?m):\s*$"), google.GoogleParser(sections).parse),
        (re.compile("----"), numpydoc.NumpydocParser().parse),
        (re.compile(r"(?m)^\s*:"), rest.parse),
    ]
