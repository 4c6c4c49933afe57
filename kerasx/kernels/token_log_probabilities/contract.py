"""`at_targets(states, vocabulary: Vocabulary, targets) -> Tensor`: each target's log-probability.

`states` is (tokens, width), and `targets` is (tokens,), int32 and in range. Products take their
factors in the dtype of `states`. All sums, and the result, are at least float32. No implementation
but the reference holds all the logits, for the gradient either.
"""

from typing import NamedTuple

from kerasx.backend import Tensor


class Vocabulary(NamedTuple):
    """What turns states into logits."""

    kernel: Tensor  # (words, width), of any float dtype
    bias: Tensor | None = None  # (words,)
    soft_cap: float | None = None  # logits become `soft_cap * tanh(logits / soft_cap)`
