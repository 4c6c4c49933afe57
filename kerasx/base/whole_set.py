"""What metrics of moments and of rows share: a result with parts, and a score on the host."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base.metric import Metric, Statistics, on_host
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks


class WholeSetMetric(Metric):
    """A metric whose score is no function of sums."""

    def part_names(self, shape: tuple[int, ...]) -> Sequence[str]:
        """Returns a name for each entry, if the score is a vector. The keys are `<name>_<part>`.

        Args:
            shape: That of one row of the last column, or for moments `(groups, variables)`.
        """
        return ()

    def _state_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        if totals is None or not (parts := self.part_names(self._state_shape())):
            return score
        keys = [f"{self.name}_{part}" if part else self.name for part in parts]
        return dict(zip(keys, ops.scalars(score), strict=True))

    def _score_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (count,) if (count := len(self.part_names(shape))) else ()

    def _from_host(self, score: Callable[[], Any], weight: Tensor) -> Tensor:
        """The score of the state. A step gets NaN, and no estimate that could be taken for it."""
        shape = self._score_shape(self._state_shape())
        if is_inside_step():
            return ops.full(shape, math.nan, self._sum_dtype)
        values = _unless_empty(score, backend.fetch([weight])[0], shape)
        return ops.convert_to_tensor(values.astype(self._sum_dtype))

    def _through_host(
        self, score: Callable[..., Any], shape: tuple[int, ...], weight: Tensor, *inputs: Tensor
    ) -> Tensor:
        """`score` of the inputs in float64, for a function's call, which may be compiled."""
        shape = self._score_shape(shape)

        def checked(weight: Any, *arrays: Any) -> Any:
            wide = (np.asarray(x, "float64") for x in arrays)
            return _unless_empty(lambda: score(*wide), float(weight), shape)

        if not backend.is_tracing():
            # Arrays keep their float64 here.
            values = checked(*map(to_numpy, (weight, *inputs)))
            return ops.convert_to_tensor(values.astype(self._sum_dtype))
        return on_host(Checks(self._owner), checked, shape, self._sum_dtype, weight, *inputs)


def is_inside_step() -> bool:
    return backend.is_tracing() or private.in_symbolic_scope() or bool(private.running_step())


def owners_of(rows: int, samples: int, owner: str) -> NDArray[np.int64]:
    """The sample of each row, for a resample."""
    if rows % samples:
        raise ValueError(f"bootstrap: {owner} does not take equally many rows from each sample.")
    return np.arange(samples).repeat(rows // samples)


def _unless_empty(score: Callable[[], Any], weight: float, shape: tuple[int, ...]) -> Any:
    if not weight > 0:
        return np.full(shape, 0.0 if weight == 0 else math.nan)
    values = np.asarray(score(), "float64")
    if values.shape != shape:
        raise ValueError(
            f"score() gave the shape {values.shape}, but part_names() promises {shape}. Return one "
            "number, or one for each part."
        )
    return values
