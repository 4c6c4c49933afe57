import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.calibration import calibration_curve
from support import close

import kerasx

random = np.random.default_rng(0)
IDS = random.integers(0, 3, 500)
ONE_HOT = np.eye(3)[IDS]
LOGITS = (2 * random.normal(size=(500, 3)) + 2 * ONE_HOT).astype("float32")
PROBABILITIES = softmax(LOGITS, 1)
WEIGHTS = random.random(500)
NORMS = pytest.mark.parametrize("norm", ["l1", "l2", "max"])


def error(outcome, confidence, norm="l1"):
    bins = np.digitize(confidence, np.arange(1, 15) / 15, right=True)
    members = [bins == each for each in np.unique(bins)]
    gaps = np.abs([np.average((outcome - confidence)[m], weights=WEIGHTS[m]) for m in members])
    shares = [WEIGHTS[m].sum() / WEIGHTS.sum() for m in members]
    return {"l1": gaps @ shares, "l2": np.sqrt(gaps**2 @ shares), "max": gaps.max()}[norm]


@NORMS
def test_the_top_label_with_weights(norm):
    expected = error(LOGITS.argmax(1) == IDS, PROBABILITIES.max(1), norm)
    close(kerasx.calibration_error(IDS, LOGITS, WEIGHTS, from_logits=True, norm=norm), expected)
    close(kerasx.calibration_error(ONE_HOT, PROBABILITIES, WEIGHTS, norm=norm), expected)


def test_each_class_and_each_label():
    options = {"sample_weight": WEIGHTS, "from_logits": True}
    close(
        kerasx.calibration_error(IDS, LOGITS, classwise=True, average=None, **options),
        list(map(error, ONE_HOT.T, PROBABILITIES.T)),
    )
    close(
        kerasx.calibration_error(ONE_HOT, LOGITS, multilabel=True, **options),
        np.mean(list(map(error, ONE_HOT.T, expit(LOGITS.T)))),
    )


@NORMS
def test_against_torchmetrics(norm):
    import torch
    from torchmetrics.functional import calibration_error

    for task, *batch in (
        ("multiclass", IDS, PROBABILITIES),
        ("binary", IDS % 2, expit(LOGITS[:, 1])),
    ):
        y_true, y_pred = map(torch.tensor, batch)
        expected = calibration_error(y_pred, y_true, task, norm=norm, num_classes=3)
        close(kerasx.calibration_error(*batch, norm=norm), expected.item())


def test_the_table_and_its_edges_match_scikit_learn():
    confidence = random.integers(0, 9, 500) / 8
    metric = kerasx.CalibrationError(num_bins=4)
    metric.update_state(IDS % 2, confidence)
    table = metric.reliability()
    close(
        [table.frequency[0], table.confidence[0]], calibration_curve(IDS % 2, confidence, n_bins=4)
    )
    assert table.weight.sum() == 500


def test_lower_is_better():
    assert kerasx.CalibrationError()._direction == "down"


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"CalibrationError: .*classwise=True"):
        kerasx.calibration_error(IDS, PROBABILITIES, target_class_ids=[1])
    with pytest.raises(ValueError, match="a row of y_pred sums to"):
        kerasx.calibration_error(IDS, expit(LOGITS))
