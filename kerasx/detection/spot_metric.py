"""The F1 score of detected spots."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.channel_axes import FIRST
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, to_tensor
from kerasx.checks import Checks, nan_unless_finite, require_finite
from kerasx.detection.matching_metric import MatchingMetric
from kerasx.detection.point_matching import count_spots, require_point_list, require_same_dimension
from kerasx.detection.spot_encoding import is_present, locate, probabilities
from kerasx.detection.spot_reader import SpotGridOptions, cell_sizes, per_axis, read_spot_grids
from kerasx.inputs.weights import align_weights, checked_weighting


@register
class SpotF1Score(SpotGridOptions, MatchingMetric):
    """`2 TP / (2 TP + FP + FN)` of spots that are matched as by `match_points`.

    With weights per cell, a spot counts with its cell's weight.

    Examples:
        >>> float(kerasx.spot_f1_score([(0, 0), (2, 0)], [(0, 0), (0, 2)], cutoff=2.5))
        1.0
    """

    cutoff: float = option(
        3.0,
        doc="The greatest distance within a match, inclusive: in pixels, or in the unit of "
        "`spacing`.",
        parser=parsers.non_negative,
        kw_only=False,
    )
    cell_size: Any = option(
        None,
        doc="The grids' cell size, as given to `encode_spots`. Without it, each update takes the "
        "true and the predicted points of one image, as `(count, dimensions)`.",
        parser=parsers.optional(cell_sizes),
    )
    integral: bool = option(
        False,
        doc="Take the mean F1 over cutoffs from 0 to `cutoff`, which also rewards exact positions.",
        parser=parsers.flag,
    )
    num_cutoffs: int = option(
        50,
        doc="The number of evenly spaced cutoffs in that mean, which uses the trapezoid rule.",
        parser=parsers.integer(2, limits.CUTOFFS),
    )
    threshold: float = option(
        0.5,
        doc="A cell holds a spot if its predicted presence is above this.",
        parser=parsers.fraction,
    )
    spacing: Any = option(
        None,
        doc="A pixel's physical size: one number, or one per axis.",
        parser=parsers.optional(cell_sizes),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for_grids = (
            self.from_logits or self.threshold != 0.5 or self.channel_axis not in (-1, FIRST)
        )
        if for_grids and self.cell_size is None:
            raise ValueError(
                f"{self._owner}: from_logits, threshold and channel_axis describe grids, which "
                "need cell_size too."
            )

    def _count(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        count = self._count_lists if self.cell_size is None else self._count_grids
        return count(y_true, y_pred, sample_weight, checks)

    def _cutoffs(self, magnitude: float) -> NDArray[np.float64]:
        """The cutoffs, plus the rounding error of coordinates of this `magnitude`."""
        steps = np.linspace(0, 1, self.num_cutoffs) if self.integral else np.ones(1)
        return self.cutoff * steps + float(np.finfo(self._sum_dtype).eps) * magnitude

    def _pixel(self, axes: int, checks: Checks) -> NDArray[np.float64]:
        return per_axis(self.spacing or 1, "spacing", axes, checks)

    def _count_grids(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        grids = read_spot_grids(self, y_true, y_pred, sample_weight, checks)
        axes = grids.prediction.shape[-1] - 1
        cell = per_axis(self.cell_size, "cell_size", axes, checks) * self._pixel(axes, checks)
        cutoffs = self._cutoffs(float(np.linalg.norm(cell)))

        def count(truth: Any, prediction: Any, weights: Any) -> tuple[float, ...]:
            weights = np.ones(truth.shape[:-1]) if weights is None else weights
            prediction = probabilities(prediction) if self.from_logits else prediction
            # After a failed check that could not raise, these may hold anything.
            if truth.shape != prediction.shape or not all(
                np.isfinite(x).all() for x in (truth, prediction, weights)
            ):
                return 0, 0, 0
            true = is_present(truth, 0.5) & (weights > 0)
            predicted = is_present(prediction, self.threshold) & (weights > 0)
            points = locate(truth, true, cell), locate(prediction, predicted, cell)
            return count_spots(points, (weights[true], weights[predicted]), cutoffs)

        return self._count_samples(count, *grids, checks)

    def _count_lists(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        def read(points: Any, role: str) -> Tensor:
            points = cast(to_tensor(points, role, checks, self._sum_dtype), self._sum_dtype)
            require_point_list(points, role, checks, "For grids of spots, pass cell_size.")
            return points

        true, predicted = read(y_true, "y_true"), read(y_pred, "y_pred")
        require_same_dimension(true, predicted, checks)
        axes = true.shape[-1] or predicted.shape[-1]
        pixel = self._pixel(axes, checks) if axes else 1.0
        image = ops.zeros((1, 1), self._sum_dtype)
        given = align_weights(image, sample_weight, None, -1, checks, self._sum_dtype)
        weighting = checked_weighting(given, image, self._sum_dtype, checks)
        if weighting.active is not None:
            true, predicted = (keep(x, weighting.active[0]) for x in (true, predicted))
        nan_unless_finite(checks, ops.bounds(predicted))
        if checks.enabled:
            require_finite(checks, ops.bounds(true), "y_true")

        def count(true: Any, predicted: Any, _: Any) -> tuple[float, ...]:
            points = tuple(x * pixel if len(x) else x for x in (true, predicted))
            if not all(np.isfinite(x).all() for x in points):
                return 0, 0, 0
            # Only a predicted point near a true one can match, so the true ones set the scale.
            magnitude = float(abs(points[0]).max(initial=0)) + self.cutoff
            weights = tuple(np.ones(len(x)) for x in points)
            return count_spots(points, weights, self._cutoffs(magnitude))

        predicted = checks.enforce(predicted)
        return self._count_samples(count, true[None], predicted[None], weighting, checks)


spot_f1_score = as_function(SpotF1Score)
