"""NumPy's side of `protocol.Backend`. Keras predicts and evaluates on it, but does not train."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasx.backend.protocol import Backend, Bounds, Tensor


class NumPy(Backend):
    def on_cpu(self, x: Tensor = None) -> bool:
        return True

    def is_fused(self) -> bool:
        return False

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        return np.asarray(function(*inputs), dtype)

    def bounds(self, x: Tensor) -> Bounds:
        return Bounds(x.min(), x.max()) if x.size else Bounds(np.float32("inf"), np.float32("-inf"))

    def top_class(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        return scores.argmax(-1).astype("int32"), np.isfinite(scores.max(-1))

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return np.take_along_axis(values, ids, 1)
        return np.take_along_axis(values, ids[..., None], 2)[..., 0]

    def gather_rows(self, rows: Tensor, indices: Tensor) -> Tensor:
        return rows[indices]

    def count_ids(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        cells = ids + bins * np.arange(len(ids))[:, None]
        sums = np.bincount(
            cells.ravel(), None if weights is None else weights.ravel(), len(ids) * bins
        )
        return sums.reshape(len(ids), bins).astype("int32" if weights is None else weights.dtype)

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        # Keras's op would write into the caller's array.
        written = x.copy()
        written[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
        return written

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        return np.random.default_rng(seed).random(like.shape, np.float32)


backend = NumPy()
