"""Scores in which each lesion counts alike, whatever its size, as in the BraTS 2023 challenge."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.checks import Checks, compiled
from kerasx.checks.call import tally
from kerasx.checks.passes import Pass, PassCheck
from kerasx.inputs.batch import FAINT_TRUTH
from kerasx.segmentation.case_metric import CaseMetric, ClassScores
from kerasx.segmentation.host_masks import Masks, RegionMaps, table_on_host
from kerasx.segmentation.lesion_distances import LesionDistances
from kerasx.segmentation.lesions import Lesion, Lesions
from kerasx.segmentation.surface_search import bounding_box
from kerasx.segmentation.surface_summary import percentile_parser, require_surface, surface_option
from kerasx.segmentation.surface_void import THIN

# A spacing is rounded to float32, which must not lift a volume above an equal `min_volume`.
_SLACK = 1 + 1e-6
_SMALL_LESIONS = PassCheck(
    "every true lesion was at most min_volume, so none was scored. Lower min_volume, which is in "
    "the units of spacing, or give such samples an empty_score."
)


class LesionMetric(CaseMetric):
    """The mean of a score over the true lesions and the false components."""

    dilation: int = option(
        3,
        doc="True components that touch after this many steps of dilation are one lesion. Every "
        "predicted component that meets its dilated form belongs to it.",
        parser=parsers.integer(0, limits.EROSIONS),
    )
    min_volume: float = option(
        50.0,
        doc="A lesion of at most this volume, in the units of `spacing`, is not scored, and what "
        "is predicted for it is not false.",
        parser=parsers.non_negative,
    )

    _pass_checks = (FAINT_TRUTH, _SMALL_LESIONS)

    @property
    def _worst(self) -> float:
        """The score of a missed lesion, and of a false component."""
        return 0.0

    def _scorer(self, lesions: Lesions, maps: RegionMaps) -> Callable[[Lesion], float]:
        raise NotImplementedError

    def _rows(self, maps: RegionMaps) -> Iterator[tuple[float, int, int, int]]:
        """Per class: the sum of the scores, scored lesions, false components and all lesions."""
        least_pixels = self.min_volume * _SLACK / np.prod(maps.spacing)
        for region in maps.ids:
            true, predicted = maps.truth == region, maps.prediction == region
            box = bounding_box(true, predicted, margin=max(self.dilation, THIN) + 1)
            if not true[box].size:
                yield 0.0, 0, 0, 0
                continue
            lesions = Lesions(true[box], predicted[box], self.dilation)
            cropped = maps._replace(void=None if maps.void is None else maps.void[box])
            score = self._scorer(lesions, cropped)
            scores = [
                score(x) if len(x.partners) else self._worst
                for x in lesions.true
                if x.size > least_pixels
            ]
            false = lesions.false_count
            yield sum(scores) + false * self._worst, len(scores), false, len(lesions.true)

    def _class_scores(self, masks: Masks, checks: Checks) -> ClassScores:
        total, scored, false, true = table_on_host(self._rows, 4, masks, checks)
        if self.empty_score is None:
            tally(checks, _SMALL_LESIONS, lambda: (ops.any(true > scored), ops.any(scored > 0)))
        return ClassScores(ratio(total, scored + false), scored > 0, false > 0)

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if not self.average or backend.is_tracing() or compiled.running_pass()[0] is not None:
            return super()._score_batch(y_true, y_pred, sample_weight)
        # The call is a pass of its own: with nothing to score, a missed lesion would look perfect.
        with (call := Pass()).running():
            score = super()._score_batch(y_true, y_pred, sample_weight)
        call.judge()
        return score


@register
class LesionWiseDice(LesionMetric):
    """The mean Dice score of the true lesions, in which each false component counts as a 0.

    The defaults are those of BraTS 2023 for gliomas. Class 0 is left out as in `HausdorffDistance`.

    Pixels form a component if they touch by faces, edges or corners, and a dilation grows it by
    faces and edges. A sample without a lesion above `min_volume` counts as empty.

    Examples:
        >>> truth, prediction = np.zeros((2, 1, 20, 20, 1))
        >>> truth[0, :8, :8] = prediction[0, :8, :8] = prediction[0, 19, 19] = 1
        >>> float(kerasx.lesion_wise_dice(truth, prediction))
        0.5

    References:
        Moawad et al., "The brain tumor segmentation (BraTS-METS) challenge 2023", 2023.
    """

    direction = "up"
    _score_if_all_empty = 1.0

    def _scorer(self, lesions: Lesions, maps: RegionMaps) -> Callable[[Lesion], float]:
        return lesions.dice


@register
class LesionWiseHausdorffDistance(LesionMetric):
    """The mean HD95 of the true lesions, in which each false component counts as a missed one.

    The defaults are those of BraTS 2023 for gliomas. Class 0 is left out as in `HausdorffDistance`.

    Examples:
        >>> truth, prediction = np.zeros((2, 1, 20, 20, 1))
        >>> truth[0, :8, :8] = prediction[0, :8, :8] = prediction[0, 19, 19] = 1
        >>> float(kerasx.lesion_wise_hausdorff_distance(truth, prediction))
        187.0

    References:
        Moawad et al., "The brain tumor segmentation (BraTS-METS) challenge 2023", 2023.
    """

    percentile: float | None = option(
        95.0,
        doc="The larger of the two directions' percentiles is taken. None takes the maximum.",
        parser=percentile_parser,
    )
    missing_distance: float = option(
        374.0,
        doc="The score of a missed lesion or a false component. The default is the diagonal of a "
        "BraTS scan, in mm.",
        parser=parsers.factor,
    )
    surface: str = surface_option("area")

    direction = "down"

    @property
    def _worst(self) -> float:
        return self.missing_distance

    def _class_scores(self, masks: Masks, checks: Checks) -> ClassScores:
        require_surface(self.surface, masks, checks)
        return super()._class_scores(masks, checks)

    def _scorer(self, lesions: Lesions, maps: RegionMaps) -> Callable[[Lesion], float]:
        distances = LesionDistances(lesions, maps.spacing, maps.void, self.surface)
        return lambda lesion: distances.percentile(lesion, self.percentile or 100.0)


lesion_wise_dice = as_function(LesionWiseDice)
lesion_wise_hausdorff_distance = as_function(LesionWiseHausdorffDistance)
