"""Standardises features that span orders of magnitude."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant
from kerasx.base.layer import Layer, check_values_option
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, fixed_size, keep, read_array, to_numpy, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.batches import batches_in, is_endless, is_record

_LEAST_RANK = 2  # A batch has an axis of samples and one of features.
_NOT_ADAPTED = "it is not adapted yet. Call layer.adapt(data) first, or load adapted weights."
_NO_LOGARITHM = (
    "but log(1 + x) needs x above -1. Shift that feature, or leave it out of log_features."
)


class RunningMoments:
    """Chan's running mean and variance, which stay accurate for values far from 0."""

    def __init__(self) -> None:
        self.count = 0
        self._origin: Any = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0

    def add(self, rows: NDArray[np.float64]) -> None:
        if self.count == 0:
            # Measured from a value that occurs, a constant feature has a variance of exactly 0.
            self._origin = rows[0].copy()
        rows = rows - self._origin
        self.count += len(rows)
        step, share = rows.mean(axis=0) - self._mean, len(rows) / self.count
        self._mean += share * step
        self._squares += len(rows) * (rows.var(axis=0) + (1 - share) * step**2)

    def mean_and_deviation(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self._origin + self._mean, np.sqrt(self._squares / self.count)


@register
class LogNormalization(Layer):
    """Takes `log(1 + x)` of chosen features, then gives every feature mean 0 and variance 1.

    Call `adapt` first. A feature that was constant there is only centred.

    The deviation is the population's, as in scikit-learn. The statistics are the non-trainable
    weights `mean` and `deviation`, and survive `clone_model`. Under mixed precision the arithmetic
    stays float32. NaN passes through.

    Call arguments:
        inputs: `(batch, ..., features)`.
        mask: False at positions that give 0. By default the Keras mask, which is passed on.
        invert: Undo the transformation, as `inverse` does.
        training: Whether a failed check that cannot raise gives a NaN loss, and not NaN outputs.

    Returns:
        A tensor in the shape of `inputs`.

    Examples:
        >>> layer = kerasx.LogNormalization(log_features=[0])
        >>> layer.adapt([[0.0, -5.0], [99.0, 5.0]])
        >>> scaled = layer(np.array([[999.0, -10.0]]))
        >>> keras.ops.convert_to_numpy(scaled).round(2).tolist()
        [[2.0, -2.0]]
        >>> keras.ops.convert_to_numpy(layer.inverse(scaled)).round(2).tolist()
        [[999.0, -10.0]]
    """

    log_features: int | tuple[int, ...] | None = option(
        None,
        doc="Indices along the last axis, which may be negative. None takes the logarithm of all.",
        parser=parsers.optional(parsers.one_or_several(parsers.integer())),
        kw_only=False,
    )
    mean: Any = option(
        None,
        doc="With `deviation`, one number per feature, after the logarithm, in place of `adapt`.",
        parser=parsers.optional(parsers.sequence(parsers.finite)),
    )
    deviation: Any = option(
        None,
        doc="The standard deviations. Once the layer is built, both are its weights.",
        parser=parsers.optional(parsers.sequence(parsers.positive)),
    )
    check_values: bool = check_values_option(doc="False skips the check that the logarithm exists.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.supports_masking = True
        sizes = [len(values or ()) for values in (self.mean, self.deviation)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"{self._owner}: mean has {sizes[0]} values and deviation {sizes[1]}. Pass one of "
                "each per feature, or neither and call adapt."
            )
        if self.mean is not None:
            self.build((None, sizes[0]))

    @property
    def _wide_dtype(self) -> str:
        """Raw values overflow half precision, so only the standardised ones are cast to it."""
        return parsers.compute_dtype(self.compute_dtype)

    def build(self, inputs_shape: Any) -> None:
        features = self._feature_count(inputs_shape, "inputs")
        if self.built:
            return
        self._is_logged(features)
        # The deviation is 0 only before `adapt`, so the weights alone say whether that has run.
        self.mean, self.deviation = (
            self.add_weight(
                shape=(features,),
                initializer=keras.initializers.Constant(list(values) if values else 0),
                dtype=self._wide_dtype,
                trainable=False,
                autocast=False,
                name=name,
            )
            for name, values in (("mean", self.mean), ("deviation", self.deviation))
        )

    def get_config(self) -> dict[str, Any]:
        is_adapted = self.built and to_numpy(self.deviation).all()
        return super().get_config() | {
            name: to_numpy(getattr(self, name)).tolist() if is_adapted else None
            for name in ("mean", "deviation")
        }

    def compute_output_shape(self, inputs_shape: Any) -> tuple[Any, ...]:
        return *inputs_shape[:-1], self._feature_count(inputs_shape, "inputs")

    def compute_output_spec(self, inputs: Any, invert: bool = False, **_: Any) -> keras.KerasTensor:
        dtype = self._wide_dtype if invert else self.compute_dtype
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), dtype)

    def adapt(self, data: Any) -> None:
        """Measures each feature's mean and deviation in float64, in place of the earlier ones.

        Args:
            data: An array or nested list of (samples, ..., features), or batches of that shape
                from a list, generator or dataset. Of a dataset's `(x, y)` only `x` is read.
        """
        checks = Checks(self._owner)
        moments = RunningMoments()
        features = None
        for array in _feature_batches(data, checks):
            before, features = features, self._feature_count(array.shape, "data")
            if before not in (None, features):
                raise checks.error(f"the batches have {before} features, and then {features}.")
            if array.size:
                moments.add(self._with_logarithms(array.reshape(-1, features), checks))
        if moments.count == 0:
            raise checks.error("adapt got no samples. A generator can be read only once.")
        mean, deviation = moments.mean_and_deviation()
        limits = np.finfo(self._wide_dtype)
        if not (np.abs([mean, deviation]) <= limits.max).all():
            raise checks.error(
                f"a feature's mean or deviation is too large for {self._wide_dtype}. Rescale it."
            )
        if not self.built:
            self.build((None, features))
        self.mean.assign(mean)
        self.deviation.assign(np.where(deviation < limits.tiny, 1.0, deviation))

    def inverse(self, outputs: Any) -> Tensor:
        """Returns the inputs that give `outputs`, in float32 or wider.

        Args:
            outputs: `(batch, ..., features)`. It may be a symbolic tensor.
        """
        if not isinstance(outputs, keras.KerasTensor) and not ops.is_tensor(outputs):
            outputs = to_tensor(outputs, "outputs", Checks(self._owner), self._wide_dtype)
        return self(outputs, invert=True)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        invert: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        x = cast(to_tensor(inputs, "inputs", checks), self._wide_dtype)
        features = self._feature_count(x.shape, "inputs")
        is_logged = constant(tuple(self._is_logged(features)), x, "bool")
        real = None if mask is None else ops.expand_dims(cast(mask, "bool"), -1)
        x = keep(x, real)
        mean, deviation = map(ops.convert_to_tensor, (self.mean, self.deviation))
        checks.require(ops.bounds(deviation).low > 0, _NOT_ADAPTED)
        if checks.enabled and not invert:
            # NaN and positive infinity pass, as they do through any layer.
            low = ops.bounds(keep(x, is_logged & (x < 0))).low
            checks.require(low > -1, f"inputs holds {{}}, {_NO_LOGARITHM}", low)
        x = checks.enforce(x)
        # Without `keep`, the branch that is not taken could still make the gradient NaN.
        if invert:
            x = x * deviation + mean
            x = ops.where(is_logged, _expm1(keep(x, is_logged)), x)
            return self._checked(keep(x, real), checks, training)
        x = (ops.where(is_logged, ops.log1p(keep(x, is_logged)), x) - mean) / deviation
        return self._checked(cast(keep(x, real), self.compute_dtype), checks, training)

    def _feature_count(self, shape: Any, role: str) -> int:
        shape = tuple(shape)
        if len(shape) < 2 or not (features := fixed_size(shape[-1])):
            raise ValueError(
                f"{self._owner}: {role} must be (samples, ..., features) with a known number of "
                f"features; got {shape}. Pass one sample as x[None], one feature as x[:, None]."
            )
        if self.built and features != self.mean.shape[0]:
            raise ValueError(
                f"{self._owner}: {role} has shape {shape}, but the layer was built for "
                f"{self.mean.shape[0]} features on the last axis. Other features need a new layer."
            )
        return features

    def _is_logged(self, features: int) -> list[bool]:
        if self.log_features is None:
            return [True] * features
        indices = parsers.as_tuple(self.log_features)
        for index in indices:
            if not -features <= index < features:
                raise ValueError(
                    f"{self._owner}: log_features holds {index}, but the {features} features have "
                    f"indices 0..{features - 1}. Features lie along the last axis."
                )
        return [index in indices or index - features in indices for index in range(features)]

    def _with_logarithms(self, rows: NDArray[np.float64], checks: Checks) -> NDArray[np.float64]:
        is_logged = np.array(self._is_logged(rows.shape[1]))
        for feature, (low, high) in enumerate(zip(rows.min(0), rows.max(0), strict=True)):
            if not np.isfinite([low, high]).all():
                raise checks.error(
                    f"feature {feature} of data holds NaN or infinity. Drop or mend those samples."
                )
            if is_logged[feature] and low <= -1:
                raise checks.error(f"feature {feature} of data holds {low:.7g}, {_NO_LOGARITHM}")
        return np.log1p(rows, out=rows.copy(), where=is_logged)


def _expm1(x: Tensor) -> Tensor:
    """ONNX lacks this function. Unlike `exp(x) - 1`, the product keeps its digits near 0."""
    return ops.tanh(x / 2) * (ops.exp(x) + 1)


def _feature_batches(data: Any, checks: Checks) -> Iterator[NDArray[np.float64]]:
    if isinstance(data, tuple) and is_record(data, _LEAST_RANK):
        raise checks.error("adapt got a tuple, which may be (x, y). Pass x, or a list of batches.")
    if is_endless(data):
        raise checks.error("adapt cannot read an endless PyDataset. Pass some of its batches.")
    for batch in batches_in(data, _LEAST_RANK):
        features = batch[0] if is_record(batch, _LEAST_RANK) else batch
        if isinstance(features, backend.ragged_types):
            dense, present = map(to_numpy, ops.padded(features))
            features = dense[present.any(-1) if present.ndim == dense.ndim else present]
        yield np.asarray(read_array(features, "data, or each batch of it,", checks), np.float64)
