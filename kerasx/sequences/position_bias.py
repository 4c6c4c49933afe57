"""Biases on attention logits that depend only on a key's position minus the query's."""

import functools
import math
from typing import Any, ClassVar

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.layer import Layer
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, is_float
from kerasx.kernels.attention.biases import diagonals, offsets


class PositionBias(Layer):
    """Maps integer offsets of any shape to `(..., num_heads)`. A subclass is one formula."""

    num_heads: int = option(
        doc="The number of heads of the attention layers that it serves.",
        parser=parsers.integer(1),
        kw_only=False,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        offsets: Integers of any shape, each a key's position minus a query's.

    Returns:
        The bias of each head, `(*offsets.shape, num_heads)`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True

    def _formula(self, offsets: Tensor) -> Tensor:
        raise NotImplementedError

    @backend.never_compile
    def call(self, offsets: Tensor) -> Tensor:
        if is_float(offsets):
            raise TypeError(
                f"{self._owner}: takes integer offsets; got floats. Pass the layer to an attention "
                "layer as position_bias=, or use full_bias(query_length, key_length)."
            )
        return self._formula(cast(offsets, "int32"))

    def compute_output_spec(self, offsets: Any) -> keras.KerasTensor:
        return keras.KerasTensor((*offsets.shape, self.num_heads), self.variable_dtype)

    def full_bias(self, query_length: Any, key_length: Any = None, *, start: Any = 0) -> Tensor:
        """The bias as `(1, num_heads, query_length, key_length)`.

        Args:
            query_length: The number of queries. Like the others, it may be a scalar tensor.
            key_length: The number of keys. By default, `start + query_length`.
            start: The first query's position among the keys.
        """
        given = {"query_length": query_length, "key_length": key_length, "start": start}
        for name, size in given.items():
            if size is not None and not ops.is_tensor(size):
                parsers.parse(self._owner, name, size, parsers.integer(int(name != "start")))
        key_length = start + query_length if key_length is None else key_length
        by_offset = ops.transpose(self(offsets(query_length, key_length, start)))
        return diagonals(by_offset, query_length)[None]


@register
class RelativePositionBias(PositionBias):
    """T5's learned bias: one value per head and bucket of offsets (Raffel et al., 2020).

    Half of a direction's buckets hold one offset each. The others are spaced logarithmically up
    to `max_distance`. The one weight is `(num_buckets, num_heads)`, as in T5's checkpoints.

    Examples:
        >>> tuple(kerasx.RelativePositionBias(8).full_bias(5, 7).shape)
        (1, 8, 5, 7)
    """

    num_buckets: int = option(
        32,
        doc="The number of buckets, for both directions together.",
        parser=parsers.integer(2, limits.DISTANCE),
        kw_only=False,
    )
    max_distance: int = option(
        128,
        doc="All offsets from this distance on share the last bucket.",
        parser=parsers.integer(1, limits.DISTANCE),
        kw_only=False,
    )
    bidirectional: bool = option(
        True,
        doc="False for a decoder, where later keys share the bucket of offset 0.",
        parser=parsers.flag,
        kw_only=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        per_direction = self.num_buckets // (2 if self.bidirectional else 1)
        if not 0 < per_direction // 2 < self.max_distance:
            raise ValueError(
                f"{self._owner}: needs at least 2 buckets per direction, and a max_distance above "
                f"half their number; got {per_direction} and {self.max_distance}."
            )
        self._bucket_options = per_direction, self.max_distance, self.bidirectional
        self.table = self.add_weight(
            (self.num_buckets, self.num_heads),
            keras.initializers.RandomNormal(stddev=0.02),
            autocast=False,
            name="table",
        )
        self.built = True

    def _formula(self, offsets: Tensor) -> Tensor:
        index = ops.clip(offsets, -self.max_distance, self.max_distance) + self.max_distance
        buckets = ops.take(
            ops.constant(_bucket_of_offset, *self._bucket_options, like=index, dtype="int32"),
            index,
            axis=0,
        )
        return ops.take(self.table, buckets, axis=0)


@functools.lru_cache(maxsize=16)
def _bucket_of_offset(per_direction: int, max_distance: int, bidirectional: bool) -> Any:
    """The bucket of each offset from `-max_distance` to `max_distance`."""
    buckets = _bucket_of_distance(per_direction, max_distance)
    later = buckets[1:] + per_direction if bidirectional else 0 * buckets[1:]
    return np.concatenate([buckets[::-1], later])


def _bucket_of_distance(buckets: int, max_distance: int) -> NDArray[np.int32]:
    exact = buckets // 2
    distances = np.arange(max_distance + 1)
    # Each step is rounded to float32, which decides the bucket of a distance on a border in T5.
    ratios = np.maximum(distances, exact).astype("float32") / np.float32(exact)
    logs = np.log(ratios, dtype="float64").astype("float32")
    steps = logs / np.float32(math.log(max_distance / exact)) * np.float32(buckets - exact)
    spaced = np.minimum(exact + steps.astype(int), buckets - 1)
    return np.where(distances < exact, distances, spaced).astype("int32")


@register
class ALiBiBias(PositionBias):
    """A fixed penalty of `slope * abs(offset)` (Press et al., 2022). It has no weights.

    For a power of two `n` of heads, head `i` has the slope `2 ** (-8 * (i + 1) / n)`. Heads beyond
    the last power of two take every other slope of the next.

    Examples:
        >>> keras.ops.convert_to_numpy(kerasx.ALiBiBias(8).full_bias(3))[0, 0, 2].tolist()
        [-1.0, -0.5, 0.0]
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.built = True

    def _formula(self, offsets: Tensor) -> Tensor:
        slopes = ops.constant(_slopes, self.num_heads, like=offsets, dtype=self.variable_dtype)
        return ops.expand_dims(cast(-ops.abs(offsets), self.variable_dtype), -1) * slopes


def _slopes(heads: int) -> Any:
    whole = 1 << (heads.bit_length() - 1)
    steps = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return 2 ** (-8 * steps / whole)
