import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES
from scipy.special import softmax
from sklearn.metrics import f1_score
from support import close

import kerasx
from kerasx.classwise.averaging import ClassOptions
from kerasx.testing import check_loss, check_metric
from kerasx.testing.common import assert_same

REGIONS = {"whole": (1, 2, 3), "core": (1, 3)}
MEMBERS = np.array([[0, 0], [1, 1], [1, 0], [1, 1]])
random = np.random.default_rng(0)
IDS, LOGITS = random.integers(0, 4, (4, 5, 6)), random.normal(size=(4, 5, 6, 4)).astype("float32")
SCORES = softmax(LOGITS, -1)
CLASSWISE = [x for x in EXAMPLES if issubclass(getattr(kerasx, x), ClassOptions)]


@pytest.mark.parametrize("name", [*CLASSWISE, "FocalLoss", "ConfusionMatrix"])
def test_every_class_wise_object_scores_regions_as_labels(name):
    cls, options = getattr(kerasx, name), {"tolerance": 1} if name == "SurfaceDice" else {}
    decides = hasattr(cls, "sparse_y_pred")
    channels = MEMBERS[LOGITS.argmax(-1)] if decides else SCORES @ MEMBERS
    channels = channels.astype("float32")
    expected = cls(multilabel=True, **options)(MEMBERS[IDS], channels)
    for y_pred, form in (LOGITS, {"from_logits": True}), (channels, {"multilabel": True}):
        assert_same(cls(regions=REGIONS, **form, **options)(IDS, y_pred), expected, name)


def test_names_order_ids_and_void():
    truth, predicted = np.where(IDS == 2, 255, IDS), LOGITS.argmax(-1)
    expected = f1_score(MEMBERS[IDS[IDS != 2]], MEMBERS[predicted[IDS != 2]], average=None)
    options = {"regions": REGIONS, "ignore_class": 255, "average": None}
    close(
        kerasx.dice_score(truth, predicted, sparse_y_pred=True, num_classes=4, **options), expected
    )
    saved = keras.saving.serialize_keras_object(kerasx.DiceScore(**options))
    logged = keras.saving.deserialize_keras_object(saved)(truth, SCORES)
    assert list(logged) == ["dice_score_whole", "dice_score_core"]
    close(logged["dice_score_core"], expected[1])


@pytest.mark.slow
@pytest.mark.outside_torch_graph
def test_regions_conform():
    check_loss(kerasx.DiceCrossentropyLoss(regions=REGIONS, from_logits=True), IDS, LOGITS)
    check_metric(kerasx.DiceScore(regions=REGIONS, multilabel=True), IDS, SCORES[..., :2])


def test_painting_inverts_the_regions():
    regions = {"enhancing": (3,), "whole": (1, 2, 3), "core": (1, 3)}
    channels = np.stack([np.isin(IDS, ids) for ids in regions.values()], 1)
    assert (
        kerasx.from_regions(4.0 * channels - 2, regions, from_logits=True, channel_axis=1) == IDS
    ).all()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="pass multilabel=True"):
        kerasx.dice_loss(IDS, SCORES[..., :2], regions=REGIONS)
    with pytest.raises(ValueError, match="ignore_class=255"):
        kerasx.dice_loss(IDS * 0 + 255, SCORES[..., :2], regions=REGIONS, multilabel=True)
    with pytest.raises(ValueError, match="one per region, pass multilabel=True"):
        kerasx.dice_score([[2]], [[[1.0, 1.0, 0.0]]], regions={"a": (1, 2), "b": 2, "c": 1})
