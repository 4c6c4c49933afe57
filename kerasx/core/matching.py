"""One-to-one matching on sparse graphs, in NumPy and SciPy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    """Splits the edge indices into groups, without splitting any connected component."""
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
    # Each row gets a dummy column for staying unmatched, which costs more than any rematching.
    own = np.arange(height)
    costs = np.append(costs, np.full(height, height + 3))
    graph = csr_matrix((costs, (np.append(rows, own), np.append(columns, width + own))))
    chosen: NDArray[np.bool_] = (
        csgraph.min_weight_full_bipartite_matching(graph)[1][rows] == columns
    )
    return chosen
