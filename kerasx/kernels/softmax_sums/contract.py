"""`softmax_sums(batch: Batch, request: SumsRequest) -> tuple[Sums, Extremes]`.

Ids out of range and NaN at positions that do not count are safe, for the gradient too. Position
weights enter every sum. Sample weights do not, and the sums of a sample of weight 0 are finite but
mean nothing.
"""

from typing import NamedTuple

from kerasx.backend import Tensor

# A probability counts as at least this under a logarithm, as in Keras.
LEAST_PROBABILITY = 1e-7


class Entropy(NamedTuple):
    """The options of cross-entropy."""

    smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None  # per channel; for a yes/no one, of a yes
    no_weights: tuple[float, ...] | None = None  # of a no, if yes/no channels have class weights
    # The focal loss's exponent, which goes with neither smoothing nor overlap sums. Each class's
    # term then has its own class weight, so there is no `entropy_weight`. In `weight` and `valid`,
    # a position counts once if any of its entries is valid, with the highest of their weights.
    gamma: float | None = None


class SumsRequest(NamedTuple):
    """Which sums are wanted."""

    overlap: bool = True
    entropy: Entropy | None = None


class Sums(NamedTuple):
    """Sums over each sample's positions. None if not requested, or if there is nothing to say."""

    overlap: Tensor | None = None  # (samples, classes): of min(truth, probability)
    predicted: Tensor | None = None  # (samples, classes): of the probabilities
    support: Tensor | None = None  # (samples, classes): of the truth
    # (samples,): of the negative log-probability of the truth, times its class weight. Yes/no
    # channels are averaged.
    entropy: Tensor | None = None
    entropy_weight: Tensor | None = None  # (samples,): of those class weights, if there are any
    weight: Tensor | None = (
        None  # (samples, 1 or classes): of the position weights; None if all are 1
    )
    valid: Tensor | None = None  # (samples, 1 or classes): how many are neither masked nor ignored
