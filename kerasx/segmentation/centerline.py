"""The centerline Dice loss, for thin and branching structures."""

import dataclasses
import functools
import math
from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import flatten_positions
from kerasx.checks import Checks
from kerasx.classwise import scores
from kerasx.classwise.averaging import ClassOptions, mean_over_classes, pool_classes
from kerasx.classwise.class_maps import as_channels, as_probabilities, labelled_channels
from kerasx.classwise.counts import Counts
from kerasx.classwise.loss import average_option, per_sample_option, smooth_option, soft_counts
from kerasx.inputs.batch import Labels
from kerasx.inputs.labels import read_scores
from kerasx.inputs.weights import has_valid_position
from kerasx.kernels.softmax_sums import SumsRequest, softmax_sums


@register
class CenterlineDiceLoss(ClassOptions, Loss):
    """One minus clDice, which rewards keeping vessels, roads and fibres connected.

    clDice is the harmonic mean of two shares: of the predicted skeleton that lies in the true
    mask, and of the true skeleton that lies in the predicted mask. It says little about width, so
    add it to `DiceLoss`.

    Time and memory grow with `iterations`. Ignored positions, and those of weight 0, act like the
    image's border: they erode nothing. `average="micro"` is MONAI's `SoftclDiceLoss`.

    Examples:
        >>> line = np.zeros((1, 3, 4, 1))
        >>> line[:, 1] = 1
        >>> broken = line * [[1], [1], [0], [1]]
        >>> round(float(kerasx.centerline_dice_loss(line, broken, smooth=0)), 4)
        0.1429

    References:
        Shit et al., "clDice: a novel topology-preserving loss function", 2021.
    """

    per_sample: bool = per_sample_option(True)
    average: str = average_option()
    iterations: int = option(
        3,
        doc="How often the masks are eroded. It must reach the largest radius, in pixels.",
        parser=parsers.integer(0, limits.EROSIONS),
    )
    smooth: float = smooth_option(1.0)

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels = read_scores(self, y_true, y_pred, sample_weight, checks)
        if not labels.position_shape:
            raise checks.error(
                "a skeleton needs images or volumes, but y_pred has no position axes. Pass "
                "(batch, height, width, channels), or channel_axis=None if it has no channel axis."
            )
        selection = self._select(labels.classes)
        maps = as_channels(as_probabilities(labels), selection)
        true_skeleton = _skeleton(maps, ops.stop_gradient(maps.truth), self.iterations)
        predicted_skeleton = _skeleton(maps, maps.prediction, self.iterations)
        # Each skeleton is compared with the other side's whole mask.
        of_true = _counts(self._pooled(dataclasses.replace(maps, truth=true_skeleton)))
        of_predicted = _counts(
            self._pooled(dataclasses.replace(maps, prediction=predicted_skeleton))
        )
        if self.average == "micro":
            of_true, of_predicted = (pool_classes(x, selection) for x in (of_true, of_predicted))
        sensitivity = scores.tversky(of_true, 0.0, 1.0, self.smooth)
        precision = scores.tversky(of_predicted, 1.0, 0.0, self.smooth)
        losses = mean_over_classes(
            1 - ratio(2 * precision * sensitivity, precision + sensitivity),
            selection,
            of_true.support if self.average == "weighted" else None,
            labelled_channels(self._pooled(maps)),
        )
        labels = self._pooled(maps)
        return [Term(losses, has_valid_position(labels.valid, losses), labels.sample_weights)]

    def _pooled(self, labels: Labels) -> Labels:
        return labels if self.per_sample else labels.pooled()


def _skeleton(maps: Labels, x: Tensor, iterations: int) -> Tensor:
    inside = None if maps.weights is None else maps.unflatten(maps.weights > 0)
    return flatten_positions(soft_skeleton(maps.unflatten(x), iterations, inside))


def _counts(maps: Labels) -> Counts:
    batch = maps.as_batch()
    return soft_counts(softmax_sums(batch, SumsRequest())[0], batch.positions)


centerline_dice_loss = as_function(CenterlineDiceLoss)


def soft_skeleton(x: Tensor, iterations: int, inside: Tensor | None = None) -> Tensor:
    """What an opening removes from `x` and from each of its first `iterations` erosions.

    Positions where `inside` is false act like the image's border: they neither erode nor dilate.
    """

    def filled(values: Tensor, outside: float) -> Tensor:
        return values if inside is None else ops.where(inside, values, outside)

    skeleton = ops.zeros_like(x)
    for _ in range(iterations + 1):
        eroded = _erode(filled(x, 1.0))
        ridge = ops.relu(x - _dilate(filled(eroded, 0.0)))
        skeleton, x = skeleton + ridge * (1 - skeleton), eroded
    return filled(skeleton, 0.0)


def _highest_of_three(x: Tensor, axis: int) -> Tensor:
    """The maximum of each value and its two neighbours along `axis`.

    XLA would compute shifted slices anew for each use, which multiplies with every erosion. The
    pooling is 2-D for any rank, as TensorFlow's 3-D one gives all near ties the whole gradient.
    """
    shape = tuple(ops.shape(x))
    planes = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 : -1]), shape[-1])
    pooled = ops.max_pool(ops.reshape(x, planes), (3, 1), 1, "same", "channels_last")
    return ops.reshape(pooled, shape)


def _erode(x: Tensor) -> Tensor:
    """The minimum over face neighbours."""
    highest, *others = (_highest_of_three(-x, axis) for axis in range(1, len(x.shape) - 1))
    for other in others:
        # At a tie, each backend's `maximum` shares the gradient in its own way.
        highest = ops.where(other > highest, other, highest)
    return -highest


def _dilate(x: Tensor) -> Tensor:
    """The maximum over a box of side 3."""
    return functools.reduce(_highest_of_three, range(1, len(x.shape) - 1), x)
