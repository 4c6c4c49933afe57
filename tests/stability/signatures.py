"""Lists public signatures, and finds the changes that would break a program."""

import inspect
import re
from pathlib import Path

import keras

from kerasx import extend

EXTENSION_HOOKS = {
    "direction",
    "formula",
    "measure",
    "observations",
    "part_names",
    "rows",
    "score",
    "scores_on_host",
    "terms",
}


def own_members(cls):
    own = {n for base in cls.__mro__ if base.__module__.startswith("kerasx") for n in vars(base)}
    hooks = {n for base in cls.__mro__ if base.__module__.startswith("keras.") for n in vars(base)}
    # Users pass the arguments of `call` to the layer itself.
    hooks -= {"compile"} | ({"call"} if issubclass(cls, keras.Layer) else set())
    # What a subclass defines is promised for the bases in `kerasx.extend`, not for kerasx's own.
    hooks |= set() if cls in map(vars(extend).get, extend.__all__) else EXTENSION_HOOKS
    return [name for name in sorted(own - hooks - _fields(cls)) if name[0] != "_"]


def _fields(cls):
    return {*getattr(cls, "__dataclass_fields__", ()), *getattr(cls, "_fields", ())}


def _signature(value):
    if not callable(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in parameters]))


def signatures(*modules):
    """By public name. That of something that cannot be called is empty."""
    found = {}
    for module in modules:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _signature(value)
            for member in own_members(value) if inspect.isclass(value) else ():
                found[f"{path}.{member}"] = _signature(getattr(value, member))
    return found


def read_listing(path):
    parts = (line.partition("(") for line in path.read_text().splitlines())
    return {name: bracket + rest for name, bracket, rest in parts}


def breaks(old, new):
    """How calls that suit the listed signature `old` could fail or change under `new`."""
    if not old or not new:
        return [] if old == new else ["can no longer be called"]
    before, after = (inspect.signature(eval(f"lambda {x[1:-1]}: 0")).parameters for x in (old, new))
    faults = []
    for index, (name, was) in enumerate(before.items()):
        now = after.get(name)
        if now is None:
            faults.append(f"{name} is gone")
        elif was.default is not was.empty and now.default != was.default:
            faults.append(f"{name} has another default")
        elif was.kind is was.POSITIONAL_OR_KEYWORD and (
            now.kind is not was.kind or list(after)[index] != name
        ):
            faults.append(f"{name} has moved")
    for name in after.keys() - before.keys():
        if after[name].default is after[name].empty and "VAR" not in after[name].kind.name:
            faults.append(f"{name} is new and required")
    return faults


def broken_promises(listed, current):
    return [
        f"{name}: {fault}"
        for name, old in listed.items()
        for fault in (breaks(old, current[name]) if name in current else ["is gone"])
    ]


def unannounced(faults, changelog):
    """A break is allowed if an item of the changelog's newest release names it."""
    newest = changelog.split("\n## ")[1]
    items = [set(re.findall(r"(?<=`)\w+|every", item)) for item in newest.split("\n- ")]
    named = {fault: re.match(r"\S*?(\w+): (\w+)", fault).groups() for fault in faults}
    wanted = {x: [{name, part} - {"is"}, {"every", part}] for x, (name, part) in named.items()}
    return [x for x in faults if not any(words <= item for item in items for words in wanted[x])]


def extend_listing(path, *modules):
    current = signatures(*modules)
    faults = broken_promises(read_listing(path), current) if path.exists() else []
    if faults := unannounced(faults, (Path(__file__).parents[2] / "CHANGELOG.md").read_text()):
        raise SystemExit("\n".join(faults))
    path.write_text("".join(f"{name}{current[name]}\n" for name in sorted(current)))
