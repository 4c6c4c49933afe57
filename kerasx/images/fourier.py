"""A loss between the spectra of two images."""

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import magnitude, mean_per_sample, power
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import dtype_of
from kerasx.images.image_loss import ImageLoss, weighted_pair
from kerasx.inputs.pixels import Images


def spectrum(x: Tensor) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of the orthonormal transform along every spatial axis."""
    parts = x, ops.zeros_like(x)
    for axis in range(1, len(x.shape) - 1):
        scale = ops.rsqrt(ops.cast(ops.shape(x)[axis], dtype_of(x)))
        real, imaginary = ops.fft(tuple(ops.swapaxes(part, axis, -1) for part in parts))
        parts = ops.swapaxes(real, axis, -1) * scale, ops.swapaxes(imaginary, axis, -1) * scale
    return parts


def _modulus(real: Tensor, imaginary: Tensor) -> Tensor:
    return power(real * real + imaginary * imaginary, 0.5)


@register
class FourierLoss(ImageLoss):
    """The mean absolute difference between the orthonormal Fourier transforms of two images.

    Each channel is transformed alone, along all spatial axes. Weights per position multiply both
    images first.

    Examples:
        >>> round(float(kerasx.fourier_loss(np.zeros((1, 2, 2, 1)), np.ones((1, 2, 2, 1)))), 4)
        0.5

    References:
        Cho et al., "Rethinking coarse-to-fine approach in single image deblurring", 2021.
    """

    kind: str = option(
        "complex",
        doc='`"complex"` takes the modulus of the difference. `"parts"` takes the mean of the real '
        'and the imaginary difference, and `"amplitude"` compares the moduli, which ignores '
        "shifts.",
        parser=parsers.one_of("complex", "parts", "amplitude"),
    )

    @property
    def _takes_only_errors(self) -> bool:  # type: ignore[override]
        return self.kind != "amplitude"

    def _formula(self, images: Images) -> Tensor:
        truth, prediction = weighted_pair(images)
        if truth.shape[0] == 0:  # a replica's empty batch, which torch's transform refuses
            return mean_per_sample(prediction)
        if self.kind == "amplitude":
            return mean_per_sample(
                magnitude(_modulus(*spectrum(truth)) - _modulus(*spectrum(prediction)))
            )
        real, imaginary = spectrum(truth - prediction)
        if self.kind == "complex":
            return mean_per_sample(_modulus(real, imaginary))
        return mean_per_sample(magnitude(real) + magnitude(imaginary)) / 2


fourier_loss = as_function(FourierLoss)
