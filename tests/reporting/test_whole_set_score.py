import copy

import keras
import numpy as np
import pytest
from examples_by_class import mean_gap
from sklearn import metrics
from support import close

import kerasx
from kerasx.testing.common import through_file
from kerasx.testing.label_checks import masked

X, Y = np.random.default_rng(0).normal(size=(2, 10, 1)).astype("float32")


def model_with(function):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(
        keras.optimizers.SGD(0.0), "mse", metrics=[kerasx.WholeSetScore(function, mode="min")]
    )
    return model


@pytest.mark.each_backend
def test_it_scores_the_whole_set_and_drives_early_stopping():
    model, stop = (
        model_with(metrics.median_absolute_error),
        keras.callbacks.EarlyStopping("val_whole_set_score"),
    )
    run = model.fit(X, Y, 3, 5, 0, [stop], validation_data=(X, Y[:, 0]))
    close(run.history["val_whole_set_score"], [np.median(abs(X - Y))] * 2)


def test_only_a_registered_function_loads():
    close(through_file(model_with(mean_gap)).evaluate(X, Y, 3, 0)[1], abs(X - Y).mean())
    with pytest.raises((TypeError, ValueError), match="is not registered"):
        through_file(model_with(metrics.max_error))
    metric = kerasx.WholeSetScore(lambda y_true, y_pred: abs(y_true - y_pred).max())
    metric.update_state(Y[:, 0], X)
    close(copy.deepcopy(metric).result(), abs(X - Y).max())


def test_a_direct_call_keeps_float64():
    times, metric = 1.7e9 + np.arange(5.0), kerasx.WholeSetScore(metrics.max_error)
    close(metric(times, times + 3), 3)
    close(kerasx.whole_set_score(times, times + 3, function=metrics.max_error), 3)


def test_masks_and_weights():
    real = np.arange(10).reshape(2, 5) % 3 > 0
    metric = kerasx.WholeSetScore(metrics.max_error)
    metric.update_state(Y.reshape(2, 5), masked(X.reshape(2, 5, 1), real))
    close(metric.result(), abs(X - Y)[real.ravel()].max())
    with pytest.raises(TypeError, match="for weights other than 0 and 1, sample_weight"):
        kerasx.whole_set_score(Y, X, np.arange(10), function=metrics.max_error)
    weighted = kerasx.whole_set_score(Y, X, np.arange(10), function=metrics.mean_absolute_error)
    close(weighted, np.average(abs(X - Y)[:, 0], weights=np.arange(10)))
