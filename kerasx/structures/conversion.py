"""Converts the arrays and numbers in a nested structure to tensors, without loss."""

import contextlib
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from kerasx.backend import backend, ops
from kerasx.structures.nested import Path, is_tensor, leaves_by_path, map_leaves
from kerasx.structures.specs import (
    TensorSpec,
    as_stored,
    extra_fields,
    kind_of,
    path_text,
    read_specs,
    require_structure,
)


def _converted(leaf: Any, dtype: str | None) -> Any:
    """Converts one leaf. The message of its `ValueError` is meant to follow the leaf's path."""
    try:
        array = np.asarray(leaf)
    except ValueError:
        raise ValueError("is not rectangular") from None
    if array.dtype.kind not in "biufcV":
        if array.dtype.kind == "O" and isinstance(leaf, int):
            raise ValueError(f"holds {leaf}, which no integer dtype can")
        return leaf
    if dtype is None:
        dtype = "int32" if type(leaf) is int and abs(leaf) < 2**31 else array.dtype.name
        dtype = keras.config.floatx() if kind_of(dtype) == "float" else dtype
    with np.errstate(all="ignore"):
        stored = np.require(array, dtype := backend.stored_dtype(dtype), ["C", "W"])
        if kind_of(array.dtype.name) == kind_of(dtype) == "float":
            lost = np.isfinite(array) & ~np.isfinite(stored)
        else:
            lost = (stored.astype(array.dtype) != array) | ((stored < 0) != (array < 0))
    if lost.any():
        raise ValueError(f"holds {array[lost][0]}, which {dtype} cannot")
    return ops.convert_to_tensor(stored, dtype)


def _at(structure: Any, path: Path) -> Any:
    for step in path:
        by_name = isinstance(step, str) and not isinstance(structure, Mapping)
        structure = getattr(structure, step) if by_name else structure[step]
    return structure


def to_tensors(structure: Any, specs: Any = None, device: str | None = None) -> Any:
    """A copy of the structure with tensors for its arrays and numbers.

    Floats become floatx. Tensors, text and None stay as they are. Rounding a float is the only
    loss allowed: any other, such as an overflow, is a `ValueError`.

    Args:
        structure: Nested dicts, lists, tuples and dataclasses.
        specs: `TensorSpec`s that give the containers, dtypes and inner shapes of the result. A
            list of numbers in the place of one becomes one tensor.
        device: Where to make the new tensors, as for `keras.device`.

    Returns:
        A copy of the structure, with tensors of the leaves' shapes.

    Examples:
        >>> tuple(kerasx.to_tensors([1, 2], kerasx.TensorSpec((), "int32")).shape)
        (2,)
    """
    faults = []

    def convert(path: Path, leaf: Any, dtype: str | None = None) -> Any:
        try:
            return leaf if is_tensor(leaf) else _converted(leaf, dtype)
        except ValueError as error:
            faults.append(f"{path_text(path)} {error}")

    def convert_by(path: Path, spec: TensorSpec) -> Any:
        try:
            leaf = _at(structure, path)
        except (AttributeError, LookupError, TypeError):
            return faults.append(f"{path_text(path)} is missing")
        return leaf if spec.dtype in ("string", None) else convert(path, leaf, spec.dtype)

    wanted = None if specs is None else read_specs("to_tensors", specs)
    with contextlib.nullcontext() if device is None else keras.device(device):
        result = map_leaves(convert, structure) if specs is None else map_leaves(convert_by, specs)
    if wanted is not None:
        faults += extra_fields(leaves_by_path(structure), wanted)
    if faults:
        raise ValueError("\n- ".join(["to_tensors: cannot convert the input:", *faults]))
    if specs is not None:
        require_structure("to_tensors", result, as_stored(specs))
    return result
