"""Walks through arrays or a dataset in the batches that `fit()` would make of them."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

_BATCH_SIZE = 32


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__len__")


def _rows(array: Any, rows: slice) -> Any:
    return getattr(array, "iloc", array)[rows]


def map_present(function: Any, structure: Any) -> Any:
    """Maps the leaves that are not None."""
    return keras.tree.map_structure(lambda x: None if x is None else function(x), structure)


def to_backend(value: Any) -> Any:
    if ops.is_tensor(value):
        return value
    # A dataset may be of another framework than the backend.
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind in "OUS":
        return array
    return ops.convert_to_tensor(array, keras.config.floatx() if array.dtype == float else None)


def iterate_batches(x: Any, y: Any, sample_weight: Any) -> tuple[Iterator[Any], int | None]:
    """Batches of `(x, y, sample_weight)`, and their number if it is known."""
    leaves = keras.tree.flatten(x) if isinstance(x, list | tuple | dict) else [x]
    if all(map(_is_array, leaves)):
        data = (x, y, sample_weight)
        arrays = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
        if not all(map(_is_array, arrays)):
            raise TypeError("preflight: y and sample_weight must be arrays, as for fit().")
        sizes = sorted({len(array) for array in arrays})
        if len(sizes) > 1:
            raise ValueError(f"preflight: the arrays have different numbers of samples: {sizes}.")
        parts = [slice(start, start + _BATCH_SIZE) for start in range(0, sizes[0], _BATCH_SIZE)]
        return (map_present(lambda a, r=rows: _rows(a, r), data) for rows in parts), len(parts)

    if y is not None or sample_weight is not None:
        raise ValueError(
            "preflight: x is not an array, so it must be a dataset that yields the labels and "
            "weights itself. Leave out y and sample_weight."
        )
    try:
        count = len(x)
    except (TypeError, NotImplementedError):
        count = None
    if isinstance(x, keras.utils.PyDataset):
        x = map(x.__getitem__, itertools.count() if count is None else range(count))
    return map(keras.utils.unpack_x_y_sample_weight, x), count
