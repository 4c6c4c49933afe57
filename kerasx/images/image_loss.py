"""The base of losses between two signals, images or volumes."""

from typing import Any

from kerasx.backend import Tensor
from kerasx.base.loss import Loss, Term
from kerasx.checks import Checks
from kerasx.inputs.images import ImageOptions
from kerasx.inputs.pixels import Images
from kerasx.inputs.weights import has_valid_position


def weighted_pair(images: Images) -> tuple[Tensor, Tensor]:
    """Both images times the weights, for a loss in which every result mixes many positions."""
    if images.weights is None:
        return images.truth, images.prediction
    return images.truth * images.weights, images.prediction * images.weights


class ImageLoss(ImageOptions, Loss):
    """A loss per image. A subclass is one formula."""

    def _formula(self, images: Images) -> Tensor:
        """(samples,), and 0 for an image of which nothing counts."""
        raise NotImplementedError

    def _scored_positions(self, images: Images) -> Tensor | None:
        """Where the formula gives a value. An image with no such position is left out."""
        return images.valid

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        images = self._read(y_true, y_pred, sample_weight, checks)
        losses = self._formula(images)
        shares = has_valid_position(self._scored_positions(images), losses)
        return [Term(losses, shares, images.sample_weights)]
