"""The base of losses between two signals, images or volumes."""

from typing import Any

from kerasx.core.checks import Checks
from kerasx.core.loss import Loss, Term
from kerasx.core.pixels import Images
from kerasx.core.weights import has_valid_position
from kerasx.images.reader import ImageOptions
from kerasx.runtime import Tensor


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

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        images = self._read(y_true, y_pred, sample_weight, checks)
        losses = self._formula(images)
        return [Term(losses, has_valid_position(images.valid, losses), images.sample_weights)]
