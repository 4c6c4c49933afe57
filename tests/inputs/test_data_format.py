"""The default `channel_axis` under Keras's `"channels_first"`. The conformance suite has more."""

import keras
import numpy as np
import pytest
from support import close

import kerasx

random = np.random.default_rng(0)
IDS = random.integers(0, 3, (2, 4, 5))
LAST = random.dirichlet(np.ones(3), IDS.shape).astype("float32")
FIRST = np.moveaxis(LAST, -1, 1)
ENTROPY = -np.log(np.take_along_axis(LAST, IDS[..., None], -1))


@pytest.fixture(autouse=True)
def _channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


def test_images_follow_it_and_tokens_do_not():
    loss = kerasx.WeightedCategoricalCrossentropy()
    close(loss(IDS, FIRST), ENTROPY.mean())
    close(loss(IDS[0], LAST[0]), ENTROPY[0].mean())
    close(kerasx.DeepSupervisionLoss(loss)(IDS.repeat(2, 1).repeat(2, 2), FIRST), ENTROPY.mean())
    boxes = np.tile([0, 0, 2, 2.0], (2, 3, 5, 1))
    close(kerasx.box_iou_loss(boxes, boxes * [1, 1, 1, 0.5]), 0.5)


def test_shapes_that_fit_only_the_last_axis():
    for function in kerasx.dice_loss, kerasx.f1_score:
        with pytest.raises(ValueError, match="If they are last, pass channel_axis=-1"):
            function(IDS, LAST)
        close(function(IDS, LAST, channel_axis=-1), float(function(IDS, FIRST)))


def test_a_report_follows_it():
    cases = [(at, IDS[at], np.eye(3)[IDS[at]].transpose(2, 0, 1)) for at in range(2)]
    report = kerasx.score_cases(cases, [kerasx.DiceScore()], verbose=False)
    assert [row["dice_score"] for row in report.rows] == [1.0] * 6


@pytest.mark.each_backend
def test_it_is_saved_with_the_model(tmp_path):
    model = keras.Sequential([keras.Input(FIRST.shape[1:]), keras.layers.Identity()])
    model.compile(
        "sgd", kerasx.WeightedCategoricalCrossentropy(), metrics=[kerasx.Recall(average="micro")]
    )
    model.optimizer.build([])
    model.save(tmp_path / "model.keras")
    keras.config.set_image_data_format("channels_last")
    results = keras.saving.load_model(tmp_path / "model.keras").evaluate(FIRST, IDS, verbose=0)
    close(results, [ENTROPY.mean(), np.mean(LAST.argmax(-1) == IDS)])
