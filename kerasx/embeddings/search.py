"""Scores each query by where its positives rank in a gallery, in NumPy and by blocks of queries.

Items at one distance count as the mean over all their orders. Distances are *tied* if they differ
by no more than rounding can explain, so no result depends on how a matrix product rounds.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_BLOCK_BYTES = 2**26
_MOST_QUERIES = 512  # A larger block makes the product no faster.
# How far the division by its length may move a unit vector.
_UNIT_ERROR = 2.0**-48
# Further neighbours are alike only as their region is, which adds no variance.
_ALIKE_NEIGHBOURS = 5


class Items(NamedTuple):
    labels: Array
    embeddings: Array


class Search:
    """Without a gallery, each query is searched among all the others."""

    def __init__(self, queries: Items, gallery: Items | None, distance: str) -> None:
        self.size, self._skips_self = len(queries.labels), gallery is None
        gallery = gallery or queries
        # In this order, a query's positives are one slice.
        order = np.argsort(gallery.labels, kind="stable")
        self._places, self.gallery_size = np.argsort(order), len(order)
        self._starts, self._stops = (
            np.searchsorted(gallery.labels[order], queries.labels, "left"),
            np.searchsorted(gallery.labels[order], queries.labels, "right"),
        )
        self.scored = np.flatnonzero(self._stops - self._starts > self._skips_self)
        left, right = _widened(queries.embeddings), _widened(gallery.embeddings[order])
        if distance == "cosine":
            _to_unit_length(left, spare=-3)
            _to_unit_length(right, spare=-4)
        # About a typical item the products lose few digits. The mean would follow one outlier.
        centre = np.median(right[:: len(right) // 256 + 1], axis=0)
        left -= centre
        right -= centre
        scale = max(left.max(), -left.min(), right.max(), -right.min()) or 1.0
        scale = 2.0 ** math.ceil(math.log2(scale))  # No square overflows float32.
        left /= scale
        right /= scale
        self._shift = _UNIT_ERROR / scale if distance == "cosine" else 0.0
        # The last two features make the product add the squared lengths too.
        left[:, -2], right[:, -1] = (np.einsum("ij,ij->i", x, x) for x in (left, right))
        left[:, -1] = right[:, -2] = 1
        right[:, :-2] *= -2
        self._left, self._right = left, right

    def distances(self, queries: Array, dtype: Any) -> Iterator[tuple[int, Array, Array]]:
        """Each query with its squared distances to all items, and to its positives.

        That to itself is infinite. The arrays hold only until the next query.
        """
        right = self._right.astype(dtype, copy=False)
        size = min(max(_BLOCK_BYTES // (len(right) * right.itemsize), 1), _MOST_QUERIES)
        block = np.empty((min(size, len(queries)), len(right)), dtype)
        for start in range(0, len(queries), size):
            some = queries[start : start + size]
            rows = np.matmul(self._left[some].astype(dtype), right.T, out=block[: len(some)])
            if self._skips_self:
                rows[np.arange(len(some)), self._places[some]] = np.inf
            for query, row in zip(some.tolist(), rows, strict=True):
                yield query, row, row[self._starts[query] : self._stops[query]]

    def rounding(self, query: int, squares: Any) -> Any:
        """A bound on how far two equal distances of about this size can come out apart."""
        limits, size = np.finfo(squares.dtype), abs(squares)
        lengths = float(self._left[query, -2]) + size
        of_product = 8 * self._left.shape[1] * (limits.eps * lengths + limits.tiny)
        return of_product + self._shift * (2 * size**0.5 + self._shift)


def hit_rates(search: Search, top_k: int) -> Array:
    """The chance that a positive is among each query's nearest, or NaN if it has no positive."""
    scores, queries = np.full(search.size, np.nan), search.scored
    # float32 is twice as fast, and settles every query that has no near tie at the cut.
    for dtype in np.float32, np.float64:
        for query, row, positives in search.distances(queries, dtype):
            nearest = positives.min()
            rounding = search.rounding(query, nearest)
            nearer = np.count_nonzero(row < nearest - rounding)
            if nearer >= top_k:
                scores[query] = 0
                continue
            tied = np.count_nonzero(row <= nearest + rounding) - nearer
            negatives = tied - np.count_nonzero(positives <= nearest + rounding)
            if nearer + negatives < top_k:
                scores[query] = 1
            elif dtype is np.float64:
                drawn = np.arange(top_k - nearer)
                scores[query] = 1 - np.prod((negatives - drawn) / (tied - drawn))
        queries = queries[np.isnan(scores[queries])]
    return scores


def spread_of_neighbours(search: Search, hits: Array, top_k: int) -> float:
    """How many times as far the mean of `hits` strays as that of independent queries would.

    A query and its nearest items tend to hit or miss together, so their covariances add to it.
    """
    count = min(top_k, _ALIKE_NEIGHBOURS, search.size - 1)
    if not len(search.scored):
        return 1.0
    deviations = np.nan_to_num(hits - np.nanmean(hits))
    by_place = deviations[np.argsort(search._places)]
    together = sum(
        deviations[query] * by_place[np.argpartition(row, count - 1)[:count]].sum()
        for query, row, _ in search.distances(search.scored, np.float32)
    )
    return math.sqrt(1 + max(together, 0) / (deviations @ deviations or 1))


def average_precisions(search: Search, top_k: int | str | None) -> Array:
    """Each query's average precision, or NaN if it has no positive."""
    scores = np.full(search.size, np.nan)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, search.gallery_size + 1)))
    for query, row, positives in search.distances(search.scored, np.float64):
        positives = np.sort(positives[positives < np.inf])
        cut = len(positives) if isinstance(top_k, str) else min(top_k or len(row), len(row))
        # Groups of tied items that hold a positive, each with the items and positives before it.
        rounding = search.rounding(query, positives)
        low, high = positives - rounding, positives + rounding
        edges = np.flatnonzero(np.concatenate([[True], low[1:] > high[:-1], [True]]))
        earlier, found = edges[:-1], np.diff(edges)
        row.sort()
        before = np.searchsorted(row, low[earlier])
        size = np.searchsorted(row, high[edges[1:] - 1], "right") - before
        # Place j of a group holds a positive with the chance found / size. If it does, each of the
        # j - 1 places before it holds one with the chance `others`.
        places = np.clip(cut - before, 0, size)
        others = (found - 1) / np.maximum(size - 1, 1)
        inverse_ranks = harmonic[before + places] - harmonic[before]
        precisions = (earlier + 1 - others * (before + 1)) * inverse_ranks + others * places
        scores[query] = precisions @ (found / size) / min(len(positives), cut)
    return scores


def _widened(embeddings: Array) -> Array:
    """A copy with four more features, all 0."""
    return np.pad(embeddings, [(0, 0), (0, 4)])


def _to_unit_length(x: Array, spare: int) -> None:
    """A row of zeros takes the `spare` axis, so that its cosine with everything is 0."""
    x[:, spare] = ~x.any(axis=1)
    x /= np.sqrt(np.einsum("ij,ij->i", x, x))[:, None]
