"""Attention of one sequence to another."""

from typing import Any

import keras
from keras import ops

from kerasx.core.checks import Checks
from kerasx.core.convert import shape_text, sizes_agree, to_tensor
from kerasx.core.masks import read_mask
from kerasx.core.options import register
from kerasx.kernels.attention import Operands
from kerasx.runtime import Tensor, execution
from kerasx.sequences.attention import Attention
from kerasx.sequences.cache import Cache, new_cache, read_cache


@register
class CrossAttention(Attention):
    """Multi-head attention of one sequence to another: `layer(query, key_source, value_source)`.

    For `causal` and `position_bias`, both sequences start at position 0.

    Call arguments:
        query: `(batch, queries, features)`.
        key_source: `(batch, keys, features)`, with any number of features. None with a `cache`.
        value_source: As long as `key_source`, which it is by default.
        padding_mask: `(batch, keys)`, true at the sources' real tokens. Else their Keras mask.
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

    @execution.never_compile
    def init_cache(
        self, key_source: Any, value_source: Any = None, padding_mask: Any = None
    ) -> Cache:
        """Projects the sources once, for `output, cache = layer(query, cache=cache)`.

        Args:
            key_source: As in a call, but values and not symbolic tensors.
            value_source: Likewise.
            padding_mask: Likewise.
        """
        if isinstance(key_source, keras.KerasTensor):
            raise TypeError(
                f"{self._owner}: init_cache takes values, such as an encoder's predictions, and "
                "not symbolic tensors. For a Functional model's input, use cache_input()."
            )
        checks = Checks(self._owner, self.check_values)
        keys, values, real = self._read_sources(key_source, value_source, padding_mask, checks)
        keys, values = map(checks.mark, checks.enforce((keys, values)))
        return new_cache(keys, values, real)

    def _read_sources(
        self, key_source: Any, value_source: Any, padding_mask: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        def read(x: Any, role: str) -> Tensor:
            # Converting a tensor would drop its Keras mask.
            return x if ops.is_tensor(x) else to_tensor(x, role, checks, self.variable_dtype)

        key_source = read(key_source, "key_source")
        value_source = None if value_source is None else read(value_source, "value_source")
        return self._keys_and_values(key_source, value_source, padding_mask, checks)

    @execution.never_compile
    def call(
        self,
        query: Tensor,
        key_source: Tensor | None = None,
        value_source: Tensor | None = None,
        *,
        padding_mask: Any = None,
        attention_mask: Any = None,
        attention_bias: Any = None,
        return_attention_scores: bool = False,
        cache: Cache | None = None,
        training: bool | None = None,
    ) -> Any:
        checks, start = Checks(self._owner, self.check_values), None
        self._require_one_source(key_source, value_source, padding_mask, cache)
        queries = self._queries(query, "query", read_mask(query))
        if cache is None:
            keys, values, real = self._read_sources(key_source, value_source, padding_mask, checks)
            if not sizes_agree(queries.shape[:1], keys.shape[:1]):
                raise checks.error(
                    f"query has shape {shape_text(query)} and key_source {shape_text(key_source)}, "
                    "but their batch sizes must be the same."
                )
        else:
            cache, start = read_cache(cache, self._cache_layout(), queries.shape[0], checks)
            keys, values, real = cache["keys"], cache["values"], cache["padding_mask"]
        extras = (attention_mask, attention_bias, return_attention_scores, training)
        return self._attend(Operands(queries, keys, values, real), cache, start, *extras, checks)

    def _require_one_source(
        self, key_source: Any, value_source: Any, padding_mask: Any, cache: Any
    ) -> None:
        if cache is None and key_source is None:
            raise ValueError(f"{self._owner}: pass a key_source, or a cache from init_cache.")
        if cache is not None and any(
            x is not None for x in (key_source, value_source, padding_mask)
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
