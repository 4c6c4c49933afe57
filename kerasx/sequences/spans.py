"""Spans of tokens: readers of their logits and their truth, and the search for the best one.

Logits are (batch, length, 2), for the start and the end. A token that is no candidate holds minus
infinity, so that an array from `predict()` needs no mask.
"""

import functools
import math
from typing import Any, NamedTuple

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.base.tensors import both, cast, dtype_of, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.batch import is_labelled
from kerasx.inputs.labels import ignored_ids
from kerasx.inputs.reader import with_same_sizes
from kerasx.inputs.weights import align_weights, checked_weighting
from kerasx.sequences.padding import read_padding

NO_POSITION = -100

answer_length = parsers.integer(1, 2**30)
ignored_positions_option = functools.partial(
    option,
    NO_POSITION,
    doc="One number or several in `y_true` that mark an answer outside the window.",
    parser=ignored_ids,
)


class Answers(NamedTuple):
    positions: Tensor  # (batch, 2) floats, and 0 where they do not count
    labelled: Tensor  # (batch, 2) booleans, false where ignored
    counts: Tensor  # labelled, and of a weight other than 0
    weights: Tensor | None  # (batch,)


def only_at(logits: Tensor, real: Tensor | None) -> Tensor:
    return logits if real is None else ops.where(ops.expand_dims(real, -1), logits, -math.inf)


def read_logits(outputs: Any, role: str, checks: Checks, dtype: str) -> Tensor:
    """A Keras mask, as on the output of a `Dense` layer, rules tokens out too."""
    mask, logits = backend.mask_of(outputs), to_tensor(outputs, role, checks, dtype)
    if not sizes_agree(logits.shape, (None, None, 2)):
        raise checks.error(
            f"{role} has shape {shape_text(logits)}, but must be (batch, length, 2), as a SpanHead "
            "gives. Stack the logits of start and end along a last axis."
        )
    return only_at(cast(logits, dtype), read_padding(mask, f"{role}'s mask", logits, checks))


def read_answers(
    y_true: Any, prediction: Tensor, sample_weight: Any, ignore_class: Any, checks: Checks
) -> Answers:
    """The true spans, in the dtype of `prediction`."""
    dtype = dtype_of(prediction)
    truth = cast(to_tensor(y_true, "y_true", checks, dtype), dtype)
    if not sizes_agree(truth.shape, (prediction.shape[0], 2)):
        raise checks.error(
            f"y_true has shape {shape_text(truth)}, but must be (batch, 2), which is "
            f"{(prediction.shape[0], 2)}: the positions of each answer's first and last token."
        )
    truth = with_same_sizes(checks, truth, prediction, 1, "y_true must have a span per sample.")
    labelled = both(
        ops.ones_like(truth, "bool"), is_labelled(truth, parsers.as_tuple(ignore_class))
    )
    given = align_weights(truth, sample_weight, None, None, checks, dtype)
    weighting = checked_weighting(given, truth, dtype, checks, labelled)
    counts = weighting.active
    truth = keep(truth, counts)
    if checks.enabled:
        _require_none(
            ~((truth >= 0) & (truth < math.inf) & (truth == ops.round(truth))),
            truth,
            "y_true holds {}, which is no position of a token. If it marks an answer outside the "
            "window, pass it as ignore_class.",
            checks,
        )
        _require_none(
            ops.all(counts, axis=1) & (truth[:, 1] < truth[:, 0]),
            truth[:, 0],
            "an answer in y_true ends before its start at {}. Give the positions of its first and "
            "its last token, in this order.",
            checks,
        )
    return Answers(truth, labelled, counts, weighting.by_sample)


def _require_none(is_wrong: Tensor, positions: Tensor, message: str, checks: Checks) -> None:
    low, high = ops.bounds(keep(positions, is_wrong))
    checks.require(~ops.any(is_wrong), message, ops.where(low < 0, low, high))


def _positions(logits: Tensor) -> Tensor:
    return ops.arange(ops.shape(logits)[1], dtype="int32")


def true_tokens(answers: Answers, logits: Tensor, checks: Checks) -> Tensor:
    """Booleans like `logits`, true at the ends that count. These must be candidates."""
    places = cast(_positions(logits), dtype_of(logits))
    is_true = (places[None, :, None] == answers.positions[:, None]) & answers.counts[:, None]
    if checks.enabled:
        _require_none(
            answers.counts & ~ops.any(is_true, axis=1),
            answers.positions,
            "y_true holds the position {}, which is beyond the last token. Count tokens from 0, "
            f"with the end inclusive, and mark an answer outside the window as {NO_POSITION}.",
            checks,
        )
        _require_none(
            ops.any(is_true & (logits == -math.inf), axis=1),
            answers.positions,
            "y_true holds the position {}, where the token is masked. Count positions in the "
            "padded sequence, question included, with the end inclusive, and mark an answer "
            f"outside the window as {NO_POSITION}.",
            checks,
        )
    return is_true


@backend.compiled
def best_spans(logits: Tensor, max_length: int) -> tuple[Tensor, Tensor]:
    """The pairs with the highest sum of logits, and that sum. No table of all pairs is made."""
    if logits.shape[1] == 0:
        logits = ops.pad(logits, [[0, 0], [0, 1], [0, 0]], constant_values=-math.inf)
    starts, ends = logits[:, :, 0], logits[:, :, 1]
    places = _positions(logits)
    # The best end within `reach` tokens of each start. Each round doubles the reach.
    best_ends, reach = ends, 1
    while reach < max_length:
        step = min(reach, max_length - reach)
        ahead = ops.minimum(places + step, ops.amax(places))
        best_ends, reach = ops.maximum(best_ends, ops.take(best_ends, ahead, axis=1)), reach + step
    totals = starts + best_ends
    start = cast(ops.argmax(totals, axis=1), "int32")
    distance = ops.expand_dims(places, 0) - ops.expand_dims(start, 1)
    end = ops.argmax(ops.where((distance >= 0) & (distance < max_length), ends, -math.inf), axis=1)
    scores = ops.highest(totals)
    pairs = ops.stack([start, cast(end, "int32")], axis=1)
    return ops.where(ops.expand_dims(scores, 1) > -math.inf, pairs, NO_POSITION), scores
