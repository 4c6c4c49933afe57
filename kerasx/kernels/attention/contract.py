"""`attend(operands: Operands) -> Tensor`: the mixed values, and 0 for a query that sees no key.

Shapes are (batch, heads, length, width). Keys and values may have fewer heads than the queries.
In every implementation but the reference, memory is linear in the length, for the gradient too.
"""

from typing import NamedTuple

from kerasx.backend import Tensor

# The bias of a key that may not be seen. Being finite, it leaves no row without a softmax.
HIDDEN = -1e30


class Operands(NamedTuple):
    """All that one call attends with. Masks and biases broadcast against the scores."""

    queries: Tensor  # scaled already
    keys: Tensor
    values: Tensor
    real_keys: Tensor | None = None  # (batch, keys)
    allowed: Tensor | None = None
    bias: Tensor | None = None
    by_offset: Tensor | None = None  # (heads or 1, queries + keys - 1), as `biases.offsets` orders
    seed: Tensor | None = None  # None for no dropout
    dropout: float = 0.0
    causal: bool = False
    start: Tensor | None = None  # the first query's position among the keys; None for 0
    window: int | None = None  # a query sees keys that are less than this far away
    # A query sees the keys of its own segment. They are (batch, queries) and (batch, keys).
    query_segments: Tensor | None = None
    key_segments: Tensor | None = None

    @property
    def is_local(self) -> bool:
        """Whether a query sees only some stretch of the keys."""
        return self.window is not None or self.key_segments is not None

    @property
    def is_structured(self) -> bool:
        """Whether a causal flag and the keys' padding say all that is hidden, with no bias."""
        has_matrix = self.allowed is not None or self.bias is not None
        is_shifted = self.causal and self.start is not None
        return not (has_matrix or is_shifted or self.is_local or self.by_offset is not None)
