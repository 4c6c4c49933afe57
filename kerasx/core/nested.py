"""Walks dicts, lists, tuples, namedtuples and dataclasses.

`keras.tree` takes a dataclass for a leaf, and on some backends sorts the dicts that it rebuilds.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
from keras import ops

from kerasx.core import convert
from kerasx.runtime import Tensor

Path: TypeAlias = tuple[Any, ...]


class Leaf:
    """A dataclass that derives from this is not looked into."""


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


def has_tensors(structure: Any) -> bool:
    """Whether any leaf is a tensor or a Keras variable. NumPy arrays are neither."""
    return any(map(is_tensor, leaves_by_path(structure).values()))


def to_numpy(structure: Any) -> Any:
    """A copy of the structure with NumPy arrays for its tensors. Other leaves stay."""
    return map_leaves(lambda _, x: convert.to_numpy(x) if is_tensor(x) else x, structure)


@dataclasses.dataclass(frozen=True)
class _Slot(Leaf):
    index: int


@dataclasses.dataclass(frozen=True)
class Layout:
    """A structure without its tensors."""

    _skeleton: Any
    num_tensors: int

    def pack(self, tensors: Sequence[Any]) -> Any:
        """The structure, with `tensors` where `flatten_tensors` found its own."""
        if len(tensors) != self.num_tensors:
            raise ValueError(
                f"flatten_tensors: the layout holds {self.num_tensors} tensors; got {len(tensors)}."
            )
        return map_leaves(
            lambda _, x: tensors[x.index] if isinstance(x, _Slot) else x, self._skeleton
        )


def flatten_tensors(structure: Any) -> tuple[list[Tensor], Layout]:
    """The tensors as a list, and a layout whose `pack(tensors)` puts such a list back.

    >>> tensors, layout = kerasx.flatten_tensors({"x": keras.ops.ones(2), "name": "scan"})
    >>> len(tensors), layout.pack(["other"]) == {"x": "other", "name": "scan"}
    (1, True)
    """
    tensors: list[Tensor] = []

    def take(_: Path, leaf: Any) -> Any:
        if not is_tensor(leaf):
            return leaf
        tensors.append(leaf)
        return _Slot(len(tensors) - 1)

    skeleton = map_leaves(take, structure)
    return tensors, Layout(skeleton, len(tensors))
