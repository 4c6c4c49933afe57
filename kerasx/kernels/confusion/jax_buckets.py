"""Eager calls on JAX's CPU, padded to a few sizes, since JAX compiles anew for every size."""

import math

import numpy as np

from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import Extremes
from kerasx.core.weights import GivenWeights
from kerasx.kernels.confusion import indexed, reference
from kerasx.kernels.confusion.contract import Request
from kerasx.runtime import Tensor, execution, switch

# Smaller batches are all padded to about this many scores.
_LEAST_SCORES = 1 << 14


def supports(batch: Batch, request: Request) -> bool:
    is_eager = switch.choice == "auto" and not execution.is_tracing()
    has_positions = len(batch.prediction.shape) > 2 or request.pooled
    return is_eager and has_positions and execution.on_cpu(batch.prediction)


def run(batch: Batch, request: Request) -> tuple[Tensor, Extremes]:
    weights = GivenWeights(*(None if x is None else np.asarray(x) for x in batch.weights))
    batch = batch._replace(
        truth=np.asarray(batch.truth), prediction=np.asarray(batch.prediction), weights=weights
    )
    batch = batch.as_one_sample() if batch.prediction.ndim == 2 else batch
    samples, positions = len(batch.prediction), math.prod(batch.prediction.shape[1:-1])
    least = _LEAST_SCORES // max(samples * batch.classes, 1)
    size = execution.padded_length(max(positions, least, 1))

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


@execution.compiled
def _count(batch: Batch, request: Request) -> tuple[Tensor, Extremes]:
    count = indexed.run if indexed.supports(batch, request) else reference.run
    return count(batch, request)
