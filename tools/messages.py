"""A MkDocs hook that adds the page of error messages, which it reads from the source."""

import ast
import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mkdocs.structure.files import File

PACKAGE = Path(__file__).parent.parent / "kerasx"
REPORTERS = re.compile(
    r"(Error|\.error|\.warn|\.require|require_of|require_within|with_same_sizes)$"
)
# A message is listed under the first topic that matches its file.
TOPICS = {
    "Labels, weights and masks": r"tensors/(checks|classes|convert|decisions|encoding|forms|ids|"
    r"labels|weights)",
    "Images and grids": r"images|area|window",
    "Boundaries, objects and spots": r"surface|distances|spacing|instances|spots|matching|host",
    "Attention and heads": r"attention|sequences|heads|pooling|position_bias|feature_maps",
    "Losses": r"losses/",
    "Metrics": r"metrics/",
    "Quantization": r"quantization",
    "Training": r"training/",
    "Flower": r"flower",
    "Plots": r"plots/",
    "Others": r"",
}
BLANK = "…"


class Source(NamedTuple):
    """The whole package, since a remedy often comes from a message's caller."""

    files: dict[str, ast.Module]
    functions: dict[ast.AST, ast.FunctionDef]  # the innermost around each node

    @classmethod
    def read(cls) -> "Source":
        paths = (x for x in sorted(PACKAGE.rglob("*.py")) if x.parent.name != "testing")
        files = {x.relative_to(PACKAGE).as_posix(): ast.parse(x.read_text()) for x in paths}
        nodes = [node for tree in files.values() for node in ast.walk(tree)]
        functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
        return cls(files, {node: x for x in functions for node in ast.walk(x)})

    def values(self, name: ast.Name) -> Iterator[ast.AST]:
        """What is assigned to `name`, or passed for it."""
        function = self.functions.get(name)
        if name.id.isupper() or function is None:
            scope = [node for tree in self.files.values() for node in tree.body]
        else:
            scope = list(ast.walk(function))
            yield from self._arguments(function, name.id)
        for node in scope:
            match node:
                case ast.Assign([ast.Name(name.id)], value):
                    yield value
                case ast.Assign([ast.Tuple([*_, ast.Name(name.id)])], value):
                    yield from self._last_results(value)

    def _arguments(self, function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
        names = [x.arg for x in function.args.args]
        if name not in names:
            return
        defaults = dict(zip(names[::-1], function.args.defaults[::-1], strict=False))
        for call in self.functions:
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == function.name:
                given = {**defaults, **dict(zip(names, call.args, strict=False))}
                given.update((x.arg, x.value) for x in call.keywords)
                yield given.get(name, call)

    def _last_results(self, call: ast.AST) -> Iterator[ast.AST]:
        """The end of each tuple that a method of this name returns."""
        method = getattr(getattr(call, "func", None), "attr", None)
        for node, function in self.functions.items():
            if function.name == method and isinstance(node, ast.Return):
                yield from getattr(node.value, "elts", [])[-1:]

    def texts(self, node: ast.AST, seen: tuple[ast.AST, ...] = ()) -> list[str]:
        """Each text that `node` can give, with a blank for a name, number or shape."""
        if node in seen:
            return [BLANK]

        def of(*others: ast.AST) -> list[str]:
            return [text for other in others for text in self.texts(other, (*seen, node))]

        match node:
            case ast.Constant(str(text)):
                return [text.replace("{}", BLANK)]
            case ast.JoinedStr(parts):
                return list(map("".join, itertools.product(*map(of, parts))))
            case ast.BinOp(left, ast.Add(), right) if isinstance(left, ast.JoinedStr):
                return list(map("".join, itertools.product(of(left), of(right))))
            case ast.FormattedValue(value) | ast.Call(ast.Attribute(value, "rstrip" | "format")):
                return of(value)
            case ast.Call(ast.Attribute(_, "join"), [ast.List([heading, ast.Starred()])]):
                return [f"{text} {BLANK}." for text in of(heading)]
            case ast.IfExp(_, first, second):
                found = of(first, second)
            case ast.BoolOp(_, values):
                found = of(*values)
            case ast.Name():
                found = of(*self.values(node))
            case _:
                found = []
        sentences = [text for text in found if _is_sentence(text)]
        if sentences and "" in found and isinstance(node, ast.Name):
            sentences.append("")
        return list(dict.fromkeys(sentences)) or [BLANK]

    def messages(self, tree: ast.Module) -> Iterator[str]:
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and REPORTERS.search(ast.unparse(call.func)):
                texts = (text for argument in call.args for text in self.texts(argument))
                yield from (x.removeprefix(f"{BLANK}: ").strip() for x in texts if _is_sentence(x))


def _is_sentence(text: str) -> bool:
    """What a parser raises is part of a sentence, and has no full stop."""
    return len(text.split()) > 2 and (". " in text or text.endswith("."))


def messages_by_topic() -> dict[str, list[str]]:
    source = Source.read()
    topics: dict[str, list[str]] = {title: [] for title in TOPICS}
    for path, tree in source.files.items():
        title = next(title for title, pattern in TOPICS.items() if re.search(pattern, path))
        topics[title] += source.messages(tree)
    return {title: list(dict.fromkeys(texts)) for title, texts in topics.items()}


def on_files(files: Any, config: Any) -> Any:
    blocks = [
        "# Error messages",
        "Each message starts with the object's name. An ellipsis stands for what came, or was "
        "expected. A bad option gives `<option> must be <what is allowed>; got <value>`. "
        "[Errors](errors.md) says how a failure shows in compiled code.",
    ]
    for title, texts in messages_by_topic().items():
        items = "".join(
            f"<li>{html.escape(text).replace(BLANK, f'<code>{BLANK}</code>')}</li>"
            for text in texts
        )
        blocks += [f"## {title}", f"<ul>{items}</ul>"]
    files.append(File.generated(config, "messages.md", content="\n\n".join(blocks)))
    return files
