"""COCO's greedy matching, for all images, classes, sizes and thresholds at once."""

import itertools
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerasx.detection import box_formats
from kerasx.detection.box_reader import AREA, CLASS, KIND, PREDICTED, SCORE, START, TRUE

Array: TypeAlias = NDArray[Any]
# Of areas in square pixels. Both ends belong to a range, as in pycocotools.
SIZES = {"": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
UNMATCHED, IGNORED, HIT = 0, 1, 2
_PAIRS_AT_ONCE = 2**17


class Boxes(NamedTuple):
    """The true or the predicted boxes of a set."""

    numbers: Array  # (boxes, 4), as they were given
    images: Array
    classes: Array
    values: Array  # the scores, or the crowd flags
    areas: Array  # negative where none was given

    def take(self, chosen: Array) -> "Boxes":
        return Boxes(*(x[chosen] for x in self))


class Matches(NamedTuple):
    """All that the scores need. The predictions are sorted by image, class and falling score."""

    true_images: Array
    true_classes: Array
    true_counts: Array  # (sizes, true boxes): is of that size, and no crowd
    images: Array
    classes: Array
    scores: Array
    ranks: Array  # among those of its image and class
    has_size: Array  # (sizes, predictions)
    outcomes: Array  # (sizes, thresholds, predictions)


def split(rows: Array) -> tuple[Boxes, Boxes]:
    images = np.cumsum(rows[:, KIND] == START) - 1
    boxes = Boxes(rows[:, :4], images, rows[:, CLASS], rows[:, SCORE], rows[:, AREA])
    return boxes.take(rows[:, KIND] == TRUE), boxes.take(rows[:, KIND] == PREDICTED)


def as_xywh(numbers: Array, box_format: str) -> Array:
    """`(4, boxes)`. A box with inverted corners becomes empty."""
    low, sides = (x.T for x in box_formats.corner_and_sides(numbers, box_format))
    step = -1 if box_format.endswith(("yxyx", "yxhw")) else 1
    return np.array([*low[::step], *np.maximum(sides[::step], 0)])


def groups(truth: Boxes, prediction: Boxes) -> tuple[Array, Array]:
    """A number for each image and class, which sorts by both."""
    ids = np.unique(np.concatenate([truth.classes, prediction.classes]))
    true, predicted = (
        x.images * len(ids) + ids.searchsorted(x.classes) for x in (truth, prediction)
    )
    return true, predicted


def overlapping_pairs(
    true: Array, predicted: Array, groups: tuple[Array, Array], is_crowd: Array, least: float
) -> tuple[Array, Array, Array]:
    """The pairs within a group whose IoU is at least `least`: true box, prediction and IoU."""
    order = np.argsort(groups[0], kind="stable")
    first, last = (groups[0][order].searchsorted(groups[1], side) for side in ("left", "right"))
    counts = last - first
    cuts = counts.cumsum().searchsorted(np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    found = []
    for start, stop in itertools.pairwise([0, *cuts, len(counts)]):
        mine = np.repeat(np.arange(start, stop), counts[start:stop])
        theirs = order[first[mine] + ranks_within(mine)]
        a, b = true.take(theirs, 1), predicted.take(mine, 1)
        # These are pycocotools's operations in its order, so that an IoU on a threshold agrees.
        sides = np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])
        shared, area = np.maximum(sides, 0).prod(0), b[2] * b[3]
        union = np.where(is_crowd[theirs], area, area + a[2] * a[3] - shared)
        iou = np.divide(shared, union, np.zeros_like(shared), where=shared > 0)
        found.append([x[iou >= least] for x in (theirs, mine, iou)])
    theirs, mine, iou = map(np.concatenate, zip(*found, strict=True))
    return theirs, mine, iou


def starts_run(*keys: Array) -> Array:
    """Whether an entry differs from the one before it in any of the `keys`."""
    starts = np.ones(len(keys[0]), bool)
    starts[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return starts


def ranks_within(keys: Array) -> Array:
    """Each entry's place in its run of equal `keys`."""
    places = np.arange(len(keys))
    return places - np.maximum.accumulate(places * starts_run(keys))


def match(
    truth: Boxes, prediction: Boxes, box_format: str, thresholds: Array, limit: int, sizes: int
) -> Matches:
    """Matches the best `limit` predictions of each image and class, for the first `sizes`."""
    true_groups, own_groups = groups(truth, prediction)
    order = np.lexsort((-prediction.values, own_groups))
    ranks = ranks_within(own_groups[order])
    order, ranks = order[ranks < limit], ranks[ranks < limit]
    prediction, own_groups = prediction.take(order), own_groups[order]
    true, predicted = (as_xywh(x.numbers, box_format) for x in (truth, prediction))
    is_crowd, thresholds = truth.values != 0, np.minimum(thresholds, 1 - 1e-10)

    def has_size(areas: Array) -> Array:
        return np.array([(areas >= low) & (areas <= high) for low, high in SIZES.values()][:sizes])

    true_counts = has_size(np.where(truth.areas < 0, true[2] * true[3], truth.areas)) & ~is_crowd
    pairs = overlapping_pairs(true, predicted, (true_groups, own_groups), is_crowd, min(thresholds))
    return Matches(
        truth.images,
        truth.classes,
        true_counts,
        prediction.images,
        prediction.classes,
        prediction.values,
        ranks,
        has_size(predicted[2] * predicted[3]),
        _outcomes(pairs, ranks, true_counts, is_crowd, thresholds),
    )


def _outcomes(
    pairs: tuple[Array, ...], ranks: Array, true_counts: Array, is_crowd: Array, thresholds: Array
) -> Array:
    """In each round, the predictions of one rank choose. They never want the same true box."""
    theirs, mine, iou = pairs
    order = np.lexsort((theirs, iou, mine, ranks[mine]))
    theirs, mine, iou = theirs[order], mine[order], iou[order]
    outcomes = np.zeros((len(true_counts), len(thresholds), len(ranks)), "int8")
    is_free = np.ones((len(is_crowd), *outcomes.shape[:2]), bool)
    for start, stop in itertools.pairwise([*np.flatnonzero(starts_run(ranks[mine])), len(mine)]):
        true, own, count = theirs[start:stop], mine[start:stop], stop - start
        is_open = is_free[true] & (iou[start:stop, None, None] >= thresholds)
        # A box that counts goes first, then the higher IoU, then the later box.
        merit = np.arange(1, count + 1)[:, None] + count * true_counts[:, true].T
        merit = merit.astype("int32")[..., None] * is_open
        is_first = starts_run(own)
        best = np.maximum.reduceat(merit, np.flatnonzero(is_first))
        is_taken = is_open & (merit == best[is_first.cumsum() - 1])
        is_free[true] &= ~is_taken | is_crowd[true, None, None]
        chosen = np.where(best > count, HIT, np.where(best > 0, IGNORED, UNMATCHED))
        outcomes[..., own[is_first]] = np.moveaxis(chosen, 0, -1)
    return outcomes
