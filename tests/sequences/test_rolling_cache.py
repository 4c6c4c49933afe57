"""A rolling cache gives what a full one gives, for any number of steps."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BACKEND, array, close

import kerasx
from kerasx.testing.common import tensor


def attention(window, bias=kerasx.RelativePositionBias):
    layer = kerasx.SelfAttention(
        2,
        4,
        causal=True,
        sliding_window=window,
        num_key_value_heads=1,
        rotary=kerasx.RotaryPositions(),
        position_bias=bias(2),
    )
    layer.build((None, None, 3))
    for weight in layer.weights:
        weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    return layer


@settings(max_examples=settings().max_examples // 2)
@given(
    window=st.integers(1, 4),
    steps=st.lists(
        st.tuples(st.integers(1, 7), st.booleans(), st.booleans()), min_size=2, max_size=5
    ),
    seed=st.integers(0, 99),
)
def test_any_steps_padding_and_segments(window, steps, seed):
    random, segments = np.random.default_rng(seed), bool(seed % 2)
    layer = attention(window, kerasx.ALiBiBias if seed % 3 else kerasx.RelativePositionBias)
    full = layer.init_cache(3, 35, segments=segments)
    rolling = layer.init_cache(3, rolling=True, segments=segments)
    for size, is_padded, has_ids in steps:
        x = random.normal(size=(3, size, 3)).astype("float32")
        real = random.random((3, size)) < (0.5 if is_padded else 1)
        options = {"padding_mask": real} if is_padded else {}
        if segments and has_ids:
            options["segment_ids"] = random.integers(0, 2, real.shape)
        expected, full = layer(x, cache=full, **options)
        actual, rolling = layer(x, cache=rolling, **options)
        close(array(actual)[real], array(expected)[real], 1e-4)
        assert rolling["keys"].shape[2] == window


@pytest.mark.each_backend
@pytest.mark.slow
def test_compiled_steps_continue_a_long_padded_prompt():
    layer, x = attention(3), np.random.default_rng(1).normal(size=(2, 20, 3)).astype("float32")
    inputs = [
        keras.Input((None, 3)),
        keras.Input((None,), dtype="bool"),
        layer.cache_input(rolling=True),
    ]
    step = keras.Model(inputs, layer(inputs[0], padding_mask=inputs[1], cache=inputs[2]))
    step.compile(jit_compile=BACKEND != "torch")
    lengths, cache = np.array([9, 4]), layer.init_cache(2, rolling=True)
    _, cache = step.predict_on_batch([x[:, :9], np.arange(9) < lengths[:, None], cache])
    expected = array(layer(x))
    for at in range(11):
        places = [0, 1], lengths + at
        output, cache = step.predict_on_batch([x[places][:, None], np.ones((2, 1), bool), cache])
        close(output[:, 0], expected[places], 1e-4)


@pytest.mark.each_backend
def test_a_compiled_loop_takes_the_cache_back():
    layer, x = attention(2), np.random.default_rng(2).normal(size=(1, 6, 3)).astype("float32")

    def decode(x):
        def turn(at, state):
            return layer(keras.ops.take(x, at, axis=1)[:, None], cache=state[1])

        return keras.ops.fori_loop(0, 6, turn, (x[:, :1], layer.init_cache(1, rolling=True)))[0]

    if BACKEND == "tensorflow":
        import tensorflow as tf

        decode = tf.function(decode, jit_compile=True)
    close(decode(tensor(x)), array(layer(x))[:, -1:], 1e-4)


def test_the_scores_cover_the_window_and_the_new_tokens():
    layer = attention(3)
    for x, cache in [
        (np.ones((1, 2, 3)), layer.init_cache(1, rolling=True)),
        (keras.Input((2, 3)), layer.cache_input(rolling=True)),
    ]:
        assert tuple(layer(x, cache=cache, return_attention_scores=True)[1].shape[1:]) == (2, 2, 5)


def test_mistakes():
    with pytest.raises(ValueError, match="needs a sliding_window"):
        attention(None).init_cache(1, rolling=True)
    with pytest.raises(ValueError, match="Leave max_length out"):
        attention(2).init_cache(1, 8, rolling=True)
    with pytest.raises((TypeError, ValueError), match="max_length must be"):
        attention(2).init_cache(1)
    with pytest.raises(ValueError, match="this layer's init_cache"):
        attention(3)(np.ones((1, 1, 3)), cache=attention(2).init_cache(1, rolling=True))
