"""Checks of a whole pass: each mistake raises, and the nearest right input does not."""

import copy

import keras
import numpy as np
import pytest
from support import BACKEND, array, close

import kerasx

random = np.random.default_rng(0)
MASKS = random.integers(0, 2, (8, 12, 12, 1)).astype("float32")
IMAGES = random.random((8, 12, 12, 1), "float32")
POINTS = random.normal(size=(80, 3)).astype("float32")
BRATS = {"whole": (1, 2, 3), "core": (1, 3), "enhancing": (3,)}


def compiled(shape, loss, *metrics, units=None, activation=None, jit=True):
    """Without `units`, it returns its input."""
    start = "glorot_uniform" if units else "identity"
    dense = keras.layers.Dense(units or shape[-1], activation, kernel_initializer=start)
    model = keras.Sequential([keras.Input(shape), dense])
    jit = jit and BACKEND != "torch"
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=list(metrics), jit_compile=jit)
    return model


def fit(model, x, y, batch_size=4, **options):
    return model.fit(x, y, batch_size, shuffle=False, verbose=0, **options).history


def streamed(metric, y_true, y_pred):
    for true, predicted in zip(y_true, y_pred, strict=True):
        metric.update_state(true[None], predicted[None])
    return metric.result()


@pytest.mark.parametrize("jit", [True, False][: 1 + (BACKEND == "tensorflow")])
@pytest.mark.each_backend
def test_a_mask_divided_by_255_stops_a_loss(jit):
    model = compiled((12, 12, 1), kerasx.DiceLoss(), activation="sigmoid", jit=jit)
    with pytest.raises(ValueError, match=r"DiceLoss: the highest value .* is 1/255"):
        fit(model, IMAGES, MASKS / 255)
    # A faint edge in the first batch, and in the last one, says nothing about the data.
    fit(model, IMAGES[:7], np.concatenate([MASKS[:2] / 255, MASKS[2:6], MASKS[6:7] / 255]), 2)


@pytest.mark.each_backend
def test_a_mask_divided_by_255_stops_a_metric_before_any_callback():
    model, epochs = compiled((12, 12, 1), "mse", kerasx.DiceScore()), []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epochs.append(1))
    with pytest.raises(ValueError, match=r"DiceScore: the highest value .* is 1/255"):
        fit(model, IMAGES, MASKS / 255, callbacks=[note])
    assert not epochs
    fit(model, IMAGES, np.concatenate([MASKS[:4] / 255, MASKS[4:]]))


@pytest.mark.parametrize(
    "make", [kerasx.DiceScore, kerasx.AUROC, kerasx.HausdorffDistance, kerasx.CalibrationError]
)
def test_a_metric_judges_all_that_it_has_seen(make):
    faint, other = make(), make()
    with pytest.raises(ValueError, match="1/255"):
        streamed(faint, MASKS / 255, IMAGES)
    with pytest.raises(ValueError, match="1/255"):
        copy.deepcopy(faint).result()
    streamed(other, MASKS, IMAGES)
    faint.merge_state(other)
    faint.result()
    for soft in 0 * MASKS, MASKS / 100, MASKS / 1000:
        streamed(make(), soft, IMAGES)
    make()(MASKS / 255, IMAGES)


def test_faint_one_hot_rows_spoil_a_loss_but_no_argmax():
    rows = np.eye(3, dtype="float32")[random.integers(0, 3, 80)]
    with pytest.raises(ValueError, match="1/255"):
        fit(compiled((3,), kerasx.FocalLoss(from_logits=True)), POINTS, rows / 255, 40)
    close(streamed(kerasx.F1Score(), rows[:6] / 255, rows[:6]), 1.0)


def test_a_report_and_a_whole_preflight_are_passes():
    cases = [(at, *pair) for at, pair in enumerate(zip(MASKS / 255, IMAGES, strict=True))]
    with pytest.raises(ValueError, match="1/255"):
        kerasx.score_cases(cases, [kerasx.DiceScore()], verbose=False)
    kerasx.score_cases([*cases, (9, MASKS[0], IMAGES[0])], [kerasx.DiceScore()], verbose=False)
    model = compiled((12, 12, 1), "mse", kerasx.DiceScore())
    x, y = np.tile(IMAGES, (5, 1, 1, 1)), np.tile(MASKS / 255, (5, 1, 1, 1))
    kerasx.preflight(model, x, y)
    with pytest.raises(ValueError, match="1/255"):
        kerasx.preflight(model, x, y, batches=None)


@pytest.mark.parametrize("make", [kerasx.PSNR, kerasx.SSIM])
def test_images_of_0_to_1_in_a_range_of_bytes(make):
    with pytest.raises(ValueError, match=r"fractions of at most 1.*max_val=1"):
        streamed(make(max_val=255), IMAGES, IMAGES / 2)
    # One image, dark bytes, a dark first image and a direct call are all right.
    streamed(make(max_val=255), IMAGES[:1], IMAGES[:1] / 2)
    streamed(make(max_val=255), MASKS, IMAGES)
    streamed(make(max_val=255), np.concatenate([IMAGES[:7], 3 * IMAGES[7:]]), IMAGES)
    make(max_val=255)(IMAGES, IMAGES / 2)


@pytest.mark.in_turn
@pytest.mark.parametrize("scale", [{"max_val": 255}, {"value_range": (-1000, 1000)}])
def test_images_of_0_to_1_stop_a_loss(scale):
    with pytest.raises(ValueError, match="SSIMLoss: all images of y_true hold fractions"):
        fit(compiled((12, 12, 1), kerasx.SSIMLoss(**scale)), IMAGES, IMAGES)


@pytest.mark.parametrize("function", [kerasx.psnr, kerasx.ssim, kerasx.ssim_loss])
def test_images_far_below_the_default_range(function):
    truth = 1.3 * IMAGES - 0.92
    with pytest.raises(ValueError, match=r"y_true holds -0.91.*value_range=\(-1, 1\)"):
        function(truth, truth)
    function(truth, truth, value_range=(-1, 1))
    function(truth, truth, max_val=2)
    function(IMAGES - 0.4, IMAGES)


def test_a_range_from_minus_1_gives_its_decibels():
    close(kerasx.psnr(IMAGES - 0.92, IMAGES - 0.82, value_range=(-1, 1)), [26.0206] * 8, 1e-3)


@pytest.mark.in_turn
@pytest.mark.parametrize("is_loss", [True, False])
def test_regions_for_other_ids_than_the_data_has(is_loss):
    options = {"regions": BRATS, "multilabel": True}
    scorers = [kerasx.DiceLoss(**options)]
    if not is_loss:
        scorers = [lambda _, y: y[..., 0], kerasx.DiceScore(**options)]
    model = compiled((12, 12, 1), *scorers, units=3, activation="sigmoid")
    older = random.choice([0, 1, 2, 4], (8, 12, 12))
    with pytest.raises(ValueError, match="never held the highest id that regions names"):
        fit(model, IMAGES, older)
    fit(model, IMAGES, older.clip(0, 2))
    with_both = older.copy()
    with_both[-1, 0, 0] = 3
    fit(model, IMAGES, with_both, validation_data=(IMAGES, older))


@pytest.mark.parametrize("make", [kerasx.LesionWiseDice, kerasx.LesionWiseHausdorffDistance])
def test_lesions_that_are_all_too_small(make):
    truth, nothing = np.zeros((2, 3, 20, 20, 1))
    truth[0, :7, :7] = truth[1, :6, :6] = 1
    with pytest.raises(ValueError, match="min_volume"):
        streamed(make(), truth, nothing)
    with pytest.raises(ValueError, match="min_volume"):
        kerasx.score_cases(zip("abc", truth, nothing, strict=True), [make()], verbose=False)
    function = kerasx.extend.as_function(make)
    with pytest.raises(ValueError, match="min_volume"):
        function(truth, nothing)
    assert np.isnan(array(function(truth, nothing, average=None))).all()
    close(function(truth, nothing, empty_score=1), 1.0)
    close(streamed(make(empty_score=1), truth, nothing), 1.0)
    streamed(make(), nothing, nothing)
    truth[2, :8, :8] = 1
    close(streamed(make(), truth, nothing), 0.0 if make is kerasx.LesionWiseDice else 374.0)


UNIQUE, SORTED, MIXED = np.arange(80), np.arange(80) // 40, np.arange(80) % 2


@pytest.mark.parametrize(
    ("loss", "labels", "words"),
    [
        pytest.param(kerasx.TripletLoss(), UNIQUE, "a triplet", marks=pytest.mark.each_backend),
        (kerasx.TripletLoss("hard"), SORTED, "a triplet"),
        (kerasx.supervised_contrastive_loss, SORTED, "a triplet"),
        (2 * kerasx.KappaLoss(from_logits=True), SORTED, "two grades"),
    ],
)
def test_batches_from_which_nothing_can_be_learnt(loss, labels, words):
    model = compiled((3,), loss)
    with pytest.raises(ValueError, match=f"hardly any batch held {words}"):
        fit(model, POINTS, labels)
    fit(model, POINTS[:76], labels[:76])  # too few batches to say
    fit(model, POINTS, np.concatenate([MIXED[:4], labels[4:]]))
    fit(model, POINTS, MIXED, validation_data=(POINTS, labels))


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(kerasx.TripletLoss(), marks=pytest.mark.each_backend),
        kerasx.SupervisedContrastiveLoss(),
        kerasx.KappaLoss(from_logits=True),
    ],
)
def test_an_evaluation_leaves_such_batches_out(loss):
    # Only the second and the fourth batch hold two classes, and the last holds one sample.
    x, y = POINTS[:17], np.repeat([0, 1, 2], [6, 8, 3])
    expected = np.mean([float(loss(y[at : at + 4], x[at : at + 4])) for at in (4, 12)])

    def other(_, y_pred):
        return y_pred[:, 0]

    model = compiled((3,), 3 * loss + other, kerasx.MeanLoss(loss))
    for _ in range(2):
        close(model.evaluate(x, y, 4, verbose=0), [3 * expected + x[:, 0].mean(), expected], 1e-5)
