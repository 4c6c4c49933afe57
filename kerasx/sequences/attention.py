"""Self-attention and cross-attention, over one core."""

import math
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.core.layer import Layer
from kerasx.core.options import option, register
from kerasx.core.weights import read_mask
from kerasx.kernels.attention import Operands, attend, attend_with_scores
from kerasx.kernels.attention.biases import offsets
from kerasx.runtime import Tensor, execution
from kerasx.sequences.cache import (
    Cache,
    Layout,
    appended,
    cache_layout,
    new_cache,
    read_attention_bias,
    read_attention_mask,
    read_cache,
)
from kerasx.sequences.padding import one_per_token, read_padding, sequence_width

_optional_size = parsers.optional(parsers.integer(1))
_HEADS_FIRST = (0, 2, 1, 3)


def _bias_layer(value: Any) -> Any:
    if not isinstance(value, keras.layers.Layer) or not hasattr(value, "num_heads"):
        raise TypeError("a layer such as kerasx.RelativePositionBias(num_heads)")
    return value


class Attention(Layer):
    """The options, the projections, and all that follows once the keys and values are known."""

    num_heads: int = option(parser=parsers.integer(1), kw_only=False)
    key_dim: int = option(parser=parsers.integer(1), kw_only=False)
    position_bias: Any = option(None, parser=parsers.optional(_bias_layer))
    causal: bool = option(False, parser=parsers.flag)
    scale: float | None = option(None, parser=parsers.optional(parsers.positive))
    dropout: float = option(0.0, parser=parsers.rate)
    use_bias: bool = option(True, parser=parsers.flag)
    value_dim: int | None = option(None, parser=_optional_size)
    output_dim: int | None = option(None, parser=_optional_size)
    num_key_value_heads: int | None = option(None, parser=_optional_size)
    check_values: bool = option(True, parser=parsers.flag)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True
        self._symbolic = SimpleNamespace(most_results=())  # a holder that Keras does not track
        self._key_heads = self.num_key_value_heads or self.num_heads
        self._value_width = self.value_dim or self.key_dim
        if self.num_heads % self._key_heads:
            raise ValueError(
                f"{self._owner}: num_key_value_heads must divide num_heads={self.num_heads}; got "
                f"{self._key_heads}."
            )
        if self.position_bias is not None and self.position_bias.num_heads != self.num_heads:
            raise ValueError(
                f"{self._owner}: has {self.num_heads} heads, but its position_bias has "
                f"{self.position_bias.num_heads}."
            )
        if self.dropout:
            self.seed_generator = keras.random.SeedGenerator()
        self.query_dense = self._projection("query", self.num_heads, self.key_dim)
        self.key_dense = self._projection("key", self._key_heads, self.key_dim)
        self.value_dense = self._projection("value", self._key_heads, self._value_width)

    def _projection(self, name: str, *sizes: int) -> keras.layers.EinsumDense:
        """To heads if there are two `sizes`, and from them if there is one."""
        inner, outer = ("f", "hw") if len(sizes) == 2 else ("hw", "f")
        return keras.layers.EinsumDense(
            f"bl{inner},{inner}{outer}->bl{outer}",
            (None, *sizes),
            bias_axes=outer if self.use_bias else None,
            dtype=self.dtype_policy,
            trainable=self.trainable,
            name=name,
        )

    def _build_projection(self, dense: keras.layers.EinsumDense, shape: Any, role: str) -> None:
        checks = Checks(self._owner)
        width = sequence_width(shape, role, checks)
        if not dense.built:
            dense.build((None, None, width))
        elif dense.kernel.shape[0] != width:
            raise checks.error(
                f"{role} has {width} features, but the layer was built for {dense.kernel.shape[0]}."
            )

    def _build_output(self, query_width: int) -> None:
        self.output_dense = self._projection("output", self.output_dim or query_width)
        self.output_dense.build((None, None, self.num_heads, self._value_width))

    def _project(self, dense: keras.layers.EinsumDense, x: Tensor, role: str) -> Tensor:
        self._build_projection(dense, x.shape, role)
        return ops.transpose(dense(cast(x, self.compute_dtype)), _HEADS_FIRST)

    def _keys_and_values(
        self, sources: dict[str, Tensor], padding_mask: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Projects the first and the last of `sources`, and says which tokens are real."""
        (key_role, key_source), *_ = *_, (value_role, value_source) = sources.items()
        sequence_width(key_source.shape, key_role, checks)
        for x in sources.values():
            padding_mask = read_mask(x) if padding_mask is None else padding_mask
        real = read_padding(padding_mask, "padding_mask", key_source, checks)
        at_tokens = None if real is None else real[..., None]
        key_source = keep(key_source, at_tokens)
        if len(sources) == 1:
            value_source = key_source
        else:
            sequence_width(value_source.shape, value_role, checks)
            value_source = one_per_token(
                value_source, value_role, key_source, checks, has_width=True
            )
            value_source = keep(value_source, at_tokens)
        keys = self._project(self.key_dense, key_source, key_role)
        return keys, self._project(self.value_dense, value_source, value_role), real

    def _queries(self, x: Tensor, role: str, real: Tensor | None) -> Tensor:
        if real is not None:
            # Padding attends like any token, as in transformers, but its NaN would reach weights.
            x = keep(x, real[..., None] | ops.isfinite(x))
        scale = self.scale or 1 / math.sqrt(self.key_dim)
        queries = self._project(self.query_dense, x, role)
        return queries if scale == 1 else queries * scale

    def _cache_layout(self, max_length: int | None = None) -> Layout:
        widths = (self.key_dim, self._value_width)
        return cache_layout(self._key_heads, widths, max_length, self.compute_dtype)

    def cache_input(self, max_length: int | None = None) -> Cache:
        """A cache of `keras.Input` tensors, for a decoding step as a Functional model."""
        parsers.parse(self._owner, "max_length", max_length, _optional_size)
        layout = self._cache_layout(max_length)
        return {name: keras.Input(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}

    def _by_offset(self, queries: Tensor, keys: Tensor, start: Tensor | None) -> Tensor | None:
        if self.position_bias is None:
            return None
        apart = offsets(ops.shape(queries)[2], ops.shape(keys)[2], start)
        return ops.transpose(self.position_bias(apart))

    def _respond(
        self,
        tokens: Operands,
        cache: Cache | None,
        start: Tensor | None,
        attention_mask: Any,
        attention_bias: Any,
        return_attention_scores: bool,
        training: bool | None,
        checks: Checks,
    ) -> Any:
        queries, keys = tokens.queries, tokens.keys
        scores_shape = (*queries.shape[:3], keys.shape[2])
        operands = tokens._replace(
            allowed=read_attention_mask(attention_mask, scores_shape, checks),
            bias=read_attention_bias(attention_bias, scores_shape, checks),
            by_offset=self._by_offset(queries, keys, start),
            # Drawn here, so that a block that is recomputed drops the same scores.
            seed=self.seed_generator.next() if training and self.dropout else None,
            dropout=self.dropout,
            causal=self.causal,
            start=start,
        )
        if return_attention_scores:
            mixed, *results = attend_with_scores(operands)
        else:
            mixed, results = attend(operands), []
        output = self.output_dense(ops.transpose(mixed, _HEADS_FIRST))
        results = [checks.mark(x) for x in checks.enforce((output, *results))]
        if cache is not None:
            results.append({**cache, "position": cache["position"] + ops.shape(queries)[2]})
        return results[0] if len(results) == 1 else tuple(results)

    def _results_spec(self, query: Any, source: Any, cache: Any, with_scores: bool) -> Any:
        batch, queries, width = query.shape
        results = [
            keras.KerasTensor((batch, queries, self.output_dim or width), self.compute_dtype)
        ]
        if with_scores:
            keys = source.shape[1] if cache is None else cache["keys"].shape[2]
            shape = (batch, self.num_heads, queries, keys)
            results.append(keras.KerasTensor(shape, self.compute_dtype))
        if cache is not None:
            results.append({name: keras.KerasTensor(x.shape, x.dtype) for name, x in cache.items()})
        if len(results) == 1:
            return results[0]
        self._symbolic.most_results = max(
            self._symbolic.most_results, tuple(results), key=lambda x: len(keras.tree.flatten(x))
        )
        return tuple(results)

    @property
    def output(self) -> Any:
        """The results of the symbolic call that had most, and not of the first.

        A Functional model counts these for every call. It would otherwise find the cache
        unconnected in a decoder whose layers were first called without one, for training.
        """
        return self._symbolic.most_results or super().output


@register
class SelfAttention(Attention):
    """Multi-head attention of a sequence `(batch, length, features)` to itself.

    Args:
        num_heads: The number of query heads.
        key_dim: The width of each head's queries and keys.
        position_bias: A `RelativePositionBias` or an `ALiBiBias`, which layers may share.
        causal: A query sees no later key.
        scale: The factor on the logits: `1 / sqrt(key_dim)` by default, and 1 for T5.
        dropout: The share of attention probabilities that training drops.
        use_bias: Whether the four projections add a bias.
        value_dim: The width of each head's values; `key_dim` by default.
        output_dim: The output's features; the input's by default.
        num_key_value_heads: Fewer key and value heads, each shared by neighbouring query heads.
        check_values: False skips the checks on the values of masks.

    Call arguments:
        padding_mask: `(batch, length)`, true at real tokens. The Keras mask by default.
        attention_mask: True where a query may see a key: `(queries, keys)`,
            `(batch, queries, keys)` or `(batch, heads, queries, keys)`. Any axis may be 1.
        attention_bias: Added to the logits, broadcast to `(batch, heads, queries, keys)`.
        return_attention_scores: Also return the probabilities, before dropout.
        cache: From `init_cache` or the last step. The input then holds only the new tokens.

    Returns:
        The output; or a tuple of it, then the scores if asked for, then the cache if given.

    >>> layer = kerasx.SelfAttention(2, 4, causal=True, position_bias=kerasx.ALiBiBias(2))
    >>> output, cache = layer(np.ones((1, 3, 8)), cache=layer.init_cache(1, 16))
    >>> tuple(output.shape), int(cache["position"][0])
    ((1, 3, 8), 3)
    """

    def build(self, input_shape: Any) -> None:
        for dense in (self.query_dense, self.key_dense, self.value_dense):
            self._build_projection(dense, input_shape, "the input")
        self._build_output(input_shape[-1])

    def get_build_config(self) -> dict[str, Any] | None:
        if not self.built:
            return None
        return {"input_shape": (None, None, self.query_dense.kernel.shape[0])}

    def init_cache(self, batch_size: Any, max_length: Any) -> Cache:
        """An empty cache for up to `max_length` tokens a row, padding included."""
        self._require_causal()
        for name, size in {"batch_size": batch_size, "max_length": max_length}.items():
            if not ops.is_tensor(size):
                parsers.parse(self._owner, name, size, parsers.integer(1))
        layout = self._cache_layout(max_length)
        return {
            name: ops.zeros((batch_size, *shape), dtype) for name, (shape, dtype) in layout.items()
        }

    def _require_causal(self) -> None:
        if not self.causal:
            raise ValueError(
                f"{self._owner}: a cache needs causal=True, since a step cannot see later tokens."
            )

    @execution.never_compile
    def call(
        self,
        inputs: Tensor,
        *,
        padding_mask: Any = None,
        attention_mask: Any = None,
        attention_bias: Any = None,
        return_attention_scores: bool = False,
        cache: Cache | None = None,
        training: bool | None = None,
    ) -> Any:
        checks, start = Checks(self._owner, self.check_values), None
        keys, values, real = self._keys_and_values({"the input": inputs}, padding_mask, checks)
        queries = self._queries(inputs, "the input", real)
        if cache is not None:
            self._require_causal()
            cache, start = read_cache(cache, self._cache_layout(), queries.shape[0], checks)
            cache = appended(cache, start, keys, values, real, checks)
            keys, values, real = cache["keys"], cache["values"], cache["padding_mask"]
        extras = (attention_mask, attention_bias, return_attention_scores, training)
        return self._respond(Operands(queries, keys, values, real), cache, start, *extras, checks)

    def compute_output_spec(
        self, inputs: Any, *, return_attention_scores: bool = False, cache: Any = None, **_: Any
    ) -> Any:
        return self._results_spec(inputs, inputs, cache, return_attention_scores)


@register
class CrossAttention(Attention):
    """Multi-head attention of one sequence to another: `layer(query, key_source, value_source)`.

    Options, call arguments and results are those of `SelfAttention`. The values come from
    `key_source` unless `value_source` is given, and `padding_mask` describes these sources. For
    `causal` and `position_bias`, both sequences start at position 0.

    >>> layer = kerasx.CrossAttention(2, 4)
    >>> cache = layer.init_cache(np.ones((1, 5, 6)))
    >>> output, cache = layer(np.ones((1, 1, 8)), cache=cache)
    >>> tuple(output.shape)
    (1, 1, 8)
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

    def get_build_config(self) -> dict[str, Any] | None:
        """From the kernels, since a layer that was first called with a cache saw no source."""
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
        """Projects the sources once, for `output, cache = layer(query, cache=cache)`."""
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
        given = {"key_source": key_source}
        if value_source is not None:
            given["value_source"] = value_source
        sources = {
            role: x if ops.is_tensor(x) else to_tensor(x, role, checks, self.variable_dtype)
            for role, x in given.items()
        }
        return self._keys_and_values(sources, padding_mask, checks)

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
        return self._respond(Operands(queries, keys, values, real), cache, start, *extras, checks)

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
