"""Describes a nested structure by specs, and checks it against them."""

from typing import Any

from kerasx.base import parsers
from kerasx.structures.nested import Path, map_leaves
from kerasx.structures.specs import TensorSpec, path_text, require_structure, spec_of


def infer_spec(structure: Any) -> Any:
    """The same structure with a `TensorSpec` of each leaf's whole shape.

    Python's floats count as floatx, and its integers as int32.

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.

    Returns:
        A copy of the structure, with a spec in place of each leaf.

    Examples:
        >>> kerasx.infer_spec([np.zeros((2, 3), "uint8"), "text"])
        [TensorSpec(shape=(2, 3), dtype='uint8'), TensorSpec(shape=(), dtype='string')]
    """

    def describe(path: Path, leaf: Any) -> TensorSpec:
        spec = spec_of(leaf)
        if spec is None:
            raise TypeError(
                f"infer_spec: {path_text(path)} is a {type(leaf).__name__}, but must be a tensor, "
                "an array of numbers or text, a number, a string or None."
            )
        return spec

    return map_leaves(describe, structure)


def check_structure(structure: Any, specs: Any, allow_extra_fields: bool = False) -> None:
    """Checks fields, dtypes and inner shapes, under any number of leading batch axes.

    Containers match by their keys or indices, whatever their type.

    A leaf matches if it has the spec's dtype and its shape ends in the spec's. A Python number
    matches a dtype of its kind in any width.

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.
        specs: The expected structure, with a `TensorSpec` for each leaf.
        allow_extra_fields: Accept leaves that the specs do not have.

    Raises:
        ValueError: With every mismatch, by its path.

    Examples:
        >>> kerasx.check_structure([np.zeros((8, 5, 3))], [kerasx.TensorSpec((3,), "float64")])
    """
    parsers.parse("check_structure", "allow_extra_fields", allow_extra_fields, parsers.flag)
    require_structure("check_structure", structure, specs, allow_extra_fields)
