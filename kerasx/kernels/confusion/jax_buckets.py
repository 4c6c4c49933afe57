"""Eager calls on JAX's CPU, padded to a few sizes, since JAX compiles anew for every size."""

import math

import numpy as np

from kerasx.backend import Tensor, backend, switch
from kerasx.inputs.batch import Batch, Extremes
from kerasx.inputs.weights import GivenWeights
from kerasx.kernels.confusion import indexed, reference
from kerasx.kernels.confusion.contract import CountRequest

# Smaller batches are all padded to about this many scores.
_LEAST_SCORES = 1 << 14


def supports(batch: Batch, request: CountRequest) -> bool:
    is_eager = switch.choice == "auto" and not backend.is_tracing()
    has_positions = len(batch.prediction.shape) > 2 or request.pooled
    return is_eager and has_positions and backend.on_cpu(batch.prediction)


def run(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    weights = GivenWeights(*(None if x is None else np.asarray(x) for x in batch.weights))
    batch = batch._replace(
        truth=np.asarray(batch.truth), prediction=np.asarray(batch.prediction), weights=weights
    )
    batch = batch.as_one_sample() if batch.prediction.ndim == 2 else batch
    samples, positions = len(batch.prediction), math.prod(batch.prediction.shape[1:-1])
    least = _LEAST_SCORES // max(samples * batch.classes, 1)
    size = backend.padded_length(max(positions, least, 1))

    def padded(x: Tensor) -> Tensor:
        flat = x.reshape(samples, positions, x.shape[-1])
        return np.pad(flat, [(0, 0), (0, size - positions), (0, 0)])

    mask, by_position, by_sample = batch.weights
    mask = np.ones((samples, positions, 1), bool) if mask is None else mask
    weights = GivenWeights(
        padded(mask), None if by_position is None else padded(by_position), by_sample
    )
    batch = batch._replace(
        truth=padded(batch.truth), prediction=padded(batch.prediction), weights=weights
    )
    return _count(batch, request)


@backend.compiled
def _count(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    count = indexed.run if indexed.supports(batch, request) else reference.run
    return count(batch, request)
