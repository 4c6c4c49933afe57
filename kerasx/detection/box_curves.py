"""Precision and recall of matched boxes, for many weightings of the images at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerasx.detection.box_matching import HIT, Array, Matches, ranks_within, starts_run

RECALLS = np.linspace(0, 1, 101)
_ENTRIES_AT_ONCE = 2**21
_MOST_COPIES = 1000


class Curve(NamedTuple):
    """That of one size and threshold. The arrays are `(weightings, hits)`."""

    size: int
    threshold: int
    recall: Array
    precision: Array  # the highest at this recall or beyond
    ranks: Array  # (hits,)
    weights: Array


class Ranking:
    """The predictions of one class, or of all classes together, by falling score."""

    def __init__(self, matches: Matches, true: Array, predicted: Array) -> None:
        order = predicted[np.argsort(-matches.scores[predicted], kind="stable")]
        self.true_images, self.true_counts = matches.true_images[true], matches.true_counts[:, true]
        self.images, self.ranks = matches.images[order], matches.ranks[order]
        self.has_size, self.outcomes = matches.has_size[:, order], matches.outcomes[..., order]
        # A tie is a run of equal scores in one image. Its order matters only if it holds a hit.
        self.ties = starts_run(self.images, matches.scores[order]).cumsum() - 1
        has_hit = np.bincount(self.ties, (self.outcomes == HIT).any((0, 1))) > 0
        self.is_tied = (has_hit & (np.bincount(self.ties) > 1))[self.ties]

    def totals(self, weights: Array) -> Array:
        """The weight of the true boxes, as `(weightings, sizes)`."""
        totals: Array = weights[:, self.true_images] @ self.true_counts.T
        return totals

    def _entries(self, weights: Array) -> tuple[Array, Array]:
        """Places in the ranking, and their weights. A tie is repeated whole, as its image is."""
        places = np.arange(len(self.images))
        if not self.is_tied.any() or weights.max() <= 1:
            return places, weights.take(self.images, 1)
        most = np.ceil(weights.max(0)).clip(1, _MOST_COPIES).astype(int)
        copies = np.where(self.is_tied, most[self.images], 1)
        places = np.repeat(places, copies)
        copy = ranks_within(places)
        order = np.lexsort((copy, self.ties[places]))
        places, copy = places[order], copy[order]
        ceiling = np.where(copy == copies[places] - 1, np.inf, 1)
        return places, np.clip(weights.take(self.images[places], 1) - copy, 0, ceiling)

    def curves(self, weights: Array) -> Iterator[Curve]:
        """`weights` is `(weightings, images)`. Only a hit can be a corner of a curve."""
        places, own = self._entries(weights)
        totals = _above_0(self.totals(weights))
        for size in np.flatnonzero(self.true_counts.any(1)).tolist():
            has_size = self.has_size[size, places]
            of_size = np.cumsum(own if has_size.all() else own * has_size, 1)
            for threshold, outcomes in enumerate(self.outcomes[size][:, places]):
                is_hit = outcomes == HIT
                if not len(hits := np.flatnonzero(is_hit)):
                    continue
                counted = of_size.take(hits, 1)
                # A match counts if its true box does, whatever the prediction's own size.
                if len(odd := np.flatnonzero((outcomes > 0) & (is_hit != has_size))):
                    changes = np.zeros((len(own), len(odd) + 1))
                    np.cumsum(own[:, odd] * np.where(is_hit[odd], 1, -1), 1, out=changes[:, 1:])
                    counted += changes.take(odd.searchsorted(hits, "right"), 1)
                of_hits = own.take(hits, 1)
                found = of_hits.cumsum(1)
                best = np.maximum.accumulate((found / _above_0(counted))[:, ::-1], 1)[:, ::-1]
                recall = found / totals[:, size, None]
                yield Curve(size, threshold, recall, best, self.ranks[places[hits]], of_hits)

    def scores(self, weights: Array, limits: tuple[int, ...]) -> Array:
        """`(weightings, sizes, thresholds, 1 + limits)`: the AP, then the recall at each limit."""
        scores = np.zeros((len(weights), *self.outcomes.shape[:2], 1 + len(limits)))
        step = max(_ENTRIES_AT_ONCE // max(len(self.images), 1), 1)
        for start in range(0, len(weights), step):
            some = weights[start : start + step]
            totals = _above_0(self.totals(some))
            for curve in self.curves(some):
                own = scores[start : start + step, curve.size, curve.threshold]
                points = np.diff(RECALLS.searchsorted(curve.recall, "right"), prepend=0)
                own[:, 0] = (curve.precision * points).sum(1) / len(RECALLS)
                found = curve.weights @ (curve.ranks[:, None] < limits)
                own[:, 1:] = found / totals[:, curve.size, None]
        return scores

    def precisions(self, weights: Array) -> Array:
        """`(thresholds, RECALLS)`, over all sizes, for the one weighting that is given."""
        table = np.zeros((self.outcomes.shape[1], len(RECALLS)))
        for curve in self.curves(weights):
            if not curve.size:
                reached = curve.recall[0].searchsorted(RECALLS)
                table[curve.threshold] = np.append(curve.precision[0], 0)[reached]
        return table


def rankings(matches: Matches, *, pooled: bool) -> dict[int, Ranking]:
    """One for each class that has a true box, or one for them all."""
    if pooled:
        true, predicted = np.arange(len(matches.true_images)), np.arange(len(matches.images))
        return {0: Ranking(matches, true, predicted)}
    ids = np.unique(matches.true_classes)

    def members(classes: Array) -> Iterator[Array]:
        order = np.argsort(classes, kind="stable")
        starts, stops = (classes[order].searchsorted(ids, side) for side in ("left", "right"))
        return (order[start:stop] for start, stop in zip(starts, stops, strict=True))

    each = zip(ids, members(matches.true_classes), members(matches.classes), strict=True)
    return {int(at): Ranking(matches, true, predicted) for at, true, predicted in each}


def _above_0(x: Array) -> Array:
    return np.where(x > 0, x, 1)
