"""`ignore_value`, in the losses and in whatever else reads real numbers."""

import json

import keras
import numpy as np
import pytest
from scipy import special
from support import close, value_and_gradient

import kerasx

COSTS = {
    kerasx.MeanAbsoluteErrorLoss: abs,
    kerasx.MeanSquaredErrorLoss: np.square,
    kerasx.HuberLoss: lambda errors: special.huber(1.0, errors),
    kerasx.PinballLoss: lambda errors: abs(errors) / 2,
}
random = np.random.default_rng(0)
TRUTH, PREDICTION = random.normal(size=(2, 4, 9, 3))
HOLES = random.random(TRUTH.shape) < [0.1, 0.6, 1]
HOLES[:, 0, :2] = False


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize(("hole", "offset"), [(np.nan, 0), (0, 1e9), (np.inf, 1e9), (1e9, 1e9)])
def test_each_channel_is_averaged_over_what_is_left(kind, hole, offset):
    batch = np.where(HOLES, hole, TRUTH + offset), np.where(HOLES, np.nan, PREDICTION + offset)
    costs = np.ma.array(COSTS[kind](PREDICTION - TRUTH), mask=HOLES)
    close(kind(ignore_value=hole)(*batch), costs.reshape(-1, 3).mean(0).mean())
    close(kind(ignore_value=hole, reduction=None)(*batch), costs.mean(1).mean(1))
    weighted = kind(ignore_value=hole, reduction="mean_with_sample_weight")
    for weights in np.arange(4.0)[:, None], np.arange(36.0).reshape(4, 9):
        spread = np.broadcast_to(weights, (4, 9)).ravel()
        expected = np.ma.average(costs.reshape(-1, 3)[:, :2], 0, spread).mean()
        close(weighted(*batch, weights.squeeze()), expected)


@pytest.mark.each_backend
def test_holes_and_exact_hits_get_no_gradient():
    truth = np.float32([[1, np.nan], [2, 5], [np.nan, np.nan]])
    prediction = np.float32([[1, np.inf], [3, 4], [np.nan, 0]])
    loss = kerasx.MeanAbsoluteErrorLoss(ignore_value=np.nan)
    value, gradient = value_and_gradient(loss, truth, prediction)
    close(value, 0.75)
    close(gradient, [[0, 0], [0.25, -0.5], [0, 0]])
    value, gradient = value_and_gradient(loss, truth * np.nan, prediction)
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize(
    ("dtype", "hole"),
    [("float16", -9999), ("float32", -3.4e38), ("float32", 0.1), ("int32", 2**31 - 1)],
)
@pytest.mark.each_backend
def test_the_marker_is_found_as_the_truth_s_dtype_holds_it(dtype, hole):
    truth = np.array([hole, 3], dtype)
    for form in truth, keras.ops.convert_to_tensor(truth):
        close(kerasx.mean_absolute_error(form, [0.0, 1.0], ignore_value=hole), 2.0)


def test_nan_is_saved_as_strict_json_and_merges():
    metric = kerasx.MeanAbsoluteError(ignore_value=np.nan)
    other = type(metric).from_config(json.loads(json.dumps(metric.get_config(), allow_nan=False)))
    other.update_state([np.nan, 1.0], [0.0, 3.0])
    metric.merge_state(other)
    close(metric.result(), 2.0)


def test_mistakes():
    for options in {}, {"ignore_value": 0}:
        with pytest.raises(ValueError, match=r"y_true holds NaN.* pass ignore_value="):
            kerasx.huber_loss([np.nan], [0.0], **options)
    for value in "none", [0, 1], True:
        with pytest.raises(TypeError, match="ignore_value must be one number, NaN or None"):
            kerasx.HuberLoss(ignore_value=value)


def test_one_target_serves_several_quantiles():
    options = {"quantile": [0.25, 0.75], "ignore_value": -1}
    close(kerasx.pinball_loss([4.0, -1.0], [[2.0, 5.0], [np.nan, 0.0]], **options), 0.375)


def test_samples_without_a_label_and_boxes_with_a_hole_are_left_out():
    labels, embeddings = np.array([0, 0, 1, 1, 2, 2, -1, -1, -1]), TRUTH[0]
    for loss in kerasx.triplet_loss, kerasx.supervised_contrastive_loss:
        expected = float(loss(labels[:6], embeddings[:6]))
        close(loss(labels, embeddings, ignore_value=-1), expected)
    boxes = [[0, 0, 2, 2], [5, 5, np.nan, 7]], [[0.0, 0.0, 2.0, 1.0]] * 2
    close(kerasx.box_iou_loss(*boxes, kind="iou", ignore_value=np.nan), 0.5)
