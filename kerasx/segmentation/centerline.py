"""The centerline Dice loss, for thin and branching structures."""

import dataclasses
from typing import Any

from kerasx.classification import scores
from kerasx.classification.class_maps import as_channels, as_probabilities, labelled_channels
from kerasx.classification.counts import Counts, soft_counts
from kerasx.classification.overlap_losses import ClasswiseLoss
from kerasx.core import parsers
from kerasx.core.arithmetic import ratio
from kerasx.core.checks import Checks
from kerasx.core.convert import flatten_positions
from kerasx.core.labels.cleaning import Labels, read_scores
from kerasx.core.loss import LossFunction, Term
from kerasx.core.options import option, register
from kerasx.core.weights import has_valid_position
from kerasx.kernels.softmax_sums import Request, softmax_sums
from kerasx.runtime import Tensor, ops
from kerasx.segmentation.skeleton import soft_skeleton


@register
class CenterlineDiceLoss(ClasswiseLoss):
    """One minus clDice, which rewards keeping vessels, roads and fibres connected.

    clDice is the harmonic mean of two shares: of the predicted skeleton that lies in the true
    mask, and of the true skeleton that lies in the predicted mask. It says little about width, so
    add it to `DiceLoss`.

    Args:
        iterations: How often the masks are eroded. It must reach the largest radius, in pixels.
        smooth: Added above and below in both shares.

    >>> line = np.zeros((1, 3, 4, 1))
    >>> line[:, 1] = 1
    >>> broken = line * [[1], [1], [0], [1]]
    >>> round(float(kerasx.centerline_dice_loss(line, broken, smooth=0)), 4)
    0.1429

    Shit et al., "clDice: a novel topology-preserving loss function", 2021.
    """

    iterations: int = option(3, parser=parsers.integer(0))
    smooth: float = option(1.0, parser=parsers.non_negative)

    def _terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks)
        if not labels.position_shape:
            raise checks.error(
                "a skeleton needs images or volumes, but y_pred has no position axes. Pass "
                "(batch, height, width, channels), or channel_axis=None if it has no channel axis."
            )
        selection = self._select(labels.classes)
        maps = as_channels(as_probabilities(labels), selection)
        true_line = self._count(maps, truth=self._skeleton(maps, ops.stop_gradient(maps.truth)))
        predicted_line = self._count(maps, prediction=self._skeleton(maps, maps.prediction))
        # True negatives have no part in clDice, so their place holds the second kind of hit.
        counts = true_line._replace(fp=predicted_line.fp, tn=predicted_line.tp)
        labelled = labelled_channels(self._pool(maps))
        losses = scores.average_classes(self._formula, counts, selection, self.average, labelled)
        labels = self._pool(labels)
        return [Term(losses, has_valid_position(labels.valid, losses), labels.sample_weights)]

    def _skeleton(self, maps: Labels, x: Tensor) -> Tensor:
        inside = None if maps.weights is None else maps.unflatten(maps.weights > 0)
        return flatten_positions(soft_skeleton(maps.unflatten(x), self.iterations, inside))

    def _count(self, maps: Labels, **skeleton: Any) -> Counts:
        batch = self._pool(dataclasses.replace(maps, **skeleton)).as_batch()
        return soft_counts(softmax_sums(batch, Request())[0], batch.positions)

    def _formula(self, counts: Counts) -> Tensor:
        sensitivity = scores.tversky(counts, 0.0, 1.0, self.smooth)
        precision = scores.tversky(counts._replace(tp=counts.tn), 1.0, 0.0, self.smooth)
        return 1 - ratio(2 * precision * sensitivity, precision + sensitivity)


centerline_dice_loss = LossFunction(CenterlineDiceLoss, "centerline_dice_loss")
