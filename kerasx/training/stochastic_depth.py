"""Skips residual branches at random during training."""

from typing import Any

import keras

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.layer import Layer
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, sizes_agree, with_trailing_axes
from kerasx.checks import Checks


@register
class StochasticDepth(Layer):
    """Adds a residual branch to its shortcut, but in training drops the branch at random.

    The defaults are those of the paper and of tensorflow-addons. For the "drop path" of timm and
    torchvision, pass `per_sample=True, scale_in_training=True`.

    Call arguments:
        inputs: `[shortcut, residual]`, of one shape; or the residual alone, to add it yourself.
        training: Whether the branch may be dropped.

    Returns:
        A tensor in the shape of the residual.

    Examples:
        >>> total = kerasx.StochasticDepth(0.75)([np.ones((1, 1)), np.full((1, 1), 4.0)])
        >>> keras.ops.convert_to_numpy(total).tolist()
        [[4.0]]

    References:
        Huang et al., "Deep networks with stochastic depth", 2016.
    """

    survival_probability: float = option(
        0.5, doc="The chance that the branch is kept.", parser=parsers.fraction, kw_only=False
    )
    per_sample: bool = option(
        False, doc="Draw for each sample, and not once for the batch.", parser=parsers.flag
    )
    scale_in_training: bool = option(
        False,
        doc="Divide a kept branch by the probability in training. By default, the branch is "
        "multiplied by it in inference instead.",
        parser=parsers.flag,
    )
    seed: int | None = option(
        None, doc="The seed of the draws.", parser=parsers.optional(parsers.integer(0))
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = self.built = True
        self.seed_generator = keras.random.SeedGenerator(self.seed)

    def _parts(self, inputs: Any) -> list[Any]:
        parts = keras.tree.flatten(inputs)
        if len(parts) > 2 or not sizes_agree(parts[0].shape, parts[-1].shape):
            raise Checks(self._owner).error(
                "inputs must be [shortcut, residual], of one shape; got the shapes "
                f"{', '.join(str(tuple(x.shape)) for x in parts)}."
            )
        return list(parts)

    def compute_output_spec(self, inputs: Any, **_: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self._parts(inputs)[-1].shape, self.compute_dtype)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return next((x for x in keras.tree.flatten(previous_mask) if x is not None), None)

    def call(self, inputs: Any, training: bool | None = None) -> Tensor:
        *shortcut, residual = (cast(x, self.compute_dtype) for x in self._parts(inputs))
        chance = self.survival_probability
        if training:
            draws = ops.shape(residual)[0] if self.per_sample else 1
            is_kept = (
                keras.random.uniform((draws,), dtype="float32", seed=self.seed_generator) < chance
            )
            residual = keep(residual, with_trailing_axes(is_kept, len(residual.shape)))
            residual = residual / chance if self.scale_in_training and chance else residual
        elif not self.scale_in_training:
            residual = residual * chance
        return shortcut[0] + residual if shortcut else residual
