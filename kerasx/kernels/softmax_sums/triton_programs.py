"""The Triton programs of the softmax sums: one read forward, and one read and write backward.

The backward pass computes the softmax again. Rows that are wider than a tile cost one more read
forward (`whole_rows`) and, with overlap sums or a focal loss, one more backward (`mean_slopes`).
"""

import dataclasses

import triton
import triton.language as tl

from kerasx.kernels.softmax_sums.contract import LEAST_PROBABILITY
from kerasx.kernels.triton_labels import (
    POSITIONS,
    by_sample,
    class_ids,
    locate,
    no_extremes,
    offsets,
    opened,
    per_entry,
    per_row,
    place,
    read_rows,
    read_tile,
    store_extremes,
    weights_of,
    with_tile,
)
from kerasx.kernels.triton_sizes import revealed_strides

# The five of `_statistics`, and whether the row is valid.
ROW_STATISTICS = tl.constexpr(6)
_LEAST = tl.constexpr(LEAST_PROBABILITY)
_NEGLIGIBLE = tl.constexpr(2.0**-100)


@dataclasses.dataclass(frozen=True)
class Wanted:
    """All that is known of a request when a kernel is compiled for it."""

    overlap: bool
    entropy: bool
    smoothing: float
    is_focal: bool
    gamma: float
    has_class_weights: bool
    by_entry: bool  # single yes/no entries may be void, so each channel has its own valid count
    by_position: bool  # likewise, but a position counts once
    is_wide: bool  # a softmax spans several tiles


@triton.jit
def _statistics(tile, classes, class_weights, FORM: tl.constexpr, WANTED: tl.constexpr):
    """Per row of a tile: the highest logit, the softmax's divisor (or the sum of probabilities),
    the sum of the truth, its class weight and, for smoothing, the classes not ruled out."""
    scores, truth, _, _ = tile
    is_class = classes < FORM.classes
    if FORM.from_logits:
        scores = tl.where(is_class[None, :], scores, -float("inf"))
        # A tile may hold nothing but minus infinity.
        top = tl.maximum(tl.max(scores, 1), -3e38)
        total = tl.sum(tl.exp(scores - top[:, None]), 1)
    else:
        top, total = per_row(0.0, FORM), tl.sum(scores, 1)
    true_total = tl.sum(truth, 1)
    factor = true_total
    if WANTED.has_class_weights:
        factor = tl.sum(
            truth * tl.load(class_weights + classes, mask=is_class, other=0.0)[None, :], 1
        )
    possible = per_row(0.0, FORM)
    if WANTED.smoothing > 0:
        possible = tl.sum(tl.where(is_class[None, :] & (scores != -float("inf")), 1.0, 0.0), 1)
    return top, total, true_total, factor, possible


@triton.jit(do_not_specialize=["tiles"])
def whole_rows(source, class_weights, statistics, tiles, FORM: tl.constexpr, WANTED: tl.constexpr):
    source = opened(source, FORM)
    group, index = place(tiles)
    sample, rows = locate(source, group, index, FORM)
    by_row = read_rows(source, sample, rows, FORM)
    total = per_row(0.0, FORM)
    top, true_total, factor, possible = total - float("inf"), total, total, total
    for start in range(0, FORM.classes, FORM.columns):
        classes = start + tl.arange(0, FORM.columns)
        tile = read_tile(source, sample, rows, classes, by_row, FORM)
        part = _statistics(tile, classes, class_weights, FORM, WANTED)
        # The online softmax: both divisors are rescaled to the highest logit so far.
        new_top = tl.maximum(top, part[0])
        total = total * tl.exp(top - new_top) + part[1] * tl.exp(part[0] - new_top)
        top, true_total, factor = new_top, true_total + part[2], factor + part[3]
        possible += part[4]
    found = top, total, true_total, factor, possible, tl.where(by_row[0], 1.0, 0.0)
    out = statistics + (sample * source[POSITIONS] + rows) * ROW_STATISTICS
    for at in tl.static_range(ROW_STATISTICS):
        tl.store(out + at, found[at], mask=rows < source[POSITIONS])


@triton.jit
def _floored_log(x):
    return tl.log(tl.where(x < _LEAST, _LEAST, x))


@triton.jit
def _term(target, log_probability, WANTED: tl.constexpr):
    """A class's term of the loss, and its pull: minus its derivative by the log-probability."""
    loss, pull = -target * log_probability, target
    if WANTED.gamma > 0:
        x, probability = log_probability, tl.exp(log_probability)
        # 1 - probability, by its series where the difference would lose digits.
        series = -x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
        miss = tl.where(tl.abs(x) < 0.1, series, 1 - probability)
        is_missed = miss > _NEGLIGIBLE
        miss = tl.where(is_missed, miss, 1.0)
        # miss ** (gamma - 1)
        lower = miss if WANTED.gamma == 2 else tl.exp((WANTED.gamma - 1) * tl.log(miss))
        lower = tl.where(is_missed, lower, 0.0)
        loss *= lower * miss
        pull *= lower * (miss - WANTED.gamma * tl.where(probability > 0, probability * x, 0.0))
    return tl.where(target == 0, 0.0, loss), pull


@triton.jit
def _yes_no(tile, classes, class_weights, FORM: tl.constexpr, WANTED: tl.constexpr):
    scores, truth, _, _ = tile
    if FORM.from_logits:
        small = tl.exp(-tl.abs(scores))
        probability = tl.where(scores >= 0, 1.0, small) / (1 + small)
        # log(1 + small), by its series where the sum would round `small` away.
        series = small * (1 - small * (1 / 2 - small / 3))
        softplus = tl.where(small < 0.01, series, tl.log(1 + small))
        log_yes, log_no = tl.minimum(scores, 0.0) - softplus, tl.minimum(-scores, 0.0) - softplus
    else:
        probability, log_yes, log_no = scores, _floored_log(scores), _floored_log(1 - scores)
    factor = per_entry(1.0, FORM) / FORM.classes
    yes = truth * (1 - WANTED.smoothing) + WANTED.smoothing / 2
    no = 1 - yes
    if WANTED.has_class_weights:
        is_class = classes < FORM.classes
        of_yes = tl.load(class_weights + classes, mask=is_class, other=0.0)[None, :]
        of_no = tl.load(class_weights + FORM.classes + classes, mask=is_class, other=0.0)[None, :]
        if WANTED.is_focal:
            yes, no = yes * of_yes, no * of_no
        else:
            factor *= of_no + truth * (of_yes - of_no)
    if_yes, pull = _term(yes, log_yes, WANTED)
    if_no, pull_of_no = _term(no, log_no, WANTED)
    return probability, if_yes + if_no, (pull, pull_of_no), factor


@triton.jit
def _evaluate(
    source,
    class_weights,
    statistics,
    sample,
    rows,
    classes,
    FORM: tl.constexpr,
    WANTED: tl.constexpr,
):
    """Reads a tile. Per entry, it gives the probability, its term of the loss, the pulls of a yes
    and of a no, and a factor on these; per row, the sums of the scores and of the truth."""
    by_row = read_rows(source, sample, rows, FORM)
    tile = read_tile(source, sample, rows, classes, by_row, FORM)
    scores, truth, _, counts = tile
    total = per_row(1.0, FORM)
    true_total = total
    if FORM.yes_no:
        probability, loss, pulls, factor = _yes_no(tile, classes, class_weights, FORM, WANTED)
    else:
        if WANTED.is_wide:
            at, inside = (
                statistics + (sample * source[POSITIONS] + rows) * ROW_STATISTICS,
                rows < source[POSITIONS],
            )
            top, total = (
                tl.load(at, mask=inside, other=0.0),
                tl.load(at + 1, mask=inside, other=1.0),
            )
            true_total = tl.load(at + 2, mask=inside, other=0.0)
            by_class = tl.load(at + 3, mask=inside, other=0.0)
            possible = tl.load(at + 4, mask=inside, other=1.0)
        else:
            top, total, true_total, by_class, possible = _statistics(
                tile, classes, class_weights, FORM, WANTED
            )
        if FORM.has_ids:
            # These need no sum across the row, so the compiler can drop that sum.
            true_total = per_row(1.0, FORM)
            if WANTED.has_class_weights:
                by_class = tl.load(class_weights + class_ids(by_row[2], FORM))
        factor = per_entry(1.0, FORM)
        if WANTED.has_class_weights and not WANTED.is_focal:
            factor *= by_class[:, None]
        if FORM.from_logits:
            shifted = tl.where(
                (classes < FORM.classes)[None, :], scores - top[:, None], -float("inf")
            )
            probability = tl.exp(shifted) * (1 / total)[:, None]
            log_probability = shifted - tl.log(total)[:, None]
        else:
            probability, log_probability = scores, _floored_log(scores)
        target = truth
        if WANTED.smoothing > 0:
            share = true_total * WANTED.smoothing / tl.maximum(possible, 1.0)
            spread = tl.where(scores != -float("inf"), share[:, None], 0.0)
            target = tl.where(counts, truth * (1 - WANTED.smoothing) + spread, 0.0)
        if WANTED.has_class_weights and WANTED.is_focal:
            target *= tl.load(class_weights + classes, mask=classes < FORM.classes, other=0.0)[
                None, :
            ]
        loss, pull = _term(target, log_probability, WANTED)
        pulls = pull, per_entry(0.0, FORM)
    return by_row, tile, (probability, loss, pulls, factor), total, true_total


@triton.jit
def _store_by_class(out, values, mask, FORM: tl.constexpr):
    if not FORM.is_short:
        values = tl.sum(values, 0)
    tl.store(out, values, mask=mask)


@triton.jit
def _store_total(out, values, mask, FORM: tl.constexpr):
    if FORM.is_short:
        tl.store(out, tl.sum(values, 1), mask=mask)
    else:
        tl.store(out, tl.sum(values))


@triton.jit(do_not_specialize=["blocks", "steps"])
def forward(
    source,
    class_weights,
    statistics,
    by_class,
    totals,
    partial_extremes,
    blocks,
    steps,
    FORM: tl.constexpr,
    WANTED: tl.constexpr,
):
    source = opened(source, FORM)
    group, block = place(blocks)
    classes = tl.program_id(1) * FORM.columns + tl.arange(0, FORM.columns)
    zero, no_rows = (
        per_entry(0.0, FORM),
        per_row(0.0, FORM),
    )
    overlap, predicted, support, entropy = zero, zero, zero, zero
    entropy_weight, weight, valid = zero, zero, zero
    extremes, true_row, predicted_row = no_extremes(FORM), no_rows, no_rows
    for step in range(steps):
        sample, rows = locate(source, group, block * steps + step, FORM)
        by_row, tile, terms, total, true_total = _evaluate(
            source, class_weights, statistics, sample, rows, classes, FORM, WANTED
        )
        probability, loss, _, factor = terms
        truth, weights = tile[1], weights_of(tile[3], by_row, FORM)
        if WANTED.overlap:
            if FORM.has_ids:
                overlap += weights * truth * probability
            else:
                overlap += weights * tl.minimum(truth, probability)
            predicted += weights * probability
            support += weights * truth
        if WANTED.entropy:
            entropy += weights * factor * loss
            if WANTED.has_class_weights and not WANTED.is_focal:
                entropy_weight += weights * factor
        if WANTED.by_position:
            weight += tl.max(weights, 1)[:, None]
            valid += tl.max(tl.where(tile[2], 1.0, 0.0), 1)[:, None]
        elif FORM.has_mask or (FORM.weighs_sums or len(FORM.ignored) > 0):
            weight += weights
            valid += tl.where(tile[2], 1.0, 0.0)
        extremes = with_tile(extremes, tile, by_row, FORM)
        if FORM.measure and not FORM.has_ids:
            true_row = tl.maximum(true_row, true_total)
        if FORM.measure and not FORM.from_logits:
            predicted_row = tl.maximum(predicted_row, total)

    program, is_class = tl.program_id(0).to(tl.int64), classes < FORM.classes
    size: tl.constexpr = (3 * WANTED.overlap + 2 * WANTED.by_entry) * FORM.classes
    if FORM.is_short:
        # There was one step, and each of its rows is stored, since the samples must stay apart.
        slots = program * FORM.rows + tl.arange(0, FORM.rows)
        inside = locate(source, group, block, FORM)[1] < source[POSITIONS]
        out = by_class + slots[:, None] * size + classes[None, :]
        mask, four_totals = inside[:, None] & is_class[None, :], totals + slots * 4
    else:
        out, mask, inside = by_class + program * size + classes, is_class, True
        four_totals = totals + (program * tl.num_programs(1) + tl.program_id(1)) * 4
    if WANTED.overlap:
        _store_by_class(out, overlap, mask, FORM)
        _store_by_class(out + FORM.classes, predicted, mask, FORM)
        _store_by_class(out + 2 * FORM.classes, support, mask, FORM)
        out += 3 * FORM.classes
    if WANTED.by_entry:
        _store_by_class(out, weight, mask, FORM)
        _store_by_class(out + FORM.classes, valid, mask, FORM)
    # What is the same across a row is counted in its first class alone.
    is_first = (classes == 0)[None, :]
    if not FORM.yes_no:
        entropy_weight = tl.where(is_first, entropy_weight, 0.0)
    _store_total(four_totals, entropy, inside, FORM)
    _store_total(four_totals + 1, entropy_weight, inside, FORM)
    _store_total(four_totals + 2, tl.where(is_first, weight, 0.0), inside, FORM)
    _store_total(four_totals + 3, tl.where(is_first, valid, 0.0), inside, FORM)
    store_extremes(partial_extremes, extremes + (true_row, predicted_row, no_rows))


@triton.jit
def _overlap_slopes(slopes, sample, classes, truth, probability, weights, FORM: tl.constexpr):
    """The gradient for the probabilities, through the overlap and the predicted sums."""
    at = by_sample(sample, FORM) * FORM.classes + classes[None, :]
    is_class = (classes < FORM.classes)[None, :]
    of_overlap = tl.load(slopes[0] + at, mask=is_class, other=0.0)
    of_predicted = tl.load(slopes[1] + at, mask=is_class, other=0.0)
    limits = (probability < truth) | (truth == 1)
    if FORM.has_ids:
        limits = truth == 1
    return weights * (of_predicted + tl.where(limits, of_overlap, 0.0))


@triton.jit(do_not_specialize=["tiles"])
def mean_slopes(
    source,
    class_weights,
    statistics,
    slopes,
    means,
    tiles,
    FORM: tl.constexpr,
    WANTED: tl.constexpr,
):
    """Each tile's part of sum(p * g) over a wide row."""
    source = opened(source, FORM)
    group, index = place(tiles)
    sample, rows = locate(source, group, index, FORM)
    classes = tl.program_id(1) * FORM.columns + tl.arange(0, FORM.columns)
    by_row, tile, terms, _, _ = _evaluate(
        source, class_weights, statistics, sample, rows, classes, FORM, WANTED
    )
    weights = weights_of(tile[3], by_row, FORM)
    if WANTED.is_focal:
        parts = -weights * tl.load(slopes[2] + sample) * terms[2][0]
    else:
        parts = terms[0] * _overlap_slopes(
            slopes, sample, classes, tile[1], terms[0], weights, FORM
        )
    at = (sample * source[POSITIONS] + rows) * tl.num_programs(1) + tl.program_id(1)
    tl.store(means + at, tl.sum(parts, 1), mask=rows < source[POSITIONS])


@triton.jit(do_not_specialize=["tiles"])
def backward(
    source,
    class_weights,
    statistics,
    slopes,
    means,
    gradient,
    gradient_strides,
    tiles,
    LAYOUT: tl.constexpr,
    FORM: tl.constexpr,
    WANTED: tl.constexpr,
):
    """With g the gradient for the probabilities p, that for logits is p * (g - sum(p * g))."""
    source = opened(source, FORM)
    group, index = place(tiles)
    sample, rows = locate(source, group, index, FORM)
    classes = tl.program_id(1) * FORM.columns + tl.arange(0, FORM.columns)
    by_row, tile, terms, _total, true_total = _evaluate(
        source, class_weights, statistics, sample, rows, classes, FORM, WANTED
    )
    probability, _loss, pulls, factor = terms
    pull, pull_of_no = pulls
    weights, inside = weights_of(tile[3], by_row, FORM), rows < source[POSITIONS]
    slope = per_entry(0.0, FORM)
    of_loss = slope
    if WANTED.overlap:
        slope = _overlap_slopes(slopes, sample, classes, tile[1], probability, weights, FORM)
    if WANTED.entropy:
        of_loss = weights * factor * tl.load(slopes[2] + by_sample(sample, FORM))

    if not FORM.from_logits:
        result = slope - tl.where(probability < _LEAST, 0.0, of_loss * pull / probability)
        if FORM.yes_no:
            rest = 1 - probability
            result += tl.where(rest < _LEAST, 0.0, of_loss * pull_of_no / rest)
    elif FORM.yes_no:
        rest = 1 - probability
        result = slope * probability * rest + of_loss * (pull_of_no * probability - pull * rest)
    else:
        if WANTED.overlap or WANTED.is_focal:
            if WANTED.is_wide:
                mean = tl.load(means + sample * source[POSITIONS] + rows, mask=inside, other=0.0)
            elif WANTED.is_focal:
                mean = -tl.sum(of_loss * pull, 1)
            else:
                mean = tl.sum(probability * slope, 1)
            slope -= mean[:, None]
        if not WANTED.is_focal:
            # The pulls of plain cross-entropy add up to the truth's sum.
            pull -= probability * true_total[:, None]
        result = probability * slope - of_loss * pull
    tl.store(
        gradient + offsets(revealed_strides(gradient_strides, LAYOUT), sample, rows, classes),
        tl.where(tile[3], result, 0.0).to(gradient.dtype.element_ty),
        mask=inside[:, None] & (classes < FORM.classes)[None, :],
    )
