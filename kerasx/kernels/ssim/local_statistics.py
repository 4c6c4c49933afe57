"""Two images, made ready for moments over windows."""

from typing import NamedTuple

from kerasx.backend import Tensor, ops
from kerasx.base.arithmetic import ratio
from kerasx.base.tensors import cast, dtype_of
from kerasx.inputs.pixels import Images
from kerasx.kernels.ssim.contract import Window
from kerasx.kernels.ssim.planes import Planes
from kerasx.kernels.ssim.windows import centres, halve


class CentredPair(NamedTuple):
    """Each plane minus its mean, since a variance taken far from 0 is mostly rounding error.

    With weights, a window's moments are over its positions of a weight above 0, and the window
    counts with the weight of its centre.
    """

    planes: Planes
    truth: Tensor
    prediction: Tensor
    true_mean: Tensor
    predicted_mean: Tensor
    inside: Tensor | None  # 1 where the weight is above 0; elsewhere it and the images are 0
    weights: Tensor | None

    @classmethod
    def of(cls, images: Images) -> "CentredPair":
        planes = Planes.for_images(images.prediction)
        pair = [planes.fold(images.truth), planes.fold(images.prediction)]
        inside = weights = None
        if images.weights is None:
            count = planes.count(pair[0])
        else:
            weights = planes.fold(ops.broadcast_to(images.weights, ops.shape(images.prediction)))
            inside = cast(weights > 0, dtype_of(weights))
            count = ops.maximum(planes.sum(inside), 1)
        means = [planes.spread(planes.sum(ops.stop_gradient(x)) / count) for x in pair]
        pair = [
            x - (mean if inside is None else mean * inside)
            for x, mean in zip(pair, means, strict=True)
        ]
        return cls(planes, pair[0], pair[1], means[0], means[1], inside, weights)

    def halved(self, window: Window) -> "CentredPair":
        truth, prediction = (
            halve(x, self.planes.axes, window) for x in (self.truth, self.prediction)
        )
        if self.inside is None:
            return self._replace(truth=truth, prediction=prediction)
        share, weights = (halve(x, self.planes.axes, window) for x in (self.inside, self.weights))
        return self._replace(
            truth=ratio(truth, share),
            prediction=ratio(prediction, share),
            inside=cast(share > 0, dtype_of(share)),
            weights=weights,
        )

    def renormalization(self, window: Window) -> Tensor | None:
        """The factor that turns a window's weighted sum into a mean over its positions inside."""
        if self.inside is None:
            return None
        centre_inside = centres(self.inside, self.planes.axes, window)
        return ratio(centre_inside, centre_inside * self.planes.filter(self.inside, window))

    def mean_over_windows(self, values: Tensor, window: Window) -> tuple[Tensor, Tensor | None]:
        """The means as (samples, channels), and whether any window of a sample counted, or None."""
        if self.weights is None:
            return self.planes.sum(values) / self.planes.count(values), None
        weights = centres(self.weights, self.planes.axes, window)
        total = self.planes.sum(weights)
        return ratio(self.planes.sum(values * weights), total), total[:, 0] > 0
