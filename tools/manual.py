"""A MkDocs hook that adds the pages made from the README and the docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

import kerasx
import kerasx.testing

ROOT = Path(__file__).parent.parent
SECTIONS = ("Args:", "Call arguments:", "Returns:", "Raises:", "Attributes:")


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


def members(cls: type) -> Iterator[str]:
    """The methods and properties that kerasx documents."""
    foreign = [base for base in cls.__mro__ if not base.__module__.startswith("kerasx")]
    hooks = {name for base in foreign for name in vars(base)} - {"compile"}
    for name, member in inspect.getmembers(cls):
        is_property = isinstance(member, property)
        function = member.fget if is_property else member
        if name[0] == "_" or name in hooks or not inspect.isroutine(function):
            continue
        if function.__module__.startswith("kerasx") and function.__doc__:
            path = f"{cls.__name__}.{name}"
            yield f"```text\n{path}\n```" if is_property else signature(path, member)
            yield as_markdown(inspect.getdoc(member))


def entry(path: str, value: Any) -> Iterator[str]:
    if not callable(value):
        yield ", ".join(f"`{item!r}`" for item in value)
    elif cls := getattr(value, "loss_class", None) or getattr(value, "metric_class", None):
        public = next(x.__name__ for x in cls.__mro__ if x.__name__ in kerasx.__all__)
        link = f"[`{public}`](#{anchor(public)})"
        text = f"{link} as a function." if public == cls.__name__ else cls.__doc__
        yield text.replace(f"`{public}` ", f"{link} ")
    else:
        yield signature(path, value)
        yield as_markdown(inspect.getdoc(value))
        yield from members(value) if inspect.isclass(value) else ()


def anchor(name: str) -> str:
    """With its case, which alone tells `PSNR` from `psnr`."""
    return f"kerasx.{name}"


def flower_entries() -> Iterator[str]:
    """Read as text, since importing the module needs Flower."""
    for node in ast.parse((ROOT / "kerasx/flower.py").read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_":
            constructors = (x for x in node.body if getattr(x, "name", None) == "__init__")
            arguments = next(constructors, node).args
            for argument in ast.walk(arguments):
                argument.annotation = None
            listed = ast.unparse(arguments).removeprefix("self, ")
            yield f"## flower.{node.name}"
            yield f"```text\nkerasx.flower.{node.name}({listed})\n```"
            yield as_markdown(ast.get_docstring(node) or "")


def reference() -> Iterator[str]:
    yield "# Reference"
    yield (
        "A snake_case twin takes `y_true`, `y_pred`, `sample_weight` and the options of its class. "
        "The options that many objects share are explained under [input](input.md), "
        "[losses](losses.md), [metrics](metrics.md) and [images](images.md)."
    )
    for module, prefix in (kerasx, ""), (kerasx.testing, "testing."):
        for name in sorted(module.__all__, key=str.lower):
            yield f"## {prefix}{name} {{#{anchor(prefix + name)}}}"
            yield from entry(f"kerasx.{prefix}{name}", getattr(module, name))
    yield from flower_entries()
