"""A small pooled batch of ids without masks, on torch's CPU, where the number of calls decides."""

import torch

from kerasx.core.labels.batch import Batch
from kerasx.core.labels.extremes import Extremes
from kerasx.core.labels.ids import IdExtremes
from kerasx.kernels.confusion.contract import Request
from kerasx.kernels.confusion.indexed import counts_of_table
from kerasx.runtime import Tensor, execution, ops

# Beyond this many scores, the argmax by tiles in `indexed` saves more than these calls do.
_FEW_SCORES = 1 << 16


def supports(batch: Batch, request: Request) -> bool:
    scores = batch.prediction
    return (
        request.pooled
        and scores.is_cpu  # On a GPU, `bincount` waits for the device.
        and execution.on_cpu(scores)
        and max(batch.classes**2, scores.numel()) <= _FEW_SCORES
        and scores.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and batch.has_ids
        and batch.truth.dtype in (torch.int32, torch.int64)
        and not (batch.predicts_ids or batch.ignored)
        and all(x is None for x in batch.weights)
    )


def run(batch: Batch, request: Request) -> tuple[Tensor, Extremes]:
    scores, classes = ops.stop_gradient(batch.prediction), batch.classes
    ids = IdExtremes(ops.bounds(batch.truth), None) if batch.measure else None
    cells = scores.max(-1, keepdim=True).indices.add_(
        batch.truth.clamp(0, classes - 1), alpha=classes
    )
    table = cells.flatten().bincount(minlength=classes**2).int().view(1, classes, classes)
    counts = table if request.table else counts_of_table(table)
    return counts, Extremes(ops.bounds(scores), true_ids=ids)
