"""Breaks `kerasx/ops` and `kerasx/tensors` one small change at a time, to see if the tests notice.

    python tools/mutate.py --sample 100 [kerasx/ops/ssim.py ...]

It runs on torch and changes no file. The tests that are not slow run once, to record which of them
enter each function. Each change then meets those tests in a forked process, the quickest first.
"""

import argparse
import ast
import copy
import gc
import inspect
import os
import random
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).parent.parent.resolve()
SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
}
Place = tuple[str, str]  # a file, and a function's qualified name


class Change(NamedTuple):
    path: Path
    function: str
    index: int  # of the node, in the order of `ast.walk`
    description: str


def changed(node: ast.AST) -> ast.AST | None:
    """With another operator, without its check, or None if the node offers neither."""
    node = copy.copy(node)
    if isinstance(node, ast.BinOp) and type(node.op) in SWAPS:
        node.op = SWAPS[type(node.op)]()
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        node.ops = [SWAPS[type(node.ops[0])](), *node.ops[1:]]
    elif isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise):
        node.test = ast.Constant(False)
    elif isinstance(node, ast.Expr) and ast.unparse(node).startswith("checks."):
        node.value = ast.Constant(None)
    else:
        return None
    return node


def changes_in(path: Path) -> Iterator[Change]:
    tree = ast.parse(path.read_text())
    indices = {node: index for index, node in enumerate(ast.walk(tree))}
    classes = [(f"{x.name}.", x) for x in tree.body if isinstance(x, ast.ClassDef)]
    for prefix, scope in [("", tree), *classes]:
        for function in (x for x in scope.body if isinstance(x, ast.FunctionDef)):
            nodes = [node for statement in function.body for node in ast.walk(statement)]
            hints = [getattr(x, key, None) for x in nodes for key in ("annotation", "returns")]
            types = {node for hint in hints if hint for node in ast.walk(hint)}
            for node in nodes:
                if node not in types and (new := changed(node)):
                    old, new = (ast.unparse(x).partition("\n")[0][:70] for x in (node, new))
                    text = f"{path.relative_to(ROOT)}:{node.lineno}: {old}  ->  {new}"
                    yield Change(path, prefix + function.name, indices[node], text)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def apply(change: Change, function: FunctionType) -> None:
    tree = ast.parse(change.path.read_text())
    node = list(ast.walk(tree))[change.index]
    vars(node).update(vars(changed(node)))
    module = compile(ast.fix_missing_locations(tree), str(change.path), "exec")
    function.__code__ = next(x for x in codes_in(module) if x.co_qualname == change.function)


def forget_cached_results() -> None:
    """They would hide both a function's use and a change to it."""
    modules = [module for name, module in sys.modules.items() if name.startswith("kerasx.")]
    for module in modules:
        for value in vars(module).values():
            if inspect.isroutine(value) and hasattr(value, "cache_clear"):
                value.cache_clear()


def passes(test: pytest.Item) -> bool:
    forget_cached_results()
    return not any(report.failed for report in runtestprotocol(test, log=False))


class Mutator:
    """A pytest plugin that takes the place of the usual run."""

    def __init__(self, changes: list[Change], seconds: float) -> None:
        self.changes, self.seconds = changes, seconds
        self.tests: dict[Place, list[tuple[float, Any]]] = defaultdict(list)

    def record(self, test: pytest.Item) -> None:
        entered, start = set(), time.process_time()
        sys.settrace(lambda frame, *_: entered.add(frame.f_code))
        passed = passes(test)
        sys.settrace(None)
        # TensorFlow's ops, which some tests compare with, hang after a fork.
        usable = passed and not any("tensorflow/python/ops/gen_" in x.co_filename for x in entered)
        for code in entered if usable else ():
            self.tests[code.co_filename, code.co_qualname].append(
                (time.process_time() - start, test)
            )

    def outcome(self, change: Change, function: FunctionType) -> str:
        tests = sorted(self.tests[str(change.path), change.function], key=lambda x: x[0])
        if not tests:
            return "NO TEST"
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            return {0: "SURVIVED", -signal.SIGALRM: "OUT OF TIME"}.get(status, "caught")
        signal.setitimer(signal.ITIMER_REAL, self.seconds)
        apply(change, function)
        # The module's own tests are the likeliest to notice.
        tests.sort(key=lambda x: change.path.stem not in x[1].path.stem)
        failed = next((test for _, test in tests if not passes(test)), None)
        if failed:
            print(f"fails {failed.nodeid}", file=sys.__stdout__, flush=True)
        os._exit(failed is not None)

    def pytest_collection(self) -> None:
        from hypothesis import Phase, settings

        # Shrinking a failure would only cost time.
        settings.register_profile("mutate", settings(), phases=[Phase.explicit, Phase.generate])
        settings.load_profile("mutate")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for test in session.items:
            self.record(test)
        gc.unfreeze()  # conftest.py hides what was imported from the collector
        functions = {
            (x.__code__.co_filename, x.__code__.co_qualname): x
            for x in gc.get_objects()
            if type(x) is FunctionType
        }
        gc.freeze()
        for change in self.changes:
            outcome = self.outcome(change, functions[str(change.path), change.function])
            print(f"{outcome}: {change.description}", file=sys.__stdout__, flush=True)
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--sample", type=int, help="try only this many changes")
    parser.add_argument("--retry", type=Path, help="an earlier output: skip what it caught")
    parser.add_argument("--seconds", type=float, default=60, help="per change")
    options = parser.parse_args()
    files = options.files or [*ROOT.glob("kerasx/ops/*.py"), *ROOT.glob("kerasx/tensors/*.py")]
    changes = [change for path in sorted(files) for change in changes_in(path.resolve())]
    print(f"{len(changes)} changes are possible.", flush=True)
    if options.retry:
        caught = set(options.retry.read_text().splitlines())
        changes = [change for change in changes if f"caught: {change.description}" not in caught]
    random.Random(0).shuffle(changes)
    # A pool of threads does not survive a fork.
    os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1")
    arguments = ["-q", "--tb=no", "-m", "not slow", "--capture=sys"]
    pytest.main(arguments, [Mutator(changes[: options.sample], options.seconds)])


if __name__ == "__main__":
    main()
