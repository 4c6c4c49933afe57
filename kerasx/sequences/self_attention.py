"""Attention of a sequence to itself."""

from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.options import register
from kerasx.checks import Checks
from kerasx.kernels.attention import Operands
from kerasx.sequences.attention import Attention
from kerasx.sequences.cache import (
    Cache,
    append_to_cache,
    holds_segments,
    last_segments,
    read_cache,
    with_cached_keys,
    without_gaps,
)
from kerasx.sequences.score_masks import read_segments


@register
class SelfAttention(Attention):
    """Multi-head attention of a sequence `(batch, length, features)` to itself.

    Call arguments:
        inputs: `(batch, length, features)`.
        padding_mask: `(batch, length)`, true at real tokens. The Keras mask by default, and
            False says that there is no padding.
        positions: For `rotary`: `(batch, length)` or `(length,)`. By default a token's position is
            the number of real tokens before it, those in the cache included.
        segment_ids: `(batch, length)`, for packed sequences. A token sees only those with its id.
        attention_mask: True where a query may see a key:
            `(batch, queries, keys)` or `(batch, heads, queries, keys)`. Any axis may be 1.
        attention_bias: Added to the logits, broadcast to `(batch, heads, queries, keys)`.
        return_attention_scores: Also return the probabilities, before dropout.
        cache: From `init_cache` or the last step. The input then holds only the new tokens.
        training: Whether dropout applies.

    Returns:
        The output, `(batch, length, output_dim)`. Or a tuple of it, then the scores if asked for,
        then the cache if given.

    Examples:
        >>> layer = kerasx.SelfAttention(2, 4, causal=True, position_bias=kerasx.ALiBiBias(2))
        >>> output, cache = layer(np.ones((1, 3, 8)), cache=layer.init_cache(1, 16))
        >>> tuple(output.shape), int(cache["position"][0])
        ((1, 3, 8), 3)

    References:
        Vaswani et al., "Attention is all you need", 2017.
    """

    def build(self, input_shape: Any) -> None:
        for dense in (self.query_dense, self.key_dense, self.value_dense):
            self._build_projection(dense, input_shape, "the input")
        self._build_output(input_shape[-1])

    def _build_shapes(self) -> dict[str, Any] | None:
        if not self.built:
            return None
        return {"input_shape": (None, None, self.query_dense.kernel.shape[0])}

    def init_cache(self, batch_size: Any, max_length: Any, *, segments: bool = False) -> Cache:
        """Returns an empty cache.

        Args:
            batch_size: The number of rows.
            max_length: The most tokens that a row will hold, padding included.
            segments: Whether calls will pass `segment_ids`, which the cache must then hold.
        """
        self._require_causal()
        for name, size in {"batch_size": batch_size, "max_length": max_length}.items():
            if not ops.is_tensor(size):
                parsers.parse(self._owner, name, size, parsers.integer(1, limits.TOKENS))
        layout = self._cache_layout(max_length, segments)
        return {
            name: ops.zeros((batch_size, *shape), dtype) for name, (shape, dtype) in layout.items()
        }

    def _sources_to_mask(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {} if self.causal else {"the input": arguments.get("inputs")}

    def _require_causal(self) -> None:
        if not self.causal:
            raise ValueError(
                f"{self._owner}: a cache needs causal=True, since a step cannot see later tokens."
            )

    @backend.never_compile
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Any = None,
        positions: Any = None,
        segment_ids: Any = None,
        attention_mask: Any = None,
        attention_bias: Any = None,
        return_attention_scores: bool = False,
        cache: Cache | None = None,
        training: bool | None = None,
    ) -> Any:
        checks, start = Checks(self._owner, self.check_values), None
        keys, values, real = self._keys_and_values(inputs, None, padding_mask, checks, "the input")
        queries = self._queries(inputs, "the input", real)
        segments = None if segment_ids is None else read_segments(segment_ids, inputs, checks)
        earlier = None
        if cache is not None:
            self._require_causal()
            layout = self._cache_layout(segments=holds_segments(cache, segments, checks))
            cache, start = read_cache(cache, layout, queries.shape[0], checks)
            if self.position_bias is not None or self.sliding_window is not None:
                cache = without_gaps(cache, real)
            if self.rotary is not None:
                earlier = ops.sum(ops.cast(cache["padding_mask"], "int32"), axis=1)
            if segments is None and "segment_ids" in cache:
                segments = ops.broadcast_to(last_segments(cache), tuple(ops.shape(inputs))[:2])
        queries, keys = self._with_positions([queries, keys], positions, real, earlier, checks)
        tokens = Operands(
            queries, keys, values, real, query_segments=segments, key_segments=segments
        )
        if cache is not None:
            cache = append_to_cache(cache, start, tokens, checks)
            tokens = with_cached_keys(tokens, cache)
        extras = (attention_mask, attention_bias, return_attention_scores, training)
        return self._attend(tokens, cache, start, *extras, checks)

    def compute_output_spec(
        self, inputs: Any, *, return_attention_scores: bool = False, cache: Any = None, **_: Any
    ) -> Any:
        return self._results_spec(inputs, inputs, cache, return_attention_scores)
