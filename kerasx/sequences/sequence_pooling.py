"""The layer that pools each sequence's real tokens into one vector."""

from typing import Any

import keras

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.sequences import pooling
from kerasx.sequences.padded_layer import PaddedSequenceLayer
from kerasx.sequences.padding import sequence_width

_WITHOUT_WEIGHTS = {
    "last": pooling.last,
    "first": pooling.first,
    "mean": pooling.mean,
    "max": pooling.maximum,
}
pooling_mode = parsers.one_of(*_WITHOUT_WEIGHTS, "attention")


@register
class SequencePooling(PaddedSequenceLayer):
    """Turns (batch, length, features) into (batch, features), over real tokens only.

    If nothing says where the padding is, every token counts. A row of only padding gives zeros.

    Returns:
        `(batch, features)`.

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
        sequence_width(states_shape, "states", Checks(self._owner))
        if self.mode == "attention":
            self.query.build(states_shape)

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return states_shape[0], states_shape[-1]

    def compute_mask(self, states: Any, previous_mask: Any) -> None:
        return None

    def call(
        self,
        states: Tensor,
        padding_mask: Any = None,
        token_ids: Any = None,
        training: bool | None = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real = self._real_tokens(states, padding_mask, token_ids, checks)
        return self._checked(cast(self._pool(states, real), self.compute_dtype), checks, training)

    def _pool(self, states: Tensor, real: Tensor | None) -> Tensor:
        states = cast(states, self._wide_dtype)
        if states.shape[1] == 0:
            return ops.sum(states, axis=1)
        if real is None:
            real = ops.ones(tuple(ops.shape(states))[:2], "bool")
        if self.mode in _WITHOUT_WEIGHTS:
            return _WITHOUT_WEIGHTS[self.mode](states, real)
        scores = self.query(keep(states, ops.expand_dims(real, -1))) * states.shape[-1] ** -0.5
        return pooling.attend(states, real, scores)
