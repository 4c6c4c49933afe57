"""The counts in Triton, from one read of the scores.

Yes/no channels, and classes that fit a tile, are counted in the same pass. For a table or more
classes, the program stores each position's two ids, and `indexed` counts those.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from kerasx.backend import Tensor
from kerasx.inputs.batch import Batch, Extremes, Labels
from kerasx.kernels import triton_labels
from kerasx.kernels.confusion import indexed
from kerasx.kernels.confusion.contract import CountRequest
from kerasx.kernels.triton_guard import launch
from kerasx.kernels.triton_labels import (
    POSITIONS,
    class_ids,
    locate,
    no_extremes,
    opened,
    per_entry,
    per_row,
    place,
    read_rows,
    read_tile,
    store_extremes,
    weights_of,
    widen,
    with_tile,
    without_ruled_out,
)


def supports(batch: Batch, request: CountRequest) -> bool:
    return triton_labels.takes(batch) and not isinstance(request.cutoff, tuple)


@torch.no_grad()
def run(batch: Batch, request: CountRequest) -> tuple[Tensor, Extremes]:
    weighted = request.is_weighted(batch)
    if request.pooled and batch.prediction.ndim == 2:
        batch = batch.as_one_sample()
    stores_ids = not batch.yes_no and (request.table or batch.classes > triton_labels.TILE)
    source, form = triton_labels.source_of(
        batch, weighs_samples=request.pooled, joins_samples=request.pooled or stores_ids
    )
    scores = source[0]
    samples, positions, classes = scores.shape
    groups, tiles = triton_labels.tiling(scores, form)
    blocks, steps = triton_labels.split(tiles, form)
    chunks = triton.cdiv(classes, form.columns)
    dtype = torch.float32 if weighted else torch.int32
    if stores_ids:
        # Each position's weight, or whether it counts, goes beside its two ids.
        ids = tuple(scores.new_empty((samples, positions), dtype=torch.int32) for _ in range(2))
        out = scores.new_empty((samples, positions, 1), dtype=dtype)
    else:
        ids, out = (scores, scores), scores.new_empty((groups, blocks, 4, classes), dtype=dtype)
    grid = groups * blocks, chunks if batch.yes_no else 1
    partial = triton_labels.empty_extremes(grid[0] * grid[1], scores)
    arguments = source, out, ids, partial, request.cutoff, blocks, steps, form, stores_ids
    launch(_count, grid, scores, *arguments, num_warps=triton_labels.SUMMING_WARPS)

    extremes = triton_labels.extremes_of(partial, batch, decides=True)
    if not stores_ids:
        by_program = out.view(1, -1, 4, classes) if request.pooled else out
        return by_program.sum(1, dtype=dtype).transpose(0, 1), extremes
    valid, weights = (None, out) if weighted else (out > 0, None)
    labels = Labels(ids[0], ids[1], classes, False, False, valid, weights, None, (positions,))
    labels = labels.pooled() if request.pooled else labels
    return indexed.count(labels, table=request.table, weighted=weighted), extremes


def trial(run: Any, device: torch.device) -> list[Tensor]:
    counts, extremes = run(triton_labels.trial_batch(device), CountRequest(0.0))
    return [counts, extremes.prediction.finite, extremes.true_ids.rounded.high.float()]


@triton.jit
def _best_so_far(best, ids, values, start, classes, FORM: tl.constexpr):
    """The highest value of each row after one more tile, and its first class."""
    values = tl.where((classes < FORM.classes)[None, :], values, -float("inf"))
    top, at = tl.max(values, 1, return_indices=True, return_indices_tie_break_left=True)
    # With NaN in a row, the index may be that of a padded class.
    at = tl.minimum(start + at, FORM.classes - 1)
    return tl.maximum(best, top), tl.where(top > best, at, ids)


@triton.jit
def _decide(source, sample, rows, by_row, extremes, FORM: tl.constexpr):
    """Each row's true and predicted class, its highest and summed truth, and the new extremes."""
    best_score = per_row(-float("inf"), FORM)
    best_truth, true_total = best_score, per_row(0.0, FORM)
    predicted, true = per_row(0.0, FORM).to(tl.int32), class_ids(by_row[2], FORM)
    for start in range(0, FORM.classes, FORM.columns):
        classes = start + tl.arange(0, FORM.columns)
        tile = read_tile(source, sample, rows, classes, by_row, FORM)
        allowed = without_ruled_out(tile[0]), tile[1], tile[2], tile[3]
        extremes = with_tile(extremes, allowed, by_row, FORM)
        best_score, predicted = _best_so_far(best_score, predicted, tile[0], start, classes, FORM)
        if not FORM.has_ids:
            best_truth, true = _best_so_far(best_truth, true, tile[1], start, classes, FORM)
            true_total += tl.sum(tile[1], 1)
    low_score, high_score, low_truth, high_truth, low_weight, high_weight, fraction = extremes
    _, high_score = widen(low_score, high_score, best_score[:, None] + per_entry(0.0, FORM))
    extremes = low_score, high_score, low_truth, high_truth, low_weight, high_weight, fraction
    return true, predicted, best_truth, true_total, extremes


@triton.jit(do_not_specialize=["blocks", "steps"])
def _count(
    source,
    out,
    ids,
    partial_extremes,
    cutoff,
    blocks,
    steps,
    FORM: tl.constexpr,
    STORES_IDS: tl.constexpr,
):
    source = opened(source, FORM)
    group, block = place(blocks)
    classes = tl.program_id(1) * FORM.columns + tl.arange(0, FORM.columns)
    # Whole counts stay exact in float32, since a program sees far fewer than 2 ** 24 positions.
    zero, no_rows = (
        per_entry(0.0, FORM),
        per_row(0.0, FORM),
    )
    tp, fp, fn, tn = zero, zero, zero, zero
    extremes, true_row, empty_row = no_extremes(FORM), no_rows, no_rows
    for step in range(steps):
        sample, rows = locate(source, group, block * steps + step, FORM)
        by_row = read_rows(source, sample, rows, FORM)
        if FORM.yes_no:
            tile = read_tile(source, sample, rows, classes, by_row, FORM)
            extremes = with_tile(extremes, tile, by_row, FORM)
            is_true, is_predicted, counts = tile[1] > 0.5, tile[0] > cutoff, tile[3]
        else:
            true, predicted, best_truth, true_total, extremes = _decide(
                source, sample, rows, by_row, extremes, FORM
            )
            row_counts = by_row[0] & ~(by_row[1] == 0)
            if FORM.measure and not FORM.has_ids:
                true_row = tl.maximum(true_row, true_total)
                empty_row = tl.where(row_counts & ~(best_truth > 0), 1.0, empty_row)
            is_true, is_predicted = (
                true[:, None] == classes[None, :],
                predicted[:, None] == classes[None, :],
            )
            counts = row_counts[:, None]
        weights = weights_of(counts, by_row, FORM)
        if STORES_IDS:
            at, inside = sample * source[POSITIONS] + rows, rows < source[POSITIONS]
            tl.store(ids[0] + at, true, mask=inside)
            tl.store(ids[1] + at, predicted, mask=inside)
            tl.store(out + at[:, None], weights.to(out.dtype.element_ty), mask=inside[:, None])
        else:
            tp += tl.where(is_true & is_predicted, weights, 0.0)
            fp += tl.where(~is_true & is_predicted, weights, 0.0)
            fn += tl.where(is_true & ~is_predicted, weights, 0.0)
            tn += tl.where(is_true | is_predicted, 0.0, weights)
    if not STORES_IDS:
        outcomes = tp, fp, fn, tn
        first = out + tl.program_id(0).to(tl.int64) * (4 * FORM.classes) + classes
        for kind in tl.static_range(4):
            total = tl.sum(outcomes[kind], 0).to(out.dtype.element_ty)
            tl.store(first + kind * FORM.classes, total, mask=classes < FORM.classes)
    store_extremes(partial_extremes, extremes + (true_row, no_rows, empty_row))
