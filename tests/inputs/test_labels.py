import keras
import numpy as np
import pandas as pd
import pytest
from support import BACKEND, array, close

import kerasx

EYE = np.eye(3)
BOTH = pytest.mark.parametrize("function", [kerasx.dice_loss, kerasx.dice_score])


@BOTH
@pytest.mark.parametrize(
    ("y_true", "y_pred", "options", "words"),
    [
        (
            [0, 1, 255],
            EYE,
            {},
            r"holds 255, but the 3 classes have ids 0\.\.2\. .* ignore_class=255\.",
        ),
        ([0, 1, 3], EYE, {"ignore_class": 255}, "holds 3"),
        ([0, 1, -100], EYE, {}, "ignore_class=-100"),
        ([0, 1, 2**32 + 1], EYE, {}, r"holds 4\.29"),
        ([0, 1, 1.5], EYE, {}, r"holds 1\.5, .* nearest neighbour"),
        ([0, 1, np.nan], EYE, {}, "y_true holds NaN"),
        ([0, 1, np.inf], EYE, {}, "y_true holds NaN or infinity"),
        ([np.nan, 0], [0.9, 0.1], {}, "y_true holds NaN"),
        ([255, 0], [0.9, 0.1], {}, "0/255 mask"),
        ([-1, 1], [0.9, 0.1], {}, "y_true holds -1"),
        ([1, 0], [2.5, 0.1], {}, r"y_pred holds 2\.5, .* from_logits=True"),
        ([1, 0], [0.5, -0.1], {}, r"y_pred holds -0\.1"),
        (np.ones((3, 3)), EYE, {}, "sums to 3, .* multilabel=True"),
        ([0, 1, 2], EYE, {"sample_weight": [1, -2, 1]}, "sample_weight holds -2"),
        ([0, 1, 2], EYE, {"sample_weight": [1, np.nan, 1]}, "sample_weight holds NaN"),
        ([0, 1, 2], EYE, {"sample_weight": [1, 1]}, r"sample_weight has shape \(2,\)"),
        ([0, 1, 2], EYE, {"sample_weight": EYE}, "class_weights"),
        ([0, 1], EYE, {}, r"y_true has shape \(2,\) and y_pred \(3, 3\)"),
        ([[0]], EYE, {}, "channel axis of 1 or 3"),
        ([0], np.zeros((1, 0)), {}, "channels must be known and above 0"),
        (np.zeros((2, 4, 4)), np.zeros((2, 3, 4, 4)), {}, "channel_axis=1"),
        (0, 0.5, {}, "needs a batch axis"),
        ([0, 1, 2], EYE, {"channel_axis": 2}, "channel_axis=2 is not an axis"),
        ([0, 1, 2], EYE, {"multilabel": True}, "kerasx.one_hot"),
        ([0, 1], [0.9, 0.1], {"ignore_class": 0}, "every 'no'"),
        ([0, 1], [0.9, 0.1], {"target_class_ids": [0]}, "only class 1"),
        ([0, 1, 2], EYE, {"target_class_ids": [3]}, r"names class 3, .* 0\.\.2\."),
        ([0, 1, 2], EYE, {"class_weights": [1, 2]}, "has 2 values"),
        ([0, 1, 2], EYE, {"class_weights": {5: 2}}, "names class 5"),
        ([0, 1, 2], EYE, {"ignore_class": [0, 1, 2]}, "none of the 3 classes"),
    ],
)
def test_mistakes_are_explained(function, y_true, y_pred, options, words):
    with pytest.raises(ValueError, match=f"^Dice(Loss|Score): .*{words}"):
        function(y_true, y_pred, **options)


@pytest.mark.parametrize("y_true", [["a", "b"], [[0], [1, 1]], None, {"mask": [0, 1]}])
def test_labels_that_are_no_array_of_numbers(y_true):
    with pytest.raises(TypeError, match="DiceLoss: y_true must be one rectangular array"):
        kerasx.dice_loss(y_true, [0.9, 0.1])


def test_mistakes_that_only_decisions_have():
    with pytest.raises(ValueError, match=r"all zero, .* ignore_class"):
        kerasx.dice_score(EYE * [1, 1, 0], EYE)
    with pytest.raises(ValueError, match=r"y_pred holds 3, .* num_classes"):
        kerasx.dice_score([0, 1], [0, 3], sparse_y_pred=True, num_classes=3)
    with pytest.raises(ValueError, match=r"y_pred holds 0\.3"):
        kerasx.dice_score([0, 1], [0, 0.3], sparse_y_pred=True, num_classes=3)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "options"),
    [
        ([0, 1.0000002, 2], EYE, {}),
        (EYE * 1.004, EYE, {}),
        (EYE * [1, 0.4, 1], EYE, {}),
        ([0, 1, 2], EYE * 3e38 - 1e38, {}),
        ([True, False], [1.004, -1e-4], {}),
        (np.array([0, 1, 255], "uint8"), EYE, {"ignore_class": [-100, 255]}),
        (EYE * [1, 1, 0], EYE, {"ignore_class": -1}),
        (EYE[[0, 1, 2]], EYE[[0, 1, 1]], {"ignore_class": 2}),
        (pd.Series([0, 1, 2], index=[7, 3, 5]), pd.DataFrame(EYE), {}),
        (pd.Series([0, 1, 2], dtype="Int64"), EYE, {}),
        (keras.ops.convert_to_tensor([0, 1, 2], "uint8"), keras.Variable(EYE, dtype="float32"), {}),
    ],
)
def test_ordinary_data_passes(y_true, y_pred, options):
    close(kerasx.dice_score(y_true, y_pred, **options), 1)


@BOTH
@pytest.mark.parametrize("junk", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize(("positions", "channels"), [(3, 1), (3, 3), (128_000, 1), (128_000, 3)])
def test_a_non_finite_prediction_gives_nan(function, junk, from_logits, positions, channels):
    y_pred = np.full((1, positions, channels), 0.3)
    y_pred[0, positions // 2, -1] = junk
    result = function(np.zeros((1, positions), int), y_pred, from_logits=from_logits)
    takes_any_scores = from_logits or (function is kerasx.dice_score and channels > 1)
    assert np.isnan(array(result)) != (takes_any_scores and junk == -np.inf)


def test_check_values_off_keeps_the_shape_checks():
    close(kerasx.dice_loss([2, 0], [1.0, 0], smooth=0, check_values=False), 1 / 3)
    with pytest.raises(ValueError, match="y_true has shape"):
        kerasx.dice_loss([2, 0, 1], [1.0, 0], check_values=False)


@pytest.mark.parametrize(
    ("channel_axis", "shape"),
    [(-1, (1, 2, 2)), (-1, (1, 2, 2, 1)), (1, (1, 1, 2, 2)), (1, (1, 2, 2, 1))],
)
def test_forms_of_position_weights(channel_axis, shape):
    y_pred = np.expand_dims([[[1.0, 0], [1, 0]]], channel_axis)
    weights = np.reshape([0.5, 1, 2, 4], shape)
    close(kerasx.recall(np.ones((1, 2, 2)), y_pred, weights, channel_axis=channel_axis), 2.5 / 7.5)


def test_sample_weights_and_ignored_labels_act_together():
    y_true, y_pred = [[1, 9], [1, 1]], [[1.0, 0], [0, 0]]
    close(kerasx.recall(y_true, y_pred, [3, 0.5], channel_axis=None, ignore_class=9), 3 / 4)


def test_weights_per_position_count_as_such_where_there_is_one_position():
    y_true, y_pred = np.ones((2, 1)), np.reshape([1.0, 0], (2, 1, 1))
    close(kerasx.dice_score(y_true, y_pred, [3, 1], per_sample=True), 3 / 4)
    for weights in [[3], [1]], [[[3]], [[1]]]:
        close(kerasx.dice_score(y_true, y_pred, weights, per_sample=True), 1 / 2)


@BOTH
@pytest.mark.skipif(BACKEND == "jax", reason="JAX has no 64-bit tensors by default")
@pytest.mark.parametrize("channel_axis", [1, -1])
@pytest.mark.each_backend
def test_a_huge_id_in_a_tensor_does_not_wrap(function, channel_axis):
    ids = keras.ops.convert_to_tensor(np.full((1, 1, 1), 2**32 + 1), "int64")
    with pytest.raises(ValueError, match=r"holds 4\.29"):
        function(ids, np.expand_dims([[0.5, 0.5]], -channel_axis), channel_axis=channel_axis)


def test_ids_that_count_from_1_are_first_told_to_subtract_it():
    with pytest.raises(ValueError, match=r"ids 0..4. If they count from 1, subtract 1. If 5 marks"):
        kerasx.focal_loss([1, 2, 3, 4, 5], np.eye(5))
