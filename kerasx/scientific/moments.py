"""The mean and variance of data that comes in batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class RunningMoments:
    """Chan's running mean and variance, which stay accurate for values far from 0."""

    def __init__(self) -> None:
        self.count = 0
        self._origin: Any = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, rows: NDArray[np.float64]) -> None:
        if self.count == 0:
            # Measured from a value that occurs, a constant feature has a variance of exactly 0.
            self._origin = rows[0].copy()
        rows = rows - self._origin
        self.count += len(rows)
        step, share = rows.mean(axis=0) - self._mean, len(rows) / self.count
        self._mean += share * step
        self._squares += len(rows) * (rows.var(axis=0) + (1 - share) * step**2)

    def mean_and_deviation(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self._origin + self._mean, np.sqrt(self._squares / self.count)
