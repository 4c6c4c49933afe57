"""Confusion: the counts of right and wrong decisions, with the argmax or threshold inside."""

from kerasx.kernels.confusion import reference
from kerasx.kernels.confusion.contract import CountRequest
from kerasx.kernels.dispatch import Kernel

confusion = Kernel(reference.run, "triton_counts", "torch_ids", "jax_buckets", "indexed")

__all__ = ["CountRequest", "confusion"]
