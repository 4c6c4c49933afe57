import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import kerasx


@st.composite
def point_lists(draw):
    """On a coarse lattice, so that ties, duplicates and distances at the cutoff are common."""
    point = st.tuples(*[st.integers(0, 4)] * draw(st.integers(1, 4)))
    return draw(st.lists(point, max_size=5)), draw(st.lists(point, max_size=5))


def brute_force(true, predicted, cutoff):
    for size in range(min(len(true), len(predicted)), -1, -1):
        choices = itertools.product(
            itertools.combinations(true, size), itertools.permutations(predicted, size)
        )
        distances = (list(map(math.dist, *choice)) for choice in choices)
        totals = [sum(each) for each in distances if max(each, default=0) <= cutoff]
        if totals:
            return size, min(totals)


def size_and_total(true, predicted, cutoff):
    pairs = kerasx.match_points(true, predicted, cutoff)
    assert pairs.shape == (len(set(pairs[:, 0])), 2) == (len(set(pairs[:, 1])), 2)
    assert pairs[:, 0].tolist() == sorted(pairs[:, 0])
    distances = [math.dist(true[i], predicted[j]) for i, j in pairs]
    assert max(distances, default=0) <= cutoff
    return len(pairs), sum(distances)


@settings(max_examples=200)
@given(point_lists(), st.sampled_from([0, 1, 1.5, 2, 3, math.inf]))
def test_against_brute_force(points, cutoff):
    assert size_and_total(*points, cutoff) == pytest.approx(brute_force(*points, cutoff))


@pytest.mark.parametrize("cutoff", [1.2, 3], ids=["many clusters", "one cluster"])
def test_crowds_against_a_dense_assignment(cutoff):
    random = np.random.default_rng(0)
    true, predicted = random.uniform(0, 45, (1500, 2)), random.uniform(0, 45, (1400, 2))
    distances = cdist(true, predicted)
    chosen = distances[linear_sum_assignment(np.where(distances <= cutoff, distances, 1e5))]
    chosen = chosen[chosen <= cutoff]
    expected = len(chosen), chosen.sum()
    assert size_and_total(true, predicted, cutoff) == pytest.approx(expected, rel=1e-9)


def test_one_more_match_outweighs_a_long_chain_of_exact_ones():
    line = np.arange(300.0)[:, None]
    assert kerasx.match_points(line, line + 1, 1).tolist() == [[i, i] for i in range(300)]


def test_a_hundred_thousand_points_far_from_the_origin():
    random = np.random.default_rng(0)
    true = 1e9 + 3 * np.indices((400, 250)).reshape(2, -1).T
    order = random.permutation(len(true))
    predicted = (true + random.uniform(-0.7, 0.7, true.shape))[order]
    np.testing.assert_array_equal(kerasx.match_points(true, predicted, 1)[:, 1], np.argsort(order))


def test_the_cutoff_is_inclusive_and_no_more():
    for step in np.random.default_rng(0).random((50, 1, 3)):
        distance = np.linalg.norm(step, axis=1)[0]
        assert len(kerasx.match_points([(0, 0, 0)], step, distance)) == 1
        assert len(kerasx.match_points([(0, 0, 0)], step, np.nextafter(distance, 0))) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [(1, 2)], 1), r"true_points has shape \(2,\)"),
        (([(1, 2)], [(1, 2, 0.9)], 1), "2 coordinates, and the predicted ones 3"),
        (([(1, 2)], [(1, np.nan)], 1), "pred_points holds NaN"),
        (([(1, 2), (3,)], [], 1), "true_points must be one rectangular array"),
        (([], [], -1), "cutoff must be"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises((TypeError, ValueError), match=f"match_points: .*{message}"):
        kerasx.match_points(*arguments)


@pytest.mark.parametrize("cutoff", [0.7, 1.1])
def test_thousands_of_contested_points_against_a_dense_solver(cutoff):
    true, predicted = np.random.default_rng(0).random((2, 2500, 2)) * 50
    distances = cdist(true, predicted)
    rows, columns = linear_sum_assignment(np.where(distances <= cutoff, distances - 1e4, 0))
    expected = distances[rows, columns][distances[rows, columns] <= cutoff]
    matches = kerasx.match_points(true, predicted, cutoff)
    assert len(set(matches[:, 0])) == len(set(matches[:, 1])) == len(matches) == len(expected)
    assert distances[tuple(matches.T)].sum() == pytest.approx(expected.sum())
