"""Finds, converts and replaces the tensors in a nested structure."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from kerasx.backend import Tensor
from kerasx.base import tensors
from kerasx.structures.nested import Leaf, Path, is_tensor, leaves_by_path, map_leaves


def has_tensors(structure: Any) -> bool:
    """Whether any leaf is a tensor or a Keras variable. NumPy arrays are neither.

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.

    Returns:
        True or False.

    Examples:
        >>> kerasx.has_tensors({"x": np.ones(2)}), kerasx.has_tensors([keras.ops.ones(2)])
        (False, True)
    """
    return any(map(is_tensor, leaves_by_path(structure).values()))


def to_numpy(structure: Any) -> Any:
    """Converts the tensors in a structure to NumPy arrays.

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.

    Returns:
        A copy of the structure, with arrays of the tensors' shapes. Other leaves stay.

    Examples:
        >>> kerasx.to_numpy({"x": keras.ops.ones(2), "name": "scan"})
        {'x': array([1., 1.], dtype=float32), 'name': 'scan'}
    """
    return map_leaves(lambda _, x: tensors.to_numpy(x) if is_tensor(x) else x, structure)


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

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.

    Returns:
        The list of tensors, and the layout.

    Examples:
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
