"""When attention on JAX takes cuDNN. JAX's own checks are shown a described card."""

import contextlib
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import keras
import numpy as np
import pytest
from support import BACKEND, array, close, run_python

import kerasx
from kerasx.kernels.attention import Operands, attend

pytestmark = pytest.mark.each_backend
if BACKEND != "jax":
    pytest.skip("it is about JAX's attention", allow_module_level=True)

jax = import_module("jax")
checks_of_jax = import_module("jax._src.cudnn.fused_attention_stablehlo")
jax_cudnn = import_module("kerasx.kernels.attention.jax_cudnn")

# Each card's compute capability, and the widest head that cuDNN trains on it.
CARDS = {
    "V100": ("7.0", 0),
    "T4": ("7.5", 0),
    "A100": ("8.0", 128),
    "L4": ("8.9", 128),
    "H100": ("9.0", 256),
    "B200": ("10.0", 128),
    "RTX 5090": ("12.0", 128),
    "MI300": ("gfx942", 0),
}


@contextlib.contextmanager
def described(*cards):
    devices = [SimpleNamespace(compute_capability=CARDS[x][0]) for x in cards]
    bridge = SimpleNamespace(
        get_backend=lambda: SimpleNamespace(platform_version="cuda 13000"),
        local_devices=lambda backend: devices,
    )
    seen_by_kerasx = mock.Mock(wraps=jax, local_devices=lambda: devices)
    versions = SimpleNamespace(cudnn_get_version=lambda: 91200)
    with (
        mock.patch.multiple(checks_of_jax, xla_bridge=bridge, cuda_versions=versions),
        mock.patch.multiple(jax_cudnn, jax=seen_by_kerasx, platform=lambda: "gpu"),
        kerasx.backend.switch.forced("gpu"),
    ):
        jax_cudnn._is_accepted.cache_clear()
        yield


def calls_cudnn(function, *inputs):
    return "dot_product_attention_fwd" in str(jax.make_jaxpr(lambda *x: function(*x))(*inputs))


def takes_cudnn(width=64, padding=False, length=4):
    real = np.ones((2, length), bool) if padding else None
    x = jax.ShapeDtypeStruct((2, 2, length, width), "float16")
    return calls_cudnn(lambda x: attend(Operands(x, x, x, real)), x)


@pytest.mark.parametrize("card", CARDS)
def test_each_card_gets_only_the_widths_that_it_has_a_kernel_for(card):
    with described(card):
        for width, padding in (120, True), (128, False), (128, True), (256, False), (256, True):
            assert takes_cudnn(width, padding) == (width + padding <= CARDS[card][1])


def test_the_oldest_of_several_cards_decides():
    with described("A100", "T4"):
        assert not takes_cudnn()


@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_single_key_needs_no_kernel():
    with described("H100"):
        assert takes_cudnn(length=2)
        assert not takes_cudnn(length=1)


def test_keras_s_switch_turns_cudnn_off():
    with described("H100"):
        keras.config.disable_flash_attention()
        try:
            assert not takes_cudnn()
        finally:
            keras.config.enable_flash_attention()
        assert takes_cudnn()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", [None, 2])
def test_half_precision_exports(batch):
    tokens = np.random.default_rng(0).random((2, 4, 8), "float32")
    layer = kerasx.SelfAttention(2, 8, causal=True, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((4, 8), batch), layer])
    expected = array(model(tokens))
    shape = jax.export.symbolic_shape(f"{batch or 'b'}, 4, 8")
    with described("H100"):
        assert calls_cudnn(model, tokens)
        exported = jax.export.export(jax.jit(lambda x: model(x)))(
            jax.ShapeDtypeStruct(shape, "float32")
        )
    close(exported.call(tokens), expected, atol=2**-8)


@pytest.mark.slow
@pytest.mark.full_matrix
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("batch", [None, 2])
def test_half_precision_becomes_a_saved_model(batch, tmp_path, monkeypatch):
    # TensorFlow's XLA ends the process if it meets a flag that only JAX's knows.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    tf = pytest.importorskip("tensorflow")
    tokens = np.random.default_rng(0).random((2, 4, 8), "float32")
    layer = kerasx.SelfAttention(2, 8, causal=True, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((4, 8), batch), layer])
    expected = array(model(tokens))
    with described("H100"):
        model.export(tmp_path, input_signature=[tf.TensorSpec((batch, 4, 8))], verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.serve(tokens).numpy(), expected, atol=2**-8)


ON_TWO_DEVICES = """
import jax, keras, kerasx, numpy as np
from keras.distribution import DataParallel, DeviceMesh, LayoutMap, ModelParallel

attention, calls, shardings = jax.nn.dot_product_attention, [], []

def spy(*inputs, **options):
    calls.append(options)
    for x in inputs:
        jax.debug.inspect_array_sharding(x, callback=shardings.append)
    return attention(*inputs, **options)

def shards(layer, queries, source):
    calls.clear()
    shardings.clear()
    weights = [x.value for x in layer.trainable_variables]
    jax.jit(lambda w, *x: layer.stateless_call(w, [], *x)[0])(weights, queries, source)
    return [x.shard_shape((2, 4, 2, 8)) for x in shardings] if calls else None

def built(**options):
    layer = kerasx.CrossAttention(2, 8, dtype="mixed_bfloat16", **options)
    layer(keras.Input((4, 8)), keras.Input((4, 8)))
    return layer

jax.nn.dot_product_attention = spy
x = np.ones((2, 4, 8), "float32")
assert shards(built(), x, x) is not None
with (by_data := DataParallel()).scope():
    split = jax.device_put(x, by_data.get_data_layout(x.shape).backend_layout)
    assert shards(built(), x, split) == [(1, 4, 2, 8)] * 3
    assert shards(built(), x[:1], x[:1]) is None
for pattern, axes, key_heads in (
    ("query/kernel", (None, "model", None), 1),
    ("(query|key|value)/kernel", (None, None, "model"), 2),
):
    layouts = LayoutMap(DeviceMesh((1, 2), ("batch", "model")))
    layouts[pattern] = axes
    with ModelParallel(layout_map=layouts).scope():
        layer = built(num_key_value_heads=key_heads)
        assert shards(layer, x, x) is None
    # The weights stay sharded.
    assert shards(layer, x, x) is None
"""


@pytest.mark.slow
def test_cudnn_gets_only_one_sharding_by_the_batch():
    run_python(ON_TWO_DEVICES, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2", KERASX_KERNELS="gpu")
