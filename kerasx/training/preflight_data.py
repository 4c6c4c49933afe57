"""Reads the data of `preflight` in the batches that `fit()` would make of it."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kerasx.backend import backend, ops
from kerasx.inputs.batches import batch_count, batches_in, in_slices, map_present

_BATCH_SIZE = 32


def read_batches(x: Any, y: Any, sample_weight: Any) -> tuple[Iterator[Any], int | None]:
    """Returns batches of `(x, y, sample_weight)` as tensors, and their number if it is known."""
    leaves = keras.tree.flatten(x) if isinstance(x, list | tuple | dict) else [x]
    count: int | None
    if all(map(_is_array, leaves)):
        _require_equal_lengths((x, y, sample_weight))
        batches, count = in_slices((x, y, sample_weight), _BATCH_SIZE)
    elif y is None and sample_weight is None:
        batches, count = map(keras.utils.unpack_x_y_sample_weight, batches_in(x)), batch_count(x)
    else:
        raise ValueError(
            "preflight: x is not an array, so it must be a dataset that yields the labels and "
            "weights itself. Leave out y and sample_weight."
        )
    return (map_present(_to_backend, batch) for batch in batches), count


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and (
        hasattr(value, "__len__") or isinstance(value, backend.ragged_types)
    )


def _require_equal_lengths(data: Any) -> None:
    arrays = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
    if not all(map(_is_array, arrays)):
        raise TypeError("preflight: y and sample_weight must be arrays, as for fit().")
    sizes = sorted({array.shape[0] for array in arrays})
    if len(sizes) > 1:
        raise ValueError(f"preflight: the arrays have different numbers of samples: {sizes}.")


def _to_backend(value: Any) -> Any:
    if ops.is_tensor(value):
        return value
    # A dataset may be of another framework than the backend.
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind in "OUS":
        return array
    return ops.convert_to_tensor(array, keras.config.floatx() if array.dtype == float else None)
