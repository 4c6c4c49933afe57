"""Metrics that are a mean of errors over the whole set."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.regression.channels import AVERAGE_DOC, ChannelOptions, Table, TargetOptions, read_table

_register = keras.saving.register_keras_serializable("kerasx")


def _sums(errors: Any, weights: Any) -> dict[str, Any]:
    """Takes two tensors of (rows, channels), of which `weights` may have one column."""
    # Only along the last axis does every backend sum pairwise.
    totals, counts = (ops.sum(ops.transpose(x), -1) for x in (errors * weights, weights))
    return {"errors": totals, "counts": counts + ops.zeros_like(totals), "weight": ops.sum(counts)}


class _ChannelError(ChannelOptions, extend.Metric):
    direction = "down"

    average: str | None = extend.option(
        "macro",
        doc=f'{AVERAGE_DOC} `"micro"` pools the errors of all channels.',
        parser=extend.one_of("macro", "micro", None),
    )

    def _errors(self, table: Table, checks: extend.Checks) -> Any:
        raise NotImplementedError

    def _of_mean(self, mean: Any) -> Any:
        return mean

    def measure(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> dict[str, Any]:
        table = read_table(self, y_true, y_pred, sample_weight, checks)
        return _sums(self._errors(table, checks), table.weights)

    def score(self, totals: dict[str, Any]) -> Any:
        errors, counts = totals["errors"], totals["counts"]
        if self.average == "micro":
            return self._of_mean(ops.sum(errors) / ops.sum(counts))
        return self._averaged(self._of_mean(errors / counts), counts > 0)

    def _as_logged(self, score: Any, totals: dict[str, Any] | None) -> Any:
        if totals is None or self.average:
            return score
        keys = (f"{self.name}_{key}" for key in self._keys(score.shape[0]))
        return dict(zip(keys, ops.scalars(score), strict=True))


@_register
class MeanAbsoluteError(_ChannelError):
    """Each channel's mean of `|y_pred - y_true|` over the known targets.

    Examples:
        >>> float(kerasx.mean_absolute_error([1, 0, 4], [2.0, 9.0, 1.0], ignore_value=0))
        2.0
    """

    def _errors(self, table: Table, checks: extend.Checks) -> Any:
        return abs(table.errors())


@_register
class RootMeanSquaredError(_ChannelError):
    """The root of each channel's mean of `(y_pred - y_true) ** 2`, over the whole set.

    Examples:
        >>> float(kerasx.root_mean_squared_error([0.0, 0.0], [1.0, 7.0]))
        5.0
    """

    def _errors(self, table: Table, checks: extend.Checks) -> Any:
        return table.errors() ** 2

    def _of_mean(self, mean: Any) -> Any:
        return ops.sqrt(mean)


@_register
class AbsoluteRelativeError(_ChannelError):
    """Each channel's mean of `|y_pred - y_true| / |y_true|`: the "AbsRel" of depth estimation.

    Times 100, it is the mean absolute percentage error. A truth of 0 is refused, unless it is
    ignored or has a weight of 0.

    Examples:
        >>> float(kerasx.absolute_relative_error([2, 0, 4], [3.0, 9.0, 4.0], ignore_value=0))
        0.25

    References:
        Eigen, Puhrsch and Fergus, "Depth map prediction from a single image using a multi-scale
        deep network", 2014.
    """

    def _errors(self, table: Table, checks: extend.Checks) -> Any:
        counts = table.weights > 0
        if checks.enabled:
            checks.require(
                ~ops.any(counts & (table.truth == 0)),
                "y_true holds 0, to which no error is relative. If it marks a hole, pass "
                "ignore_value=0. If it is a real target, use MeanAbsoluteError.",
            )
        return abs(table.errors() / ops.where(counts, table.truth, 1.0))


@_register
class EndpointError(TargetOptions, extend.Metric):
    """The mean Euclidean distance between true and predicted vectors, such as optical flow.

    The channels hold a vector, so a position with a hole in any of them is left out. The mean is
    over all positions of the whole set.

    Examples:
        >>> float(kerasx.endpoint_error([[0, 0], [-1, 2]], [[3.0, 4.0]] * 2, ignore_value=-1))
        5.0

    References:
        Baker and others, "A database and evaluation methodology for optical flow", 2011.
    """

    direction = "down"

    _needs_all_channels = True

    def measure(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> dict[str, Any]:
        table = read_table(self, y_true, y_pred, sample_weight, checks)
        distances, weights = ops.sqrt(ops.sum(table.errors() ** 2, -1)), table.weights[:, 0]
        return {"distance": ops.sum(distances * weights), "weight": ops.sum(weights)}

    def score(self, totals: dict[str, Any]) -> Any:
        return totals["distance"] / totals["weight"]


mean_absolute_error = extend.as_function(MeanAbsoluteError)
root_mean_squared_error = extend.as_function(RootMeanSquaredError)
absolute_relative_error = extend.as_function(AbsoluteRelativeError)
endpoint_error = extend.as_function(EndpointError)
