import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.preprocessing import StandardScaler
from support import BACKEND, array, close

import kerasx
from kerasx import testing
from kerasx.backend import backend
from kerasx.backend.masks import attach_mask
from kerasx.base.tensors import dtype_of
from kerasx.testing.common import tensor, through_file

RANDOM = np.random.default_rng(0)
X = np.stack([RANDOM.lognormal(8, 4, 12), RANDOM.normal(-9, 3, 12), RANDOM.random(12) - 0.5], -1)
X = X.astype("float32")


def logged(x, features=(0, 2)):
    x = np.array(x, float)
    x[..., features] = np.log(1 + x[..., features])
    return x


SCALER = StandardScaler().fit(logged(X))
EXPECTED = SCALER.transform(logged(X))


def adapted(data=X, **options):
    layer = kerasx.LogNormalization([0, -1], **options)
    layer.adapt(data)
    return layer


@pytest.mark.parametrize(("option", "features"), [(None, [0, 1, 2]), (1, [1]), ([0, -1], [0, 2])])
def test_equals_scikit_learn(option, features):
    layer = kerasx.LogNormalization(option)
    layer.adapt(abs(X[:8]))
    scaler = StandardScaler().fit(logged(abs(X[:8]), features))
    close(layer(abs(X)), scaler.transform(logged(abs(X), features)))


@given(arrays("float32", X.shape, elements=st.floats(-0.875, 2.0**60, width=32)))
def test_inverse(x):
    layer = adapted()
    close(layer.inverse(layer(x)), x, atol=1e-5, rtol=2e-5)


@given(st.lists(st.integers(0, len(X)), max_size=5).map(sorted))
def test_any_batches_give_the_same_moments(cuts):
    close(adapted(iter(np.split(X, cuts))).get_weights(), [SCALER.mean_, SCALER.scale_])


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[4 * index : 4 * index + 4], np.zeros((4, 3))


@pytest.mark.each_backend
def test_forms_of_data():
    forms = [X.tolist(), list(X), tensor(X), X.reshape(3, 4, 3), [X[:5], X[5:]], Batches()]
    forms += [list(map(tuple, X)), [(X[:5], X[:5] + 1), (X[5:], X[5:] + 1)]]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        forms.append(tf.data.Dataset.from_tensor_slices((X, X + 1)).batch(5))
    if BACKEND == "torch":
        from torch.utils import data

        forms.append(data.DataLoader(data.TensorDataset(tensor(X), tensor(X + 1)), 5))
    layer = adapted()
    for form in forms:
        layer.adapt(2 * abs(X))
        layer.adapt(form)
        close(layer.get_weights(), [SCALER.mean_, SCALER.scale_])


def test_constant_features_and_large_offsets():
    x = np.stack([np.full(12, 0.1), 1e12 + np.arange(12), np.zeros(12)], -1)
    close(adapted([x[:7], x[7:]]).get_weights()[1], [1, np.arange(12).std(), 1])


def test_gradient_where_a_plain_feature_has_no_logarithm():
    layer, x = adapted(), X.copy()
    x[:, 1] = -1
    _, gradient = backend.value_and_gradient(lambda x: keras.ops.sum(layer(x)), tensor(x))
    close(gradient, 1 / (1 + x * [1, 0, 1]) / SCALER.scale_)


def test_raw_values_stay_wide_under_mixed_precision():
    assert X.max() > np.finfo("float16").max
    layer = adapted(dtype="mixed_float16")
    assert dtype_of(layer(X)) == "float16"
    close(layer(X), EXPECTED, rtol=1e-3)
    close(layer.inverse(EXPECTED), X)


def test_padding_is_not_checked_and_keeps_its_mask():
    x, real = X.reshape(3, 4, 3).copy(), np.arange(12).reshape(3, 4) % 3 > 0
    x[~real] = -999
    output = adapted()(attach_mask(tensor(x), tensor(real)))
    close(output, EXPECTED.reshape(x.shape) * real[..., None])
    close(backend.mask_of(output), real)


@pytest.mark.slow
def test_a_model_is_adapted_after_it_is_built_and_keeps_that_state(tmp_path):
    def new_model():
        layer, inputs = kerasx.LogNormalization([0, -1]), keras.Input((3,))
        scaled = layer(inputs)
        return layer, keras.Model(inputs, [scaled, layer.inverse(scaled)])

    layer, model = new_model()
    with pytest.raises(ValueError, match="not adapted"):
        through_file(model)(X)
    layer.adapt(X)
    assert not model.trainable_weights
    model.save_weights(tmp_path / "model.weights.h5")
    copies = [through_file(model), keras.models.clone_model(model)]
    copies += [new_model()[1], new_model()[1]]
    copies[2].load_weights(tmp_path / "model.weights.h5")
    copies[3].set_weights(model.get_weights())
    for copy in copies:
        close(list(map(array, copy(X))), [EXPECTED, X])
    close(model.predict_on_batch(X), [EXPECTED, X])


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="torch raises in compiled code too")
@pytest.mark.each_backend
def test_under_xla_a_failed_check_gives_nan():
    model = keras.Sequential([keras.Input((3,)), kerasx.LogNormalization([0, -1])])
    model.compile(jit_compile=True)
    assert np.isnan(model.predict_on_batch(X)).all()
    model.layers[0].adapt(X)
    close(model.predict_on_batch(X), EXPECTED)
    assert np.isnan(model.predict_on_batch(X - 1)).all()


def test_an_adapted_layer_conforms():
    testing.check_layer(adapted(), X, only=["config", "batch_splits"])


def test_errors_of_a_call():
    for method in (kerasx.LogNormalization(), kerasx.LogNormalization().inverse):
        with pytest.raises(ValueError, match=r"not adapted yet. Call layer.adapt"):
            method(abs(X))
    layer = adapted()
    for method in (layer, layer.inverse):
        with pytest.raises(ValueError, match=r"\(12, 1\), but the layer was built for 3 features"):
            method(X[:, :1])
        with pytest.raises(ValueError, match=r"x\[None\]"):
            method(X[0])
    x = X.copy()
    x[0, 0] = np.nan
    assert np.isnan(array(layer(x))).sum() == 1
    x[1, 2] = -1
    with pytest.raises(ValueError, match="holds -1, but log"):
        layer(x)
    assert array(adapted(check_values=False)(x))[1, 2] == -np.inf


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ([], ValueError, "no samples"),
        (X[:0], ValueError, "no samples"),
        (X[0], ValueError, r"x\[:, None\]"),
        ([X, X[:, :2]], ValueError, "3 features"),
        ([X, X * np.nan], ValueError, "feature 0 of data holds NaN"),
        ([[0, 0, -1]], ValueError, "feature 2 of data holds -1"),
        ([[0, 1e39, 0]], ValueError, "too large for float32"),
        ((X, X), ValueError, r"may be \(x, y\)"),
        ({"a": X}, TypeError, "got a dict"),
        ([[1, 2, 3], [1]], TypeError, "rectangular"),
    ],
)
def test_a_failed_adapt_changes_nothing(data, error, words):
    new, old = kerasx.LogNormalization([0, -1]), adapted()
    for layer in (new, old):
        with pytest.raises(error, match=f"LogNormalization: .*{words}"):
            layer.adapt(data)
    assert not new.built
    close(old.get_weights(), [SCALER.mean_, SCALER.scale_])


def test_options():
    close(kerasx.LogNormalization([0, 2], mean=SCALER.mean_, deviation=SCALER.scale_)(X), EXPECTED)
    with pytest.raises(ValueError, match="mean has 1 values and deviation 0"):
        kerasx.LogNormalization(mean=[0])
    with pytest.raises(ValueError, match="deviation must be"):
        kerasx.LogNormalization(mean=[0], deviation=[0])
    with pytest.raises(TypeError, match="log_features must be"):
        kerasx.LogNormalization([True, False])
    with pytest.raises(ValueError, match="log_features holds 3, but the 3 features"):
        kerasx.LogNormalization([3]).adapt(X)


def test_minus_infinity_has_no_logarithm():
    with pytest.raises(ValueError, match="inputs holds -inf"):
        kerasx.LogNormalization(mean=[0], deviation=[1])(np.array([[-np.inf]]))


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="only it has ragged tensors")
def test_adapt_counts_no_ragged_padding():
    import tensorflow as tf

    layer = kerasx.LogNormalization()
    layer.adapt(tf.ragged.constant([[[3.0], [3.0]], [[3.0]]], ragged_rank=1))
    np.testing.assert_allclose(layer.mean.numpy(), [np.log(4)], rtol=1e-6)
