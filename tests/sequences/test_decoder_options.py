"""Rotary positions, windows and segments, in every combination, against NumPy."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BACKEND, array, close, with_unknown_sizes

import kerasx
from kerasx.backend import backend, switch
from kerasx.kernels.attention import blocks
from kerasx.testing.common import tensor, through_file

pytestmark = pytest.mark.each_backend

LENGTH = 11
X = np.random.default_rng(0).normal(size=(2, LENGTH, 5)).astype("float32")


@pytest.fixture(autouse=True, scope="module")
def _small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {
            "_BLOCK": 2,
            "_FEW_SCORES": 0,
            "_GPU_SCORES": 0,
            "_GPU_LOCAL_BLOCKS": 1,
        }.items():
            patch.setattr(blocks, name, size)
        yield


def turned(x, positions, rotary):
    """(batch, length, heads, width), as complex numbers."""
    if rotary is None:
        return x
    n, x = int(x.shape[-1] * rotary.fraction), x.copy()
    real, imaginary = np.s_[0:n:2, 1:n:2] if rotary.interleaved else np.s_[: n // 2, n // 2 : n]
    speeds = rotary.max_wavelength ** (-np.arange(0, n, 2) / n) / rotary.scaling_factor
    z = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * positions[..., None, None] * speeds)
    x[..., real], x[..., imaginary] = z.real, z.imag
    return x


def by_numpy(layer, x, source, real, segments, positions):
    """`segments` and `positions` are pairs: of the queries, and of the keys."""

    def project(dense, x):
        return np.einsum("blf,fhw->blhw", x, array(dense.kernel)) + array(dense.bias)

    q = turned(project(layer.query_dense, x), positions[0], layer.rotary)
    k = turned(project(layer.key_dense, source), positions[1], layer.rotary)
    k, v = (y.repeat(4 // k.shape[2], 2) for y in (k, project(layer.value_dense, source)))
    logits = np.einsum("bqhw,bkhw->bhqk", q, k) / 2
    apart = np.arange(k.shape[1]) - np.arange(q.shape[1])[:, None]
    if layer.position_bias is not None:
        logits -= abs(apart) * 4.0 ** -np.arange(1, 5)[:, None, None]
    sees = real[:, None] & (segments[0][..., None] == segments[1][:, None])
    sees &= (abs(apart) < (layer.sliding_window or 99)) & ((apart <= 0) | (not layer.causal))
    weights = np.exp(logits) * sees[:, None]
    mixed = np.einsum("bhqk,bkhw->bqhw", weights / (weights.sum(-1, keepdims=True) + 1e-300), v)
    out = layer.output_dense
    return np.einsum("bqhw,hwf->bqf", mixed, array(out.kernel)) + array(out.bias)


ROTARIES = [
    None,
    {},
    {"interleaved": True, "fraction": 0.5},
    {"scaling_factor": 4, "max_wavelength": 9},
]
OPTIONS = st.fixed_dictionaries(
    {
        "rotary": st.sampled_from(ROTARIES).map(
            lambda x: x if x is None else kerasx.RotaryPositions(**x)
        ),
        "sliding_window": st.sampled_from([None, 1, 3, 20]),
        "num_key_value_heads": st.sampled_from([2, 4]),
        "position_bias": st.booleans().map(lambda x: kerasx.ALiBiBias(4) if x else None),
    }
)
SEGMENTS = st.lists(st.integers(-1, 2), min_size=2 * LENGTH, max_size=2 * LENGTH).flatmap(
    lambda x: st.sampled_from([None, np.reshape(x, (2, -1)), np.sort(np.reshape(x, (2, -1)))])
)
# JAX compiles anew for each combination.
SOME = settings(max_examples=4 if BACKEND == "jax" else 30)


def padding(left, right):
    return np.array([np.arange(LENGTH) >= left, np.arange(LENGTH) < LENGTH - right])


@SOME
@given(OPTIONS, SEGMENTS, st.integers(0, 4), st.booleans(), st.booleans())
def test_self_attention(options, segments, pad, causal, own_positions):
    layer = kerasx.SelfAttention(4, 4, causal=causal, bias_initializer="random_normal", **options)
    real, given = padding(pad, pad), {}
    positions = np.cumsum(real, 1) - 1
    if own_positions and layer.rotary is not None:
        given["positions"] = positions = 3 * positions[:, ::-1]
    found = array(layer(X, padding_mask=real, segment_ids=segments, **given))
    ids = 0 * positions if segments is None else segments
    close(found[real], by_numpy(layer, X, X, real, [ids] * 2, [positions] * 2)[real], atol=1e-5)


@SOME
@given(OPTIONS, SEGMENTS, st.integers(0, 3))
@pytest.mark.full_matrix
def test_steps_after_a_prompt_that_is_padded_on_either_side(options, segments, pad):
    layer = kerasx.SelfAttention(4, 4, causal=True, **options)
    real, has_ids = padding(pad, 0), segments is not None
    real[1, 7 - pad : 7] = False
    ids = segments.copy() if has_ids else 0 * real
    ids[:, -1] = ids[:, -2]
    cache, steps = layer.init_cache(2, LENGTH + 1, segments=has_ids), []
    for step in np.s_[:7], np.s_[7:10], np.s_[10:]:
        # The last step goes on in the segment before it.
        given = {"segment_ids": ids[:, step]} if has_ids and step.stop else {}
        output, cache = layer(X[:, step], padding_mask=real[:, step], cache=cache, **given)
        steps.append(array(output))
    for row, kept in enumerate(real):
        x, own = X[row, kept][None], ids[row, kept][None]
        expected = by_numpy(layer, x, x, own == own, [own] * 2, [np.arange(kept.sum())[None]] * 2)
        close(np.hstack(steps)[row, kept], expected[0], atol=1e-5)


@pytest.mark.full_matrix
@settings(SOME, max_examples=SOME.max_examples // 2)
@given(OPTIONS, SEGMENTS, st.booleans())
def test_cross_attention_with_and_without_a_cache(options, segments, causal):
    layer = kerasx.CrossAttention(4, 4, causal=causal, **options)
    source, real = -X[:, :5], padding(2, 0)[:, :5]
    ids = np.zeros((2, LENGTH), int) if segments is None else segments
    pair, positions = (ids, ids[:, -5:]), (np.arange(LENGTH)[None], np.cumsum(real, 1) - 1)
    found = layer(X, source, padding_mask=real, segment_ids=None if segments is None else pair)
    expected = by_numpy(layer, X, source, real, pair, positions)
    close(found, expected, atol=1e-5)
    cache = layer.init_cache(source, padding_mask=real, segment_ids=pair[1])
    for step in np.s_[:6], np.s_[6:]:
        output, cache = layer(X[:, step], cache=cache, segment_ids=ids[:, step])
        close(output, expected[:, step], atol=1e-5)


PACKED = np.arange(2 * LENGTH).reshape(2, -1) // 4


@pytest.mark.full_matrix("tensorflow")
@pytest.mark.slow
@pytest.mark.parametrize("path", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("window", "segments"),
    [
        *(
            pytest.param(*x, marks=pytest.mark.full_matrix)
            for x in ((None, None), (3, None), (None, PACKED))
        ),
        (5, PACKED),
    ],
)
def test_gradients_of_skipping_equal_those_of_the_formula(window, segments, path):
    bias = kerasx.RelativePositionBias(4)
    layer = kerasx.SelfAttention(4, 4, causal=True, sliding_window=window, position_bias=bias)
    layer.build(X.shape)

    def gradient(x):
        given = {"segment_ids": segments, "attention_bias": np.cos(np.arange(LENGTH))}
        return backend.value_and_gradient(lambda x: keras.ops.sum(layer(x, **given) ** 2), x)[1]

    with switch.forced("reference"):
        expected = array(gradient(tensor(X)))
    with switch.forced(path):
        close(with_unknown_sizes(gradient, tensor(X)), expected, atol=1e-4)
        if BACKEND == "tensorflow" and path == "gpu":
            import tensorflow as tf

            for shape in X.shape, (None, None, 5):
                signature = [tf.TensorSpec(shape)]
                close(tf.function(gradient, signature, jit_compile=True)(X), expected, atol=1e-4)


@pytest.mark.skipif(
    BACKEND != "torch", reason="the others trace every length that a block may have"
)
@pytest.mark.parametrize(("options", "most"), [({"sliding_window": 2}, 4), ({}, 4)])
def test_hidden_blocks_are_skipped(options, most, monkeypatch):
    lengths, attend = [], blocks._attend_directly
    monkeypatch.setattr(
        blocks, "_attend_directly", lambda x, **_: lengths.append(x.keys.shape[2]) or attend(x)
    )
    segments = None if options else np.arange(64)[None] // 4
    kerasx.SelfAttention(1, 2, **options)(np.ones((1, 64, 2)), segment_ids=segments)
    assert max(lengths) == most


def test_llama_3_scaling_equals_transformers_under_mixed_precision():
    import torch
    from transformers import LlamaConfig
    from transformers.models.llama import modeling_llama as llama

    scaling = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
    scaling |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    config = LlamaConfig(head_dim=64, rope_parameters=scaling, max_position_embeddings=2**17)
    x, positions = torch.ones(1, 1, 3, 64), torch.tensor([[1, 2049, 4001]])
    expected, _ = llama.apply_rotary_pos_emb(
        x, x, *llama.LlamaRotaryEmbedding(config)(x, positions)
    )
    for policy, tolerance in ("float32", 1e-3), ("mixed_bfloat16", 1e-2):
        rotary = kerasx.RotaryPositions(5e5, scaling="llama3", scaling_factor=8, dtype=policy)
        found = keras.ops.cast(rotary(np.ones((1, 3, 64)), positions.numpy()), "float32")
        close(found, expected[0].numpy(), atol=tolerance)


@pytest.mark.full_matrix
@pytest.mark.parametrize(
    "make",
    [
        lambda **x: kerasx.SelfAttention(
            2, 2, rotary=kerasx.RotaryPositions(7), sliding_window=2, **x
        ),
        lambda **x: kerasx.SequenceClassificationHead(5, hidden_dim=5, **x),
        lambda **x: kerasx.TokenClassificationHead(5, hidden_dim=5, **x),
        lambda **x: kerasx.CRFHead(5, hidden_dim=5, **x),
    ],
)
def test_initializers_regularizers_and_seed(make):
    options = {
        "kernel_initializer": keras.initializers.RandomUniform(1, 2),
        "bias_initializer": "ones",
    }
    options |= {"kernel_regularizer": keras.regularizers.L1(2.0), "dropout": 0.5, "seed": 3}
    layer, twin = make(**options), make(**options)
    inputs = keras.Input(X.shape[1:])
    model = keras.Model(inputs, layer(inputs))
    kernels = [x.numpy() for x in layer.weights if x.name == "kernel"]
    assert min(x.min() for x in kernels) >= 1
    assert len({x.sum() for x in kernels}) == len(kernels)
    assert all((x.numpy() == 1).all() for x in layer.weights if x.name == "bias")
    loaded = through_file(model)
    close(sum(loaded.losses), 2 * sum(x.sum() for x in kernels))
    close(loaded(X), array(model(X)))
    twin.build(X.shape)
    twin.set_weights(layer.get_weights())
    close(twin(X, training=True), array(layer(X, training=True)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kerasx.SelfAttention(1, 3, rotary=kerasx.RotaryPositions()), "an even number"),
        (lambda: kerasx.SelfAttention(1, 2)(X, positions=np.arange(LENGTH)), "no effect without"),
        (lambda: kerasx.SelfAttention(1, 2)(X, segment_ids=PACKED / 2), "whole numbers"),
        (lambda: kerasx.SelfAttention(1, 2)(X, segment_ids=PACKED[:, 1:]), "segment_ids has shape"),
        (lambda: kerasx.CrossAttention(1, 2)(X, X, segment_ids=PACKED), "a pair of arrays"),
        (lambda: kerasx.RotaryPositions(scaling="llama3"), "needs a scaling_factor"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_no_tokens():
    layer = kerasx.SelfAttention(
        4, 2, causal=True, sliding_window=2, position_bias=kerasx.ALiBiBias(4)
    )
    assert tuple(layer(X[:, :0], segment_ids=PACKED[:, :0]).shape) == (2, 0, 5)
