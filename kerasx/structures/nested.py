"""Walks dicts, lists, tuples, namedtuples and dataclasses.

`keras.tree` takes a dataclass for a leaf, and on some backends sorts the dicts that it rebuilds.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras

from kerasx.backend import ops

Path: TypeAlias = tuple[Any, ...]


class Leaf:
    """Marks a dataclass as a leaf, whose fields are not walked."""


def map_leaves(function: Callable[[Path, Any], Any], structure: Any, prefix: Path = ()) -> Any:
    """A copy of `structure` with `function(path, leaf)` for each leaf."""

    def mapped(step: Any, child: Any) -> Any:
        return map_leaves(function, child, (*prefix, step))

    if isinstance(structure, Mapping):
        result = copy.copy(structure) if isinstance(structure, dict) else {}
        for key, child in structure.items():
            result[key] = mapped(key, child)
        return result
    if isinstance(structure, list | tuple):
        steps = getattr(structure, "_fields", range(len(structure)))
        items = list(map(mapped, steps, structure))
        if hasattr(structure, "_make"):
            return structure._make(items)
        return items if isinstance(structure, list) else tuple(items)
    if not dataclasses.is_dataclass(structure) or isinstance(structure, type | Leaf):
        return function(prefix, structure)
    # Its constructor may check or convert the fields, and it may be frozen.
    record = copy.copy(structure)
    for field in dataclasses.fields(structure):
        object.__setattr__(record, field.name, mapped(field.name, getattr(structure, field.name)))
    return record


def leaves_by_path(structure: Any) -> dict[Path, Any]:
    leaves: dict[Path, Any] = {}
    map_leaves(leaves.__setitem__, structure)
    return leaves


def is_tensor(x: Any) -> bool:
    return isinstance(x, keras.Variable | keras.KerasTensor) or bool(ops.is_tensor(x))
