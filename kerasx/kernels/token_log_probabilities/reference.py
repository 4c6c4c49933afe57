"""The log-probabilities by their formula, with all the logits."""

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import cast, dtype_of
from kerasx.kernels.token_log_probabilities.contract import Vocabulary
from kerasx.kernels.token_log_probabilities.products import product


def run(states: Tensor, vocabulary: Vocabulary, targets: Tensor) -> Tensor:
    logs = ops.log_softmax(logits_of(states, vocabulary))
    return ops.squeeze(ops.pick(logs, ops.expand_dims(targets, 1)), 1)


def logits_of(states: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(tokens, words), in at least float32."""
    kernel, bias, cap = vocabulary
    logits = product(states, ops.transpose(cast(kernel, dtype_of(states))))
    if bias is not None:
        logits = logits + cast(bias, dtype_of(logits))
    return logits if cap is None else cap * ops.tanh(logits / cap)
