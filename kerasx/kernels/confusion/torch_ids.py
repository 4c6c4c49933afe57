"""A small pooled batch of ids without masks, on torch's CPU, where the number of calls decides."""

import numpy as np
import torch

from kerasx.backend import Tensor, backend, ops
from kerasx.inputs.batch import Batch, Extremes, IdExtremes
from kerasx.kernels.confusion.contract import CountRequest

# Beyond this many scores, the argmax by tiles in `indexed` saves more than these calls do.
_FEW_SCORES = 1 << 16


def supports(batch: Batch, request: CountRequest) -> bool:
    scores = batch.prediction
    return (
        request.pooled
        and scores.is_cpu  # On a GPU, `bincount` waits for the device.
        and backend.on_cpu(scores)
        and max(batch.classes**2, scores.numel()) <= _FEW_SCORES
        and scores.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and batch.has_ids
        and batch.truth.dtype in (torch.int32, torch.int64)
        and not (batch.predicts_ids or batch.ignored)
        and all(x is None for x in batch.weights)
    )


def run(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    scores, classes = ops.stop_gradient(batch.prediction), batch.classes
    ids = IdExtremes(ops.bounds(batch.truth), None) if batch.measure else None
    top, cells = scores.max(-1, keepdim=True)
    cells.add_(batch.truth.clamp(0, classes - 1), alpha=classes)
    # On so few numbers, NumPy starts an operation in a fifth of torch's time.
    table = np.bincount(cells.numpy().ravel(), minlength=classes**2).reshape(1, classes, classes)
    if not request.table:
        tp, predicted, support = table.diagonal(0, 1, 2), table.sum(1), table.sum(2)
        fp = predicted - tp
        table = np.array([tp, fp, support - tp, cells.numel() - support - fp])
    counts = torch.from_numpy(table.astype("int32"))
    return counts, Extremes(ops.bounds(top), true_ids=ids)
