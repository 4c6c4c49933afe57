"""Adds generated sections to docstrings in Google's style."""

import functools
import inspect
import re
import textwrap

_LATER_SECTION = re.compile(r"(?m)^(Call arguments|Returns|Raises|Examples|References):$")
_WIDTH = 96


@functools.cache
def _entry(name: str, description: str) -> str:
    text = f"{name}: {description}"
    return textwrap.fill(text, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)


def with_sections(docstring: str, arguments: dict[str, str], *sections: str) -> str:
    """Puts "Args:" and `sections` after the description. Entries written by hand are kept."""
    text = inspect.cleandoc(docstring)
    heading = _LATER_SECTION.search(text)
    split = heading.start() if heading else len(text)
    description, rest = text[:split].rstrip(), text[split:]
    description, _, written = description.partition("Args:\n")
    entries = [_entry(*item) for item in arguments.items() if f"    {item[0]}:" not in written]
    listed = "\n".join(filter(None, [written, *entries]))
    parts = description.rstrip(), listed and f"Args:\n{listed}", *map(inspect.cleandoc, sections)
    return "\n\n".join(filter(None, [*parts, rest]))
