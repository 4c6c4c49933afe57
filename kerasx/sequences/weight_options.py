"""Keras's options for a layer's weights and its randomness."""

import copy
from collections.abc import Callable
from typing import Any

import keras

from kerasx.base import parsers
from kerasx.base.layer import Layer
from kerasx.base.options import option


def _known_to(get: Callable[[Any], Any], kind: str) -> parsers.Parser:
    def parser(value: Any) -> Any:
        try:
            found = get(value)
        except (TypeError, ValueError):
            raise ValueError(f"a Keras {kind}, or its name") from None
        return value if isinstance(value, str) else found

    return parser


_initializer = _known_to(keras.initializers.get, "initializer")
_regularizer = _known_to(keras.regularizers.get, "regularizer")


class WeightOptions(Layer):
    """A layer whose projections take Keras's usual options."""

    kernel_initializer: Any = option(
        "glorot_uniform", doc="The initializer of each projection's kernel.", parser=_initializer
    )
    bias_initializer: Any = option("zeros", doc="That of each bias.", parser=_initializer)
    kernel_regularizer: Any = option(
        None, doc="A penalty on each projection's kernel.", parser=_regularizer
    )
    bias_regularizer: Any = option(None, doc="A penalty on each bias.", parser=_regularizer)
    seed: int | None = option(
        None, doc="The seed of dropout.", parser=parsers.optional(parsers.integer(0))
    )

    def _weight_options(self) -> dict[str, Any]:
        """The arguments for one projection."""
        return {
            "kernel_initializer": _fresh(self.kernel_initializer),
            "bias_initializer": _fresh(self.bias_initializer),
            "kernel_regularizer": self.kernel_regularizer,
            "bias_regularizer": self.bias_regularizer,
        }


def _fresh(initializer: Any) -> Any:
    """One initializer object would give all projections the same values, even without a seed."""
    if isinstance(initializer, keras.Initializer):
        return type(initializer).from_config(copy.deepcopy(initializer.get_config()))
    return initializer
