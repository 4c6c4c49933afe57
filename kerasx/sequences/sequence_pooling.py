"""The layer that pools each sequence's real tokens into one vector."""

from typing import Any, ClassVar

import keras

from kerasx.backend import Tensor, ops
from kerasx.backend.masks import attach_mask
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import both, cast, keep, shape_text, sizes_agree
from kerasx.checks import Checks
from kerasx.inputs.reader import with_same_sizes
from kerasx.inputs.weights import read_flags
from kerasx.sequences import pooling
from kerasx.sequences.padded_layer import PaddedSequenceLayer

_WITHOUT_WEIGHTS = {
    "last": pooling.last,
    "first": pooling.first,
    "mean": pooling.mean,
    "max": pooling.maximum,
}
pooling_mode = parsers.one_of(*_WITHOUT_WEIGHTS, "attention")


class PoolingLayer(PaddedSequenceLayer):
    """A layer that gives one result per sequence, and so can take several for each sample."""

    _takes_choices: ClassVar[bool] = True
    _inputs_doc: ClassVar[str] = f"""{PaddedSequenceLayer._inputs_doc.rstrip()}
        choice_mask: For `states` of `(batch, choices, length, features)`, whose other masks have
            that axis too: `(batch, choices)`, True or 1 at the choices that are there. A choice of
            only padding is missing in any case.
    """

    def compute_mask(self, states: Any, previous_mask: Any) -> Any:
        has_choices = previous_mask is not None and len(previous_mask.shape) == 3
        return keras.ops.any(previous_mask, axis=-1) if has_choices else None

    def _tokens_and_choices(
        self, states: Tensor, padding_mask: Any, token_ids: Any, choice_mask: Any, checks: Checks
    ) -> tuple[Tensor | None, Tensor | None]:
        """The real tokens, and the choices that are there. None stands for all."""
        real = self._real_tokens(states, padding_mask, token_ids, checks)
        if choice_mask is not None:
            given = read_flags(choice_mask, "choice_mask", checks)
            if len(states.shape) != 4 or not sizes_agree(given.shape, states.shape[:2]):
                raise checks.error(
                    f"choice_mask has shape {shape_text(given)} and states {shape_text(states)}, "
                    "but they must be (batch, choices) and (batch, choices, length, features)."
                )
            given = with_same_sizes(checks, given, states, 2, "choice_mask must fit the choices.")
            real = both(_all_tokens(states) if real is None else real, ops.expand_dims(given, -1))
        return real, None if real is None or len(states.shape) == 3 else ops.any(real, axis=-1)


def _all_tokens(states: Tensor) -> Tensor:
    return ops.ones(tuple(ops.shape(states))[:-1], "bool")


@register
class SequencePooling(PoolingLayer):
    """Turns (batch, length, features) into (batch, features), over real tokens only.

    If nothing says where the padding is, every token counts. A row of only padding gives zeros.

    Returns:
        `(batch, features)`. With an axis of choices, `(batch, choices, features)`, whose Keras mask
        shows the choices that are there.

    Examples:
        >>> states = np.arange(8.0).reshape(2, 4, 1)
        >>> pool = kerasx.SequencePooling("last", pad_token_id=2)
        >>> pooled = pool(states, token_ids=np.array([[2, 7, 8, 2], [7, 2, 8, 9]]))
        >>> keras.ops.convert_to_numpy(pooled).tolist()
        [[2.0], [7.0]]
    """

    mode: str = option(
        doc='`"last"`, `"first"`, `"mean"`, `"max"` or `"attention"`. The last is the mean under '
        "`softmax(states @ query / sqrt(features))`, with a learned query that starts at "
        "zero.",
        parser=pooling_mode,
        kw_only=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode == "attention":
            self.query = keras.layers.Dense(
                1,
                use_bias=False,
                kernel_initializer="zeros",
                name="query",
                dtype=self._wide_dtype,
            )

    @property
    def _reads_only_first(self) -> bool:
        return self.mode == "first"

    def build(self, states_shape: Any) -> None:
        self._width(states_shape)
        if self.mode == "attention":
            self.query.build(states_shape)

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return *states_shape[:-2], states_shape[-1]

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
        pooled = self._checked(cast(self._pool(states, real), self.compute_dtype), checks, training)
        return pooled if there is None else attach_mask(pooled, there)

    def _pool(self, states: Tensor, real: Tensor | None) -> Tensor:
        states = cast(states, self._wide_dtype)
        if states.shape[-2] == 0:
            return ops.sum(states, axis=-2)
        if real is None:
            real = _all_tokens(states)
        if self.mode in _WITHOUT_WEIGHTS:
            return _WITHOUT_WEIGHTS[self.mode](states, real)
        scores = self.query(keep(states, ops.expand_dims(real, -1))) * states.shape[-1] ** -0.5
        return pooling.attend(states, real, scores)
