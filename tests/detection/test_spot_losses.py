import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from support import close, value_and_gradient

import kerasx
from kerasx.testing.common import through_json

SHAPE = (2, 3, 4, 3)


def grids(seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 4, SHAPE) / 4
    truth[..., 0] = random.random(SHAPE[:-1]) < 0.4
    truth[:, 0, 0] = 1, 0, 0
    return truth, random.uniform(0.05, 0.95, SHAPE)


def rmse(truth, prediction, weights=1.0):
    weights = truth[..., 0] * weights
    return np.sqrt(np.average(((truth - prediction)[..., 1:] ** 2).sum(-1), weights=weights))


def presence_loss(kind, truth, prediction):
    t, p = truth[..., 0], prediction[..., 0]
    if kind == "bce":
        return -np.log(np.where(t, p, 1 - p)).mean()
    axes = (-2, -1) if kind == "dice" else None
    return 1 - np.mean((2 * (t * p).sum(axes) + 1e-5) / ((t + p).sum(axes) + 1e-5))


@given(st.integers(0, 1000))
def test_offsets_against_numpy(seed):
    truth, prediction = grids(seed)
    value, gradient = value_and_gradient(kerasx.spot_rmse, truth, prediction)
    close(value, rmse(truth, prediction))
    errors = (prediction - truth) * truth[..., :1] * [0, 1, 1]
    close(gradient, errors / value / truth[..., 0].sum())


def test_weights_and_per_sample():
    truth, prediction = grids()
    by_sample, by_cell = np.array([0.5, 2]), np.random.default_rng(1).random(SHAPE[:-1])
    expected = rmse(truth, prediction, by_sample[:, None, None])
    close(kerasx.spot_rmse(truth, prediction, by_sample), expected)
    close(kerasx.spot_rmse(truth, prediction, by_cell), rmse(truth, prediction, by_cell))
    each = kerasx.spot_rmse(truth, prediction, by_sample, per_sample=True, reduction=None)
    close(each, by_sample * list(map(rmse, truth, prediction)))
    one = truth[0], prediction[0], by_cell[0]
    close(kerasx.spot_rmse(*one), rmse(*one))


@pytest.mark.parametrize("kind", ["bce", "dice", "f1"])
def test_combined_losses(kind):
    truth, prediction = grids()
    presence, offsets = presence_loss(kind, truth, prediction), rmse(truth, prediction)
    function = through_json(getattr(kerasx, f"combined_{kind}_rmse"))
    close(function(truth, prediction), presence + 2 * offsets)
    loss = kerasx.SpotLoss(kind, offset_weight=0.5, from_logits=True)
    close(loss(truth, logit(prediction)), presence + 0.5 * offsets)
    one = truth[0], prediction[0]
    close(function(*one), presence_loss(kind, *one) + 2 * rmse(*one))
    assert (function.name, loss.name) == (f"combined_{kind}_rmse", "spot_loss")


def test_no_error_and_no_spots_give_zero_and_no_gradient():
    truth, prediction = grids()
    for batch in (truth, truth), (0 * truth, prediction):
        value, gradient = value_and_gradient(kerasx.spot_rmse, *batch)
        assert value == 0
        assert not gradient.any()


def test_true_offsets_of_empty_cells_are_not_read():
    truth, prediction = grids()
    expected = rmse(truth, prediction)
    truth[truth[..., 0] == 0, 1:] = np.nan
    close(kerasx.spot_rmse(truth, prediction), expected)


def test_a_volume():
    truth = kerasx.encode_spots([(0, 0, 0)], (4, 4, 4), 4)
    close(kerasx.spot_rmse(truth, [[[[1, 0.1, 0.2, 0.2]]]]), 0.3)


def test_a_non_finite_prediction_gives_nan():
    truth, prediction = grids()
    prediction[0, 0, 0, 0] = np.inf
    assert keras.ops.isnan(kerasx.spot_rmse(truth, prediction))


def test_mistakes():
    truth, prediction = grids()
    for arguments, options, message in [
        ((truth * [1, 4, 4], prediction), {}, "y_true holds 3, .*fractions of a cell"),
        ((truth, logit(prediction)), {}, "from_logits=True"),
        ((truth[:, :2], prediction), {}, "grids of one shape"),
        ((truth[..., :2], prediction[..., :2]), {}, "a grid of spots is"),
        ((truth, prediction), {"reduction": None}, "pooled"),
        ((truth, prediction), {"presence": "focal"}, "presence must be"),
        ((truth, prediction), {"channel_axis": None}, "channel_axis must be"),
    ]:
        with pytest.raises(ValueError, match=f"SpotLoss: .*{message}"):
            kerasx.spot_loss(*arguments, **options)


def test_one_grid_with_channels_first_needs_a_batch_axis():
    with pytest.raises(ValueError, match=r"grid\[None\]"):
        kerasx.spot_rmse(np.zeros((4, 3, 4)), np.zeros((4, 3, 4)), channel_axis=1)
