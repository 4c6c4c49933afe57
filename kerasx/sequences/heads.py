"""Heads that classify a whole sequence, or each of its tokens."""

import math
from typing import Any, ClassVar

import keras

from kerasx.backend import Tensor, ops
from kerasx.backend.masks import attach_mask
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.classification.crossentropy import (
    WeightedBinaryCrossentropy,
    WeightedCategoricalCrossentropy,
)
from kerasx.sequences.padded_layer import PaddedSequenceLayer
from kerasx.sequences.sequence_pooling import PoolingLayer, SequencePooling, pooling_mode
from kerasx.sequences.weight_options import WeightOptions


class Projection(WeightOptions, PaddedSequenceLayer):
    """An optional hidden layer, dropout, and a projection `classifier` that a subclass makes."""

    hidden_dim: int | None = option(
        None,
        doc="The width of a hidden layer, or None for no such layer.",
        parser=parsers.optional(parsers.integer(1)),
    )
    hidden_activation: Any = option(
        "tanh", doc="The activation of the hidden layer.", parser=parsers.activation
    )
    dropout: float = option(0.0, doc="The dropout rate before the projection.", parser=parsers.rate)
    use_bias: bool = option(
        True, doc="Whether the hidden layer and the projection have a bias.", parser=parsers.flag
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_dim is not None:
            self.hidden = self._dense(
                "hidden", self.hidden_dim, self.hidden_activation, self.dtype_policy
            )
        self._drop = keras.layers.Dropout(
            self.dropout, seed=self.seed, name="dropout", dtype=self.dtype_policy
        )

    def _dense(self, name: str, units: int, activation: Any, dtype: Any) -> keras.layers.Dense:
        return keras.layers.Dense(
            units, activation, self.use_bias, name=name, dtype=dtype, **self._weight_options()
        )

    @property
    def _output_dtype(self) -> str:
        return self._wide_dtype

    def build(self, states_shape: Any) -> None:
        width = self._width(states_shape)
        if self.hidden_dim is not None:
            self.hidden.build((None, width))
        self.classifier.build((None, self.hidden_dim or width))

    def _project(self, features: Tensor, training: bool | None) -> Tensor:
        if self.hidden_dim is not None:
            features = self.hidden(features)
        return self.classifier(self._drop(features, training=training))


class Head(Projection):
    """A projection to classes."""

    num_classes: int = option(
        doc="The number of outputs: 1 for one binary logit, or for one regression target.",
        parser=parsers.integer(1),
        kw_only=False,
    )
    activation: Any = option(None, doc="Applied to the logits.", parser=parsers.activation)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_classes == 1 and self._ends_in("softmax", "log_softmax"):
            raise Checks(self._owner).error(
                "a softmax over one class is constant. Use activation='sigmoid', or two classes."
            )
        self.classifier = self._dense(
            "classifier", self.num_classes, self.activation, self._wide_dtype
        )

    def _classify(self, features: Tensor, training: bool | None, checks: Checks) -> Tensor:
        # The checks come last, so that after a failure no gradient reaches the head's weights.
        return self._checked(self._project(features, training), checks, training)

    def _ends_in(self, *names: str) -> bool:
        return keras.activations.get(self.activation) in map(keras.activations.get, names)

    def _crossentropy(
        self, multilabel: bool | None, options: dict[str, Any], *, over_choices: bool = False
    ) -> keras.losses.Loss:
        multilabel = parsers.parse(
            self._owner, "multilabel", multilabel, parsers.optional(parsers.flag)
        )
        if multilabel is None:
            multilabel = self._ends_in("sigmoid")
        yes_no = multilabel or (self.num_classes == 1 and not over_choices)
        probabilities = "sigmoid" if yes_no else "softmax"
        logits = ("linear",) if yes_no else ("linear", "log_softmax")
        if not self._ends_in(probabilities, *logits):
            raise Checks(self._owner).error(
                f"no cross-entropy of {'yes/no labels' if yes_no else 'exclusive classes'} matches "
                f"activation={self.activation!r}. Give the head activation=None or "
                f"{probabilities!r}."
            )
        loss = WeightedBinaryCrossentropy if yes_no else WeightedCategoricalCrossentropy
        return loss(from_logits=self._ends_in(*logits), multilabel=multilabel, **options)


@register
class SequenceClassificationHead(Head, PoolingLayer):
    """Pools (batch, length, features), then projects to (batch, num_classes).

    It runs pooling, `pooled_dropout`, the hidden layer, `dropout` and the projection. The two
    `Dense` layers are `head.hidden` and `head.classifier`.

    Returns:
        `(batch, num_classes)`, in float32 under mixed precision too. With an axis of choices, a
        head of one output gives `(batch, choices)`, where a missing choice has `-inf`, or 0 under a
        sigmoid. Any other gives `(batch, choices, num_classes)` with a Keras mask.

    Examples:
        >>> head = kerasx.SequenceClassificationHead(3, pooling="mean")
        >>> is_real = np.array([[1, 1, 0, 0], [1, 1, 1, 1]])
        >>> tuple(head(np.ones((2, 4, 8)), padding_mask=is_real).shape)
        (2, 3)
    """

    pooling: str = option("last", doc="A mode of `SequencePooling`.", parser=pooling_mode)
    pooled_dropout: float = option(
        0.0, doc="The dropout rate before the hidden layer, as in RoBERTa.", parser=parsers.rate
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pooled_dropout and self.hidden_dim is None:
            raise Checks(self._owner).error(
                "pooled_dropout comes before the hidden layer, but hidden_dim is None. Use dropout."
            )
        self.pooler = SequencePooling(self.pooling, name="pooler", dtype=self.dtype_policy)
        self._drop_pooled = keras.layers.Dropout(
            self.pooled_dropout,
            seed=None if self.seed is None else self.seed + 1,
            name="pooled_dropout",
            dtype=self.dtype_policy,
        )
        self._has_choices = False

    @property
    def _reads_only_first(self) -> bool:
        return self.pooling == "first"

    def build(self, states_shape: Any) -> None:
        super().build(states_shape)
        self.pooler.build(states_shape)

    def _width(self, shape: Any) -> int:
        # `default_loss` follows the latest states, since one set of weights fits either shape.
        if self._has_choices != (len(shape) == 4):
            self._has_choices = len(shape) == 4
        return super()._width(shape)

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        if len(states_shape) == 4 and self.num_classes == 1:
            return tuple(states_shape[:2])
        return *states_shape[:-2], self.num_classes

    def compute_mask(self, states: Any, previous_mask: Any) -> Any:
        return None if self.num_classes == 1 else super().compute_mask(states, previous_mask)

    def call(
        self,
        states: Tensor,
        padding_mask: Any = None,
        token_ids: Any = None,
        training: bool | None = None,
        choice_mask: Any = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real, there = self._tokens_and_choices(states, padding_mask, token_ids, choice_mask, checks)
        pooled = self._drop_pooled(self.pooler._pool(states, real), training=training)
        outputs = self._classify(pooled, training, checks)
        if len(states.shape) == 3 or self.num_classes > 1:
            return outputs if there is None else attach_mask(outputs, there)
        outputs, missing = ops.squeeze(outputs, -1), 0.0 if self._ends_in("sigmoid") else -math.inf
        return outputs if there is None else ops.where(there, outputs, missing)

    def default_loss(
        self,
        *,
        multilabel: bool | None = None,
        regression: bool = False,
        choices: bool | None = None,
        **options: Any,
    ) -> keras.losses.Loss:
        """The loss that matches this head's `num_classes` and `activation`.

        That is categorical cross-entropy, or binary cross-entropy for one output. With one output
        for each choice, it is categorical over the choices that are there.

        Args:
            multilabel: The outputs are independent yes/no labels. By default, only under a sigmoid.
            regression: The outputs are numbers, and the loss is their mean squared error.
            choices: The states have an axis of choices. By default, as in the head's latest call.
            **options: Passed to the loss, such as `class_weights` or `label_smoothing`.
        """
        if not parsers.parse(self._owner, "regression", regression, parsers.flag):
            choices = parsers.parse(self._owner, "choices", choices, parsers.optional(parsers.flag))
            over_choices = self._has_choices if choices is None else choices
            return self._crossentropy(multilabel, options, over_choices=over_choices)
        if multilabel:
            raise Checks(self._owner).error("pass multilabel=True or regression=True, not both.")
        return keras.losses.MeanSquaredError(**{"dtype": self._wide_dtype, **options})


@register
class TokenClassificationHead(Head):
    """Projects (batch, length, features) to (batch, length, num_classes).

    The real tokens become the output's Keras mask, so that kerasx's losses and metrics leave the
    padding out.

    Returns:
        `(batch, length, num_classes)`, in float32 under mixed precision too.

    Examples:
        >>> head = kerasx.TokenClassificationHead(2)
        >>> logits = head(np.zeros((1, 3, 8)), padding_mask=np.array([[1, 1, 0]]))
        >>> loss = head.default_loss()([[1, -100, 99]], logits)
        >>> round(float(keras.ops.convert_to_numpy(loss)), 4)
        0.6931
    """

    _mixes_tokens: ClassVar[bool] = False

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return *states_shape[:2], self.num_classes

    def compute_mask(self, states: Any, previous_mask: Any) -> Any:
        return previous_mask

    def call(
        self,
        states: Tensor,
        padding_mask: Any = None,
        token_ids: Any = None,
        training: bool | None = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real = self._real_tokens(states, padding_mask, token_ids, checks)
        if real is None:
            return self._classify(states, training, checks)
        return attach_mask(
            self._classify(keep(states, ops.expand_dims(real, -1)), training, checks), real
        )

    def default_loss(
        self, *, multilabel: bool | None = None, ignore_class: Any = -100, **options: Any
    ) -> keras.losses.Loss:
        """The cross-entropy that matches this head's `num_classes` and `activation`.

        Args:
            multilabel: The outputs are independent yes/no labels. By default, only under a sigmoid.
            ignore_class: The label of tokens that do not count, such as a word's later pieces.
            **options: Passed to the loss, such as `class_weights` or `label_smoothing`.
        """
        return self._crossentropy(multilabel, {"ignore_class": ignore_class, **options})
