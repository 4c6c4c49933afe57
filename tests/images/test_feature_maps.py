import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from scipy import ndimage
from scipy.special import expit
from support import BACKEND, array, close, with_unknown_sizes

import kerasx
from kerasx.backend import backend
from kerasx.backend.masks import attach_mask
from kerasx.base.tensors import dtype_of
from kerasx.testing import check_layer
from kerasx.testing.common import tensor, through_file

SE, CBAM, GATE = kerasx.SqueezeExcitation, kerasx.ConvolutionalBlockAttention, kerasx.AttentionGate
KINDS = [SE, CBAM, GATE]
SIGNAL, IMAGE, VOLUME = (2, 8, 4), (2, 5, 7, 4), (2, 3, 5, 4, 4)
COARSE = {SIGNAL: (2, 4, 6), IMAGE: (2, 3, 3, 6), VOLUME: (2, 1, 2, 4, 6)}


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def example(kind, shape):
    return [noise(shape), noise(COARSE[shape], 1)] if kind is GATE else [noise(shape)]


def built(kind, inputs, **options):
    """With random weights, since the initial biases of 0 would hide mistakes."""
    layer = kind(2, **options)
    layer.build(*(x.shape for x in inputs))
    layer.set_weights([0.6 * noise(w.shape, seed) for seed, w in enumerate(layer.weights, 3)])
    return layer


def masked(x, mask):
    return attach_mask(tensor(x), tensor(mask))


def excite(pooled, first, first_bias, second, second_bias):
    return np.maximum(pooled @ first + first_bias, 0) @ second + second_bias


def numpy_se(weights, x):
    return x * expit(excite(x.mean(tuple(range(1, x.ndim - 1)), keepdims=True), *weights))


def numpy_cbam(weights, x):
    *network, kernel, bias = weights
    pools = (pool(x, tuple(range(1, x.ndim - 1)), keepdims=True) for pool in (np.mean, np.max))
    x = x * expit(sum(excite(pooled, *network) for pooled in pools))
    logits = bias + sum(
        ndimage.correlate(summary, kernel[None, ..., index, 0], mode="constant")
        for index, summary in enumerate([x.mean(-1), x.max(-1)])
    )
    return x * expit(logits)[..., None]


def numpy_gate(weights, x, gating):
    of_skip, of_gating, bias, psi, psi_bias = weights
    zoom = [*np.divide(x.shape[:-1], gating.shape[:-1]), 1]
    gating = ndimage.zoom(gating, zoom, order=1, mode="nearest", grid_mode=True)
    return x * expit(np.maximum(x @ of_skip + gating @ of_gating + bias, 0) @ psi + psi_bias)


FORMULAS = {SE: numpy_se, CBAM: numpy_cbam, GATE: numpy_gate}


@pytest.mark.parametrize("shape", COARSE)
@pytest.mark.parametrize("kind", KINDS)
def test_the_papers_formulas_in_both_channel_orders(kind, shape):
    inputs = example(kind, shape)
    layer = built(kind, inputs)
    expected = FORMULAS[kind](layer.get_weights(), *inputs)
    close(layer(*inputs), expected, atol=1e-5)
    first = [np.moveaxis(x, -1, 1) for x in inputs]
    close(built(kind, first, channel_axis=1)(*first), np.moveaxis(expected, -1, 1), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_no_channel_axis_is_one_channel(kind):
    inputs = [x[..., 0] for x in example(kind, SIGNAL)]
    layer = built(kind, inputs, channel_axis=None)
    expected = FORMULAS[kind](layer.get_weights(), *(x[..., None] for x in inputs))
    close(layer(*inputs), expected[..., 0], atol=1e-5)


def test_options_reach_the_formula():
    x = noise(IMAGE)
    options = {"hidden_activation": keras.activations.tanh, "gate_activation": "hard_sigmoid"}
    layer = built(SE, [x], hidden_dim=3, use_bias=False, **options)
    first, second = layer.get_weights()
    assert first.shape == (4, 3)
    logits = np.tanh(x.mean((1, 2), keepdims=True) @ first) @ second
    close(layer(x), x * np.clip(logits / 6 + 0.5, 0, 1))
    check_layer(layer, x, only=["config", "file"])
    layer = built(CBAM, [x], kernel_size=(1, 3))
    assert tuple(layer.spatial_kernel.shape) == (1, 3, 2, 1)
    close(layer(x), numpy_cbam(layer.get_weights(), x), atol=1e-5)


def test_monai_blocks_give_the_same():
    import torch
    from monai.networks.blocks import ChannelSELayer
    from monai.networks.nets.attentionunet import AttentionBlock

    def array(tensor):
        return tensor.detach().numpy()

    x, gating = (torch.tensor(np.moveaxis(x, -1, 1)) for x in example(GATE, VOLUME))
    block, layer = ChannelSELayer(3, 4, r=2), SE(2, channel_axis=1)
    layer.build(x.shape)
    layer.set_weights([array(weight).T for weight in block.parameters()])
    close(layer(array(x)), array(block(x)))

    def folded(convolution, norm):
        scale = array(norm.weight / (norm.running_var + norm.eps).sqrt())
        kernel, bias = map(array, convolution.parameters())
        return kernel[..., 0, 0, 0].T * scale, (bias - array(norm.running_mean)) * scale

    block, layer = AttentionBlock(3, f_int=8, f_g=6, f_l=4).eval(), GATE(8, channel_axis=1)
    (w_x, b_x), (w_g, b_g), psi = (folded(*part[:2]) for part in (block.W_x, block.W_g, block.psi))
    layer.build(x.shape, gating.shape)
    layer.set_weights([w_x, w_g, b_x + b_g, *psi])
    fine = torch.nn.functional.interpolate(gating, x.shape[2:], mode="trilinear")
    close(layer(array(x), array(gating)), array(block(fine, x)))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(start=st.integers(0, 3), length=st.integers(1, 4), seed=st.integers(0, 99))
def test_padding_changes_nothing(kind, start, length, seed):
    # All below 0, so that a maximum that saw the padding would differ.
    inputs = [-abs(noise(x.shape, seed)) for x in example(kind, SIGNAL)]
    spans = [slice(step * start, step * (start + length)) for step in (2, 1)]
    layer, padded = built(kind, inputs), []
    for x, span in zip(inputs, spans, strict=False):
        mask = np.zeros(x.shape[:2], bool)
        mask[0, span] = True
        padded.append(masked(np.where(mask[..., None], x, np.nan), mask))
    real = [x[:1, span] for x, span in zip(inputs, spans, strict=False)]
    expected = np.zeros(SIGNAL)
    expected[:1, spans[0]] = FORMULAS[kind](layer.get_weights(), *real)
    output = layer(*padded)
    close(output, expected, atol=1e-5)
    close(backend.mask_of(output), expected[..., 0] != 0)


@pytest.mark.parametrize("kind", [SE, CBAM])
def test_a_mask_of_leading_axes_with_channels_first(kind):
    x = noise(IMAGE)
    first = np.moveaxis(x, -1, 1)
    layer = built(kind, [first], channel_axis=1)
    output = array(layer(first, mask=np.tile([True, True, True, False, False], (2, 1))))
    close(np.moveaxis(output, 1, -1)[:, :3], FORMULAS[kind](layer.get_weights(), x[:, :3]), 1e-5)


def test_gating_is_0_where_no_valid_neighbour_has_a_share():
    # Every third centre of the fine grid lies on a coarse one, but for rounding.
    x, gating, valid = noise((1, 33, 4)), noise((1, 11, 6), 1), np.arange(11)[None] % 2 == 0
    layer = built(GATE, [x, gating])
    expected = numpy_gate(layer.get_weights(), x[:, 1::3], gating * valid[..., None])
    close(array(layer(x, masked(gating, valid)))[:, 1::3], expected, atol=1e-5)


class MaskNaN(keras.layers.Layer):
    """Unlike `Masking`, leaves the values under the mask as they are."""

    def call(self, x):
        return ops.copy(x)

    def compute_mask(self, x, mask=None):
        return ops.logical_not(ops.isnan(x[..., 0]))


def stacked(masking, shape=(None, 4), gating_shape=(None, 6), **options):
    inputs = [keras.Input(shape), keras.Input(gating_shape)]
    x, gating = (masking()(x) for x in inputs)
    x = CBAM(2, kernel_size=3, **options)(SE(2, **options)(x))
    return keras.Model(inputs, GATE(3, **options)(x, gating, return_attention_scores=True))


def padded_signals(fill):
    x, gating = example(GATE, SIGNAL)
    x[0, 4:] = gating[0, 2:] = x[1] = gating[1] = fill
    return [x, gating]


@pytest.mark.slow
@pytest.mark.each_backend
@pytest.mark.full_matrix("torch")
def test_compiled_training_ignores_nan_under_the_mask():
    def trained(inputs, jit):
        keras.utils.set_random_seed(0)
        gated = stacked(MaskNaN)
        model = keras.Model(gated.inputs, gated.outputs[0])
        before = model.get_weights()
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=jit)
        model.train_on_batch(inputs, np.ones_like(inputs[0]))
        return np.concatenate(
            [(a - b).ravel() for a, b in zip(model.get_weights(), before, strict=True)]
        )

    inputs = padded_signals(np.nan)
    step = trained(inputs, jit=True)
    assert np.abs(step).max() > 1e-3
    close(step, trained([inputs[0][:, :6], inputs[1][:, :3]], jit=False))


@pytest.mark.slow
@pytest.mark.each_backend
def test_masks_and_scores_survive_saving(tmp_path):
    model, inputs = stacked(keras.layers.Masking), padded_signals(0)
    output, scores = map(array, model([inputs[0][:1, :4], inputs[1][:1, :2]]))
    runs = [through_file(model).predict_on_batch]
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model.export(tmp_path / "model", verbose=False)
        exported = tf.saved_model.load(tmp_path / "model")
        runs.append(exported.serve)
        with pytest.raises(tf.errors.InvalidArgumentError, match="gating is finer"):
            exported.serve([inputs[0][:, :2], inputs[1]])
    for run in runs:
        for actual, expected in zip(run(inputs), (output, scores), strict=True):
            close(actual, np.pad(expected, [(0, 1), (0, 4), (0, 0)]))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "shape"), [(SE, SIGNAL), (CBAM, IMAGE), (GATE, VOLUME)])
def test_conformance(kind, shape):
    inputs = example(kind, shape)
    # The training test compiles all three in one model.
    check_layer(built(kind, inputs), *inputs, mask=noise(shape[:-1], 5) > -0.5, skip="jit")


@pytest.mark.slow
@pytest.mark.each_backend
def test_channels_first_with_unknown_sizes():
    model = stacked(keras.layers.Identity, (4, None, None), (6, None, None), channel_axis=1)
    assert [x.shape for x in model.outputs] == [(None, 4, None, None), (None, 1, None, None)]
    x, gating = example(GATE, IMAGE)
    se, cbam, gate = (layer.get_weights() for layer in model.layers if layer.weights)
    skip = numpy_cbam(cbam, numpy_se(se, x))

    def run(*inputs):
        return model([ops.moveaxis(x, -1, 1) for x in inputs])

    output, scores = with_unknown_sizes(run, tensor(x), tensor(gating))
    close(output, np.moveaxis(numpy_gate(gate, skip, gating), -1, 1))
    close(array(scores) * np.moveaxis(skip, -1, 1), array(output))


@pytest.mark.parametrize("kind", [SE, CBAM])
def test_half_precision_sums_do_not_overflow(kind):
    x, mask = np.ones((1, 70_000, 4), "float32"), np.ones((1, 70_000), bool)
    layer = built(kind, [x], dtype="mixed_float16")
    output = layer(x, mask=mask)
    assert dtype_of(output) == "float16"
    close(output, FORMULAS[kind](layer.get_weights(), x), atol=3e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_batch(kind):
    inputs = [x[:0] for x in example(kind, SIGNAL)]
    assert tuple(kind()(*inputs).shape) == (0, 8, 4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SE(0), "reduction_ratio must be"),
        (lambda: SE(hidden_activation="rleu"), "hidden_activation must be"),
        (lambda: SE(hidden_activation=keras.layers.PReLU()), "a function or None"),
        (lambda: CBAM(kernel_size=4), "kernel_size must be odd"),
        (lambda: CBAM(kernel_size=(3, 3))(noise(SIGNAL)), "2 sizes, but"),
        (lambda: SE()(noise((2, 4))), "1 to 3 spatial axes"),
        (lambda: SE(channel_axis=3)(noise(SIGNAL)), "channel_axis=3"),
        (lambda: SE()(keras.Input((4, None))), "must be known"),
        (lambda: SE()(noise((2, 0, 4))), "cannot be empty"),
        (lambda: SE()([tensor(noise(SIGNAL))] * 2), "one tensor"),
        (lambda: SE()(noise(SIGNAL), mask=np.ones((2, 4), bool)), "one value per position"),
        (lambda: built(SE, [noise(SIGNAL)])(noise((2, 8, 1))), "built for 4 channels"),
        (lambda: built(CBAM, [noise(SIGNAL)])(noise(IMAGE)), "built for 1 spatial"),
        (lambda: GATE()(*example(GATE, IMAGE)[::-1]), r"layer\(skip, gating\)"),
        (lambda: GATE()(noise(IMAGE), noise((2, 3, 4))), "spatial axes of skip"),
        (lambda: GATE()(noise(SIGNAL), noise((1, 4, 4))), "batch size"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=f"(Excitation|Attention|Gate): .*{message}"):
        mistake()
