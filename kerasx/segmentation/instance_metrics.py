"""Scores of instance segmentation."""

from typing import Any

from kerasx.core import parsers
from kerasx.core.arithmetic import ratio
from kerasx.core.checks import Checks
from kerasx.core.function_forms import as_function
from kerasx.core.matching_metric import MatchingMetric
from kerasx.core.metric import Statistics
from kerasx.core.options import option, register
from kerasx.runtime import Tensor, ops
from kerasx.segmentation.instance_matching import count_objects
from kerasx.segmentation.instance_reader import InstanceOptions, read_instances


class InstanceMetric(InstanceOptions, MatchingMetric):
    """A score of the objects in maps of instance ids."""

    iou_threshold: float = option(
        0.5,
        doc="Objects match, one to one, if their intersection over union is above this.",
        parser=parsers.rate,
        kw_only=False,
    )

    _count_width = 3

    def _count(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        def count(truth: Any, prediction: Any, weights: Any) -> tuple[float, ...]:
            weights = None if weights is None else weights.ravel()
            return count_objects(truth.ravel(), prediction.ravel(), weights, self.iou_threshold)

        instances = read_instances(self, y_true, y_pred, sample_weight, checks)
        return self._count_samples(count, *instances, checks)


@register
class ObjectF1Score(InstanceMetric):
    """`2 TP / (2 TP + FP + FN)` of the objects in maps of instance ids, where 0 is background.

    Examples:
        >>> float(kerasx.object_f1_score([[[1, 1, 0, 2]]], [[[7, 7, 9, 0]]]))
        0.5
    """


@register
class PanopticQuality(InstanceMetric):
    """`sum of the matches' IoU / (TP + FP / 2 + FN / 2)`, in maps of instance ids.

    Id 0 is background. It is the product of segmentation quality, the mean IoU of the matches, and
    recognition quality, which is `ObjectF1Score`.

    Examples:
        >>> scores = kerasx.panoptic_quality([[[1, 1, 1, 1, 2]]], [[[0, 7, 7, 7, 0]]], parts=True)
        >>> [round(float(score), 3) for score in scores]
        [0.5, 0.75, 0.667]

    References:
        Kirillov, He, Girshick, Rother and Dollar, "Panoptic segmentation", 2019.
    """

    parts: bool = option(
        False,
        doc="Also report `<name>_segmentation` and `<name>_recognition`. The result is then a "
        "dict, and the function's a vector of the three.",
        parser=parsers.flag,
    )

    def _formula(self, counts: Tensor) -> Tensor:
        matched, objects, iou = counts[..., 0], counts[..., 1], counts[..., 2]
        quality = ratio(iou, objects, 1.0)
        if not self.parts:
            return quality
        recognition = super()._formula(counts)
        # Without a match, that is 0, or 1 if there was nothing to find.
        return ops.stack([quality, ratio(iou, matched, recognition), recognition], axis=-1)

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        if not self.parts:
            return score
        keys = [f"{self.name}{part}" for part in ("", "_segmentation", "_recognition")]
        return dict(zip(keys, ops.unstack(ops.broadcast_to(score, (3,))), strict=True))


object_f1_score = as_function(ObjectF1Score)
panoptic_quality = as_function(PanopticQuality)
