"""torch's version of `ranks.rank_classes`. On a CPU, every large temporary tensor costs time."""

import torch

from kerasx.backend import Tensor, backend
from kerasx.backend.torch import CACHED_VALUES
from kerasx.inputs.ranks import count_ahead


def rank_classes(ids: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    is_plain = backend.is_fused() or backend.needs_plain_operations() or not backend.on_cpu(scores)
    count = count_ahead if is_plain else _count_in_blocks
    return count(ids, scores) < k, *backend.top_class(scores)


def _count_in_blocks(ids: Tensor, scores: Tensor) -> Tensor:
    classes = scores.shape[-1]
    places = torch.arange(classes, dtype=scores.dtype, device=scores.device)
    step, ranks = max(CACHED_VALUES // classes, 1), []
    parts = ids.reshape(-1, 1).long().split(step), scores.reshape(-1, classes).split(step)
    for own, rows in zip(*parts, strict=True):
        # Comparisons are slow, so signs stand in. The place decides only where the scores tie.
        order = (rows - rows.gather(1, own)).nan_to_num_().sign_()
        ranks.append(order.add_((own - places).clamp_(0, 1)).clamp_(0, 1).sum(1))
    return torch.cat(ranks).view(ids.shape)
