import numpy as np

from kerasx.runtime.backend import Tensor
from kerasx.runtime.findings import Bounds


def bounds(x: Tensor) -> Bounds:
    return Bounds(x.min(), x.max()) if x.size else Bounds(np.float32("inf"), np.float32("-inf"))


def top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    return scores.argmax(-1).astype("int32"), np.isfinite(scores).all(-1)


def pick(values: Tensor, ids: Tensor) -> Tensor:
    if values.ndim == 2:
        return np.take_along_axis(values, ids, 1)
    return np.take_along_axis(values, ids[..., None], 2)[..., 0]


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    return rows[indices]


def count_ids(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    cells = ids + bins * np.arange(len(ids))[:, None]
    sums = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), len(ids) * bins)
    return sums.reshape(len(ids), bins).astype("int32" if weights is None else weights.dtype)


def write(x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
    # Keras's op would write into the caller's array.
    written = x.copy()
    written[(*[slice(None)] * axis, slice(start, start + part.shape[axis]))] = part
    return written


def uniform(like: Tensor, seed: Tensor) -> Tensor:
    return np.random.default_rng(seed).random(like.shape, np.float32)
