"""The mean of clients' weights, as in federated averaging."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from kerasx.base import parsers
from kerasx.base.tensors import is_float
from kerasx.federated.model_weights import Array, ModelWeights, check_shapes, read_weight_arrays


@overload
def average_weights(
    weights: Iterable[ModelWeights], counts: Any, *, names: Sequence[str] | None = None
) -> ModelWeights: ...
@overload
def average_weights(
    weights: Iterable[Sequence[Any]], counts: Any, *, names: Sequence[str] | None = None
) -> list[Array]: ...
def average_weights(
    weights: Iterable[Any], counts: Any, *, names: Sequence[str] | None = None
) -> ModelWeights | list[Array]:
    """The mean of clients' weights, in which each client counts by its number of examples.

    It accumulates in float64, one client at a time, and returns the first client's dtypes.
    Integer and boolean arrays, such as counters and seeds, are not averaged: they come from the
    first of the clients with the most examples.

    Args:
        weights: A `ModelWeights` or a list of arrays for each client. A generator is read once.
        counts: The number of examples of each client.
        names: What errors call the clients. By default their positions, from 0.

    Returns:
        A `ModelWeights` if the first client gave one, else a list.

    Examples:
        >>> kerasx.average_weights([[np.array([0.0, 4.0])], [np.array([4.0, 8.0])]], counts=[3, 1])
        [array([1., 5.])]

    References:
        McMahan et al., "Communication-efficient learning of deep networks", 2017.
    """
    owner = "average_weights"
    counts = parsers.parse(owner, "counts", counts, parsers.sequence(parsers.non_negative))
    if not any(counts):
        raise ValueError(f"{owner}: every client has 0 examples, so there is no mean.")
    labels = [f"client {name}" for name in (range(len(counts)) if names is None else names)]
    if len(labels) != len(counts):
        raise ValueError(
            f"{owner}: there are {len(counts)} counts, but {len(labels)} names. Give one for each."
        )
    unequal = f"{owner}: there are {len(counts)} counts, but {{}} clients. Give one for each."
    largest, seen, clients = counts.index(max(counts)), 0.0, 0
    for index, client in enumerate(weights):
        if index == len(counts):
            raise ValueError(unequal.format("more"))
        subject = f"{owner}: {labels[index]}"
        arrays = read_weight_arrays(client, subject)
        if index == 0:
            like, first = client, arrays
            means = [np.zeros(x.shape, np.float64 if is_float(x) else x.dtype) for x in first]
        check_shapes(arrays, first, subject, labels[0])
        clients, seen = clients + 1, seen + counts[index]
        for position, (mean, array) in enumerate(zip(means, arrays, strict=True)):
            if is_float(array) != is_float(mean):
                raise ValueError(
                    f"{subject} has weight {position} in {array.dtype}, but {labels[0]} in "
                    f"{first[position].dtype}. Build the same model everywhere."
                )
            if not np.isfinite(array).all():
                raise ValueError(
                    f"{subject} has NaN or infinity in weight {position}. Leave it out of this "
                    "round, and check its data and learning rate."
                )
            if is_float(mean) and counts[index]:
                # Unlike a sum of shares, a running mean leaves a frozen weight exactly as it is.
                mean += (array.astype(np.float64) - mean) * (counts[index] / seen)
            elif index == largest:
                means[position] = array
    if clients < len(counts):
        raise ValueError(unequal.format(clients))
    result = [mean.astype(array.dtype) for mean, array in zip(means, first, strict=True)]
    return ModelWeights.from_list(result, like) if isinstance(like, ModelWeights) else result
