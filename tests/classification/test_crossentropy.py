import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from monai import losses as monai
from support import BACKEND, array, close, value_and_gradient
from torch.nn import functional

import kerasx
from kerasx.testing import label_pairs
from kerasx.testing.common import tensor

EXCLUSIVE = ["ids", "ids_with_axis", "one_hot", "soft"]
YES_NO = ["binary", "binary_with_axis", "no_channel", "multilabel"]
SHAPES = [(), (3, 4)]
WEIGHTS = np.array([1.0, 4, 9])


@given(label_pairs(forms=EXCLUSIVE, position_shapes=SHAPES))
def test_categorical_values_match_numpy(pair):
    t, p, batch = pair.memberships, pair.probabilities, (pair.y_true, pair.y_pred)
    entropy, weight = -((0.9 * t + 0.1 / 3) * np.log(p)).sum(-1), t @ WEIGHTS
    options = {"class_weights": WEIGHTS, "label_smoothing": 0.1, **pair.options}
    close(kerasx.weighted_categorical_crossentropy(*batch, **options), (entropy * weight).mean())
    by_weight = kerasx.weighted_categorical_crossentropy(*batch, normalize="weights", **options)
    close(by_weight, np.average(entropy, weights=weight))
    focal = -(t * WEIGHTS * (1 - p) ** 1.5 * np.log(p)).sum(-1).mean()
    close(kerasx.focal_loss(*batch, class_weights=WEIGHTS, gamma=1.5, **pair.options), focal)


@given(label_pairs(forms=YES_NO, position_shapes=SHAPES))
def test_binary_values_match_torch_and_keras(pair):
    t, p, batch = pair.memberships, pair.probabilities, (pair.y_true, pair.y_pred)
    positive = WEIGHTS[-t.shape[-1] :]
    expected = functional.binary_cross_entropy_with_logits(
        torch.tensor(p).logit(), torch.tensor(t), pos_weight=torch.tensor(positive)
    )
    close(
        kerasx.weighted_binary_crossentropy(*batch, positive_weight=positive, **pair.options),
        expected,
        rtol=5e-5,
    )
    smoothed = keras.losses.BinaryCrossentropy(label_smoothing=0.2)(t, p)
    close(
        kerasx.weighted_binary_crossentropy(*batch, label_smoothing=0.2, **pair.options),
        array(smoothed),
        rtol=5e-5,
    )
    focal = array(keras.losses.BinaryFocalCrossentropy()(t, p)) * t.shape[-1]
    close(kerasx.focal_loss(*batch, **pair.options), focal, rtol=5e-5)


def test_normalizing_by_weights_matches_torch_with_ignored_labels():
    random = np.random.default_rng(0)
    ids, logits = random.choice([0, 1, 2, -100], (3, 7)), random.normal(size=(3, 7, 3))
    expected = functional.cross_entropy(
        torch.tensor(logits).mT, torch.tensor(ids), torch.tensor(WEIGHTS)
    )
    loss = kerasx.WeightedCategoricalCrossentropy(
        WEIGHTS, normalize="weights", from_logits=True, ignore_class=-100
    )
    close(loss(ids, logits), expected)


def test_focal_and_the_fused_pair_match_monai():
    random = np.random.default_rng(0)
    ids, logits = random.integers(0, 3, (2, 1, 5, 4)), random.normal(size=(2, 3, 5, 4))
    theirs, options = (
        (torch.tensor(logits), torch.tensor(ids)),
        {"from_logits": True, "channel_axis": 1},
    )
    # MONAI's focal loss is a mean over classes.
    focal = monai.FocalLoss(to_onehot_y=True, use_softmax=True)(*theirs) * 3
    close(kerasx.focal_loss(ids, logits, **options), focal)
    pair = monai.DiceCELoss(False, True, softmax=True, lambda_dice=0.3, lambda_ce=2)(*theirs)
    weights = {"dice_weight": 0.3, "crossentropy_weight": 2}
    close(
        kerasx.dice_crossentropy_loss(ids, logits, target_class_ids=[1, 2], **weights, **options),
        pair,
    )


@given(label_pairs(position_shapes=SHAPES))
def test_the_fused_pair_equals_its_parts(pair):
    batch = pair.y_true, pair.y_pred, [0.5, 0, 2]
    parts = kerasx.DiceLoss(**pair.options) + kerasx.WeightedCategoricalCrossentropy(**pair.options)
    close(kerasx.dice_crossentropy_loss(*batch, **pair.options), array(parts(*batch)))


def test_class_weights_of_one_channel_are_for_no_and_yes():
    batch = [0, 1], [0.2, 0.6]
    close(kerasx.WeightedBinaryCrossentropy({1: 3})(*batch), -(np.log(0.8) + 3 * np.log(0.6)) / 2)
    by_weight = kerasx.WeightedBinaryCrossentropy([1, 3], normalize="weights")
    close(by_weight(*batch, [2, 1]), -(2 * np.log(0.8) + 3 * np.log(0.6)) / 5)
    focal = -(0.75 * 0.2**2 * np.log(0.8) + 0.25 * 0.4**2 * np.log(0.6)) / 2
    close(kerasx.focal_loss(*batch, class_weights=[0.75, 0.25]), focal)


def test_ignored_entries_leave_the_sum_and_the_count():
    batch = [[1, -1], [0, 1], [-1, -1]], [[0.8, np.nan], [0.4, 0.5], [7, 7]]
    total = -np.log([0.8, 0.6, 0.5]).sum()
    close(kerasx.weighted_binary_crossentropy(*batch, ignore_class=-1), total / 3)
    close(kerasx.focal_loss(*batch, ignore_class=-1, multilabel=True, gamma=0), total / 2)


def test_sample_weights_line_up_from_the_left_and_a_position_of_weight_0_leaves_the_divisor():
    y_true, y_pred = [[1, 1], [1, 9]], [[[0.5], [0.25]], [[0.125], [0.5]]]
    loss, bit = kerasx.WeightedBinaryCrossentropy(ignore_class=9), np.log(2)
    close(loss(y_true, y_pred, [1, 10]), (1 + 2 + 30) * bit / 3)
    close(loss(y_true, y_pred, [[1, 10], [0, 5]]), (1 + 20) * bit / 2)
    close(
        kerasx.weighted_binary_crossentropy(y_true, y_pred, ignore_class=9, reduction=None),
        [1.5 * bit, 3 * bit],
    )


@pytest.mark.parametrize(
    "loss",
    [kerasx.weighted_categorical_crossentropy, kerasx.focal_loss, kerasx.dice_crossentropy_loss],
)
def test_predicting_every_class_at_once_is_no_way_to_win(loss):
    with pytest.raises(ValueError, match="a row of y_pred sums to 3"):
        loss([0, 1], np.ones((2, 3)))


STABLE = [
    (kerasx.WeightedCategoricalCrossentropy, {}),
    (kerasx.DiceCrossentropyLoss, {"dice_weight": 0}),
    *[(kerasx.FocalLoss, {"gamma": gamma}) for gamma in (0, 0.5, 2)],
]


@pytest.mark.parametrize(("loss", "options"), STABLE)
@pytest.mark.parametrize(
    ("y_true", "y_pred", "from_logits", "expected"),
    [
        ([0, 1], [[100.0, -100], [100, -100]], True, 100),
        (np.eye(2), [[100.0, -100], [100, -100]], True, 100),
        ([1, 1], [100.0, -100], True, 50),
        ([1, 1], [40.0, 40], True, 0),
        ([0, 1], [[1.0, 0], [1, 0]], False, -np.log(1e-7) / 2),
        (np.eye(2), [[1.0, 0], [1, 0]], False, -np.log(1e-7) / 2),
        ([1, 0], [1.0, 1], False, -np.log(1e-7) / 2),
    ],
)
def test_extreme_predictions(loss, options, y_true, y_pred, from_logits, expected):
    value, gradient = value_and_gradient(loss(from_logits=from_logits, **options), y_true, y_pred)
    close(value, expected)
    assert np.isfinite(gradient).all()
    if from_logits and expected:
        close(np.abs(gradient).max(), 0.5)


def test_a_logit_of_zero_has_the_right_gradient():
    close(
        value_and_gradient(kerasx.WeightedBinaryCrossentropy(from_logits=True), [1, 0], [0.0, 0.0])[
            1
        ],
        [-0.25, 0.25],
    )


def test_smoothing_is_in_proportion_to_what_a_row_holds():
    y_true, y_pred = np.array([[0.5, 0]]), np.array([[0.8, 0.2]])
    expected = -0.5 * np.dot([0.9, 0.1], np.log(y_pred[0]))
    close(kerasx.weighted_categorical_crossentropy(y_true, y_pred, label_smoothing=0.2), expected)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="only there does Keras keep the logits")
@pytest.mark.parametrize("mode", [{"run_eagerly": True}, {"jit_compile": True}])
@pytest.mark.parametrize(
    ("loss", "activation", "bias", "moved"),
    [
        (kerasx.WeightedBinaryCrossentropy(), "sigmoid", [20], [19]),
        (kerasx.FocalLoss(), "softmax", [0, 20], [1, 19]),
        (kerasx.WeightedCategoricalCrossentropy(channel_axis=1), "first", [0, 20], [1, 19]),
    ],
)
@pytest.mark.each_backend
def test_a_saturated_output_keeps_its_loss_and_gradient(loss, activation, bias, moved, mode):
    dense = keras.layers.Dense(len(bias), bias_initializer=keras.initializers.Constant(bias))
    x = dense(inputs := keras.Input((1, 1)))
    if activation == "first":
        x = keras.layers.Softmax(1)(keras.layers.Permute((2, 1))(x))
    else:
        x = keras.layers.Activation(activation)(x)
    model = keras.Model(inputs, x)
    model.compile(keras.optimizers.SGD(1.0), loss, **mode)
    close(model.train_on_batch(np.zeros((1, 1, 1)), np.zeros((1, 1))), 20)
    close(dense.bias.numpy(), moved)


def test_a_sigmoid_is_not_taken_for_a_softmax():
    scores = keras.activations.sigmoid(tensor([[2.0, 2.0]]))
    with pytest.raises(ValueError, match="a row of y_pred sums to"):
        kerasx.weighted_categorical_crossentropy([0], scores)


@pytest.mark.parametrize("truth", [[0], [[1, 0, 0]]])
@pytest.mark.each_backend
def test_a_logit_of_minus_infinity_rules_its_class_out(truth):
    loss = kerasx.WeightedCategoricalCrossentropy(from_logits=True)
    value, gradient = value_and_gradient(loss, truth, [[2, 1, -np.inf]])
    close(value, np.log1p(np.exp(-1)))
    close(gradient, np.array([[-1, 1, 0]]) / (1 + np.e))
    for hopeless in [-np.inf, 1, 2], [-np.inf] * 3, [2, np.nan, -np.inf], [2, np.inf, -np.inf]:
        assert not np.isfinite(float(loss(truth, [hopeless])))
    close(kerasx.f1_score(truth, [[2, 1, -np.inf]]), 1.0)
    for hopeless in [-np.inf] * 3, [2, np.nan, -np.inf], [2, np.inf, -np.inf]:
        assert np.isnan(float(kerasx.f1_score(truth, [hopeless])))
