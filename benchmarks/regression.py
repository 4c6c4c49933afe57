"""Updates of regression and rank metrics, which may take 0.3 ms more than Keras's `R2Score`."""

from collections.abc import Iterator

import keras
import numpy as np
from harness import BACKEND, Peer, Race, Run, median_milliseconds, metric_step, tensor

import kerasx

_ALLOWANCE = 0.3  # ms
_METRICS = (
    kerasx.R2Score,
    kerasx.PearsonCorrelation,
    kerasx.ConcordanceCorrelation,
    kerasx.RootMeanSquaredError,
    kerasx.SpearmanCorrelation,
)


def _step(metric: keras.metrics.Metric, truth: np.ndarray, prediction: np.ndarray) -> Run:
    """As in a model, JAX may overwrite the state, and so does not copy the rows."""
    if BACKEND != "jax":
        return metric_step(metric, truth, prediction)
    import jax

    batch = tensor(truth), tensor(prediction)
    with keras.SymbolicScope():
        metric.update_state(*batch)
    state = [variable.value for variable in metric.variables]
    update = jax.jit(metric.stateless_update_state, donate_argnums=0)

    def step() -> None:
        state[:] = jax.block_until_ready(update(state, *batch))

    return step


def regression(shapes: tuple[tuple[int, int], ...] = ((256, 1), (1024, 8))) -> Iterator[Race]:
    random = np.random.default_rng(0)
    for shape in shapes:
        truth, noise = random.standard_normal((2, *shape), dtype="float32")
        theirs = metric_step(keras.metrics.R2Score(), truth, truth + noise)
        (time,) = median_milliseconds([theirs], 100, 0)
        peer = Peer("Keras `R2Score`", theirs, time / (time + _ALLOWANCE))
        for kind in _METRICS:
            work = f"`{kind.__name__}` update, {shape[0]}x{shape[1]}"
            yield Race(work, _step(kind(), truth, truth + noise), [peer], None)


BENCHMARKS = (regression,)
