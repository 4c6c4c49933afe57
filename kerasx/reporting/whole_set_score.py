"""A metric of any NumPy function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import keras

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.row_store import Rows
from kerasx.base.rows_metric import RowsMetric
from kerasx.base.tensors import (
    cast,
    keep,
    merge_axes,
    sizes_agree,
    to_numpy,
    to_tensor,
    with_trailing_axes,
)
from kerasx.base.whole_set import is_inside_step
from kerasx.checks import Checks, nan_unless_finite
from kerasx.inputs.weights import check_weights


def _function(value: Any) -> Callable[..., Any]:
    if not callable(value) or isinstance(value, type | keras.metrics.Metric):
        raise TypeError("a function of y_true and y_pred, as NumPy arrays, that gives a number")
    return value  # type: ignore[no-any-return]


def _without_single_channel(x: Tensor) -> Tensor:
    return x[..., 0] if len(x.shape) > 1 and x.shape[-1] == 1 else x


def _unrounded(rows: Tensor, given: Any) -> Any:
    """The same rows, with all the digits that they came with."""
    return to_numpy(given).astype("float64").reshape(tuple(rows.shape))


@register
class WholeSetScore(RowsMetric):
    """`function(y_true, y_pred)` of all the data of an evaluation, as NumPy arrays of float64.

    A saved one loads only if its function is registered, with
    `keras.saving.register_keras_serializable`.

    Examples:
        >>> metric = kerasx.WholeSetScore(lambda true, predicted: np.median(abs(true - predicted)))
        >>> float(metric([1.0, 2.0, 9.0], [0.0, 0.0, 0.0]))
        2.0
    """

    function: Any = option(
        doc="It gives one number. With weights other than 0 and 1, it also gets `sample_weight=`.",
        parser=_function,
        kw_only=False,
    )
    mode: str | None = option(
        None,
        doc='`"max"` or `"min"`: whether a high or a low score is good, for callbacks.',
        parser=parsers.one_of("max", "min", None),
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: `(batch, ...)`. A last axis of 1 is dropped, here and in `y_pred`.
        y_pred: `(batch, ...)`. With a Keras mask, the function gets a row per real position.
        sample_weight: None, one weight per sample or, likewise, one per position.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mode:
            private.set_direction(self, "up" if self.mode == "max" else "down")

    def rows(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Rows:
        mask, dtype = backend.mask_of(y_pred), self._sum_dtype
        truth = cast(to_tensor(y_true, "y_true", checks, dtype), dtype)
        prediction = cast(to_tensor(y_pred, "y_pred", checks, dtype), dtype)
        # NumPy would broadcast (n,) against (n, 1).
        truth, prediction = map(_without_single_channel, (truth, prediction))
        weights = ops.ones((), dtype)
        if sample_weight is not None:
            weights = cast(to_tensor(sample_weight, "sample_weight", checks, dtype), dtype)
            weights = _without_single_channel(weights)
        axes = max(len(weights.shape), 1 if mask is None else len(mask.shape))
        leading = [tuple(x.shape[:axes]) for x in (truth, prediction)]
        fits = sizes_agree(weights.shape, leading[1][: len(weights.shape)])
        if not (sizes_agree(*leading) and len(leading[1]) == axes and fits):
            raise checks.error(
                f"y_true has shape {tuple(truth.shape)}, y_pred {tuple(prediction.shape)} and the "
                f"weights {tuple(weights.shape)}, but each sample or position needs all three."
            )
        weights = ops.broadcast_to(
            with_trailing_axes(weights, axes), tuple(ops.shape(prediction))[:axes]
        )
        weights = keep(
            weights, None if mask is None else with_trailing_axes(cast(mask, "bool"), axes)
        )
        truth, prediction, weights = (merge_axes(x, 0, axes) for x in (truth, prediction, weights))
        counted = keep(prediction, with_trailing_axes(weights != 0, len(prediction.shape)))
        nan_unless_finite(checks, ops.bounds(counted), are_logits=True)
        if checks.enabled:
            check_weights(ops.bounds(weights), checks)
        if is_inside_step() or private.in_stateless_scope():
            return Rows((truth, prediction), weights)
        return Rows((_unrounded(truth, y_true), _unrounded(prediction, y_pred)), weights)

    def score(self, rows: Rows) -> Any:
        weights = {} if (rows.weights == 1).all() else {"sample_weight": rows.weights}
        try:
            inspect.signature(self.function).bind(*rows.columns, **weights)
        except TypeError as error:
            raise TypeError(
                f"{self._owner}: its function must take y_true and y_pred and, for weights other "
                f"than 0 and 1, sample_weight; but it {error}."
            ) from None
        result = self.function(*rows.columns, **weights)
        value = to_numpy(result)
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise TypeError(f"{self._owner}: its function must give one number; got {result!r}.")
        return value.reshape(())

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        # Keras would import and run whatever a file names.
        if not callable(function := config["function"]):
            name = function.get("config") if isinstance(function, dict) else function
            function = keras.saving.get_registered_object(name) if isinstance(name, str) else None
            if function is None:
                raise ValueError(
                    f"{cls._owner}: the function of {config.get('name')!r} is not registered. "
                    "Define it with def under @keras.saving.register_keras_serializable(), or load "
                    "the model with compile=False."
                )
        return super().from_config({**config, "function": function})

    def _rebuilder(self) -> Any:
        return functools.partial(type(self), **self.get_config()), ()


whole_set_score = as_function(WholeSetScore)
