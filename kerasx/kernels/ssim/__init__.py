"""Structural similarity on one scale or several, with the layout and the centring inside."""

from kerasx.kernels.dispatch import Kernel
from kerasx.kernels.ssim import reference
from kerasx.kernels.ssim.contract import Similarity, Window, WindowRequest

similarity = Kernel(reference.run, "triton_windows", "fused", "separable")

__all__ = ["Similarity", "Window", "WindowRequest", "similarity"]
