"""Losses of single pixels and of neighbouring ones."""

from kerasx.backend import Tensor, ops
from kerasx.base import limits, parsers
from kerasx.base.arithmetic import magnitude, mean_per_sample, power
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import shifted
from kerasx.images.image_loss import ImageLoss
from kerasx.inputs.pixels import Images


def gradient_difference(images: Images, exponent: float) -> Tensor:
    """Each image's loss. A pair of neighbours has the smaller of their weights."""
    total = 0.0
    for axis in range(1, 1 + images.spatial_rank):

        def neighbours(x: Tensor, axis: int = axis) -> tuple[Tensor, Tensor]:
            return shifted(x, axis, 1, 2), shifted(x, axis, 0, 2)

        true, predicted = (
            magnitude(ops.subtract(*neighbours(x))) for x in (images.truth, images.prediction)
        )
        errors = power(magnitude(true - predicted), exponent)
        if images.weights is None:
            # With weights, an axis of one position gives 0 and not NaN.
            weights = None if (errors.shape[axis] or 0) > 0 else ops.ones_like(errors[..., :1])
        else:
            weights = ops.minimum(*neighbours(images.weights))
        total = total + mean_per_sample(errors, weights)
    return total


@register
class CharbonnierLoss(ImageLoss):
    """The mean of `sqrt((y_true - y_pred) ** 2 + epsilon ** 2)`: an absolute error, smooth at 0.

    Examples:
        >>> black = np.zeros((1, 2, 2, 1))
        >>> round(float(kerasx.charbonnier_loss(black, black + 3, epsilon=4)), 4)
        5.0

    References:
        Charbonnier, Blanc-Feraud, Aubert and Barlaud, 1994.
    """

    epsilon: float = option(
        1e-3,
        doc="The size of error below which the loss is nearly quadratic.",
        parser=parsers.up_to(
            limits.LENGTH, parsers.number("a number of at least 1e-18", lambda x: x >= 1e-18)
        ),
    )

    _takes_only_errors = True

    def _formula(self, images: Images) -> Tensor:
        errors = images.truth - images.prediction
        return mean_per_sample(ops.sqrt(errors * errors + self.epsilon**2), images.weights)


@register
class GradientDifferenceLoss(ImageLoss):
    """Penalises blur: `| |true step| - |predicted step| | ** alpha` between neighbouring pixels.

    It is the mean over pairs of neighbours and channels, summed over the spatial axes. With weights
    per pixel, a pair counts with the lesser of its two.

    Examples:
        >>> edge = np.array([[[0, 1], [0, 1]]])
        >>> float(kerasx.gradient_difference_loss(edge, edge / 4, channel_axis=None))
        0.75

    References:
        Mathieu, Couprie and LeCun, "Deep multi-scale video prediction beyond mean square error",
        2016.
    """

    alpha: float = option(
        1.0,
        doc="The exponent of each difference.",
        parser=parsers.up_to(limits.EXPONENT, parsers.positive),
    )

    def _formula(self, images: Images) -> Tensor:
        return gradient_difference(images, self.alpha)


charbonnier_loss = as_function(CharbonnierLoss)
gradient_difference_loss = as_function(GradientDifferenceLoss)
