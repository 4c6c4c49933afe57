"""A head that predicts tokens, with a kernel of its own or that of an embedding."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.backend.masks import attach_mask
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, merge_axes, to_tensor
from kerasx.checks import Checks
from kerasx.kernels.token_log_probabilities import Vocabulary, logits_of
from kerasx.sequences.heads import Projection
from kerasx.sequences.padded_layer import PaddedSequenceLayer
from kerasx.sequences.padding import sequence_width
from kerasx.sequences.token_losses import LanguageModelLoss
from kerasx.sequences.token_probabilities import scored_targets, soft_cap_parser


def _embedding_layer(value: Any) -> Any:
    if not isinstance(value, keras.layers.Embedding):
        raise TypeError("a keras.layers.Embedding")
    if not getattr(value, "tie_weights", True):
        raise ValueError(
            "an embedding with tie_weights=True, since this one predicts with another kernel; "
            "call it with reverse=True, or give token_log_probabilities that kernel, transposed"
        )
    return value


def _vocabulary_size(value: Any) -> int:
    if isinstance(value, keras.Layer):
        raise TypeError("a number; pass a layer as embedding=")
    return int(parsers.integer(2)(value))


@register
class LanguageModelHead(Projection):
    """Projects (batch, length, features) to a vocabulary, with its own kernel or an embedding's.

    The kernel is `head.table.embeddings`, `(vocabulary, width)`, and any bias is `head.bias`. The
    tokens that count become the output's Keras mask.

    A tied kernel is saved once, and loads tied. `model.quantize("int8")` stores the kernel as
    integers, tied or not. Each call turns them back into floats, so the file is smaller but the
    head is no faster.

    Returns:
        The logits, `(batch, length, vocabulary)`. With `targets`, their log-probabilities,
        `(batch, length)`, and 0 where none counts. Both are float32 under mixed precision too.

    Examples:
        >>> embedding = keras.layers.Embedding(50, 8)
        >>> head = kerasx.LanguageModelHead(embedding=embedding)
        >>> states = embedding(np.array([[4, 7, 1]]))
        >>> tuple(head(states).shape), tuple(head(states, targets=np.array([[7, 1, -100]])).shape)
        ((1, 3, 50), (1, 3))
    """

    vocabulary_size: int | None = option(
        None,
        doc="The number of words. A tied head takes it from its embedding.",
        parser=parsers.optional(_vocabulary_size),
        kw_only=False,
    )
    embedding: Any = option(
        None,
        doc="The `keras.layers.Embedding` whose weights are the kernel, or None for its own.",
        parser=parsers.optional(_embedding_layer),
    )
    soft_cap: float | None = option(
        None,
        doc="Turns the logits into `soft_cap * tanh(logits / soft_cap)`, as in Gemma 2. By "
        "default it is the `logit_soft_cap` of the embedding, if that has one.",
        parser=soft_cap_parser,
    )
    use_bias: bool = option(False)

    _mixes_tokens: ClassVar[bool] = False
    _inputs_doc: ClassVar[str] = (
        PaddedSequenceLayer._inputs_doc.rstrip()
        + """
        targets: `(batch, length)`, the id that each state should predict, or -100 for none. They
            are not shifted. With them, the head never holds all the logits.
    """
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._holds_copy, self._places = False, frozenset[int]()
        if self.embedding is None and self.vocabulary_size is None:
            raise Checks(self._owner).error("pass vocabulary_size, or an embedding to tie it to.")
        self._words = self.vocabulary_size or self.embedding.input_dim
        if self.embedding is not None and self._words != self.embedding.input_dim:
            raise Checks(self._owner).error(
                f"vocabulary_size is {self._words}, but the embedding has "
                f"{self.embedding.input_dim} words. Leave vocabulary_size out."
            )

    @property
    def table(self) -> keras.layers.Embedding:
        """The layer that holds the kernel: the embedding, or once it is built the head's own."""
        return self.words if self.embedding is None else self.embedding

    def build(self, states_shape: Any) -> None:
        width = sequence_width(states_shape, "states", Checks(self._owner))
        if self.hidden_dim is not None:
            self.hidden.build((None, width))
        width, options = self.hidden_dim or width, self._weight_options()
        if self.embedding is None:
            # In this layout Keras can quantize it, with a scale for each word.
            self.words = keras.layers.Embedding(
                self._words,
                width,
                options["kernel_initializer"],
                options["kernel_regularizer"],
                name="words",
                dtype=self.dtype_policy,
                trainable=self.trainable,
            )
        self._require_width(width)
        if not self.table.built:
            self.table.build(None)
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                (self._words,),
                options["bias_initializer"],
                regularizer=options["bias_regularizer"],
                autocast=False,
                name="bias",
            )

    def _require_width(self, width: int) -> None:
        if width != self.table.output_dim:
            raise Checks(self._owner).error(
                f"the states have {width} features, but the kernel has {self.table.output_dim}. "
                f"Project them first, as hidden_dim={self.table.output_dim} does."
            )

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return *states_shape[:2], self._words

    def compute_output_spec(
        self, states: Any, *others: Any, targets: Any = None, **named: Any
    ) -> keras.KerasTensor:
        logits = super().compute_output_spec(states, *others, **named)
        return logits if targets is None else keras.KerasTensor(logits.shape[:2], logits.dtype)

    def compute_mask(self, states: Any, previous_mask: Any) -> Any:
        return previous_mask

    @backend.never_compile
    def call(
        self,
        states: Tensor,
        padding_mask: Any = None,
        token_ids: Any = None,
        *,
        targets: Any = None,
        training: bool | None = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real = self._real_tokens(states, padding_mask, token_ids, checks)
        features = cast(states, self.compute_dtype)
        if real is not None:
            features = keep(features, ops.expand_dims(real, -1))
        if self.hidden_dim is not None:
            features = self.hidden(features)
        features, vocabulary = self._drop(features, training=training), self._vocabulary(checks)
        self._require_width(features.shape[-1])
        if targets is None:
            logits = logits_of(merge_axes(features, 0, 2), vocabulary)
            outputs = ops.reshape(logits, (*tuple(ops.shape(features))[:2], self._words))
        else:
            outputs, real = scored_targets(features, vocabulary, targets, real, checks)
        outputs = self._checked(outputs, checks, training)
        return outputs if real is None else attach_mask(outputs, real)

    def _vocabulary(self, checks: Checks) -> Vocabulary:
        table = self.table
        # Only a lookup applies the scales of a quantized table.
        is_quantized = table.quantization_mode is not None
        kernel = table(ops.arange(self._words, dtype="int32")) if is_quantized else table.embeddings
        bias = None if self.bias is None else to_tensor(self.bias, "bias", checks)
        cap = self.soft_cap or getattr(table, "logit_soft_cap", None)
        return Vocabulary(to_tensor(kernel, "kernel", checks), bias, cap)

    def default_loss(
        self, *, from_log_probabilities: bool = False, **options: Any
    ) -> keras.losses.Loss:
        """The mean cross-entropy of the real tokens. A label of -100 does not count.

        Args:
            from_log_probabilities: Whether the head is called with `targets`.
            **options: Passed to `LanguageModelLoss`, such as `normalize` or `ignore_class`.
        """
        return LanguageModelLoss(
            from_logits=not from_log_probabilities,
            from_log_probabilities=from_log_probabilities,
            **options,
        )

    def get_config(self) -> dict[str, Any]:
        places = {"embedding_places": sorted(self._places)} if self._places else {}
        return {**super().get_config(), **places}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Keras may give the head a copy of its embedding, as it does for one in a nested model.

        The head then looks for the model's own when it is first called in a graph. Names may have
        changed by then, so it goes by the place among the like embeddings behind its states.
        """
        options = dict(config)
        places = frozenset(options.pop("embedding_places", ()))
        head = super().from_config(options)
        head._holds_copy, head._places = isinstance(config.get("embedding"), dict), places
        return head

    def _review_graph_call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self.embedding is not None:
            kind, name = _kind_of(self.embedding), self.embedding.name
            alike = [x for x in _embeddings_behind(arguments.get("states")) if _kind_of(x) == kind]
            if self._holds_copy and self.embedding not in alike:
                found = [x for place, x in enumerate(alike) if place in self._places]
                if found:
                    self._tie_to(max(found, key=lambda x: x.name == name))
            self._holds_copy = False
            self._places |= {place for place, x in enumerate(alike) if x is self.embedding}
        return super()._review_graph_call(arguments)

    def _tie_to(self, embedding: keras.layers.Embedding) -> None:
        # Keras stops tracking a layer only when it leaves a list.
        self._dropped = [self.embedding]
        self._dropped.pop()
        del self._dropped, self.embedding
        # A built layer can track no new one. The model does, since it is in the graph.
        object.__setattr__(self, "embedding", embedding)


def _kind_of(embedding: keras.layers.Embedding) -> tuple[type, int, int]:
    return type(embedding), embedding.input_dim, embedding.output_dim


def _embeddings_behind(x: Any) -> Iterator[keras.layers.Embedding]:
    """Each one on the way to the symbolic `x`, also within other layers."""
    waiting, seen = [x], {}
    while waiting:
        if id(item := waiting.pop()) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, keras.KerasTensor) and (step := private.step_behind(item)):
            waiting += [step.operation, *keras.tree.flatten([step.args, step.kwargs])]
        elif isinstance(item, keras.Layer):
            waiting += private.layers_within(item)
            if isinstance(item, keras.layers.Embedding):
                yield item
