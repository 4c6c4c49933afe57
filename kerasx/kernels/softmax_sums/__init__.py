"""Softmax sums: all that overlap losses and cross-entropy need, from one pass over the scores."""

from kerasx.kernels.dispatch import Kernel
from kerasx.kernels.softmax_sums import reference
from kerasx.kernels.softmax_sums.contract import Entropy, Sums, SumsRequest
from kerasx.kernels.softmax_sums.indexed import true_log_probability

softmax_sums = Kernel(reference.run, "triton_sums", "torch_ids", "fused", "indexed")

__all__ = ["Entropy", "Sums", "SumsRequest", "softmax_sums", "true_log_probability"]
