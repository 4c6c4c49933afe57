import keras
import numpy as np
import pytest
import torch
from keras import layers
from support import array, close

import kerasx
from kerasx.testing.common import tensor, through_file

BATCHES = np.random.default_rng(0).normal(size=(3, 8, 4)).astype("float32")
X = BATCHES[0]


def three_bits(kernel, over):
    step = np.abs(kernel).max(over, keepdims=True) / 3
    return np.round(kernel / step) * step


@pytest.mark.parametrize(("axis", "unsigned"), [(None, True), (-1, False)])
def test_range_scale_and_zero_point_match_torchs_observer(axis, unsigned):
    from torch.ao import quantization

    first = 0 if unsigned else -8
    per_channel = {
        "observer": quantization.MovingAveragePerChannelMinMaxObserver,
        "ch_axis": 1,
        "qscheme": torch.per_channel_affine,
    }
    reference = quantization.FakeQuantize(
        quant_min=first,
        quant_max=first + 15,
        dtype=torch.quint8 if unsigned else torch.qint8,
        averaging_constant=0.25,
        **(per_channel if axis else {}),
    )
    layer = kerasx.FakeQuantization(4, axis=axis, unsigned=unsigned, affine=True, momentum=0.75)
    for batch in BATCHES:
        close(layer(batch, training=True), reference(torch.tensor(batch)).numpy())
    reference.disable_observer()
    close(layer(3 * X), reference(torch.tensor(3 * X)).numpy())
    close(layer.scale, reference.scale.squeeze().numpy())
    close(layer.zero_point, reference.zero_point.squeeze().numpy())


def test_without_a_range_the_batch_s_own_is_used_and_not_kept():
    layer = kerasx.FakeQuantization(2)
    step = np.abs(X).max()
    close(layer(X), np.round(X / step) * step)
    with pytest.raises(ValueError, match="no range yet"):
        _ = layer.scale


def test_a_frozen_layer_keeps_its_initial_range():
    layer = kerasx.FakeQuantization(3, initial_range=(-1, 1.5), trainable=False)
    close(layer(X, training=True), np.clip(np.round(2 * X) / 2, -1.5, 1.5))
    assert (layer.scale, layer.zero_point) == (0.5, 0)


def test_masked_and_non_finite_values_do_not_move_the_range():
    layer = kerasx.FakeQuantization(axis=-1, momentum=0.5)
    real = np.arange(8) < 5
    layer(np.full_like(X, np.nan), training=True)
    layer(np.where(real[:, None], X, 99), mask=tensor(real), training=True)
    for batch in np.full_like(X, np.inf), X[:0]:
        layer(batch, training=True)
    close(layer.get_weights()[:2], [X[:5].min(0), X[:5].max(0)])


@pytest.mark.parametrize(
    ("kind", "arguments", "shape", "over"),
    [
        (layers.Dense, {"units": 3, "activation": "relu"}, (8, 4), [0]),
        (layers.Conv1D, {"filters": 3, "padding": "causal"}, (2, 4, 4), [(0, 1)]),
        (layers.Conv2D, {"filters": 4, "groups": 2}, (1, 4, 4, 2), [(0, 1, 2)]),
        (layers.Conv1DTranspose, {"filters": 3}, (2, 4, 4), [(0, 2)]),
        (layers.DepthwiseConv1D, {"depth_multiplier": 2}, (2, 4, 4), [0]),
        (layers.SeparableConv1D, {"filters": 3}, (2, 4, 4), [0, (0, 1)]),
    ],
)
def test_kernels_are_rounded_per_output_channel(kind, arguments, shape, over):
    arguments = arguments if kind is layers.Dense else {**arguments, "kernel_size": 3}
    plain, x = kind(**arguments, bias_initializer="random_normal"), X.reshape(shape)
    layer = kerasx.FakeQuantizedWeights(plain, 3)
    layer.build(shape)
    masters = plain.get_weights()
    expected = [*map(three_bits, masters, over), masters[-1]]
    outputs, reported = layer(x), layer.get_quantized_weights()
    for actual, wanted in zip(reported + plain.get_weights(), expected + masters, strict=True):
        close(actual, wanted)
    plain.set_weights(expected)
    close(outputs, array(plain(x)))


def test_one_affine_range_for_a_kernel():
    layer = kerasx.FakeQuantizedWeights(layers.Dense(2), 2, per_channel=False, affine=True)
    layer.build((None, 2))
    layer.set_weights([np.array([[-1, 0.4], [1.2, 2]]), np.zeros(2)])
    close(layer(np.eye(2)), [[-1, 0], [1, 2]])


def test_mixed_precision_rounds_the_float32_master():
    dense = layers.Dense(1, use_bias=False, dtype="mixed_bfloat16")
    layer = kerasx.FakeQuantizedWeights(dense, 3, dtype="mixed_bfloat16")
    assert layer(keras.Input((2,))).dtype == "bfloat16"
    layer.set_weights([np.array([[3], [1.499]])])  # 1.5 in bfloat16
    close(layer(np.eye(2)), [[3], [1]])


@pytest.mark.parametrize(
    "jit", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.full_matrix("torch")])]
)
@pytest.mark.each_backend
def test_fit_moves_the_master_copy_and_the_range_and_both_are_saved(jit):
    dense = layers.Dense(
        2,
        kernel_regularizer=keras.regularizers.L2(0.1),
        activity_regularizer=keras.regularizers.L2(0.05),
    )
    activations = kerasx.FakeQuantization(3, momentum=0.5, initial_range=(-1, 1))
    model = keras.Sequential(
        [keras.Input((4,)), activations, kerasx.FakeQuantizedWeights(dense, 3)]
    )
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit)
    (kernel, bias), bounds, y = dense.get_weights(), np.array([-1.0, 1]), X[:, :2]
    model.fit(X, y, batch_size=8, epochs=3, shuffle=False, verbose=0)

    def forward():
        step = np.abs(bounds).max() / 3
        x = np.clip(np.round(X / step), -3, 3) * step
        return x, x @ three_bits(kernel, 0) + bias

    # Keras 3.12 sums an activity penalty over the batch, and 3.16 takes its mean.
    plain = layers.Identity(activity_regularizer="l1")
    plain(np.full((len(y), 1), 100 / len(y), "float32"))
    share = float(plain.losses[0])
    for _ in range(3):
        bounds = (bounds + np.array([X.min(), X.max()])) / 2
        x, outputs = forward()
        slope = 2 * (outputs - y) / y.size + 0.1 * outputs * share
        kernel, bias = kernel - 0.1 * (x.T @ slope + 0.2 * kernel), bias - 0.1 * slope.sum(0)
    loaded = through_file(model)
    for actual, expected in zip(loaded.get_weights(), [*bounds, 1, kernel, bias], strict=True):
        close(actual, expected)
    close(loaded(X), forward()[1])


def test_averaging_with_a_layer_that_has_no_range_keeps_the_range():
    fresh, ranged = kerasx.FakeQuantization(2), kerasx.FakeQuantization(2, initial_range=(-3, 3))
    fresh(X), ranged(X)
    fresh.set_weights(kerasx.average_weights([fresh.get_weights(), ranged.get_weights()], [3, 1]))
    close(fresh.scale, 3)
    close(fresh(np.full((1, 4), 2.0)), [[3] * 4])


def test_state_that_the_wrapped_layer_changes_is_kept():
    class Counting(layers.Dense):
        def build(self, input_shape):
            super().build(input_shape)
            self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, inputs):
            self.calls.assign_add(1)
            return super().call(inputs)

    layer = kerasx.FakeQuantizedWeights(Counting(2))
    layer(X), layer(X)
    assert layer.layer.calls.numpy() == 2


@pytest.mark.parametrize(
    ("error", "action", "words"),
    [
        (ValueError, lambda: kerasx.FakeQuantization(1), "at least 2"),
        (TypeError, lambda: kerasx.FakeQuantization(axis=1.0), "axis must be an integer"),
        (ValueError, lambda: kerasx.FakeQuantization(axis=2)(X), "no such axis"),
        (ValueError, lambda: kerasx.FakeQuantization(axis=-2)(X), "batch axis"),
        (ValueError, lambda: kerasx.FakeQuantization(axis=1).build((2, None)), "no fixed size"),
        (TypeError, lambda: kerasx.FakeQuantizedWeights(layers.ReLU()), "Dense or convolution"),
        (ValueError, lambda: kerasx.FakeQuantizedWeights(layers.Dense(2), 1), "at least 2"),
        (ValueError, lambda: kerasx.FakeQuantizedWeights(layers.Dense(2, lora_rank=1))(X), "LoRA"),
    ],
)
def test_errors(error, action, words):
    with pytest.raises(error, match=words):
        action()
