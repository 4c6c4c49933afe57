"""Scores of instance segmentation."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Statistics
from kerasx.base.options import option, register
from kerasx.checks import Checks
from kerasx.detection.matching_metric import MatchingMetric
from kerasx.segmentation.components import neighbourhood
from kerasx.segmentation.instance_matching import count_objects
from kerasx.segmentation.instance_numbering import numbered_pairs
from kerasx.segmentation.instance_reader import InstanceOptions, read_instances


class InstanceMetric(InstanceOptions, MatchingMetric):
    """A score of the objects in maps of instance ids. A subclass defines `_scores`."""

    iou_threshold: Any = option(
        0.5,
        doc="Objects match, one to one, if their intersection over union is above this. With "
        "several, the result is the mean of their scores.",
        parser=parsers.one_or_several(parsers.rate),
        kw_only=False,
    )

    @property
    def _count_width(self) -> int:
        return 3 * len(parsers.as_tuple(self.iou_threshold))

    def _scores(self, matched: Tensor, objects: Tensor, iou: Tensor) -> list[Tensor]:
        """The result's parts, at each threshold. A match counts twice, as its objects do."""
        return [ratio(matched, objects, 1.0)]

    def _formula(self, counts: Tensor) -> Tensor:
        parts = [ops.mean(x, -1) for x in self._scores(*(counts[..., at::3] for at in range(3)))]
        return parts[0] if len(parts) == 1 else ops.stack(parts, axis=-1)

    def _count(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        instances, has_classes = read_instances(self, y_true, y_pred, sample_weight, checks)
        thresholds, structure = parsers.as_tuple(self.iou_threshold), None
        if self.connectivity is not None:
            structure = neighbourhood(self.connectivity, len(instances.truth.shape) - 2, checks)

        def count(truth: Any, prediction: Any, weights: Any) -> Any:
            pairs: Any = [(truth, prediction)]
            if structure is not None:
                maps = truth[..., 0], prediction[..., 0]
                pairs = numbered_pairs(*maps, weights, structure, by_class=has_classes)
            weights = None if weights is None else weights.ravel()
            return sum(count_objects(a.ravel(), b.ravel(), weights, thresholds) for a, b in pairs)

        return self._count_samples(count, *instances, checks)


@register
class ObjectF1Score(InstanceMetric):
    """`2 TP / (2 TP + FP + FN)` of the objects in maps of instance ids, where 0 is background.

    Examples:
        >>> float(kerasx.object_f1_score([[[1, 1, 0, 2]]], [[[7, 7, 9, 0]]]))
        0.5
    """


@register
class ObjectAveragePrecision(InstanceMetric):
    """`TP / (TP + FP + FN)` of each image's objects, averaged over IoU thresholds and images.

    Cell-segmentation papers call this average precision, though no ranking enters it.

    Examples:
        >>> round(float(kerasx.object_average_precision([[[1, 1, 1]]], [[[0, 7, 7]]])), 4)
        0.4

    References:
        Caicedo et al., "Nucleus segmentation across imaging experiments", 2019.
    """

    iou_threshold: Any = option(tuple(step / 20 for step in range(10, 20)), kw_only=False)
    per_sample: bool = option(True)

    def _scores(self, matched: Tensor, objects: Tensor, iou: Tensor) -> list[Tensor]:
        return [ratio(matched, 2 * objects - matched, 1.0)]


@register
class PanopticQuality(InstanceMetric):
    """`sum of the matches' IoU / (TP + FP / 2 + FN / 2)`, in maps of instance ids.

    Id 0 is background. It is the product of segmentation quality, the mean IoU of the matches, and
    recognition quality, which is `ObjectF1Score`.

    Below an `iou_threshold` of 0.5, an object can have several candidates. The matching then has
    the most pairs, and among those the greatest summed IoU.

    Ignored and masked positions leave both maps. As in Kirillov et al., a predicted object without
    a match is not false if more than half of it lies on ignored ids. Position weights enter the
    areas, and each object counts with the mean weight of its positions. The other metrics of
    instance maps follow the same rules.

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

    def _scores(self, matched: Tensor, objects: Tensor, iou: Tensor) -> list[Tensor]:
        quality = ratio(iou, objects, 1.0)
        if not self.parts:
            return [quality]
        recognition = ratio(matched, objects, 1.0)
        # Without a match, that is 0, or 1 if there was nothing to find.
        return [quality, ratio(iou, matched, recognition), recognition]

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        if not self.parts:
            return score
        keys = [f"{self.name}{part}" for part in ("", "_segmentation", "_recognition")]
        return dict(zip(keys, ops.unstack(ops.broadcast_to(score, (3,))), strict=True))


object_average_precision = as_function(ObjectAveragePrecision)
object_f1_score = as_function(ObjectF1Score)
panoptic_quality = as_function(PanopticQuality)
