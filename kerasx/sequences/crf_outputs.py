"""The output of `CRFHead`: one tensor that holds all that its loss and metrics need.

It is (batch, length + tags + 2, tags + 1). The first rows hold the emissions, and in the last
column 1 at real tokens. Then come the transitions, the start scores and the end scores, in every
sample, so that the output can be cut and joined along the batch like any other. Their last
column holds -1, by which they are recognised.
"""

import math
from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.backend.masks import attach_mask
from kerasx.base.tensors import cast, dtype_of, fixed_size, keep, shape_text, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.batch import is_class
from kerasx.inputs.weights import align_weights, join_weights
from kerasx.sequences.crf import Scores


def packed(emissions: Tensor, real: Tensor, table: Tensor) -> Tensor:
    """`table` is the transitions, with the start and the end scores as two more rows."""
    tokens = ops.concatenate([emissions, ops.expand_dims(cast(real, dtype_of(emissions)), -1)], -1)
    table = ops.concatenate([table, -ops.ones_like(table[:, :1])], -1)
    tables = ops.broadcast_to(table, (ops.shape(emissions)[0], *table.shape))
    return ops.concatenate([tokens, tables], 1)


def unpacked(
    outputs: Any, role: str, checks: Checks, dtype: str = "float32", sample_weight: Any = None
) -> Scores:
    x = to_tensor(outputs, role, checks)
    width = fixed_size(x.shape[-1]) if len(x.shape) == 3 else None
    if width is None or width < 2 or (isinstance(x.shape[1], int) and x.shape[1] < width + 1):
        raise checks.error(
            f"{role} has shape {shape_text(x)}, but must be the output of a CRFHead, which is "
            "(batch, length + tags + 2, tags + 1)."
        )
    x, rows = cast(x, dtype), width + 1
    if checks.enabled:
        is_foreign = ops.any(x[:, -rows:, -1] > -0.5, axis=1)
        if sample_weight is not None:
            given = align_weights(x[:, :-rows], sample_weight, None, -1, checks, dtype)
            active = join_weights(given, None, x, dtype, measure=False)[0].active
            is_foreign &= ops.any(active, axis=(1, 2))
        checks.require(
            ~ops.any(is_foreign),
            f"{role} is not the output of a CRFHead, or has been padded or cut along its second "
            "axis. Use each batch's output as it is.",
        )
    tokens, table = x[:, :-rows], x[:, -rows:, :-1]
    # A NaN from a failed head must count, and not look like padding.
    real = ~(tokens[..., -1] < 0.5)
    return Scores(tokens[..., :-1], table[:, :-2], table[:, -2], table[:, -1], real)


def best_path_rows(scores: Scores) -> Tensor:
    """The best paths as one-hot rows with a Keras mask, as any metric takes them."""
    is_tag = is_class(scores.best_paths(), scores.emissions.shape[-1])
    are_numbers = ops.all(keep(scores.emissions, scores.real[..., None]) < math.inf, axis=-1)
    are_numbers = are_numbers & ops.all(scores.transitions < math.inf, axis=(1, 2))[:, None]
    rows = ops.where(are_numbers[..., None], cast(is_tag, "float32"), math.nan)
    return attach_mask(rows, scores.real)
