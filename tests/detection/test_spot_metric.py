import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import logit
from support import close

import kerasx

SHAPE = (2, 4, 5, 3)


def grids(seed=0):
    truth, prediction = np.random.default_rng(seed).uniform(0.01, 0.99, (2, *SHAPE))
    truth[..., 0] = truth[..., 0] > 0.5
    return truth, prediction


def counts(truth, prediction, cutoff, cell=(4, 4), threshold=0.5):
    """Per image, twice the matches and the number of spots."""

    def points(grid):
        cells = np.ndindex(grid.shape[:2])
        return [(at + grid[at][1:]) * cell for at in cells if grid[at][0] > threshold]

    rows = []
    for one, other in zip(truth, prediction, strict=True):
        near = cdist(points(one), points(other)) <= cutoff
        rows.append([2 * near[linear_sum_assignment(near, maximize=True)].sum(), sum(near.shape)])
    return np.array(rows)


def f1(rows, weights=(1, 1)):
    return np.divide(*np.dot(weights, rows))


@given(st.integers(0, 1000), st.floats(0.5, 8))
def test_against_a_dense_assignment(seed, cutoff):
    batch = grids(seed)
    close(kerasx.spot_f1_score(*batch, cutoff=cutoff, cell_size=4), f1(counts(*batch, cutoff)))


def test_options():
    truth, prediction = batch = grids()
    rows = counts(*batch, 3)
    close(kerasx.spot_f1_score(*batch, [1, 3], cell_size=4), f1(rows, (1, 3)))
    close(kerasx.spot_f1_score(*batch, cell_size=4, per_sample=True), np.divide(*rows.T).mean())
    close(kerasx.spot_f1_score(truth[0], prediction[0], cell_size=4), f1(rows, (1, 0)))
    options = {"cell_size": (2, 4), "spacing": (0.5, 2), "threshold": 0.3, "from_logits": True}
    expected = f1(counts(*batch, 3, (1, 8), 0.3))
    close(kerasx.spot_f1_score(truth, logit(prediction), **options), expected)


def test_the_integral():
    batch, cutoffs = grids(), np.linspace(0, 5, 50)
    expected = np.trapezoid([f1(counts(*batch, cutoff)) for cutoff in cutoffs], cutoffs) / 5
    close(kerasx.spot_f1_score(*batch, cutoff=5, cell_size=4, integral=True), expected)
    close(kerasx.spot_f1_score(batch[0], batch[0], cell_size=4, integral=True), 1)


def test_a_spot_weighs_as_its_cell():
    truth, prediction = (
        kerasx.encode_spots(points, (4, 16), 4) for points in ([(1, 3), (1, 15)], [(1, 5)])
    )
    close(kerasx.spot_f1_score(truth, prediction, [[1, 2, 9, 4]], cell_size=4), 3 / 7)


def test_the_cutoff_stays_inclusive_after_rounding():
    for column in range(7):
        batch = (kerasx.encode_spots([(1, at)], (7, 14), 7) for at in (column, column + 3))
        close(kerasx.spot_f1_score(*batch, cell_size=7), 1)
    close(kerasx.spot_f1_score([(0, 100.1)], [(0, 100.4)], cutoff=0.3), 1)
    close(kerasx.spot_f1_score([(0, 100.1)], [(0, 100.401)], cutoff=0.3), 0)


def test_lists_of_points_stream():
    metric = kerasx.SpotF1Score(2.5)
    close(metric([], []), 1)
    close(metric([(0, 0), (2, 0)], [(0, 0), (0, 2)]), 1)
    close(metric([], [(90, 90)]), 4 / 5)
    close(metric([(0, 0)], [], 3), 4 / 8)
    close(metric([(np.nan, 0)], [], 0), 4 / 8)


def test_a_non_finite_prediction_gives_nan():
    truth, prediction = grids()
    prediction[0, 0, 0] = 1, np.nan, 0
    assert keras.ops.isnan(kerasx.spot_f1_score(truth, prediction, cell_size=4))
    assert keras.ops.isnan(kerasx.spot_f1_score([(0, 0)], [(0, np.inf)]))


@pytest.mark.parametrize(
    ("batch", "options", "message"),
    [
        (grids(), {}, "For grids of spots, pass cell_size"),
        (grids(), {"cell_size": 4, "spacing": (1, 1, 1)}, "spacing has 3 values"),
        (([(0, 0)], [(0, 0, 1)]), {}, "2 coordinates"),
        (([(0, np.nan)], [(0, 0)]), {}, "y_true holds NaN"),
        (([(0, 0)], [(0, 0)]), {"threshold": 0.2}, "need cell_size"),
    ],
)
def test_mistakes(batch, options, message):
    with pytest.raises(ValueError, match=f"SpotF1Score: .*{message}"):
        kerasx.spot_f1_score(*batch, **options)
