"""How Triton kernels read a `Batch`: what `clean_batch` does, a tile at a time.

A program takes `steps` tiles of one sample, each of `rows` positions by `columns` classes. It
stores partial sums, which torch adds up: atomics would give another rounding on every run.
Samples that are short beside a tile are laid end to end, and so share their programs.
"""

import dataclasses
from typing import Any

import torch
import triton
import triton.language as tl

from kerasx.backend import Bounds, Tensor
from kerasx.base.arithmetic import constant
from kerasx.inputs.batch import ID_ROUNDING, Batch, Extremes, IdExtremes
from kerasx.inputs.weights import GivenWeights
from kerasx.kernels.triton_guard import is_readable, trial_values
from kerasx.kernels.triton_sizes import (
    Layout,
    hidden,
    layout_of,
    revealed,
    revealed_strides,
)

# Values in a tile.
TILE = 1024
# For programs with many running sums: a thread then keeps only four registers for each.
SUMMING_WARPS = 8
_SCORE_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_TRUTH_DTYPES = (
    *_SCORE_DTYPES,
    torch.float64,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
)
# Ids are compared as float32, which holds halves up to here.
_MOST_CLASSES = 1 << 22
_ROUNDING = tl.constexpr(ID_ROUNDING)
# Places in the tuple from `source_of`. Each tensor is followed by its strides.
_SCORES, _TRUTH, POSITIONS = tl.constexpr(0), tl.constexpr(2), tl.constexpr(8)
_SAMPLES = tl.constexpr(9)
# A program stores the highest of each of these. "low" ones are negated first.
_EXTREMES = (
    *("low_score", "high_score", "low_truth", "high_truth", "low_weight", "high_weight"),
    *("fraction", "true_row", "predicted_row", "empty_row"),
)
_SIGNS = tuple(-1.0 if name.startswith("low") else 1.0 for name in _EXTREMES)
_EXTREME_COUNT = tl.constexpr(len(_EXTREMES))


@dataclasses.dataclass(frozen=True)
class Form:
    """All that is known of a batch when a kernel is compiled for it."""

    classes: int
    rows: int
    columns: int
    has_ids: bool
    yes_no: bool
    from_logits: bool
    ignored: tuple[float, ...]
    finds_void_rows: bool  # a one-hot row is void if only ignored classes, or none, are set
    has_mask: bool
    has_weights: bool  # by position or by sample; either way, a weight of 0 hides what lies there
    weighs_sums: bool
    measure: bool
    is_short: bool  # whether a tile spans several samples
    scores: Layout
    truth: Layout
    mask: Layout
    weights: Layout


def takes(batch: Batch) -> bool:
    mask, by_position, _ = batch.weights
    return (
        is_readable(batch.truth, batch.prediction, *batch.weights)
        and batch.dtype == "float32"
        and batch.prediction.dtype in _SCORE_DTYPES
        and batch.truth.dtype in _TRUTH_DTYPES
        and batch.classes <= _MOST_CLASSES
        and not batch.predicts_ids
        and all(x is None or x.shape[-1] == 1 for x in (mask, by_position))
    )


def _flat(x: Tensor) -> Tensor:
    """(samples, positions, channels). It is a view for either channel order."""
    x = x.view(torch.uint8) if x.dtype == torch.bool else x
    return x.reshape(x.shape[0], -1, x.shape[-1])


def source_of(
    batch: Batch, *, weighs_samples: bool = False, joins_samples: bool = True
) -> tuple[tuple[Any, ...], Form]:
    """The argument for `opened`: each tensor with its strides, then positions and samples."""
    scores, truth = _flat(batch.prediction), _flat(batch.truth)
    samples, positions, classes = scores.shape
    columns = min(1 << (classes - 1).bit_length(), TILE)
    rows = TILE // columns
    is_short = joins_samples and rows > 1 and positions <= max(rows // 4, 1)
    if is_short:
        scores, truth = (x if x.stride(2) == 1 else x.contiguous() for x in (scores, truth))
    mask, by_position, by_sample = batch.weights
    weights = None if by_position is None else _flat(by_position)
    if by_sample is not None:
        # Two positions, so that `layout_of` sees their stride of 0.
        weights = by_sample.as_strided((samples, 2, 1), (by_sample.stride(0), 0, 0))
    layout = layout_of(scores, (2,) if is_short else (1, 2))
    source, layouts = [scores, hidden(*scores.stride())], [layout]
    for x in truth, None if mask is None else _flat(mask), weights:
        # Triton wants a pointer even where the kernel reads none.
        source += source[:2] if x is None else (x, hidden(*x.stride()))
        layouts.append(Layout() if x is None else layout_of(x, layout.aligned_axes))
    form = Form(
        classes,
        rows,
        columns,
        batch.has_ids,
        batch.yes_no,
        batch.from_logits,
        tuple(map(float, batch.ignored)),
        bool(batch.ignored) and not (batch.has_ids or batch.yes_no),
        mask is not None,
        weights is not None,
        by_position is not None or (weighs_samples and by_sample is not None),
        batch.measure,
        is_short,
        *layouts,
    )
    return (*source, *hidden(positions, samples)), form


def tiling(scores: Tensor, form: Form) -> tuple[int, int]:
    """How many samples there are, if short ones count as one, and how many tiles each has."""
    samples, positions, _ = scores.shape
    if form.is_short:
        samples, positions = 1, samples * positions
    return samples, -(-positions // form.rows)


def split(tiles: int, form: Form) -> tuple[int, int]:
    """How many programs a sample gets, and how many tiles each of them takes."""
    # Enough that a program's partial sums are small beside what it reads.
    steps = min(tiles, max(16, 64 // form.rows))
    return -(-tiles // steps), steps


def empty_extremes(programs: int, like: Tensor) -> Tensor:
    return like.new_empty((programs, len(_EXTREMES)), dtype=torch.float32)


def extremes_of(partial: Tensor, batch: Batch, *, decides: bool) -> Extremes:
    """Combines the programs' extremes. A caller that `decides` by argmax takes any scores."""
    found = (partial.amax(0) * constant(_SIGNS, partial)).unbind()
    scores, truth, weights = (Bounds(*found[at : at + 2]) for at in (0, 2, 4))
    fraction, true_row, predicted_row, empty_row = found[6:]
    finite = Bounds(scores.high, scores.high)
    if not batch.measure:
        return Extremes(finite)
    has_rows = not (batch.has_ids or batch.yes_no)
    is_argmax = decides and not batch.yes_no
    return Extremes(
        finite,
        weights=None if all(x is None for x in batch.weights[1:]) else weights,
        true_ids=IdExtremes(truth, Bounds(fraction, fraction)) if batch.has_ids else None,
        memberships=None if batch.has_ids else truth,
        true_rows=Bounds(true_row, true_row) if has_rows else None,
        rows_name_a_class=empty_row == 0 if has_rows and decides else None,
        probabilities=None if batch.from_logits or is_argmax else scores,
        predicted_rows=Bounds(predicted_row, predicted_row) if batch.rows_sum_to_one else None,
    )


def trial_batch(device: torch.device) -> Batch:
    """A small batch with void labels and weights, for the first use of a kernel."""
    ids = (6 * trial_values((2, 75, 1), device, 0)).int()
    logits = (4 * trial_values((2, 75, 5), device, 1)).requires_grad_()
    weights = GivenWeights(by_position=trial_values((2, 75, 1), device, 2))
    return Batch(ids, logits, 5, False, True, weights, "float32", ignored=(5,), measure=True)


@triton.jit
def per_row(value, FORM: tl.constexpr):
    # Triton 3.7 and earlier take only a named constant in a shape.
    rows: tl.constexpr = FORM.rows
    return tl.full((rows,), value, tl.float32)


@triton.jit
def per_entry(value, FORM: tl.constexpr):
    rows: tl.constexpr = FORM.rows
    columns: tl.constexpr = FORM.columns
    return tl.full((rows, columns), value, tl.float32)


@triton.jit
def place(blocks):
    """This program's sample, and its block of that sample's positions. Offsets are 64-bit."""
    program = tl.program_id(0).to(tl.int64)
    return program // blocks, program % blocks


@triton.jit
def opened(source, FORM: tl.constexpr):
    """`source` with its true strides and sizes. Every program starts with this."""
    # Triton 3.6 passes only a named constant to a function, unless it is a number.
    scores: tl.constexpr = FORM.scores
    truth: tl.constexpr = FORM.truth
    mask: tl.constexpr = FORM.mask
    weights: tl.constexpr = FORM.weights
    multiple: tl.constexpr = scores.multiple if scores.dense_axis == 1 else 1
    return (
        source[0],
        revealed_strides(source[1], scores),
        source[2],
        revealed_strides(source[3], truth),
        source[4],
        revealed_strides(source[5], mask),
        source[6],
        revealed_strides(source[7], weights),
        revealed(source[POSITIONS], multiple),
        revealed(source[_SAMPLES]),
    )


@triton.jit
def locate(source, group, index, FORM: tl.constexpr):
    """The sample and the positions of a tile. If samples are short, each row has its own."""
    rows = index * FORM.rows + tl.arange(0, FORM.rows)
    if FORM.is_short:
        # Rows after the last sample become positions beyond its end.
        sample = tl.minimum(rows // source[POSITIONS], source[_SAMPLES] - 1)
        rows -= sample * source[POSITIONS]
    else:
        sample = group
    return sample, rows


@triton.jit
def by_sample(sample, FORM: tl.constexpr):
    """`sample`, to be broadcast against a tile."""
    if FORM.is_short:
        sample = sample[:, None]
    return sample


@triton.jit
def offsets(strides, sample, rows, classes):
    starts = sample * strides[0] + rows * strides[1]
    return starts[:, None] + classes.to(tl.int64)[None, :] * strides[2]


@triton.jit
def _drop_ignored(holds, values, FORM: tl.constexpr):
    for at in tl.static_range(len(FORM.ignored)):
        holds = holds & ~(tl.abs(values - FORM.ignored[at]) <= _ROUNDING)
    return holds


@triton.jit
def _load_truth(source, sample, rows, classes, FORM: tl.constexpr):
    """A tile of truth that has a channel per class, without the ignored ones of one-hot rows."""
    inside = (rows < source[POSITIONS])[:, None] & (classes < FORM.classes)[None, :]
    if not FORM.yes_no:
        inside = _drop_ignored(inside, classes.to(tl.float32)[None, :], FORM)
    truth = tl.load(
        source[_TRUTH] + offsets(source[_TRUTH + 1], sample, rows, classes), mask=inside, other=0
    )
    return truth.to(tl.float32)


@triton.jit
def read_rows(source, sample, rows, FORM: tl.constexpr):
    """Per position: whether it is valid, its weight, and its class id as it came."""
    _, _, truth, truth_strides, mask, mask_strides, weights, weight_strides, positions, _ = source
    inside = rows < positions
    valid, weight = inside, per_row(1.0, FORM)
    given = per_row(0.0, FORM)
    if FORM.has_mask:
        at = sample * mask_strides[0] + rows * mask_strides[1]
        valid = valid & (tl.load(mask + at, mask=inside, other=0) != 0)
    if FORM.has_weights:
        at = sample * weight_strides[0] + rows * weight_strides[1]
        weight = tl.load(weights + at, mask=inside, other=0.0)
    if FORM.has_ids:
        at = sample * truth_strides[0] + rows * truth_strides[1]
        given = tl.load(truth + at, mask=inside, other=0).to(tl.float32)
        valid = _drop_ignored(valid, given, FORM)
    if FORM.finds_void_rows:
        entries = per_row(0.0, FORM).to(tl.int32)
        for start in range(0, FORM.classes, FORM.columns):
            tile = _load_truth(source, sample, rows, start + tl.arange(0, FORM.columns), FORM)
            entries += tl.sum(tl.where(tile == 0, 0, 1), 1)
        valid = valid & (entries > 0)
    return valid, weight, given


@triton.jit
def class_ids(given, FORM: tl.constexpr):
    """Clips ids into range, NaN included."""
    return tl.where(given > 0, tl.minimum(given + 0.5, FORM.classes - 0.5), 0.0).to(tl.int32)


@triton.jit
def read_tile(source, sample, rows, classes, by_row, FORM: tl.constexpr):
    """Scores and truth, both 0 where they do not count; which entries are valid; which count."""
    valid, weight, given = by_row
    is_class = (classes < FORM.classes)[None, :]
    inside = (rows < source[POSITIONS])[:, None] & is_class
    scores = tl.load(
        source[_SCORES] + offsets(source[_SCORES + 1], sample, rows, classes),
        mask=inside,
        other=0.0,
    )
    valid_entries = valid[:, None] & is_class
    if FORM.has_ids:
        truth = tl.where(class_ids(given, FORM)[:, None] == classes[None, :], 1.0, 0.0)
    else:
        truth = _load_truth(source, sample, rows, classes, FORM)
        if FORM.yes_no:
            valid_entries = _drop_ignored(valid_entries, truth, FORM)
    counts = valid_entries & ~(weight == 0)[:, None]
    scores = tl.where(counts, scores.to(tl.float32), 0.0)
    return scores, tl.where(counts, truth, 0.0), valid_entries, counts


@triton.jit
def weights_of(counts, by_row, FORM: tl.constexpr):
    """The weight with which each entry of a tile enters the sums."""
    if FORM.weighs_sums:
        weights = tl.where(counts, by_row[1][:, None], 0.0)
    else:
        weights = tl.where(counts, 1.0, 0.0)
    return weights


@triton.jit
def widen(low, high, x):
    """Running bounds, with `low` negated. Whatever is not finite counts as infinitely high."""
    x = tl.where(tl.abs(x) < float("inf"), x, float("inf"))
    return tl.maximum(low, -x), tl.maximum(high, x)


@triton.jit
def without_ruled_out(scores):
    """For the extremes, in which a logit of minus infinity is no fault."""
    return tl.where(scores == -float("inf"), 0.0, scores)


@triton.jit
def no_extremes(FORM: tl.constexpr):
    zero = per_entry(0.0, FORM)
    return zero, zero, zero, zero, zero, zero, zero


@triton.jit
def with_tile(extremes, tile, by_row, FORM: tl.constexpr):
    """The running extremes after one more tile."""
    low_score, high_score, low_truth, high_truth, low_weight, high_weight, fraction = extremes
    scores, truth, valid, counts = tile
    if FORM.from_logits:
        scores = without_ruled_out(scores)
    if FORM.measure and not FORM.from_logits:
        low_score, high_score = widen(low_score, high_score, scores)
    else:
        _, high_score = widen(low_score, high_score, scores)
    if FORM.measure:
        if FORM.has_ids:
            given = tl.where(counts, by_row[2][:, None], 0.0)
            truth = tl.floor(given + 0.5)
            if_fractional = tl.where(tl.abs(given - truth) > _ROUNDING, tl.abs(given), 0.0)
            fraction = tl.maximum(fraction, if_fractional)
        low_truth, high_truth = widen(low_truth, high_truth, truth)
        if FORM.has_weights:
            weights = tl.where(valid, by_row[1][:, None], 0.0)
            low_weight, high_weight = widen(low_weight, high_weight, weights)
    return low_score, high_score, low_truth, high_truth, low_weight, high_weight, fraction


@triton.jit
def store_extremes(partial, extremes):
    """Stores the tiles' extremes, and then the rows', in the order of `_EXTREMES`."""
    program = tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    for at in tl.static_range(_EXTREME_COUNT):
        tl.store(partial + program * _EXTREME_COUNT + at, tl.max(extremes[at]))
