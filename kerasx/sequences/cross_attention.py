"""Attention of one sequence to another."""

from typing import Any

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base.options import register
from kerasx.base.tensors import shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.kernels.attention import Operands
from kerasx.sequences.attention import Attention
from kerasx.sequences.cache import Cache, holds_segments, new_cache, read_cache, with_cached_keys
from kerasx.sequences.score_masks import read_segments


@register
class CrossAttention(Attention):
    """Multi-head attention of one sequence to another: `layer(query, key_source, value_source)`.

    For `causal`, `sliding_window`, `position_bias` and `rotary`, both sequences start at 0.

    The weights, the output's mask and the handling of long inputs are as in `SelfAttention`.

    Call arguments:
        query: `(batch, queries, features)`.
        key_source: `(batch, keys, features)`, with any number of features. None with a `cache`.
        value_source: As long as `key_source`, which it is by default.
        padding_mask: `(batch, keys)`, true at the sources' real tokens. Else their Keras mask.
            False says that there is no padding.
        positions: For `rotary`, those of the queries, which by default count padding too. The
            keys' count the sources' real tokens.
        segment_ids: A pair, `(batch, queries)` and `(batch, keys)`: a query sees only keys with its
            id. With a `cache`, only the queries'.
        attention_mask: As for `SelfAttention`.
        attention_bias: Likewise.
        return_attention_scores: Also return the probabilities, `(batch, heads, queries, keys)`.
        cache: From `init_cache` or the last step, in place of the sources.
        training: Whether dropout applies.

    Returns:
        The output, `(batch, queries, output_dim)`. Or a tuple of it, then the scores if asked for,
        then the cache if given.

    Examples:
        >>> layer = kerasx.CrossAttention(2, 4)
        >>> cache = layer.init_cache(np.ones((1, 5, 6)))
        >>> output, cache = layer(np.ones((1, 1, 8)), cache=cache)
        >>> tuple(output.shape)
        (1, 1, 8)

    References:
        Vaswani et al., "Attention is all you need", 2017.
    """

    def build(
        self, query_shape: Any, key_source_shape: Any = None, value_source_shape: Any = None
    ) -> None:
        self._build_projection(self.query_dense, query_shape, "query")
        if key_source_shape is not None:
            self._build_projection(self.key_dense, key_source_shape, "key_source")
            shape = value_source_shape or key_source_shape
            self._build_projection(self.value_dense, shape, "value_source")
        self._build_output(query_shape[-1])

    def _build_shapes(self) -> dict[str, Any] | None:
        """Reads the shapes from the kernels, since a first call with a cache shows no source."""
        parts = {
            "query_shape": self.query_dense,
            "key_source_shape": self.key_dense,
            "value_source_shape": self.value_dense,
        }
        shapes = {name: (None, None, x.kernel.shape[0]) for name, x in parts.items() if x.built}
        return {"shapes_dict": shapes} if self.built else None

    @backend.never_compile
    def init_cache(
        self,
        key_source: Any,
        value_source: Any = None,
        padding_mask: Any = None,
        *,
        segment_ids: Any = None,
    ) -> Cache:
        """Projects the sources once, for `output, cache = layer(query, cache=cache)`.

        Call it outside a Functional model, or inside a layer's `call`.

        Args:
            key_source: As in a call, but values and not symbolic tensors.
            value_source: Likewise.
            padding_mask: Likewise.
            segment_ids: Those of the keys, `(batch, keys)`.
        """
        if isinstance(key_source, keras.KerasTensor):
            raise TypeError(
                f"{self._owner}: init_cache takes values, such as an encoder's predictions, and "
                "not symbolic tensors. For a Functional model's input, use cache_input()."
            )
        checks = Checks(self._owner, self.check_values)
        keys, values, real = self._read_sources(key_source, value_source, padding_mask, checks)
        segments = {}
        if segment_ids is not None:
            segments["segment_ids"] = read_segments(segment_ids, keys[:, 0], checks)
        keys, values = map(checks.mark, checks.enforce((keys, values)))
        return new_cache(keys, values, real) | segments

    def _read_sources(
        self, key_source: Any, value_source: Any, padding_mask: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        def read(x: Any, role: str) -> Tensor:
            # Converting a tensor would drop its Keras mask.
            return x if ops.is_tensor(x) else to_tensor(x, role, checks, self.variable_dtype)

        key_source = read(key_source, "key_source")
        value_source = None if value_source is None else read(value_source, "value_source")
        keys, values, real = self._keys_and_values(key_source, value_source, padding_mask, checks)
        return self._with_positions([keys], None, real, None, checks)[0], values, real

    @backend.never_compile
    def call(
        self,
        query: Tensor,
        key_source: Tensor | None = None,
        value_source: Tensor | None = None,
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
        self._require_one_source(key_source, value_source, padding_mask, cache)
        queries = self._queries(query, "query", backend.mask_of(query))
        if cache is None:
            keys, values, real = self._read_sources(key_source, value_source, padding_mask, checks)
            if not sizes_agree(queries.shape[:1], keys.shape[:1]):
                raise checks.error(
                    f"query has shape {shape_text(query)} and key_source {shape_text(key_source)}, "
                    "but their batch sizes must be the same."
                )
            segments = _read_segment_pair(segment_ids, query, key_source, checks)
            tokens = Operands(queries, keys, values, real, **segments)
        else:
            own = None if segment_ids is None else read_segments(segment_ids, query, checks)
            layout = self._cache_layout(segments=holds_segments(cache, own, checks))
            if own is None and "segment_ids" in layout:
                raise checks.error("the cache holds segment ids, so pass the queries' segment_ids.")
            cache, start = read_cache(cache, layout, queries.shape[0], checks)
            tokens = with_cached_keys(Operands(queries, None, None, query_segments=own), cache)
        earlier = None if cache is None else cache["position"]
        (queries,) = self._with_positions([queries], positions, None, earlier, checks)
        extras = (attention_mask, attention_bias, return_attention_scores, training)
        return self._attend(tokens._replace(queries=queries), cache, start, *extras, checks)

    def _sources_to_mask(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {role: arguments.get(role) for role in ("key_source", "value_source")}

    def _require_one_source(
        self, key_source: Any, value_source: Any, padding_mask: Any, cache: Any
    ) -> None:
        if cache is None and key_source is None:
            raise ValueError(f"{self._owner}: pass a key_source, or a cache from init_cache.")
        if cache is not None and any(
            x is not None and x is not False for x in (key_source, value_source, padding_mask)
        ):
            raise ValueError(
                f"{self._owner}: the cache holds the sources and their padding_mask already. Pass "
                "those to init_cache only."
            )

    def compute_output_spec(
        self,
        query: Any,
        key_source: Any = None,
        value_source: Any = None,
        *,
        padding_mask: Any = None,
        return_attention_scores: bool = False,
        cache: Any = None,
        **_: Any,
    ) -> Any:
        self._require_one_source(key_source, value_source, padding_mask, cache)
        return self._results_spec(query, key_source, cache, return_attention_scores)


def _read_segment_pair(
    ids: Any, query: Tensor, source: Tensor, checks: Checks
) -> dict[str, Tensor]:
    if ids is None:
        return {}
    if not (
        isinstance(ids, tuple | list) and len(ids) == 2 and all(hasattr(x, "shape") for x in ids)
    ):
        raise checks.error("segment_ids must be a pair of arrays: the queries' ids, and the keys'.")
    return {
        "query_segments": read_segments(ids[0], query, checks),
        "key_segments": read_segments(ids[1], source, checks),
    }
