"""Scaled dot-product attention, which gets its masks as structure and not as a matrix."""

from kerasx.kernels.attention import reference
from kerasx.kernels.attention.contract import Operands
from kerasx.kernels.attention.reference import attend_with_scores
from kerasx.kernels.dispatch import Kernel

attend = Kernel(reference.run, "torch_sdpa", "jax_cudnn", "blocks")

__all__ = ["Operands", "attend", "attend_with_scores"]
