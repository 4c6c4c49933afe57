"""Updates of regression and rank metrics, which may take 0.3 ms more than Keras's `R2Score`."""

from collections.abc import Iterator

import keras
import numpy as np
from harness import Peer, Race, median_milliseconds, metric_step

import kerasx

_ALLOWANCE = 0.3  # ms
_METRICS = (
    kerasx.R2Score,
    kerasx.PearsonCorrelation,
    kerasx.ConcordanceCorrelation,
    kerasx.RootMeanSquaredError,
    kerasx.SpearmanCorrelation,
)


def regression(shapes: tuple[tuple[int, int], ...] = ((256, 1), (1024, 8))) -> Iterator[Race]:
    random = np.random.default_rng(0)
    for shape in shapes:
        truth, noise = random.standard_normal((2, *shape), dtype="float32")
        theirs = metric_step(keras.metrics.R2Score(), truth, truth + noise)
        (time,) = median_milliseconds([theirs], 100, 0)
        peer = Peer("Keras `R2Score`", theirs, time / (time + _ALLOWANCE))
        for kind in _METRICS:
            work = f"`{kind.__name__}` update, {shape[0]}x{shape[1]}"
            yield Race(work, metric_step(kind(), truth, truth + noise), [peer], None)


BENCHMARKS = (regression,)
