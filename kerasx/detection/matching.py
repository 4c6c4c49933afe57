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
    true, predicted, costs = edges
    alone = (np.bincount(true)[true] == 1) & (np.bincount(predicted)[predicted] == 1)
    if alone.all():
        return np.flatnonzero(alone)
    contested = np.flatnonzero(~alone)
    # Each match gains more than any rematching could save, so the cheapest matching is a largest.
    costs = (costs - costs.min()) / (np.ptp(costs) or 1) - (len(contested) + 2)
    edges = Edges(true, predicted, costs).select(contested)
    chosen = _with_leaves_peeled(edges) if len(contested) > _EDGES_PER_SOLVE else _cheapest(edges)
    return np.concatenate([np.flatnonzero(alone), contested[chosen]])


def _cheapest(edges: Edges) -> NDArray[np.intp]:
    """The indices of the matching with the lowest sum of costs, which are all negative."""
    if not len(edges.true):
        return np.zeros(0, np.intp)
    return np.concatenate([x[_solve(edges.select(x))] for x in _independent_groups(edges)])


def _with_leaves_peeled(edges: Edges) -> NDArray[np.intp]:
    """As `_cheapest`, but chains and trees take linear time, where the solver takes quadratic.

    An item with a single edge is removed, and its neighbour remembers what it could gain from it.
    That neighbour's other edges are then worth so much less.
    """
    ends = np.stack([edges.true, edges.predicted + edges.true.max() + 1], axis=1)
    items, indices = ends.max() + 1, np.arange(len(ends))
    degrees = np.bincount(ends.ravel(), minlength=items).tolist()
    # Once an item has one edge left, the sum of the indices of its edges is that edge.
    edge_sums = np.bincount(ends.ravel(), indices.repeat(2), items).astype(int).tolist()
    end_sums, costs = ends.sum(1).tolist(), edges.costs.tolist()
    gains, best_edges, peeled = [0.0] * items, [-1] * items, []
    leaves = [item for item, degree in enumerate(degrees) if degree == 1]
    while leaves:
        if degrees[leaf := leaves.pop()] != 1:
            continue
        edge = edge_sums[leaf]
        neighbour = end_sums[edge] - leaf
        degrees[leaf], degrees[neighbour] = 0, degrees[neighbour] - 1
        edge_sums[neighbour] -= edge
        peeled.append((edge, leaf, neighbour))
        if (gain := -costs[edge] - gains[leaf]) > gains[neighbour]:
            gains[neighbour], best_edges[neighbour] = gain, edge
        if degrees[neighbour] == 1:
            leaves.append(neighbour)

    net_costs = edges.costs + np.array(gains)[ends].sum(1)
    core = np.flatnonzero((np.array(degrees)[ends] > 0).all(1) & (net_costs < 0))
    chosen = core[_cheapest(edges._replace(costs=net_costs).select(core))].tolist()
    matched = set(ends[chosen].ravel().tolist())
    for edge, leaf, neighbour in reversed(peeled):
        if best_edges[neighbour] == edge and neighbour not in matched:
            chosen.append(edge)
            matched.update((leaf, neighbour))
    return np.array(chosen, np.intp)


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
    """Whether each edge is in the cheapest matching."""
    from scipy.sparse import csgraph, csr_matrix

    rows, columns = (np.unique(ends, return_inverse=True)[1] for ends in edges[:2])
    if rows.max() > columns.max():
        rows, columns = columns, rows
    height, width = rows.max() + 1, columns.max() + 1
    # Each row gets a dummy column for staying unmatched, at no cost.
    own = np.arange(height)
    # All costs start from 1, since the solver takes 0 for no edge.
    costs = np.append(edges.costs, np.zeros(height)) + (1 - edges.costs.min())
    graph = csr_matrix((costs, (np.append(rows, own), np.append(columns, width + own))))
    chosen: NDArray[np.bool_] = (
        csgraph.min_weight_full_bipartite_matching(graph)[1][rows] == columns
    )
    return chosen
