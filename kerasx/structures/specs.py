"""Specs of the leaves of a nested structure, and the comparison of a structure with them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from kerasx.backend import backend
from kerasx.base import parsers
from kerasx.base.tensors import dtype_of, sizes_agree
from kerasx.structures.nested import Leaf, Path, is_tensor, leaves_by_path, map_leaves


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

    Examples:
        >>> kerasx.TensorSpec([None, 3], "int32").shape
        (None, 3)
    """

    shape: tuple[int | None, ...] = ()
    dtype: str | None = "float32"

    def __post_init__(self) -> None:
        for name, parser in {"shape": _shape, "dtype": _dtype}.items():
            value = parsers.parse("TensorSpec", name, getattr(self, name), parser)
            object.__setattr__(self, name, value)


def kind_of(dtype: str | None) -> str | None:
    """Maps floats of any width to "float", and integers to "int"."""
    return next((kind for kind in ("float", "int") if kind in (dtype or "")), dtype)


def spec_of(leaf: Any) -> TensorSpec | None:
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


def path_text(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".") or "the value"


def read_specs(owner: str, specs: Any) -> dict[Path, TensorSpec]:
    by_path = leaves_by_path(specs)
    for path, spec in by_path.items():
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"{owner}: in specs, {path_text(path)} is {spec!r}, not a TensorSpec.")
    return by_path


def _leaf_mismatches(leaf: Any, wanted: TensorSpec) -> list[str]:
    found, faults = spec_of(leaf), []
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
    leaves, wanted, faults = leaves_by_path(structure), read_specs(owner, specs), []
    for path, spec in wanted.items():
        if path in leaves:
            found = _leaf_mismatches(leaves[path], spec)
        else:
            nested = any(other[: len(path)] == path for other in leaves)
            found = ["is a container, not a leaf" if nested else "is missing"]
        faults += [f"{path_text(path)} {fault}" for fault in found]
    if not allow_extra:
        faults += extra_fields(leaves, wanted)
    if faults:
        raise ValueError("\n- ".join([f"{owner}: the input does not match its specs:", *faults]))


def extra_fields(leaves: Mapping[Path, Any], wanted: Mapping[Path, Any]) -> list[str]:
    return [
        f"{path_text(path)} is not in the specs"
        for path in leaves
        if not any(path[:depth] in wanted for depth in range(len(path) + 1))
    ]


def as_stored(specs: Any) -> Any:
    """Gives the specs the dtypes that tensors will have. JAX keeps 64-bit values in 32 bits."""

    def stored(_: Path, spec: TensorSpec) -> TensorSpec:
        if spec.dtype in ("string", None):
            return spec
        return TensorSpec(spec.shape, backend.stored_dtype(spec.dtype))

    return map_leaves(stored, specs)
