"""Errors, R², correlations and ranks, against scikit-learn and SciPy in float64."""

import pickle

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import by_channel, concordance
from scipy import stats
from sklearn import metrics as sk
from support import BACKEND, array, close

import kerasx
from kerasx.backend import switch
from kerasx.testing.common import through_file

OF_MOMENTS = {
    kerasx.R2Score: sk.r2_score,
    kerasx.PearsonCorrelation: lambda t, p: stats.pearsonr(t, p)[0],
    kerasx.ConcordanceCorrelation: concordance,
}
OF_RANKS = {
    kerasx.SpearmanCorrelation: lambda t, p: stats.spearmanr(t, p)[0],
    kerasx.KendallTau: lambda t, p: stats.kendalltau(t, p)[0],
}
OF_ERRORS = {
    kerasx.MeanAbsoluteError: sk.mean_absolute_error,
    kerasx.RootMeanSquaredError: sk.root_mean_squared_error,
    kerasx.AbsoluteRelativeError: sk.mean_absolute_percentage_error,
}
SCORES = OF_MOMENTS | OF_RANKS | OF_ERRORS
TRUTH, NOISE = np.random.default_rng(0).normal(size=(2, 600, 2))
FEW = settings(max_examples=settings().max_examples // 2)


def function_of(kind):
    return kerasx.extend.as_function(kind)


def streamed(metric, *arrays, size=150):
    for start in range(0, len(arrays[0]), size):
        metric.update_state(*(x[start : start + size] for x in arrays))
    return metric


@pytest.mark.parametrize("kind", OF_MOMENTS)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", -1e9)])
@pytest.mark.parametrize("path", ["auto", "gpu"])
def test_moments_are_right_far_from_0(kind, is_sorted, dtype, offset, path):
    truth = (np.sort(TRUTH, 0) if is_sorted else TRUTH) + offset
    pair = truth.astype(dtype), (truth + 0.5 * NOISE + 0.3).astype(dtype)
    expected = by_channel(OF_MOMENTS[kind], *(x.astype(float) for x in pair)).mean()
    with switch.forced(path):
        metric, joined = streamed(kind(), *pair), kind()
        joined.merge_state([streamed(kind(), *(x[at : at + 300] for x in pair)) for at in (0, 300)])
    for each in metric, joined, pickle.loads(pickle.dumps(metric)):
        close(each.result(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", OF_RANKS | OF_ERRORS)
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_wide_numbers_keep_their_order_and_their_errors(kind, dtype):
    pair = [(1e10 + 10 * x).astype(dtype) for x in (TRUTH, TRUTH + NOISE)]
    expected = by_channel(SCORES[kind], *pair)
    close(function_of(kind)(*pair, average=None), expected, atol=0)
    if BACKEND == "torch":
        tensors = (keras.ops.convert_to_tensor(x, dtype) for x in pair)
        close(kind()(*tensors), expected.mean(), atol=0)


def test_r2_of_a_nearly_perfect_fit():
    truth = np.float32(100 * TRUTH)
    prediction = np.float32(truth + 0.1 * NOISE)
    expected = sk.r2_score(truth.astype(float), prediction.astype(float))
    close(streamed(kerasx.R2Score(), truth, prediction).result(), expected, atol=1e-7, rtol=0)
    assert array(kerasx.r2_score(truth, truth)) == 1


@pytest.mark.parametrize("kind", SCORES)
@FEW
@given(st.integers(0, 999), st.sampled_from([np.nan, -np.inf, 0.0, -9999.9]), st.booleans())
def test_whole_weights_repeat_rows_and_holes_leave_their_channel(kind, seed, hole, by_position):
    random = np.random.default_rng(seed)
    truth = random.integers(1, 8, (6, 3, 4, 2)).astype(float)
    prediction = truth + random.integers(-4, 5, truth.shape)
    weights = random.integers(0, 4, (6, 3, 4) if by_position else 6)
    weights[0] = 1
    repeats = np.broadcast_to(weights.T, (4, 3, 6)).T.ravel()
    holes = random.random(truth.shape) < [0.1, 0.4]
    rows = (x.reshape(-1, 2).repeat(repeats, 0) for x in (np.where(holes, -1, truth), prediction))
    batch = np.where(holes, hole, truth), np.where(holes, np.nan, prediction), weights
    result = streamed(kind(average=None, ignore_value=hole, name="x"), *batch, size=4).result()
    close([array(result["x_0"]), array(result["x_1"])], by_channel(SCORES[kind], *rows))


@pytest.mark.parametrize("kind", OF_MOMENTS | OF_RANKS)
@pytest.mark.parametrize("path", ["auto", "gpu"])
def test_constants(kind, path):
    constant, score = np.full(600, 1234.567), SCORES[kind](TRUTH[:, 0], NOISE[:, 0])
    truth = np.stack([TRUTH[:, 0], constant], -1)
    with switch.forced(path):
        close(function_of(kind)(truth, NOISE, average=None), [score, np.nan])
        close(streamed(kind(), truth, NOISE, size=250).result(), score)
        assert np.isnan(array(kind()(constant, constant)))
        if kind is not kerasx.R2Score:
            assert array(streamed(kind(), TRUTH[:, 0], constant, size=250).result()) == 0


@pytest.mark.parametrize("kind", SCORES)
def test_shapes_are_never_broadcast(kind):
    expected = SCORES[kind](TRUTH[:, 0], NOISE[:, 0])
    close(kind()(TRUTH[:, 0], NOISE[:, :1]), expected)
    close(kind()(TRUTH[:, :1], NOISE[:, 0]), expected)
    with pytest.raises(ValueError, match="y_true has 1 channels and y_pred 2"):
        kind()(TRUTH[:, 0], NOISE)


@pytest.mark.parametrize("kind", SCORES)
def test_a_prediction_of_nan_is_not_left_out(kind):
    assert np.isnan(array(kind(ignore_value=np.nan)(TRUTH[:2], [[0.0, 1.0], [1.0, np.nan]])))


def test_other_averages():
    truth = TRUTH * [1, 3]
    close(
        kerasx.r2_score(truth, NOISE, average="variance_weighted"),
        sk.r2_score(truth, NOISE, multioutput="variance_weighted"),
    )
    holed = [[1.0, 0.0, 0.0], [1.0, 5.0, 0.0]], np.zeros((2, 3))
    close(kerasx.mean_absolute_error(*holed, ignore_value=0, average="micro"), 7 / 3)
    close(kerasx.mean_absolute_error(*holed, ignore_value=0, average=None), [1, 5, np.nan])
    close(kerasx.mean_absolute_error(*holed, ignore_value=0), 3.0)


def test_no_error_is_relative_to_0():
    batch = [-2.0, 0.0], [-1.0, 1.0]
    with pytest.raises(ValueError, match="pass ignore_value=0"):
        kerasx.absolute_relative_error(*batch)
    close(kerasx.absolute_relative_error(*batch, [1, 0]), 0.5)
    close(kerasx.absolute_relative_error([1e-20], [2e-20]), 1.0)


def test_a_flow_vector_with_any_hole_is_left_out():
    truth = np.array([[[0, np.nan, 1, 1], [0, 2, np.nan, 1]]])
    flow = np.array([[[3, 9, np.nan, 1], [4, 9, 9, 2]]])
    close(kerasx.endpoint_error(truth, flow, ignore_value=np.nan, channel_axis=1), 3.0)


@pytest.mark.each_backend
@pytest.mark.slow
def test_a_compiled_model_with_holes_is_scored_and_saved():
    x, y = np.float32(1e4 + TRUTH + NOISE)[:160], np.float32(1e4 + TRUTH)[:160]
    y[::3, 0], hole = -1, {"ignore_value": np.nan}
    truth = np.where(y < 0, np.nan, y)
    kinds = kerasx.R2Score, kerasx.RootMeanSquaredError, kerasx.KendallTau
    metrics = [kinds[0](**hole), kinds[1](**hole), kinds[2](max_rows=16, **hole)]
    dense = keras.layers.Dense(2, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((2,)), dense])
    loss, jit = kerasx.HuberLoss(**hole), BACKEND != "torch"
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=metrics, jit_compile=jit)
    stop = keras.callbacks.EarlyStopping("val_kendall_tau")
    logs = model.fit(x, truth, 8, 3, 0, [stop], validation_data=(x[:16], truth[:16])).history
    assert len(logs["loss"]) == 2
    loaded = through_file(model).evaluate(x[:16], truth[:16], 8, 0, return_dict=True)
    for kind, metric in zip(kinds, metrics, strict=True):
        whole, part = (
            by_channel(SCORES[kind], y[:n].astype(float), x[:n].astype(float)).mean()
            for n in (160, 16)
        )
        close([logs[f"val_{metric.name}"][1], loaded[metric.name]], [part, part])
        if kind in OF_RANKS:
            assert metric.name not in logs
        else:
            close(logs[metric.name][1], whole)


def test_namesakes_of_keras_s_load_as_kerasx_s():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    metrics = [kerasx.root_mean_squared_error, kerasx.mean_absolute_error, kerasx.r2_score]
    metrics += [kerasx.pearson_correlation, kerasx.ConcordanceCorrelation()]
    model.compile("sgd", kerasx.huber_loss, metrics=metrics, jit_compile=False)
    prediction = model.predict(NOISE, verbose=0, batch_size=600).astype(float)
    logs = through_file(model).evaluate(NOISE, TRUTH, 250, 0, return_dict=True)
    for kind in {*OF_MOMENTS, *OF_ERRORS} - {kerasx.AbsoluteRelativeError}:
        close(logs[kind().name], by_channel(SCORES[kind], TRUTH, prediction).mean())
