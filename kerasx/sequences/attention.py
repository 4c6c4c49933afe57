"""The base of self-attention and cross-attention."""

import math
from types import SimpleNamespace
from typing import Any, ClassVar

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.layer import check_values_option
from kerasx.base.options import option
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.kernels.attention import Operands, attend, attend_with_scores
from kerasx.kernels.attention.biases import offsets
from kerasx.sequences.cache import Cache, CacheLayout, cache_layout, is_rolling
from kerasx.sequences.lost_masks import refuse_lost_mask, refuse_misread_padding
from kerasx.sequences.padding import one_per_token, read_padding, sequence_width
from kerasx.sequences.padding_readers import may_hide_padding
from kerasx.sequences.rotary import RotaryPositions, read_positions
from kerasx.sequences.score_masks import mask_to_record, read_attention_bias, read_attention_mask
from kerasx.sequences.weight_options import WeightOptions

_optional_size = parsers.optional(parsers.integer(1))
_HEADS_FIRST = (0, 2, 1, 3)


def _bias_layer(value: Any) -> Any:
    if not isinstance(value, keras.layers.Layer) or not hasattr(value, "num_heads"):
        raise TypeError("a layer such as kerasx.RelativePositionBias(num_heads)")
    return value


def _rotary_layer(value: Any) -> Any:
    if not isinstance(value, RotaryPositions):
        raise TypeError("a kerasx.RotaryPositions()")
    return value


class Attention(WeightOptions):
    """The options, the projections, and the steps from projected tokens to the output."""

    _reviews_graph_calls: ClassVar[bool] = True
    _mixes_tokens: ClassVar[bool] = True

    num_heads: int = option(
        doc="The number of query heads.", parser=parsers.integer(1), kw_only=False
    )
    key_dim: int = option(
        doc="The width of each head's queries and keys.", parser=parsers.integer(1), kw_only=False
    )
    position_bias: Any = option(
        None,
        doc="A `RelativePositionBias` or an `ALiBiBias` with as many heads. Layers may share one, "
        "and still do after loading or cloning. A layer of your own serves too, if it has "
        "`num_heads` and maps integer offsets (key minus query) to `(..., num_heads)`.",
        parser=parsers.optional(_bias_layer),
    )
    rotary: Any = option(
        None,
        doc="A `RotaryPositions`, which turns the queries and keys.",
        parser=parsers.optional(_rotary_layer),
    )
    sliding_window: int | None = option(
        None,
        doc="A query sees only keys that are less than this many places away, itself included.",
        parser=parsers.optional(parsers.integer(1, limits.TOKENS)),
    )
    causal: bool = option(False, doc="A query sees no later key.", parser=parsers.flag)
    scale: float | None = option(
        None,
        doc="The factor on the logits: `1 / sqrt(key_dim)` by default, and 1 for T5.",
        parser=parsers.optional(parsers.positive),
    )
    dropout: float = option(
        0.0, doc="The share of attention probabilities that training drops.", parser=parsers.rate
    )
    use_bias: bool = option(
        True, doc="Whether the four projections add a bias.", parser=parsers.flag
    )
    value_dim: int | None = option(
        None, doc="The width of each head's values. By default, `key_dim`.", parser=_optional_size
    )
    output_dim: int | None = option(
        None,
        doc="The number of output features. By default, that of the queries.",
        parser=_optional_size,
    )
    num_key_value_heads: int | None = option(
        None,
        doc="Fewer key and value heads, each shared by neighbouring query heads.",
        parser=_optional_size,
    )
    check_values: bool = check_values_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True
        # Keras would track symbolic tensors in a plain attribute, but not inside a namespace.
        self._symbolic = SimpleNamespace(largest_results=())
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
        if self.rotary is not None:
            self.rotary._pairs(self.key_dim)  # A width that does not fit raises now.
        if self.dropout:
            self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.query_dense = self._projection("query", self.num_heads, self.key_dim)
        self.key_dense = self._projection("key", self._key_heads, self.key_dim)
        self.value_dense = self._projection("value", self._key_heads, self._value_width)

    def _projection(self, name: str, *sizes: int) -> keras.layers.EinsumDense:
        """Projects to (heads, width) if two `sizes` are given, and back to features if one is."""
        inner, outer = ("f", "hw") if len(sizes) == 2 else ("hw", "f")
        return keras.layers.EinsumDense(
            f"bl{inner},{inner}{outer}->bl{outer}",
            (None, *sizes),
            bias_axes=outer if self.use_bias else None,
            dtype=self.dtype_policy,
            trainable=self.trainable,
            name=name,
            **self._weight_options(),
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
        # Under torch's autocast, the product has another dtype than the layer and its cache.
        projected = cast(dense(cast(x, self.compute_dtype)), self.compute_dtype)
        return ops.transpose(projected, _HEADS_FIRST)

    def _keys_and_values(
        self,
        key_source: Tensor,
        value_source: Tensor | None,
        padding_mask: Any,
        checks: Checks,
        key_role: str = "key_source",
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the projected keys and values, and which tokens are real.

        Without a `value_source`, the values come from `key_source`, which errors call `key_role`.
        """
        sequence_width(key_source.shape, key_role, checks)
        for source in key_source, value_source:
            padding_mask = backend.mask_of(source) if padding_mask is None else padding_mask
        real = read_padding(padding_mask, "padding_mask", key_source, checks)
        at_tokens = None if real is None else ops.expand_dims(real, -1)
        key_source = keep(key_source, at_tokens)
        if value_source is None:
            value_source, value_role = key_source, key_role
        else:
            value_role = "value_source"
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
            x = keep(x, ops.expand_dims(real, -1) | ops.isfinite(x))
        scale = self.scale or 1 / math.sqrt(self.key_dim)
        queries = self._project(self.query_dense, x, role)
        return queries if scale == 1 else queries * scale

    def _with_positions(
        self,
        projected: list[Tensor],
        positions: Any,
        real: Tensor | None,
        earlier: Tensor | None,
        checks: Checks,
    ) -> list[Tensor]:
        """Turns queries or keys of one sequence. The other arguments are for `read_positions`."""
        if self.rotary is None:
            if positions is not None:
                raise checks.error("positions has no effect without rotary=RotaryPositions().")
            return projected
        positions = read_positions(positions, projected[0][:, 0], real, earlier, checks)
        return list(self.rotary._turned(projected, positions))

    def _cache_layout(self, max_length: int | None = None, segments: bool = False) -> CacheLayout:
        widths = (self.key_dim, self._value_width)
        layout = cache_layout(self._key_heads, widths, max_length, self.compute_dtype)
        return layout | ({"segment_ids": ((max_length,), "int32")} if segments else {})

    def cache_input(self, max_length: int | None = None, *, segments: bool = False) -> Cache:
        """Returns a cache of `keras.Input` tensors, for a decoding step as a Functional model.

        Args:
            max_length: The number of tokens that it holds, or None for any.
            segments: Whether it holds segment ids too.
        """
        parsers.parse(self._owner, "max_length", max_length, _optional_size)
        return self._as_inputs(self._cache_layout(max_length, segments))

    def _as_inputs(self, layout: CacheLayout) -> Cache:
        return {name: keras.Input(shape, dtype=dtype) for name, (shape, dtype) in layout.items()}

    def _sources_to_mask(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The sequences of a call whose padding a real query could see, by their roles."""
        raise NotImplementedError

    def _review_graph_call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        replaced = {}
        if (mask := arguments.get("attention_mask")) is not None:
            replaced["attention_mask"] = mask_to_record(mask, Checks(self._owner))
        refuse_misread_padding(self._owner, arguments)
        refuse_lost_mask(self, self._needs_mask_on(arguments))
        return replaced

    def _needs_mask_on(self, arguments: dict[str, Any]) -> dict[str, Any]:
        others = [arguments.get(x) for x in ("attention_mask", "attention_bias", "segment_ids")]
        may_hide = any(map(may_hide_padding, keras.tree.flatten(others)))
        is_told = may_hide or arguments.get("padding_mask") is not None
        return {} if is_told else self._sources_to_mask(arguments)

    def _by_offset(self, queries: Tensor, keys: Tensor, start: Tensor | None) -> Tensor | None:
        if self.position_bias is None:
            return None
        apart = offsets(ops.shape(queries)[2], ops.shape(keys)[2], start)
        return ops.transpose(self.position_bias(apart))

    def _attend(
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
        is_empty = any(isinstance(size, int) and size == 0 for size in scores_shape[2:])
        operands = tokens._replace(
            allowed=read_attention_mask(attention_mask, scores_shape, checks),
            bias=read_attention_bias(attention_bias, scores_shape, checks),
            by_offset=None if is_empty else self._by_offset(queries, keys, start),
            # Drawn here, so that a block that is recomputed drops the same scores.
            seed=self.seed_generator.next() if training and self.dropout else None,
            dropout=self.dropout,
            causal=self.causal,
            start=start,
            window=self.sliding_window,
        )
        if is_empty:
            operands = Operands(*tokens[:3])
        if return_attention_scores:
            mixed, *results = attend_with_scores(operands)
        else:
            mixed, results = attend(operands), []
        output = self.output_dense(ops.transpose(mixed, _HEADS_FIRST))
        results = list(self._checked((output, *results), checks, training))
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
            if is_rolling(cache):
                keys = None if queries is None else keys + queries
            shape = (batch, self.num_heads, queries, keys)
            results.append(keras.KerasTensor(shape, self.compute_dtype))
        if cache is not None:
            results.append({name: keras.KerasTensor(x.shape, x.dtype) for name, x in cache.items()})
        if len(results) == 1:
            return results[0]
        self._symbolic.largest_results = max(
            self._symbolic.largest_results, tuple(results), key=lambda x: len(keras.tree.flatten(x))
        )
        return tuple(results)

    @property
    def output(self) -> Any:
        """The outputs of the symbolic call that returned the most, where Keras gives the first's.

        A Functional model counts these for every call. It would otherwise find the cache
        unconnected in a decoder whose layers were first called without one, for training.
        """
        return self._symbolic.largest_results or super().output
