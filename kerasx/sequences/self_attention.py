"""Attention of a sequence to itself."""

from typing import Any

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.options import register
from kerasx.checks import Checks
from kerasx.kernels.attention import Operands
from kerasx.sequences.attention import Attention
from kerasx.sequences.cache import (
    TOKENS_SEEN,
    Cache,
    CacheLayout,
    append_to_cache,
    extended,
    holds_segments,
    is_rolling,
    last_segments,
    last_window,
    read_cache,
    real_tokens_so_far,
    with_cached_keys,
    without_gaps,
)
from kerasx.sequences.score_masks import read_segments


@register
class SelfAttention(Attention):
    """Multi-head attention of a sequence `(batch, length, features)` to itself.

    The projections are the `EinsumDense` layers `query_dense`, `key_dense`, `value_dense` and
    `output_dense`. `set_weights` takes the weights of Keras's `MultiHeadAttention`, after those of
    any position bias. Under mixed precision the softmax is float32.

    The output keeps the input's Keras mask, and its values at padding mean nothing. A query that
    may see no key has scores of 0, and gives the output projection's bias.

    Long inputs go in blocks of queries, each of which skips the keys that `causal`, a window or
    segments hide. In a TensorFlow graph with unknown lengths, `causal` alone skips nothing, and
    under XLA neither do segments; a short input is one block there, and so is also computed again
    for the gradient. On torch, the gradient of a window or of segments touches all keys once per
    block, which shows from about 10,000 tokens.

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

    def init_cache(
        self,
        batch_size: Any,
        max_length: Any = None,
        *,
        segments: bool = False,
        rolling: bool = False,
    ) -> Cache:
        """Returns an empty cache.

        The layer must be causal. In a call with a cache, `padding_mask` describes the new tokens,
        and without `segment_ids` each row goes on in its last segment. Padding between a prompt's
        tokens counts as distance for a position bias and a window.

        The key axis of `attention_mask`, `attention_bias` and the scores covers all `max_length`
        places. With a rolling cache, it covers the window, oldest first, and then the new tokens.

        Args:
            batch_size: The number of rows.
            max_length: The most tokens that a row will hold, padding included.
            segments: Whether calls will pass `segment_ids`, which the cache must then hold.
            rolling: Hold only the `sliding_window`, for any number of steps. It then takes no
                `max_length`.
        """
        self._require_causal()
        rolling = parsers.parse(self._owner, "rolling", rolling, parsers.flag)
        sizes = {"batch_size": batch_size} | ({} if rolling else {"max_length": max_length})
        for name, size in sizes.items():
            if not ops.is_tensor(size):
                parsers.parse(self._owner, name, size, parsers.integer(1, limits.TOKENS))
        layout = (self._rolling_layout if rolling else self._cache_layout)(max_length, segments)
        return {
            name: ops.zeros((batch_size, *shape), dtype) for name, (shape, dtype) in layout.items()
        }

    def cache_input(
        self, max_length: int | None = None, *, segments: bool = False, rolling: bool = False
    ) -> Cache:
        """Returns a cache of `keras.Input` tensors, for a decoding step as a Functional model.

        Args:
            max_length: The number of tokens that it holds, or None for any.
            segments: Whether it holds segment ids too.
            rolling: Whether it stands for a rolling cache.
        """
        if parsers.parse(self._owner, "rolling", rolling, parsers.flag):
            return self._as_inputs(self._rolling_layout(max_length, segments))
        return super().cache_input(max_length, segments=segments)

    def _rolling_layout(self, max_length: Any, segments: bool) -> CacheLayout:
        if self.sliding_window is None:
            raise ValueError(
                f"{self._owner}: a rolling cache needs a sliding_window, since it forgets earlier "
                "tokens. Give the layer one, or make a cache with a max_length."
            )
        if max_length is not None:
            raise ValueError(
                f"{self._owner}: a rolling cache holds the sliding_window, and has no last "
                "position. Leave max_length out."
            )
        return self._cache_layout(self.sliding_window, segments) | {TOKENS_SEEN: ((), "int32")}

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
        earlier, rolling = None, is_rolling(cache)
        if cache is not None:
            self._require_causal()
            layout_of = self._rolling_layout if rolling else self._cache_layout
            layout = layout_of(None, holds_segments(cache, segments, checks))
            cache, start = read_cache(cache, layout, queries.shape[0], checks)
            if rolling:
                start = ops.full_like(start, self.sliding_window)
            elif self.position_bias is not None or self.sliding_window is not None:
                cache = without_gaps(cache, real)
            if self.rotary is not None:
                earlier = real_tokens_so_far(cache)
            if segments is None and "segment_ids" in cache:
                segments = ops.broadcast_to(last_segments(cache), tuple(ops.shape(inputs))[:2])
        queries, keys = self._with_positions([queries, keys], positions, real, earlier, checks)
        tokens = Operands(
            queries, keys, values, real, query_segments=segments, key_segments=segments
        )
        if cache is not None and rolling:
            cache = extended(cache, tokens, checks)
            tokens = with_cached_keys(tokens, cache)
            cache = last_window(cache, self.sliding_window, real is not None)
        elif cache is not None:
            cache = append_to_cache(cache, start, tokens, checks)
            tokens = with_cached_keys(tokens, cache)
        extras = (attention_mask, attention_bias, return_attention_scores, training)
        return self._attend(tokens, cache, start, *extras, checks)

    def compute_output_spec(
        self, inputs: Any, *, return_attention_scores: bool = False, cache: Any = None, **_: Any
    ) -> Any:
        return self._results_spec(inputs, inputs, cache, return_attention_scores)
