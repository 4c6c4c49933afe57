"""The percentile bootstrap."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.metric import Resampler

_confidence = parsers.number("a number between 0 and 1, such as 0.95", lambda x: 0 < x < 1)
# Resamples are drawn in batches of about this many counts, which stay in a processor's cache.
_COUNTS_AT_ONCE = 1 << 19


class Bootstrap:
    """Draws the same resamples whenever it is asked, so that scores can be paired."""

    def __init__(self, owner: str, confidence: float, num_resamples: int, seed: int) -> None:
        self.confidence = parsers.parse(owner, "confidence", confidence, _confidence)
        self.count = parsers.parse(owner, "num_resamples", num_resamples, parsers.integer(2))
        self.seed = parsers.parse(owner, "seed", seed, parsers.integer(0))

    def intervals(self, scores: Resampler, units: int, size: int) -> list[dict[str, float]]:
        """`low` and `high` of each column of `scores`, which holds `size` numbers per resample.

        A resample in which a score is NaN has no part in its interval.
        """
        found = np.concatenate([scores(counts) for counts in self._counts(units, size)])
        tails = 50 * (1 - self.confidence), 50 * (1 + self.confidence)
        known = (column[~np.isnan(column)] for column in found.reshape(self.count, -1).T)
        ends = (np.percentile(x, tails) if len(x) and units > 1 else [math.nan] * 2 for x in known)
        return [{"low": float(low), "high": float(high)} for low, high in ends]

    def _counts(self, units: int, size: int) -> Iterator[NDArray[Any]]:
        random, step = np.random.default_rng(self.seed), max(_COUNTS_AT_ONCE // max(size, 1), 1)
        for start in range(0, self.count, step):
            drawn = random.integers(max(units, 1), size=(min(step, self.count - start), units))
            yield np.array([np.bincount(row, minlength=units) for row in drawn], "float64")
