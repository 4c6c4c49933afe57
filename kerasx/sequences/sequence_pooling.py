"""Finds the padding in a batch of sequences, and pools the rest."""

import warnings
from typing import Any

import keras
from keras import ops

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.core.convert import cast, dtype_of, keep, to_tensor
from kerasx.core.layer import Layer
from kerasx.core.options import option, register
from kerasx.core.weights import read_mask
from kerasx.runtime import Tensor
from kerasx.runtime.backend import in_keras_scope
from kerasx.sequences import pooling
from kerasx.sequences.padding import one_per_token, read_padding, sequence_width

_FIXED = {
    "last": pooling.last,
    "first": pooling.first,
    "mean": pooling.mean,
    "max": pooling.maximum,
}
pooling_mode = parsers.one_of(*_FIXED, "attention")
_HOW_TO_SAY = (
    "Pass padding_mask, or token_ids to a layer with a pad_token_id, or states with a Keras mask."
)


class PaddedSequenceLayer(Layer):
    """A layer that is called as `layer(states, padding_mask=None, token_ids=None)`."""

    pad_token_id: int | None = option(
        None, parser=parsers.optional(parsers.integer(-(2**31), 2**31 - 1))
    )
    check_values: bool = option(True, parser=parsers.flag)

    @property
    def _wide_dtype(self) -> str:
        """That of sums and logits."""
        return parsers.compute_dtype(self.compute_dtype)

    @property
    def _output_dtype(self) -> str:
        return str(self.compute_dtype)

    def compute_output_spec(
        self, states: Any, padding_mask: Any = None, token_ids: Any = None, **_: Any
    ) -> keras.KerasTensor:
        checks = Checks(self._owner)
        self._check_arguments(states, token_ids, checks)
        return keras.KerasTensor(self.compute_output_shape(states.shape), self._output_dtype)

    def _check_arguments(self, states: Any, token_ids: Any, checks: Checks) -> None:
        sequence_width(states.shape, "states", checks)
        if token_ids is not None and self.pad_token_id is None:
            raise checks.error(
                "token_ids came, but there is no pad_token_id to look for. Give the layer the "
                "tokenizer's pad_token_id, or pass padding_mask instead."
            )

    def _real_tokens(
        self, states: Tensor, padding_mask: Any, token_ids: Any, checks: Checks, *, warn: bool
    ) -> Tensor | None:
        """(batch, length) booleans, or None if nothing says where the padding is."""
        self._check_arguments(states, token_ids, checks)
        if padding_mask is not None:
            return read_padding(padding_mask, "padding_mask", states, checks)
        if token_ids is not None:
            return self._between_pads(to_tensor(token_ids, "token_ids", checks), states, checks)
        real = read_padding(read_mask(states), "the Keras mask of states", states, checks)
        needs_padding = warn or self.pad_token_id is not None
        # While Keras infers the shapes of an enclosing layer, its inputs have lost their masks.
        if real is None and needs_padding and not in_keras_scope(keras.SymbolicScope()):
            if self.pad_token_id is not None:
                raise checks.error(
                    f"pad_token_id is {self.pad_token_id}, but no token_ids came in which to find "
                    f"it. {_HOW_TO_SAY}"
                )
            warnings.warn(
                f"{self._owner}: nothing says where the padding is, so every token is pooled. "
                f"{_HOW_TO_SAY} If there is no padding, pass a padding_mask of ones.",
                stacklevel=2,
            )
        return real

    def _between_pads(self, ids: Tensor, states: Tensor, checks: Checks) -> Tensor:
        if dtype_of(ids) in ("bool", "float16", "bfloat16"):
            raise checks.error(
                f"token_ids has dtype {dtype_of(ids)}, which cannot hold them. Keep them integers, "
                "and pass a mask as padding_mask."
            )
        ids = one_per_token(ids, "token_ids", states, checks)
        return pooling.first_to_last(ops.not_equal(cast(ids, "int32"), self.pad_token_id))


@register
class SequencePooling(PaddedSequenceLayer):
    """Turns (batch, length, features) into (batch, features), over real tokens only.

    Call it as `layer(states, padding_mask=None, token_ids=None)`. The real tokens are those of
    `padding_mask` (True or 1), else those of `token_ids` from the first to the last that is not
    `pad_token_id`, else those of the Keras mask. With none of these all are, with a warning unless
    the mode is `"first"`. A row of only padding gives zeros.

    Args:
        mode: `"last"`, `"first"`, `"mean"`, `"max"` or `"attention"`. The last is the mean under
            `softmax(states @ query / sqrt(features))`, with a learned query that starts at zero.
        pad_token_id: The id that pads `token_ids`, on the left, the right or both.
        check_values: False skips the check that a numeric mask holds only 0 and 1.

    >>> states = np.arange(8.0).reshape(2, 4, 1)
    >>> pool = kerasx.SequencePooling("last", pad_token_id=2)
    >>> pooled = pool(states, token_ids=np.array([[2, 7, 8, 2], [7, 2, 8, 9]]))
    >>> keras.ops.convert_to_numpy(pooled).tolist()
    [[2.0], [7.0]]
    """

    mode: str = option(parser=pooling_mode, kw_only=False)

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

    def build(self, states_shape: Any) -> None:
        sequence_width(states_shape, "states", Checks(self._owner))
        if self.mode == "attention":
            self.query.build(states_shape)

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return states_shape[0], states_shape[-1]

    def compute_mask(self, states: Any, previous_mask: Any) -> None:
        return None

    def call(self, states: Tensor, padding_mask: Any = None, token_ids: Any = None) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real = self._real_tokens(states, padding_mask, token_ids, checks, warn=self.mode != "first")
        return checks.mark(checks.enforce(cast(self._pool(states, real), self.compute_dtype)))

    def _pool(self, states: Tensor, real: Tensor | None) -> Tensor:
        states = cast(states, self._wide_dtype)
        if states.shape[1] == 0:
            return ops.sum(states, axis=1)
        if real is None:
            real = ops.ones(tuple(ops.shape(states))[:2], "bool")
        if self.mode in _FIXED:
            return _FIXED[self.mode](states, real)
        scores = self.query(keep(states, real[..., None])) * states.shape[-1] ** -0.5
        return pooling.attend(states, real, scores)
