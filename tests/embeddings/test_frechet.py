"""The Fréchet distance against SciPy's matrix square root, and against the samples themselves."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from support import BACKEND, array, close

import kerasx


def features(size, width, seed, offset=0.0):
    random = np.random.default_rng(seed)
    mixed = random.normal(size=(size, width)) @ random.normal(size=(width, width))
    return (np.maximum(mixed, 0) + offset).astype("float32")


def of_scipy(x, y, weights=None):
    x, y = np.float64(x), np.float64(y)
    first, second = (np.cov(each.T, aweights=weights) for each in (x, y))
    gap = np.average(x, 0, weights) - np.average(y, 0, weights)
    return gap @ gap + np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)


def of_samples(x, y):
    """It forms no covariance, so a singular one costs it no digits."""
    x, y = np.float64(x), np.float64(y)
    a, b = ((each - each.mean(0)) / np.sqrt(len(each) - 1) for each in (x, y))
    spread = np.sum(a * a) + np.sum(b * b) - 2 * linalg.svdvals(a @ b.T).sum()
    return np.sum((x.mean(0) - y.mean(0)) ** 2) + spread


X, Y = features(90, 12, 0), features(90, 12, 1)


@given(st.integers(0, 70), st.integers(0, 90), st.sampled_from([0, 1e4]))
def test_batches_of_unequal_sizes_give_scipy_s_distance(true_cut, cut, offset):
    x, y = features(70, 12, 0, offset), features(90, 12, 1, offset)
    metric = kerasx.FrechetDistance()
    metric.update_state(x[:true_cut], y[:cut])
    metric.update_state(x[true_cut:], y[cut:])
    close(metric.result(), of_scipy(x, y), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-3, 1, 50])
def test_only_the_ratios_of_the_weights_count(scale):
    weights = np.arange(90) % 4
    close(kerasx.frechet_distance(X, Y, scale * weights), of_scipy(X, Y, weights), rtol=1e-5)


@pytest.mark.parametrize("sizes", [(2, 2), (10, 10), (10, 600), (600, 40), (199, 200)])
@pytest.mark.parametrize("decades", [0, 4])
def test_singular_covariances(sizes, decades):
    scales = np.logspace(0, -decades, 200, dtype="float32") * (np.arange(200) != 5)
    x, y = (features(size, 200, seed) * scales for seed, size in enumerate(sizes))
    close(kerasx.frechet_distance(x, y), of_samples(x, y), rtol=1e-5)
    assert 0 <= array(kerasx.frechet_distance(x, x)) < 1e-6


def test_a_collapsed_generator_has_a_distance():
    y = np.tile(Y[:1], (30, 1))
    close(kerasx.frechet_distance(X.tolist(), y.tolist()), of_samples(X, y), rtol=1e-5)


def test_one_sample_or_a_generated_nan_leaves_no_distance():
    for y in Y[:0], Y[:1], Y * np.nan, Y[:9] * np.nan:
        assert np.isnan(array(kerasx.frechet_distance(X, y)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X.reshape(90, 2, 2, 3),) * 2, "through one extractor"),
        ((X, Y[:, :5]), "the same features"),
        ((X[:, 0], Y[:7]), "the same features"),
        ((X, Y[:7], np.ones(90)), "90 true and 7 generated"),
        ((X * np.nan, Y[:7]), "y_true"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        kerasx.frechet_distance(*arguments)


@pytest.mark.each_backend
@pytest.mark.slow
def test_a_compiled_fit_and_a_direct_call_score_the_whole_set():
    model = keras.Sequential([keras.Input((12,)), keras.layers.Dense(12, None, False, "identity")])
    metrics = [kerasx.FrechetDistance()]
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=metrics, jit_compile=BACKEND != "torch")
    logs = model.fit(Y, X, 30, verbose=0, validation_data=(Y[:60], X[:60])).history
    close(logs["frechet_distance"], [of_scipy(X, Y)], rtol=1e-5)
    close(logs["val_frechet_distance"], [of_scipy(X[:60], Y[:60])], rtol=1e-5)
    tensors = map(keras.ops.convert_to_tensor, (X, Y[:60]))
    close(kerasx.frechet_distance(*tensors), of_scipy(X, Y[:60]), rtol=1e-5)
