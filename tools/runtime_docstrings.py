"""Gives mkdocstrings the docstrings that kerasx completes on import, which the source lacks."""

import importlib
from typing import Any

import griffe


class RuntimeDocstrings(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for module in pkg, pkg["extend"]:
            imported = importlib.import_module(module.path)
            for name in imported.__all__:
                target, text = module[name].final_target, getattr(imported, name).__doc__
                # A loss's or metric's function would repeat its class, so it keeps only one line.
                text = text.partition("\n")[0] if target.is_attribute else text
                target.docstring = griffe.Docstring(
                    text, parent=target, parser="google", parser_options={"warnings": False}
                )
