import pickle

import keras
import numpy as np
import pandas as pd
import pytest

import kerasx


@pytest.mark.parametrize(
    ("make", "options", "error", "words"),
    [
        (
            kerasx.DiceLoss,
            {"smooth": -1},
            ValueError,
            "smooth must be a finite number of at least 0; got -1",
        ),
        (kerasx.DiceLoss, {"smooth": "1"}, TypeError, "smooth"),
        (kerasx.DiceLoss, {"from_logits": "no"}, TypeError, "True or False"),
        (kerasx.DiceLoss, {"average": None}, ValueError, "one of 'macro'"),
        (kerasx.DiceLoss, {"channel_axis": 0}, ValueError, "batch axis"),
        (kerasx.DiceLoss, {"ignore_class": 2.5}, TypeError, "an integer"),
        (kerasx.DiceLoss, {"target_class_ids": [1, 1]}, ValueError, "without repeats"),
        (kerasx.DiceLoss, {"target_class_ids": [1], "ignore_class": 1}, ValueError, "in both"),
        (kerasx.DiceLoss, {"class_weights": [1, np.inf]}, ValueError, "finite"),
        (kerasx.DiceLoss, {"class_weights": [0, 0]}, ValueError, "above 0"),
        (kerasx.DiceLoss, {"class_weights": {"cat": 1}}, ValueError, "class ids"),
        (kerasx.DiceLoss, {"reduction": "auto"}, ValueError, "reduction"),
        (kerasx.DiceLoss, {"dtype": "int32"}, ValueError, "floating-point"),
        (kerasx.DiceLoss, {"axis": 1}, TypeError, "axis"),
        (kerasx.TverskyLoss, {"alpha": 0, "beta": 0}, ValueError, "both 0"),
        (kerasx.DiceScore, {"threshold": 2}, ValueError, "from 0 to 1"),
        (kerasx.DiceScore, {"class_names": "abc"}, TypeError, "list or tuple"),
        (kerasx.DiceScore, {"sparse_y_pred": True}, ValueError, "needs num_classes"),
    ],
)
def test_options_are_checked_at_once(make, options, error, words):
    with pytest.raises(error, match=f"^{make.__name__}.*{words}"):
        make(**options)


def test_options_are_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        kerasx.TverskyLoss(0.3, 0.7)


def test_a_series_of_weights_is_read_by_its_index():
    assert kerasx.FocalLoss(class_weights=pd.Series({1: 5.0, 0: 2.0})).class_weights == {0: 2, 1: 5}


@pytest.mark.parametrize(
    "subject",
    [kerasx.FocalLoss(gamma=1, class_weights={1: 2}), kerasx.F1Score(beta=2), kerasx.dice_loss],
)
def test_pickling_keeps_the_options(subject):
    assert pickle.loads(pickle.dumps(subject)).get_config() == subject.get_config()


def test_a_users_subclass_with_its_own_constructor():
    class Foreground(kerasx.DiceLoss):
        def __init__(self, classes, **options):
            super().__init__(target_class_ids=range(1, classes), **options)

    assert Foreground(3).target_class_ids == (1, 2)


@pytest.mark.parametrize(
    ("function", "option"),
    [(kerasx.hausdorff_distance, {"per_sample": True}), (kerasx.auroc, {"num_bins": 2})],
)
def test_an_option_that_did_nothing_is_refused_but_still_loads(function, option):
    y_true, y_pred = np.eye(3)[None, ..., None], 0.4 + 0.2 * np.eye(3)[None, ..., None]
    perfect = float(function is kerasx.auroc)
    with pytest.raises(TypeError, match=f"it has no option {next(iter(option))}"):
        function(y_true, y_pred, **option)
    metric = function.metric_class()
    wrapper = keras.metrics.MeanMetricWrapper(function, **option)
    assert float(type(wrapper).from_config(wrapper.get_config())(y_true, y_pred)) == perfect
    loaded = type(metric).from_config({**metric.get_config(), **option})
    assert float(loaded(y_true, y_pred)) == perfect


def test_what_was_worked_out_from_the_options_is_forgotten_when_one_changes():
    batch = [[0, 0, 1]], [[[0.0, 0], [1, 0], [1, 0]]]
    loss = kerasx.DiceLoss(smooth=0)
    # Class 0 has a Dice score of 1/2, and class 1 of 0.
    assert float(loss(*batch)) == 0.75
    loss.target_class_ids = (0,)
    assert float(loss(*batch)) == 0.5
    loss.target_class_ids, loss.class_weights = None, {1: 3.0}
    assert float(loss(*batch)) == 0.875
    loss.class_weights[1] = 1.0
    assert float(loss(*batch)) == 0.75
