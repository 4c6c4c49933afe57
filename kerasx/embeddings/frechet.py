"""The Fréchet distance between the features of true and of generated samples."""

import math
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx import extend
from kerasx.backend import ops

# A set is one sample if all others have less than this share of its weight.
_ONE_SAMPLE = 1e-6


@keras.saving.register_keras_serializable("kerasx")
class FrechetDistance(extend.ValueOptions, extend.MomentsMetric):
    """`|m1 - m2|² + trace(C1 + C2 - 2 sqrt(C1 C2))`, of the means and covariances of two sets.

    On the features of the original Inception network, this is the FID. The covariances are those
    of `np.cov`, and may be singular. A set of one sample has none, and gives NaN. Smaller sets
    give larger distances, so compare only at equal sizes.

    Call arguments:
        y_true: The features of true samples, `(batch, features)`.
        y_pred: Those of generated samples. In a direct call, their number may differ.
        sample_weight: None, or a factor for each row of both, like the `aweights` of `np.cov`.

    Examples:
        >>> round(float(kerasx.frechet_distance([[0.0], [2.0], [4.0]], [[5.0], [5.0]])), 4)
        13.0

    References:
        Heusel et al., "GANs trained by a two time-scale update rule converge to a local Nash
        equilibrium", 2017.
    """

    direction = "down"
    scores_on_host = True
    _cannot_resample = "it is biased by the size of the set, and a resample has fewer distinct rows"

    channel_axis: Any = extend.option(-1, doc="The axis of the features.")

    def observations(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> extend.Observations:
        sizes = _size(y_true), _size(y_pred)
        if None in sizes or sizes[0] == sizes[1]:
            true = generated = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        elif sample_weight is not None:
            raise checks.error(
                f"sample_weight cannot serve both {sizes[0]} true and {sizes[1]} generated "
                "samples. Leave it out, and drop the samples that should not count."
            )
        else:
            true = extend.read_values(self, y_true, y_true, None, checks)
            # As the truth, a generated NaN would be an error.
            zeros = np.zeros(np.shape(y_pred), "float32")
            generated = extend.read_values(self, zeros, y_pred, None, checks)
        shapes = tuple(true.truth.shape), tuple(generated.prediction.shape)
        if any(len(x) != 2 for x in shapes) or shapes[0][1] not in (shapes[1][1], None):
            raise checks.error(
                "y_true and y_pred must both be (batch, features), with the same features; got "
                f"{shapes[0]} and {shapes[1]}. Pass true and generated samples through one "
                "extractor, and pool its positions."
            )
        sets = [_with_weights(true.truth, true), _with_weights(generated.prediction, generated)]
        if true is not generated:
            rows = max(x[0] for x in shapes)
            sets = [ops.pad(x, [[0, rows - x.shape[0]], [0, 0]]) for x in sets]
        values = ops.stack(sets, axis=1)
        return extend.Observations(values, values[..., -1])

    def score(self, moments: extend.Moments) -> Any:
        count, mean, products = moments
        freedom = count - mean[:, -1]
        if not (np.all(freedom > _ONE_SAMPLE * count) and np.isfinite(products).all()):
            return math.nan
        first, second = (
            _factor(x[:-1, :-1] / n, float(np.finfo(self._sum_dtype).eps))
            for x, n in zip(products, freedom, strict=True)
        )
        # The singular values are the eigenvalues of sqrt(C1 C2), and never complex.
        shared = np.linalg.svd(first.T @ second, compute_uv=False).sum()
        spread = np.sum(first**2) + np.sum(second**2) - 2 * shared
        return np.sum((mean[0, :-1] - mean[1, :-1]) ** 2) + max(spread, 0)


def _size(x: Any) -> int | None:
    """The number of samples, if it is known. What is no array is left for the reader to refuse."""
    if isinstance(x, list | tuple):
        return len(x)
    shape = getattr(x, "shape", None)
    return shape[0] if shape and isinstance(shape[0], int) else None


def _with_weights(features: Any, values: extend.Values) -> Any:
    """Appends each row's weight, whose mean takes the place of the 1 in `n - 1`."""
    return ops.concatenate([features, values.weights * values.sample_weights[:, None]], axis=1)


def _factor(covariance: NDArray[Any], rounding: float) -> NDArray[Any]:
    """`A` with `A @ A.T == covariance`, without the directions that only rounding has filled.

    Those would add their square roots, which are far larger than the rounding itself.
    """
    deviations = np.sqrt(np.maximum(np.diagonal(covariance), 0))
    # Among correlations, every entry is rounded alike, whatever the scale of its features.
    scales = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(covariance / scales / scales[:, None])
    # Rounding goes both ways, so the lowest eigenvalue shows how far it goes.
    is_real = values > 2 * max(-values[0], rounding)
    factor: NDArray[Any] = deviations[:, None] * vectors[:, is_real] * np.sqrt(values[is_real])
    return factor


frechet_distance = extend.as_function(FrechetDistance)
