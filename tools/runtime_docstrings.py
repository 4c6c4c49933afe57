"""Gives mkdocstrings the docstrings that kerasx completes on import, which the source lacks."""

import importlib
import inspect
import re
import textwrap
from typing import Any

import griffe


class RuntimeDocstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for module in pkg, pkg["extend"]:
            imported = importlib.import_module(module.path)
            for name in imported.__all__:
                target, value = module[name].final_target, getattr(imported, name)
                text = inspect.getdoc(value) or ""
                # A loss's or metric's function would repeat its class, so it keeps only one line.
                text = text.partition("\n")[0] if target.is_attribute else text
                if callable(value) and not target.is_function:
                    call = textwrap.fill(f"{name}{_signature(value)}", 88, subsequent_indent="    ")
                    text = f"```python\n{call}\n```\n\n{text}"
                if target.is_attribute:
                    target.labels.discard("module-attribute")
                text = re.sub(r"(?m)^Call arguments:\n(?: {4}.*\n?)+", _as_list, text)
                target.docstring = griffe.Docstring(
                    text, parent=target, parser="google", parser_options={"warnings": False}
                )


def _as_list(section: re.Match[str]) -> str:
    """mkdocstrings does not know this section, and would run its entries into one paragraph."""
    return re.sub(r"(?m)^ {4}(\w+):", r"    - `\1`:", section[0])


def _signature(value: Any) -> inspect.Signature:
    parameters = inspect.signature(value).parameters.values()
    return inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
