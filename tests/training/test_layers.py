import keras
import numpy as np
import pytest
from keras import layers
from support import array, close

import kerasx
from kerasx.testing.common import through_file

pytestmark = pytest.mark.each_backend

X = np.random.default_rng(0).normal(2, 3, (6, 5, 5, 3)).astype("float32")


@pytest.mark.parametrize(
    ("make", "summed"),
    [
        (lambda: layers.Dense(4), (0,)),
        (lambda: layers.Conv2D(4, 2), (0, 1, 2)),
        (lambda: layers.Conv2DTranspose(4, 2), (0, 1, 3)),
        (lambda: layers.DepthwiseConv2D(2, depth_multiplier=2), (0, 1)),
    ],
)
def test_weight_normalization_by_output_channel(make, summed):
    inner = make()
    before = array(inner(X))
    layer = kerasx.WeightNormalization(inner)
    close(layer(X), before, atol=1e-5)
    direction = inner.kernel.numpy()
    scales = np.random.default_rng(0).normal(size=layer.scales[0].shape)
    layer.scales[0].assign(scales)
    plain = layer.remove()
    close(
        plain.kernel.numpy(),
        scales * direction / np.sqrt((direction**2).sum(summed, keepdims=True)),
    )
    close(plain(X), array(layer(X)), atol=1e-5)
    outputs = array(layer.adapt(X)(X))
    close(
        [outputs.mean((0, 1, 2)), outputs.var((0, 1, 2))],
        np.outer([0, 1], outputs[0, 0, 0] * 0 + 1),
        1e-4,
    )


@pytest.mark.slow
def test_weight_normalization_trains_and_saves():
    layer = kerasx.WeightNormalization(layers.Dense(2, "tanh"))
    model = keras.Sequential([layer, kerasx.StochasticDepth(0.99, seed=0)])
    model.compile("sgd", "mse")
    model.fit(X, X[..., :2], verbose=0)
    kernel, scales = layer.layer.kernel.numpy(), layer.scales[0].numpy()
    model.fit(X, X[..., :2], verbose=0)
    step = layer.layer.kernel.numpy() - kernel
    # The length has no effect, so the gradient is at a right angle to the kernel.
    close((step * kernel).sum(0), [0, 0])
    assert step.any()
    assert (layer.scales[0].numpy() != scales).all()
    close(through_file(model)(X), array(model(X)))


def test_stochastic_depth_keeps_the_mean():
    ones = np.ones((4000, 2), "float32")
    for scaled, kept in (False, 2), (True, 2.25):
        layer = kerasx.StochasticDepth(0.8, per_sample=True, scale_in_training=scaled, seed=0)
        drawn = array(layer([ones, ones], training=True))
        assert np.unique(drawn, axis=0).tolist() == [[1, 1], [kept, kept]]
        close(drawn.mean(), array(layer([ones, ones])).mean(), atol=0.03)
    layer = kerasx.StochasticDepth(seed=0)
    assert {array(layer(ones, training=True)).mean() for _ in range(20)} == {0, 1}
    with pytest.raises(ValueError, match="of one shape"):
        layer([ones, ones[:, :1]])


def test_the_scale_thaws_with_the_model_and_a_zero_kernel_is_refused():
    model = keras.Sequential([keras.Input((3,)), kerasx.WeightNormalization(layers.Dense(2))])
    model.trainable = False
    loaded = through_file(model)
    assert not loaded.trainable_weights
    loaded.trainable = True
    assert len(loaded.trainable_weights) == 3
    with pytest.raises(ValueError, match="no direction"):
        kerasx.WeightNormalization(layers.Dense(2, kernel_initializer="zeros"))


def test_freezing_the_wrapped_layer_freezes_its_scale():
    dense = layers.Dense(2)
    model = keras.Sequential([keras.Input((3,)), kerasx.WeightNormalization(dense)])
    dense.trainable = False
    assert model.trainable_weights == model.trainable_variables == []
    dense.trainable = True
    assert len(model.trainable_weights) == 3


@pytest.mark.full_matrix
@pytest.mark.filterwarnings("ignore")  # Keras names the layers that it leaves out.
def test_quantizing_a_model_leaves_the_wrapped_layer_working():
    wrapped, plain = kerasx.WeightNormalization(layers.Dense(2)), layers.Dense(2)
    model = keras.Sequential([keras.Input((3,)), wrapped, plain])
    expected = array(model(X[:, 0, 0]))
    model.quantize("int8")
    assert plain.quantization_mode == "int8"
    close(model(X[:, 0, 0]), expected, atol=0.2)
