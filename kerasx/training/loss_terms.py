"""Logs the terms of a sum of losses one by one. Keras collects no metric from a loss itself."""

import functools
from collections import Counter
from typing import Any, ClassVar, Self

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.loss_sums import WeightedSumLoss, as_loss, means_of, serialized_loss
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.training.deep_supervision import DeepSupervisionLoss


@register
class MeanLoss(Metric):
    """The mean of a loss over all samples or positions that count, whatever the batches.

    A loss that pools its batch, or has `reduction="sum"`, is averaged over the batches by size.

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

    @property
    def _wrapped_losses(self) -> list[Any]:
        return [self.loss]

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        means = means_of(self.loss, y_true, y_pred, sample_weight)
        values = ops.stack([cast(ops.mean(x.value), self._sum_dtype) for x in means])
        counts = ops.stack([cast(x.count, self._sum_dtype) for x in means])
        # Each replica's loss is only its share of the mean.
        totals = ops.stop_gradient(keep(values, counts != 0) * counts) * backend.replica_count
        return {"totals": totals, "counts": ops.stop_gradient(counts), "weight": ops.sum(counts)}

    def score(self, totals: Statistics) -> Tensor:
        return ops.sum(ratio(totals["totals"], totals["counts"]))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": serialized_loss(self.loss)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(
            {**config, "loss": keras.saving.deserialize_keras_object(config["loss"])}
        )


mean_loss = as_function(MeanLoss)


def term_metrics(loss: Any) -> list[MeanLoss]:
    """Makes a metric for each term of a sum of losses, to pass to `compile()` beside it.

    Each logs its term's value without the weight, under the term's name.

    For a model with several outputs, name the output: `metrics={"full": term_metrics(loss)}`.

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
