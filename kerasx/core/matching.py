"""One-to-one matching on sparse graphs, in NumPy and SciPy."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.core import parsers
from kerasx.core.checks import Checks
from kerasx.detection.spot_reader import read_points, require_same_dimension

# SciPy's solver clears all its columns for each row, so it gets only about this many edges at once.
_EDGES_PER_SOLVE = 2000


class Edges(NamedTuple):
    """The pairs that may be matched, each listed once."""

    true: NDArray[np.intp]
    predicted: NDArray[np.intp]
    costs: NDArray[np.float64]

    def select(self, which: NDArray[Any]) -> "Edges":
        return Edges(self.true[which], self.predicted[which], self.costs[which])


def best_matching(edges: Edges) -> NDArray[np.intp]:
    """The indices of the edges of a largest one-to-one matching, of the least cost among those."""
    true, predicted, _ = edges
    alone = (np.bincount(true)[true] == 1) & (np.bincount(predicted)[predicted] == 1)
    chosen = [np.flatnonzero(alone)]
    if not alone.all():
        contested = np.flatnonzero(~alone)
        for group in _independent_groups(edges.select(contested)):
            chosen.append(contested[group][_solve(edges.select(contested[group]))])
    return np.concatenate(chosen)


def _independent_groups(edges: Edges) -> list[NDArray[np.intp]]:
    """Edge indices, cut so that no connected component is split."""
    count = len(edges.true)
    if count <= _EDGES_PER_SOLVE:
        return [np.arange(count)]
    from scipy.sparse import coo_matrix, csgraph

    others = edges.predicted + edges.true.max() + 1
    graph = coo_matrix((np.ones(count), (edges.true, others)), (others.max() + 1,) * 2)
    components = csgraph.connected_components(graph, directed=False)[1][edges.true]
    order = np.argsort(components, kind="stable")
    components = components[order]
    starts = np.searchsorted(components, components[::_EDGES_PER_SOLVE])
    return np.split(order, np.unique(starts)[1:])


def _solve(edges: Edges) -> NDArray[np.bool_]:
    """Whether each edge is in the best matching."""
    from scipy.sparse import csgraph, csr_matrix

    rows, columns = (np.unique(ends, return_inverse=True)[1] for ends in edges[:2])
    if rows.max() > columns.max():
        rows, columns = columns, rows
    height, width = rows.max() + 1, columns.max() + 1
    # From 1 to 2, since the solver takes 0 for no edge.
    costs = 1 + (edges.costs - edges.costs.min()) / (np.ptp(edges.costs) or 1)
    # Each row has a column of its own for staying single, dearer than any chain of exchanges.
    own = np.arange(height)
    costs = np.append(costs, np.full(height, height + 3))
    graph = csr_matrix((costs, (np.append(rows, own), np.append(columns, width + own))))
    chosen: NDArray[np.bool_] = (
        csgraph.min_weight_full_bipartite_matching(graph)[1][rows] == columns
    )
    return chosen


def pairs_within(true: NDArray[np.float64], predicted: NDArray[np.float64], cutoff: float) -> Edges:
    """All pairs of finite points that are at most `cutoff` apart, with their distances."""
    if not (len(true) and len(predicted)):
        return Edges(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    from scipy.spatial import KDTree

    # The tree compares squares, whose rounding could lose a pair that is exactly at the cutoff.
    reach = cutoff * (1 + 1e-9)
    near = KDTree(true).sparse_distance_matrix(KDTree(predicted), reach, output_type="ndarray")
    distances = np.linalg.norm(true[near["i"]] - predicted[near["j"]], axis=1)
    return Edges(near["i"], near["j"], distances).select(distances <= cutoff)


def match_points(true_points: Any, pred_points: Any, cutoff: float) -> NDArray[np.intp]:
    """Pairs points one to one: as many pairs as possible, then the least total distance.

    Args:
        true_points: Coordinates of shape (count, dimensions).
        pred_points: Likewise. Either may be empty.
        cutoff: The greatest Euclidean distance within a pair, inclusive. Time and memory grow with
            the number of pairs that are this close.

    Returns:
        A NumPy array with a row (true index, predicted index) per match, by true index.

    >>> kerasx.match_points([(0, 0), (2, 0)], [(0, 0), (0, 2)], 2.5).tolist()
    [[0, 1], [1, 0]]
    """
    checks = Checks("match_points")
    if not (isinstance(cutoff, float) and cutoff == math.inf):
        cutoff = parsers.parse(checks.owner, "cutoff", cutoff, parsers.non_negative)
    true = read_points(true_points, "true_points", checks)
    predicted = read_points(pred_points, "pred_points", checks)
    require_same_dimension(true, predicted, checks)
    edges = pairs_within(true, predicted, cutoff)
    matches = edges.select(best_matching(edges))
    return np.stack([matches.true, matches.predicted], axis=1)[np.argsort(matches.true)]
