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
    """A tool's description, and the description of each parameter by name."""

    description: str
    parameters: dict[str, str]


def read_docstring(docstring: str) -> Documentation:
    """Parse Google, NumPy or Sphinx style. If no parameter is documented, keep the whole text."""
    from docstring_parser import DocstringParam, ParseError

    parses = []
    for marker, parse in _styles():
        if marker.search(docstring):
            with suppress(ParseError):
                parses.append(parse(docstring))
    best = max(parses, key=lambda parsed: len(parsed.params), default=None)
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
    """Each style's parser, with a quick pattern that a docstring in that style must match."""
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
