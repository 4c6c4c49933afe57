"""Walks through data in batches, whether it comes as arrays, a list, a generator or a dataset."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras


def batches_in(data: Any, least_rank: int = 1) -> Iterator[Any]:
    """Yields the batches of a dataset or other iterable. An array is a single batch.

    So is a nested list of numbers, or a list of arrays with fewer axes than a batch's `least_rank`.
    """
    if isinstance(data, keras.utils.PyDataset):
        count = batch_count(data)
        return map(data.__getitem__, itertools.count() if count is None else range(count))
    if isinstance(data, list | tuple):
        return iter([data] if _is_table(data, least_rank) else data)
    is_stream = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    is_single = hasattr(data, "shape") or isinstance(data, Mapping | str) or not is_stream
    return iter([data] if is_single else data)


def batch_count(dataset: Any) -> int | None:
    """The length of a dataset, or None if it is unknown."""
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return None


def is_endless(data: Any) -> bool:
    return isinstance(data, keras.utils.PyDataset) and batch_count(data) is None


def is_record(batch: Any, least_rank: int = 1) -> bool:
    """Whether a batch has parts, such as `(x, y)`, and is not a single array."""
    if isinstance(batch, tuple):
        return any(isinstance(x, Mapping) or _rank(x) >= least_rank for x in batch)
    # A torch DataLoader turns tuples into lists of tensors. A list of arrays is a batch of samples.
    return isinstance(batch, list) and any(
        (hasattr(x, "numpy") or keras.ops.is_tensor(x)) and _rank(x) >= least_rank for x in batch
    )


def in_slices(arrays: Any, batch_size: int) -> tuple[Iterator[Any], int]:
    """Cuts a structure of equally long arrays into batches, and also returns their number."""
    length = next(
        x.shape[0] if hasattr(x, "shape") else len(x)
        for x in keras.tree.flatten(arrays)
        if x is not None
    )

    def batch_at(start: int) -> Any:
        rows = slice(start, start + batch_size)
        return map_present(lambda x: x.iloc[rows] if hasattr(x, "iloc") else x[rows], arrays)

    starts = range(0, length, batch_size)
    return map(batch_at, starts), len(starts)


def map_present(function: Any, structure: Any) -> Any:
    """Maps the leaves that are not None."""
    return keras.tree.map_structure(lambda x: None if x is None else function(x), structure)


def _rank(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_rank(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def _is_table(items: Any, least_rank: int) -> bool:
    """Whether a list holds the rows of one array, and not batches."""
    leaves = keras.tree.flatten(items)
    if any(isinstance(x, Mapping) for x in items) or any(_rank(x) >= least_rank for x in leaves):
        return False
    lengths = {len(row) if _rank(row) else None for row in items}
    # Rows of different lengths are batches, if they have enough axes to be any.
    return len(lengths) == 1 or any(_rank(row) < least_rank for row in items)
