"""A MkDocs hook that adds the pages made from the README and the docstrings."""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
MODULES = ("kerasx", "kerasx.testing")
SECTIONS = ("Args:", "Call arguments:", "Returns:", "Raises:")


def on_files(files: Any, config: Any) -> Any:
    pages = {
        "index.md": (ROOT / "README.md").read_text().replace("](docs/", "]("),
        "reference.md": "\n\n".join(reference()),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def as_markdown(docstring: str) -> str:
    """Turns sections into lists, and examples into code blocks."""
    blocks = []
    for block in docstring.split("\n\n"):
        title, _, body = block.partition("\n")
        if block.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif title in SECTIONS:
            body = re.sub(r"(?m)^    (\*{0,2}\w+): ", r"- `\1`: ", body)
            block = f"**{title}**\n\n{re.sub(r'(?m)^ +', '', body)}"
        blocks.append(block)
    return "\n\n".join(blocks)


def signature(name: str, value: Any) -> str:
    found = inspect.signature(value)
    bare = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name != "self"]
    text = f"{name}{inspect.Signature(bare)}"
    return "```text\n" + textwrap.fill(text, 84, subsequent_indent="    ") + "\n```"


def methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that kerasx adds to Keras's, and documents."""
    inherited = {name for base in cls.__mro__ if _is_foreign(base) for name in vars(base)}
    for name, member in inspect.getmembers(cls, inspect.isroutine):
        if name[0] != "_" and name not in inherited and member.__doc__:
            yield name, member


def _is_foreign(cls: type) -> bool:
    return not cls.__module__.startswith("kerasx")


def reference() -> Iterator[str]:
    yield "# Reference"
    yield (
        "A snake_case twin takes `y_true`, `y_pred`, `sample_weight` and the options of its class. "
        "[Input](input.md) explains the options that many objects share."
    )
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__, key=str.lower):
            value = getattr(module, name)
            if not callable(value):
                continue
            yield f"## {name}"
            if hasattr(value, "loss_class") or hasattr(value, "metric_class"):
                yield inspect.getdoc(value).partition("\n\n")[0]
                continue
            yield signature(f"{module.__name__}.{name}", value)
            yield as_markdown(inspect.getdoc(value))
            for method, member in methods(value) if inspect.isclass(value) else ():
                yield signature(f"{name}.{method}", member)
                yield as_markdown(inspect.getdoc(member))
    # Read as text, since importing it needs Flower.
    for node in ast.parse((ROOT / "kerasx/flower.py").read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_":
            arguments = ast.unparse(node.args) if isinstance(node, ast.FunctionDef) else "..."
            yield f"## flower.{node.name}"
            yield f"```text\nkerasx.flower.{node.name}({arguments})\n```"
            yield as_markdown(ast.get_docstring(node) or "")
