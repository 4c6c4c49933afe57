import csv

import keras
import numpy as np
import pytest
from sklearn import metrics as sk
from support import close

import kerasx
from kerasx.testing.label_checks import Example, passing_model


@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.full_matrix("torch"))])
@pytest.mark.parametrize("start", [2**24, 2**31 - 1, 2**40])
@pytest.mark.slow
@pytest.mark.each_backend
def test_a_large_count_still_grows_by_one(start, jit):
    metric, ones = kerasx.ConfusionMatrix(), np.ones((3, 1), "float32")
    model = passing_model(Example(ones, ones))
    model.compile(loss="mse", weighted_metrics=[metric], jit_compile=jit)
    model.evaluate(
        ones,
        ones,
        sample_weight=np.array([start & ~255, start & 255, 1.0]),
        batch_size=1,
        verbose=0,
    )
    assert metric.counts()[1, 1] == start + 1


def test_one_batch_past_the_range_of_float32_is_counted_exactly():
    metric, ones = kerasx.ConfusionMatrix(), np.ones(2**24 + 1, bool)
    metric.update_state(ones, ones)
    assert metric.counts().tolist() == [[0, 0], [0, 2**24 + 1]]


def test_fifty_thousand_classes():
    random = np.random.default_rng(0)
    t = random.integers(0, 50_000, 20_000)
    p = np.where(random.random(t.shape) < 0.6, t, random.integers(0, 50_000, t.shape))
    options = {"sparse_y_pred": True, "num_classes": 50_000}
    f1, kappa = kerasx.F1Score(**options), kerasx.CohenKappa(weighting="quadratic", **options)
    close(f1(t, p), sk.f1_score(t, p, average="macro"))
    close(kappa(t, p), 1 - np.mean((t - p) ** 2) / (t.var() + p.var() + (t.mean() - p.mean()) ** 2))
    assert sum(np.prod(variable.shape) for variable in kappa.variables) < 11 * 50_000
    with pytest.raises(ValueError, match="too large"):
        kerasx.confusion_matrix(t, p, **options)


def test_a_refused_update_or_merge_changes_nothing():
    metric, same, wider = kerasx.Recall(), kerasx.Recall(), kerasx.Recall()
    metric.update_state([0, 1], np.eye(2))
    same.update_state([1, 0], np.eye(2))
    wider.update_state([0, 1, 2], np.eye(3))
    with pytest.raises(ValueError, match="number of classes has changed"):
        metric.merge_state([same, wider])
    with pytest.raises(ValueError, match="average='micro'"):
        metric.merge_state([same, kerasx.Recall(average="micro")])
    with pytest.raises(TypeError, match="cannot merge a Precision"):
        metric.merge_state([same, kerasx.Precision()])
    with pytest.raises(ValueError, match="holds 7"):
        metric.update_state([1, 7], np.eye(2))
    close(metric.result(), 1)


def test_a_stateless_update_needs_state():
    with pytest.raises(ValueError, match="first ordinary update"):
        kerasx.Recall().stateless_update_state([], [0, 1], np.eye(2))


@pytest.mark.xfail(keras.version().startswith("3.12."), reason="its progress bar takes no matrix")
def test_progress_bar_logger_and_monitors(tmp_path, capsys):
    x, y = np.eye(3, dtype="float32")[[0, 1, 1, 1]], np.array([0, 0, 1, 1])
    model = passing_model(Example(y, x))
    metrics = [
        kerasx.DiceScore(),
        kerasx.HammingDistance(),
        kerasx.Recall(average=None),
        kerasx.ConfusionMatrix(),
    ]
    model.compile(keras.optimizers.SGD(0.0), kerasx.dice_loss, metrics=metrics)
    stop = keras.callbacks.EarlyStopping("val_dice_score")
    keep = keras.callbacks.ModelCheckpoint(
        tmp_path / "best.keras", "hamming_distance", save_best_only=True
    )
    callbacks = [stop, keep, keras.callbacks.CSVLogger(tmp_path / "log.csv")]
    model.fit(x, y, 2, 5, shuffle=False, validation_data=(x, y), callbacks=callbacks)

    assert (stop.monitor_op, keep.monitor_op) == (keras.ops.greater, keras.ops.less)
    assert " dice_score: 0.7333" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert len(rows) == 2
    close([float(rows[1][key]) for key in ("recall_0", "val_hamming_distance")], [0.5, 0.25])
    logs = keras.saving.load_model(tmp_path / "best.keras").evaluate(
        x, y, verbose=0, return_dict=True
    )
    close(logs["confusion_matrix"], [[1, 1, 0], [0, 2, 0], [0, 0, 0]])
