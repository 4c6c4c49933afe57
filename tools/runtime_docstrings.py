"""Gives mkdocstrings the docstrings that kerasx completes on import, which the source lacks."""

import importlib
import inspect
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
                    text = f"```python\n{name}{_signature(value)}\n```\n\n{text}"
                target.docstring = griffe.Docstring(
                    text, parent=target, parser="google", parser_options={"warnings": False}
                )


def _signature(value: Any) -> inspect.Signature:
    parameters = inspect.signature(value).parameters.values()
    return inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
