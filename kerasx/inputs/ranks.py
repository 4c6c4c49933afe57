"""Whether a class is among a position's highest scores, without a sort."""

from kerasx.backend import Tensor, ops, per_backend
from kerasx.base.tensors import cast, dtype_of


def count_ahead(ids: Tensor, scores: Tensor) -> Tensor:
    """How many scores beat that of each id."""
    own = ops.pick(scores, ids)[..., None]
    is_earlier = ops.arange(scores.shape[-1], dtype=dtype_of(ids)) < ids[..., None]
    return ops.sum(cast((scores > own) | (is_earlier & (scores == own)), "int32"), -1)


@per_backend
def rank_classes(ids: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Whether each id is among the `k` highest scores, and then the two results of `top_class`.

    The scores are (samples, positions, classes). Of equal ones, the first ones win.
    """
    return count_ahead(ids, scores) < k, *ops.top_class(scores)
