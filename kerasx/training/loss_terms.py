"""Logs the terms of a sum of losses one by one. Keras collects no metric from a loss itself."""

import functools
from collections import Counter
from typing import Any, ClassVar, Self

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss_sums import WeightedSumLoss, as_loss, serialized_loss, value_of
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, to_tensor
from kerasx.checks import Checks
from kerasx.training.deep_supervision import DeepSupervisionLoss


@register
class MeanLoss(Metric):
    """The mean of a loss over the batches, in which each counts by its size, as in Keras's logs.

    Examples:
        >>> metric = kerasx.MeanLoss("mae")
        >>> metric.name, float(metric(np.array([[1.0], [2.0]]), np.zeros((2, 1))))
        ('mean_loss', 1.5)
    """

    loss: Any = option(doc="Whatever `compile()` takes as a loss.", parser=as_loss, kw_only=False)

    direction = "down"

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: As for `loss`.
        y_pred: Likewise.
        sample_weight: Likewise.
    """

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        value = value_of(self.loss, y_true, y_pred, sample_weight)
        samples = ops.cast(ops.shape(to_tensor(y_pred, "y_pred", checks))[0], self._sum_dtype)
        # Each replica's loss is only its share of the mean.
        mean = cast(ops.stop_gradient(ops.mean(value)), self._sum_dtype) * backend.replica_count
        return {"total": mean * samples, "weight": samples}

    def score(self, totals: Statistics) -> Tensor:
        return totals["total"] / totals["weight"]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": serialized_loss(self.loss)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "loss": keras.saving.deserialize_keras_object(config["loss"])})


mean_loss = as_function(MeanLoss)


def term_metrics(loss: Any) -> list[MeanLoss]:
    """Makes a metric for each term of a sum of losses, to pass to `compile()` beside it.

    Each logs its term's value without the weight, under the term's name.

    Args:
        loss: A sum of losses, or a `DeepSupervisionLoss` around one.

    Returns:
        A list of `MeanLoss` objects. If the data has sample weights, pass it as `weighted_metrics`.

    Examples:
        >>> loss = kerasx.DiceLoss() + 0.5 * kerasx.FocalLoss()
        >>> [metric.name for metric in kerasx.term_metrics(loss)]
        ['dice_loss', 'focal_loss']
    """
    loss = parsers.parse("term_metrics", "loss", loss, as_loss)
    if isinstance(loss, DeepSupervisionLoss):
        axis = {} if loss._channel_axis is None else {"channel_axis": loss._channel_axis}
        shrinking: Any = functools.partial(DeepSupervisionLoss, **axis)  # type: ignore[arg-type]
        return [MeanLoss(shrinking(x.loss), name=x.name) for x in term_metrics(loss.loss)]
    metrics, seen = [], Counter[str]()
    for term in loss.losses if isinstance(loss, WeightedSumLoss) else [loss]:
        suffix = f"_{seen[term.name]}" if seen[term.name] else ""
        metrics.append(MeanLoss(term, name=term.name + suffix))
        seen[term.name] += 1
    return metrics
