"""The moments and the rows kinds of state, through metrics such as an outsider would write."""

import json
import os
import pickle

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BACKEND, array, close, run_python

import kerasx
from kerasx import extend, testing

register = keras.saving.register_keras_serializable("tests")
random = np.random.default_rng(0)
X, Y = random.normal(size=(2, 40, 1)).astype("float32")


@register
class Covariance(extend.ValueOptions, extend.MomentsMetric):
    def observations(self, y_true, y_pred, sample_weight, checks):
        values = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        pairs = keras.ops.stack([values.truth, values.prediction], -1)
        return extend.Observations(pairs, values.sample_weights[:, None])

    def score(self, moments):
        return moments.products[0, 0, 1] / moments.count[0]


@register
class CovarianceOnHost(Covariance):
    scores_on_host = True


@register
class ErrorQuartiles(extend.ValueOptions, extend.RowsMetric):
    direction = "down"

    def rows(self, y_true, y_pred, sample_weight, checks):
        values = extend.read_values(self, y_true, y_pred, sample_weight, checks)
        return extend.Rows((abs(values.truth - values.prediction),), values.sample_weights)

    def part_names(self, shape):
        return "", "upper"

    def score(self, rows):
        return np.percentile(rows.columns[0], [50, 75])


def covariance(y_true, y_pred):
    return np.cov(np.ravel(y_true), np.ravel(y_pred), bias=True, dtype="float64")[0, 1]


def passing(*metrics, jit=True):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    jit = jit and BACKEND != "torch"
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=list(metrics), jit_compile=jit)
    return model


@pytest.mark.parametrize("kind", [Covariance, CovarianceOnHost, ErrorQuartiles])
@pytest.mark.in_turn
def test_they_keep_the_promises(kind):
    testing.check_metric(kind(), Y[:6], X[:6], skip="jit" if BACKEND == "torch" else ())


@given(st.lists(st.integers(1, 999), max_size=12), st.booleans(), st.sampled_from([0, 1e4, -3e5]))
def test_moments_keep_their_digits_far_from_0(cuts, is_sorted, offset):
    values = np.random.default_rng(1).standard_t(3, 1000)
    y_true = ((np.sort(values) if is_sorted else values) + offset).astype("float32")
    y_pred = (y_true + np.random.default_rng(2).normal(size=1000)).astype("float32")
    streamed, parts = Covariance(), []
    for batch in zip(np.split(y_true, sorted(cuts)), np.split(y_pred, sorted(cuts)), strict=True):
        streamed.update_state(*batch)
        parts.append(Covariance())
        parts[-1].update_state(*batch)
    close(streamed.result(), covariance(y_true, y_pred), rtol=2e-6)
    kerasx.merge_metric_states(map(kerasx.metric_state, parts), into=streamed)
    close(streamed.result(), covariance(y_true, y_pred), rtol=2e-6 if abs(offset) < 1e5 else 1e-4)


def test_a_constant_has_no_spread():
    metric = Covariance()
    for size in 3, 7, 30:
        metric.update_state(np.full(size, 1234.567), X[:size], np.linspace(0.1, 1, size))
    assert array(metric.result()) == array(pickle.loads(pickle.dumps(metric)).result()) == 0


@pytest.mark.parametrize(
    "jit",
    [True, pytest.param(False, marks=pytest.mark.full_matrix)][: 1 + (BACKEND == "tensorflow")],
)
@pytest.mark.each_backend
def test_rows_are_kept_in_evaluation_alone(jit):
    rows = ErrorQuartiles(max_rows=11)
    model = passing(rows, Covariance(), CovarianceOnHost(), jit=jit)
    x, y = (np.tile(data, (3, 1))[:110] for data in (X, Y))
    stop = keras.callbacks.EarlyStopping("val_error_quartiles")
    options = {"batch_size": 8, "verbose": 0}
    logs = model.fit(x, y, epochs=4, validation_data=(X[:11], Y[:11]), callbacks=[stop], **options)
    assert logs.epoch == [0, 1]
    logs = {key: values[-1] for key, values in logs.history.items()}
    assert "error_quartiles" not in logs
    close(
        [logs["val_error_quartiles"], logs["val_error_quartiles_upper"]],
        np.percentile(abs(X - Y)[:11], [50, 75]),
    )
    close([logs["covariance"], logs["covariance_on_host"]], [covariance(x, y)] * 2)
    # No checkpoint of the variables holds the data.
    assert not any(array(x).any() for x in rows.variables if "rows" in x.name)
    close(rows.result()["error_quartiles"], np.median(abs(X - Y)[:11]))
    with pytest.raises(
        ValueError, match=r"has 24 rows, but there is room for 11. Pass max_rows=24"
    ):
        model.evaluate(X[:24], Y[:24], **options)
    close(
        model.evaluate(X[:8], Y[:8], return_dict=True, **options)["error_quartiles"],
        np.median(abs(X - Y)[:8]),
    )


def test_direct_calls_keep_any_number_and_clients_join_theirs():
    parts = ErrorQuartiles(max_rows=2), ErrorQuartiles(max_rows=2)
    for part, rows in zip(parts, (slice(15), slice(15, None)), strict=True):
        part.update_state(Y[rows], X[rows])
    pooled = ErrorQuartiles(max_rows=2)
    kerasx.merge_metric_states(map(kerasx.metric_state, parts), into=pooled)
    close(pooled.result()["error_quartiles"], np.median(abs(X - Y)))
    close(extend.as_function(ErrorQuartiles)(Y, X), np.percentile(abs(X - Y), [50, 75]))


REPLICAS = """
import json, sys, keras
if keras.config.backend() == "tensorflow":
    import tensorflow as tf
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    distribution = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
else:
    distribution = keras.distribution.DataParallel()
sys.path[:0] = sys.argv[1:]
from test_whole_set import X, Y, Covariance, ErrorQuartiles, passing
with distribution.scope():
    model = passing(Covariance(), ErrorQuartiles(max_rows=16), jit=keras.config.backend() == "jax")
    logs = model.fit(X, Y + 1e4, 8, validation_data=(X[:16], Y[:16]), verbose=0).history
print(json.dumps([logs["covariance"][0], logs["val_error_quartiles"][0]]))
"""


@pytest.mark.skipif(BACKEND == "torch", reason="the strategies are TensorFlow's and JAX's")
@pytest.mark.each_backend
@pytest.mark.full_matrix
def test_two_replicas_give_the_score_of_all_the_data():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    folders = os.path.dirname(__file__), os.path.dirname(os.path.dirname(__file__))
    printed = run_python(REPLICAS, *folders, XLA_FLAGS=flags.strip(), JAX_PLATFORMS="cpu")
    expected = covariance(X, Y + np.float32(1e4)), np.median(abs(X - Y)[:16])
    close(json.loads(printed.splitlines()[-1]), expected)


@pytest.mark.skipif(BACKEND != "jax", reason="stateless steps are JAX's")
@pytest.mark.each_backend
def test_a_stateless_loop_of_one_s_own():
    import jax

    def looped(metric, truth, scores):
        metric.reset_state()
        state = [x.value for x in metric.variables]
        step = jax.jit(metric.stateless_update_state)
        for rows in np.s_[:2], np.s_[2:]:
            state = step(state, truth[rows], scores[rows])
        for variable, value in zip(metric.variables, state, strict=True):
            variable.assign(value)
        return metric.result()

    # Three of the four pairs are in order, and the ranks differ by 0, 1, 1 and 0.
    scores, ranks = np.array([0.1, 0.6, 0.4, 0.9], "float32"), np.arange(4, dtype="float32")
    auroc, spearman = kerasx.AUROC(), kerasx.SpearmanCorrelation(max_rows=8)
    auroc.update_state(ranks // 2, scores)
    close(looped(auroc, ranks // 2, scores), 0.75)
    spearman.update_state(ranks, scores)
    with pytest.raises(ValueError, match="SymbolicScope"):
        looped(spearman, ranks, scores)
    with keras.SymbolicScope():
        spearman.update_state(ranks, scores)
    close(looped(spearman, ranks, scores), 1 - 6 * 2 / (4 * 15))
