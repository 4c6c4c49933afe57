"""Describes the leaves of nested structures, and checks and converts structures by such specs."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from kerasx.core import parsers
from kerasx.core.convert import dtype_of, sizes_agree
from kerasx.core.nested import Leaf, Path, is_tensor, leaves_by_path, map_leaves
from kerasx.runtime.ops import stored_dtype


def _shape(value: Any) -> tuple[int | None, ...]:
    if isinstance(value, list | tuple) and not value:
        return ()
    sizes: tuple[int | None, ...] = parsers.sequence(parsers.optional(parsers.integer(0)))(value)
    return sizes


def _dtype(value: Any) -> str | None:
    try:
        return None if value is None else str(keras.backend.standardize_dtype(value))
    except (TypeError, ValueError):
        raise ValueError("a dtype that Keras knows, 'string' or None") from None


@dataclasses.dataclass(frozen=True)
class TensorSpec(Leaf):
    """The shape and dtype of one leaf.

    Args:
        shape: Without batch axes. None stands for any size.
        dtype: `"string"` for text, and None for a leaf that is None.
    """

    shape: tuple[int | None, ...] = ()
    dtype: str | None = "float32"

    def __post_init__(self) -> None:
        for name, parser in {"shape": _shape, "dtype": _dtype}.items():
            value = parsers.parse("TensorSpec", name, getattr(self, name), parser)
            object.__setattr__(self, name, value)


def kind_of(dtype: str | None) -> str | None:
    """Floats of any width are one kind, and so are integers."""
    return next((kind for kind in ("float", "int") if kind in (dtype or "")), dtype)


def _spec_of(leaf: Any) -> TensorSpec | None:
    if leaf is None:
        return TensorSpec((), None)
    if is_tensor(leaf):
        return TensorSpec(tuple(leaf.shape), dtype_of(leaf))
    if type(leaf) in (int, float):
        return TensorSpec((), "int32" if type(leaf) is int else keras.config.floatx())
    if not isinstance(leaf, bool | str | bytes) and not hasattr(leaf, "__array__"):
        return None
    array = np.asarray(leaf)
    if array.dtype.kind in "USTO":
        is_text = all(isinstance(item, str | bytes) for item in array.flat)
        return TensorSpec(array.shape, "string") if is_text else None
    return None if array.dtype.kind in "mM" else TensorSpec(array.shape, array.dtype.name)


def _text(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".") or "the value"


def infer_spec(structure: Any) -> Any:
    """The same structure with a `TensorSpec` of each leaf's whole shape.

    Python's floats count as floatx, and its integers as int32.

    >>> kerasx.infer_spec([np.zeros((2, 3), "uint8"), "text"])
    [TensorSpec(shape=(2, 3), dtype='uint8'), TensorSpec(shape=(), dtype='string')]
    """

    def describe(path: Path, leaf: Any) -> TensorSpec:
        spec = _spec_of(leaf)
        if spec is None:
            raise TypeError(
                f"infer_spec: {_text(path)} is a {type(leaf).__name__}, but must be a tensor, an "
                "array of numbers or text, a number, a string or None."
            )
        return spec

    return map_leaves(describe, structure)


def _read_specs(owner: str, specs: Any) -> dict[Path, TensorSpec]:
    by_path = leaves_by_path(specs)
    for path, spec in by_path.items():
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"{owner}: in specs, {_text(path)} is {spec!r}, not a TensorSpec.")
    return by_path


def _leaf_mismatches(leaf: Any, wanted: TensorSpec) -> list[str]:
    found, faults = _spec_of(leaf), []
    if found is None:
        return [f"is a {type(leaf).__name__}, not {wanted.dtype}"]
    # A Python number has no width of its own.
    any_width = type(leaf) in (int, float) and kind_of(found.dtype) == kind_of(wanted.dtype)
    if found.dtype != wanted.dtype and not any_width:
        faults.append(f"has dtype {found.dtype}, not {wanted.dtype}")
    batch_axes = len(found.shape) - len(wanted.shape)
    if batch_axes < 0 or not sizes_agree(found.shape[batch_axes:], wanted.shape):
        faults.append(f"has shape {found.shape}, which does not end in {wanted.shape}")
    return faults


def require_structure(owner: str, structure: Any, specs: Any, allow_extra: bool = False) -> None:
    leaves, wanted, faults = leaves_by_path(structure), _read_specs(owner, specs), []
    for path, spec in wanted.items():
        if path in leaves:
            found = _leaf_mismatches(leaves[path], spec)
        else:
            nested = any(other[: len(path)] == path for other in leaves)
            found = ["is a container, not a leaf" if nested else "is missing"]
        faults += [f"{_text(path)} {fault}" for fault in found]
    if not allow_extra:
        faults += _extras(leaves, wanted)
    if faults:
        raise ValueError("\n- ".join([f"{owner}: the input does not match its specs:", *faults]))


def _extras(leaves: Mapping[Path, Any], wanted: Mapping[Path, Any]) -> list[str]:
    return [
        f"{_text(path)} is not in the specs"
        for path in leaves
        if not any(path[:depth] in wanted for depth in range(len(path) + 1))
    ]


def check_structure(structure: Any, specs: Any, allow_extra_fields: bool = False) -> None:
    """Checks fields, dtypes and inner shapes, under any number of leading batch axes.

    Containers match by their keys or indices, whatever their type.

    Raises:
        ValueError: With every mismatch, by its path.

    >>> kerasx.check_structure([np.zeros((8, 5, 3))], [kerasx.TensorSpec((3,), "float64")])
    """
    parsers.parse("check_structure", "allow_extra_fields", allow_extra_fields, parsers.flag)
    require_structure("check_structure", structure, specs, allow_extra_fields)


def _converted(leaf: Any, dtype: str | None) -> Any:
    """Raises `ValueError` with the words that follow the leaf's path."""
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
        stored = np.require(array, dtype := stored_dtype(dtype), ["C", "W"])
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
        specs: `TensorSpec`s that give the containers, dtypes and inner shapes of the result. A
            list of numbers in the place of one becomes one tensor.
        device: Where to make the new tensors, as for `keras.device`.

    >>> tuple(kerasx.to_tensors([1, 2], kerasx.TensorSpec((), "int32")).shape)
    (2,)
    """
    faults = []

    def convert(path: Path, leaf: Any, dtype: str | None = None) -> Any:
        try:
            return leaf if is_tensor(leaf) else _converted(leaf, dtype)
        except ValueError as error:
            faults.append(f"{_text(path)} {error}")

    def convert_by(path: Path, spec: TensorSpec) -> Any:
        try:
            leaf = _at(structure, path)
        except (AttributeError, LookupError, TypeError):
            return faults.append(f"{_text(path)} is missing")
        return leaf if spec.dtype in ("string", None) else convert(path, leaf, spec.dtype)

    wanted = None if specs is None else _read_specs("to_tensors", specs)
    with contextlib.nullcontext() if device is None else keras.device(device):
        result = map_leaves(convert, structure) if specs is None else map_leaves(convert_by, specs)
    if wanted is not None:
        faults += _extras(leaves_by_path(structure), wanted)
    if faults:
        raise ValueError("\n- ".join(["to_tensors: cannot convert the input:", *faults]))
    if specs is not None:
        require_structure("to_tensors", result, as_stored(specs))
    return result


def as_stored(specs: Any) -> Any:
    """With the dtypes that the backend's tensors will have: JAX keeps 64-bit values in 32 bits."""

    def stored(_: Path, spec: TensorSpec) -> TensorSpec:
        if spec.dtype in ("string", None):
            return spec
        return TensorSpec(spec.shape, stored_dtype(spec.dtype))

    return map_leaves(stored, specs)
