"""Token log-probabilities: a projection to the vocabulary and its softmax, read at the targets."""

from kerasx.kernels.dispatch import Kernel
from kerasx.kernels.token_log_probabilities import reference
from kerasx.kernels.token_log_probabilities.contract import Vocabulary
from kerasx.kernels.token_log_probabilities.reference import logits_of

at_targets = Kernel(reference.run, "blocks")

__all__ = ["Vocabulary", "at_targets", "logits_of"]
