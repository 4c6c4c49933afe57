"""The base of metrics that score each signal, image or volume, and report the mean."""

import math
from typing import Any, ClassVar

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.images.pixel_ranges import RangeOptions, check_truth_in_range, to_8_bits
from kerasx.inputs.pixels import Images


def with_image_weights(
    scores: Tensor, counted: Tensor | None, weights: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns the scores and each image's weight, which is 0 if none of it counted."""
    return scores, keep(ops.ones_like(scores) if weights is None else weights, counted)


class ImageMetric(RangeOptions, Metric):
    """The weighted mean of a score per image. A subclass is one formula."""

    quantize: bool = option(
        False,
        doc="First clip both images to the range and round them to 8 bits, as saving them would.",
        parser=parsers.flag,
    )

    _result_doc: ClassVar[str] = """
    Returns:
        The mean over the images, as a scalar tensor. The function gives `(batch,)` instead.
    """

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        return self._quantized(super()._read(y_true, y_pred, sample_weight, checks), checks)

    def _quantized(self, images: Images, checks: Checks) -> Images:
        if not self.quantize:
            return images
        check_truth_in_range(images, self._range, "quantize", checks)
        return to_8_bits(images, self._range)

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        """Each image's score, and whether any of it counted: None if that is so for all."""
        raise NotImplementedError

    def _score_images(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor]:
        """Each image's score and weight."""
        images = self._read(y_true, y_pred, sample_weight, checks)
        return with_image_weights(*self._formula(images), images.sample_weights)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        scores, weights = self._score_images(y_true, y_pred, sample_weight, checks)
        return {"scores": ops.sum(keep(scores, weights > 0) * weights), "weight": ops.sum(weights)}

    def score(self, totals: Statistics) -> Tensor:
        return ratio(totals["scores"], totals["weight"])

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        with Checks(self._owner, self.check_values) as checks:
            scores, weights = self._score_images(y_true, y_pred, sample_weight, checks)
            result = ops.where(weights > 0, scores, math.nan)
        return checks.mark(result)
