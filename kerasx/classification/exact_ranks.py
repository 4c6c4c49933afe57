"""Histograms with a bin per distinct score, in NumPy, for all the data or for resamples of it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Ranking(NamedTuple):
    """The entries of one class. Its matrices turn each sample's count into each bin's weight."""

    scores: Array  # distinct, ascending
    negatives: Any
    positives: Any

    @classmethod
    def of(cls, scores: Array, signed_weights: Array, samples: Array, count: int) -> "Ranking":
        """A positive has a weight above 0, and a negative one below. Each is of one sample."""
        from scipy import sparse

        counts = signed_weights != 0
        weights, samples = signed_weights[counts], samples[counts]
        distinct, bins = np.unique(scores[counts], return_inverse=True)
        matrices = (
            sparse.csr_array((abs(weights[x]), (bins[x], samples[x])), (len(distinct), count))
            for x in (weights < 0, weights > 0)
        )
        return cls(distinct, *matrices)

    def coarse(self) -> "Ranking":
        """Joins each run of bins without a positive, which changes neither score."""
        from scipy import sparse

        has_positives = np.diff(self.positives.indptr) > 0
        starts = has_positives | np.append(True, has_positives[:-1])[: len(has_positives)]
        runs, bins = np.cumsum(starts) - 1, np.arange(len(starts))
        join = sparse.csr_array((np.ones(len(bins)), (runs, bins)), (starts.sum(), len(bins)))
        return Ranking(self.scores[starts], join @ self.negatives, join @ self.positives)

    def histograms(self, counts: Array) -> tuple[Array, Array]:
        """Takes (samples, resamples), and gives (bins, resamples) of negatives and of positives."""
        return self.negatives @ counts, self.positives @ counts


def exact_area(negatives: Array, positives: Array) -> Array:
    below = np.cumsum(negatives, axis=0)
    pairs = (
        np.einsum("br,br->r", positives, below) - np.einsum("br,br->r", positives, negatives) / 2
    )
    return _share(pairs, negatives.sum(0) * positives.sum(0))


def exact_precision(negatives: Array, positives: Array) -> Array:
    hits, yeses = (np.cumsum(x[::-1], axis=0) for x in (positives, positives + negatives))
    return _share(np.einsum("br,br->r", positives[::-1], _share(hits, yeses)), positives.sum(0))


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, 1))
