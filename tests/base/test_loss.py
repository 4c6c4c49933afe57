import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES
from support import array, close, value_and_gradient

import kerasx
from kerasx.backend import backend
from kerasx.testing.common import through_json

random = np.random.default_rng(0)
IDS, PROBABILITIES = random.integers(0, 3, (4, 4, 4)), random.dirichlet(np.ones(3), (4, 4, 4))
ENTROPY = -np.log(np.take_along_axis(PROBABILITIES, IDS[..., None], -1))[..., 0]
FUNCTIONS = [
    value for value in vars(kerasx).values() if "loss_class" in getattr(value, "__dict__", ())
]
LABEL_FUNCTIONS = [
    function for function in FUNCTIONS if "ignore_class" in function.__signature__.parameters
]


def test_arithmetic_makes_one_flat_sum():
    dice, focal, huber = kerasx.DiceLoss(), kerasx.focal_loss, keras.losses.Huber()
    total = huber + np.float32(2) * sum([dice, focal / 4]) + huber
    assert isinstance(total, kerasx.WeightedSumLoss)
    assert total.losses == (huber, dice, focal, huber)
    assert total.weights == (1, 2, 0.5, 1)
    assert not hasattr(keras.losses.Loss, "__add__")


def test_a_keras_term_gets_sample_weights_by_sample():
    # With as many samples as columns, Keras alone would weigh the columns.
    weights = np.array([1.0, 0, 2, 5])
    loss = (
        keras.losses.SparseCategoricalCrossentropy()
        + 0.5 * kerasx.WeightedCategoricalCrossentropy()
    )
    close(loss(IDS, PROBABILITIES, weights), 1.5 * (ENTROPY.mean((1, 2)) * weights).mean())


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: kerasx.DiceLoss() + 1, TypeError, "Loss instance"),
        (lambda: kerasx.DiceLoss() + "dise", TypeError, "Loss instance"),
        (lambda: kerasx.DiceLoss() + kerasx.dice_score, TypeError, "a loss function"),
        (lambda: kerasx.DiceLoss() * kerasx.DiceLoss(), TypeError, "finite number"),
        (lambda: np.nan * kerasx.DiceLoss(), ValueError, "finite number"),
        (lambda: kerasx.WeightedSumLoss([]), ValueError, "not empty"),
        (lambda: kerasx.WeightedSumLoss([kerasx.dice_loss], [1, 2]), ValueError, "2 weights for 1"),
        (lambda: kerasx.DiceLoss(reduction=None) + kerasx.FocalLoss(), ValueError, "every term"),
    ],
)
def test_bad_sums(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("loss", LABEL_FUNCTIONS)
def test_with_every_label_ignored_value_and_gradient_are_zero(loss):
    y_true, y_pred = IDS, PROBABILITIES[..., :1] if "binary" in loss.name else PROBABILITIES
    y_true, y_pred = EXAMPLES["CRFLoss"][1] if loss is kerasx.crf_loss else (y_true, y_pred)
    y_true, y_pred = EXAMPLES["SpanLoss"][1] if loss is kerasx.span_loss else (y_true, y_pred)
    value, gradient = value_and_gradient(
        loss.loss_class(ignore_class=255), y_true * 0 + 255, y_pred
    )
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize(
    "loss", [kerasx.dice_crossentropy_loss, kerasx.f1_loss, kerasx.generalized_dice_loss]
)
@pytest.mark.parametrize("from_logits", [False, True])
def test_an_empty_batch_gives_zero(loss, from_logits):
    close(loss(IDS[:0], PROBABILITIES[:0], from_logits=from_logits), 0)


def test_a_function_in_compile_keeps_the_single_channel_and_pixel_weights():
    model = keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Identity()])
    model.compile(loss=kerasx.dice_loss)
    x, y = np.full((1, 2, 2, 1), 0.5), np.array([[[1, 0], [0, 0]]])
    close(
        model.evaluate(x, y, sample_weight=np.array([[[2.0, 1], [0, 0]]]), verbose=0),
        1 - 2 / 3.5,
        atol=1e-5,
    )


def test_ids_survive_a_half_precision_dtype():
    logits = np.eye(300)[[257]] * 50
    value = kerasx.weighted_categorical_crossentropy(
        [257], logits, from_logits=True, dtype="bfloat16"
    )
    assert array(value) < 1e-6


def squared_error(y_true, y_pred):
    return keras.ops.mean((y_true - y_pred) ** 2, axis=-1)


def test_a_sum_takes_plain_functions_and_names():
    truth, image = np.random.default_rng(0).random((2, 2, 4, 4, 1))
    errors, weights = abs(truth - image).mean((1, 2, 3)), np.array([1, 3])
    loss = "mae" + 2 * kerasx.CharbonnierLoss(epsilon=1e-9) + keras.losses.mean_absolute_error
    for each in loss, through_json(loss):
        close(each(truth[..., 0], image, weights), 4 * np.mean(errors * weights))
    close((kerasx.WeightedSumLoss([squared_error]))(truth, image), np.mean((truth - image) ** 2))


def test_a_subclass_s_call_is_never_skipped_in_silence():
    with pytest.raises(TypeError, match=r"Tenfold: its call\(\) would never run.*kerasx.extend"):

        class Tenfold(kerasx.FocalLoss):
            def call(self, y_true, y_pred):
                return 10 * super().call(y_true, y_pred)


@pytest.mark.each_backend
@pytest.mark.parametrize("trailing", [(), (1,)])
def test_a_keras_term_leaves_out_positions_of_weight_zero_too(trailing):
    weights = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]], "float32")
    truth = np.where(weights > 0, [[1, 3, 0], [5, 0, 0], [0, 0, 0]], np.inf)[..., None]
    loss = 2 * kerasx.PinballLoss(0.5) + "mse"
    value, gradient = backend.value_and_gradient(
        lambda x: loss(truth, x, weights.reshape(3, 3, *trailing)), keras.ops.zeros((3, 3, 1))
    )
    close(value, (1 + 3 + 5) / 3 + (1 + 9 + 25) / 3)
    close(gradient[..., 0], [[-3 / 3, -7 / 3, 0], [-11 / 3, 0, 0], [0, 0, 0]])


def test_a_keras_term_counts_a_mask_and_weights_once():
    tokens, truth = np.array([[1, 1, 1, 0]]), np.array([[[1.0], [3], [np.nan], [9]]])
    y_pred = keras.layers.Embedding(2, 1, "zeros", mask_zero=True)(tokens)
    close(kerasx.WeightedSumLoss(["mse"])(truth, y_pred, np.array([[1, 1, 0, 1]])), 5)


def test_a_keras_term_ignores_an_id_of_weight_zero_with_channels_anywhere():
    weights = random.integers(0, 2, IDS.shape).astype("float32")
    ids, expected = np.where(weights, IDS, 255), ENTROPY[weights > 0].mean()
    sparse = kerasx.WeightedSumLoss(["sparse_categorical_crossentropy"])
    for given in weights, weights[..., None]:
        close(sparse(ids, PROBABILITIES, given), expected)
    rows = np.where(weights[..., None], np.eye(3)[IDS], np.nan)
    first = kerasx.WeightedSumLoss([keras.losses.CategoricalCrossentropy(axis=1)])
    close(first(*(np.moveaxis(x, -1, 1) for x in (rows, PROBABILITIES)), weights), expected)


@pytest.mark.each_backend
def test_one_of_keras_s_terms_leaves_out_a_sample_of_weight_0():
    loss = kerasx.PinballLoss() + "mse"
    value, gradient = value_and_gradient(loss, [[1.0], [np.nan]], np.zeros((2, 1)), [1, 0])
    close(value, (0.5 + 1) / 2)
    close(gradient, [[(-0.5 - 2) / 2], [0]])


def test_the_terms_of_a_sum_share_padded_boxes():
    truth, boxes = np.array([[[0, 0, 2, 2], [-1] * 4]]), np.array([[[0, 0, 2, 1], [3, 3, 4, 4.0]]])
    close((kerasx.BoxIoULoss() + "mae")(truth, boxes), 0.5 + 0.25)
    close((kerasx.box_iou_loss + "mae")(truth, boxes, [2.0]), 2 * (0.5 + 0.25))


def test_a_term_without_positions_refuses_their_weights():
    loss = kerasx.CharbonnierLoss() + (lambda y_true, y_pred: keras.ops.mean(y_true - y_pred))
    images = np.ones((2, 3, 3, 1))
    with pytest.raises(ValueError, match="gives no loss per position"):
        loss(images, images, images[..., 0])
    close(loss(images, images, np.ones(2)), 1e-3)
