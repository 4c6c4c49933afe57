import keras
import numpy as np
import pytest
from support import close

import kerasx

pytestmark = pytest.mark.each_backend

random = np.random.default_rng(0)
IDS = random.choice([0, 1, 2, 255], (2, 8, 9))
OPTIONS = {"from_logits": True, "ignore_class": 255}


@pytest.mark.parametrize("size", [(8, 9), (4, 3), (3, 5)])
@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.full_matrix
def test_labels_and_weights_shrink_by_pixel_centres(size, axis):
    rows, columns = (
        ((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(size, (8, 9), strict=True)
    )
    weights, logits = (
        random.random(IDS.shape),
        np.moveaxis(random.normal(size=(2, *size, 3)), -1, axis),
    )
    loss = kerasx.DiceLoss(channel_axis=axis, **OPTIONS) + kerasx.FocalLoss(
        channel_axis=axis, **OPTIONS
    )
    expected = float(loss(IDS[:, rows][..., columns], logits, weights[:, rows][..., columns]))
    for labels in IDS, np.expand_dims(IDS, axis):
        close(kerasx.DeepSupervisionLoss(loss)(labels, logits, weights), expected)


def test_a_cropped_output_is_refused_and_a_rounded_one_passes():
    loss = kerasx.DeepSupervisionLoss(kerasx.DiceLoss())
    with pytest.raises(ValueError, match="no whole factor shrinks y_true's 32 positions"):
        loss(np.ones((1, 32, 1)), np.ones((1, 24, 1)))
    close(loss(np.ones((1, 33, 1)), np.ones((1, 17, 1))), 0.0)


def test_a_plain_loss_points_to_it():
    with pytest.raises(ValueError, match="DeepSupervisionLoss"):
        kerasx.dice_loss(IDS, np.zeros((2, 4, 3, 3)), **OPTIONS)
    with pytest.raises(ValueError, match="DeepSupervisionLoss"):
        kerasx.charbonnier_loss(np.zeros((1, 8, 8, 1)), np.zeros((1, 4, 4, 1)))


@pytest.mark.slow
@pytest.mark.full_matrix("tensorflow")
def test_a_model_trains_and_logs_its_terms(tmp_path):
    inputs = keras.Input((8, 9, 1))
    full = keras.layers.Dense(3, name="full")(inputs)
    model = keras.Model(inputs, [full, keras.layers.AveragePooling2D((2, 3), name="half")(full)])
    loss = kerasx.DeepSupervisionLoss(kerasx.DiceLoss(**OPTIONS) + 3 * kerasx.FocalLoss(**OPTIONS))
    model.compile("adam", [loss] * 2, metrics={"half": kerasx.term_metrics(loss)})
    x = random.random((2, 8, 9, 1))
    losses = model.fit(x, [IDS] * 2, epochs=3, verbose=0).history["loss"]
    assert losses[2] < losses[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    logs = loaded.evaluate(x, [IDS] * 2, return_dict=True, verbose=0)
    close(logs["half_dice_loss"] + 3 * logs["half_focal_loss"], logs["half_loss"])


def test_one_of_keras_s_losses_with_channels_first():
    large = random.random((2, 3, 4, 4))
    loss = kerasx.DeepSupervisionLoss("mae", channel_axis=1)
    close(loss(large, np.zeros((2, 3, 2, 2))), large[..., 1::2, 1::2].mean())


@pytest.mark.slow
def test_a_metric_on_a_coarse_output_is_explained():
    inputs = keras.Input((8, 9, 3))
    model = keras.Model(inputs, [keras.layers.AveragePooling2D(x)(inputs) for x in (1, (2, 3))])
    loss = kerasx.DeepSupervisionLoss(kerasx.DiceLoss(**OPTIONS))
    model.compile("sgd", loss, metrics=[[kerasx.DiceScore(**OPTIONS)] for _ in range(2)])
    with pytest.raises(ValueError, match="only to the full-size output"):
        model.evaluate(np.zeros((2, 8, 9, 3)), [IDS] * 2, verbose=0)
