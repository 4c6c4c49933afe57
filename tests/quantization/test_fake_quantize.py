import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from support import BACKEND, array, close

import kerasx
from kerasx.backend import backend
from kerasx.base.tensors import dtype_of
from kerasx.quantization.levels import _round_near_ties_to_even
from kerasx.testing.common import tensor

X = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("float32")


def gradient(function, x):
    return array(backend.value_and_gradient(lambda x: ops.sum(function(x)), tensor(x))[1])


def torch_levels(x, low, high, bits, axis, unsigned, affine):
    if affine:
        first, last = 0, 2**bits - 1
        step = (high - low) / last
        zero = -np.round(low / step)
    else:
        last = 2 ** (bits - 1 + unsigned) - 1
        first, step, zero = 0 if unsigned else -last, np.maximum(-low, high) / last, 0 * low
    x = torch.tensor(x)
    if axis is None:
        return torch.fake_quantize_per_tensor_affine(x, step, int(zero), first, last).numpy()
    step, zero = torch.tensor(step).float(), torch.tensor(zero).int()
    return torch.fake_quantize_per_channel_affine(x, step, zero, axis % 3, first, last).numpy()


@given(
    st.integers(0, 999),
    st.integers(2, 8),
    st.sampled_from([None, 1, -1]),
    *[st.booleans()] * 3,
)
def test_matches_torch(seed, bits, axis, unsigned, affine, from_data):
    random = np.random.default_rng(seed)
    x = random.normal(size=X.shape).astype("float32")
    x[0], x[1] = np.abs(x[0]), -np.abs(x[1])  # torch wants 0 in each range
    if from_data:
        others = tuple(at for at in range(3) if axis is None or at != axis % 3)
        low, high, bounds = x.min(others), x.max(others), (None, None)
    else:
        shape = () if axis is None else X.shape[axis]
        low, high = bounds = -random.uniform(0.1, 2, shape), random.uniform(0.1, 2, shape)
    actual = kerasx.fake_quantize(x, *bounds, bits, axis, unsigned, affine)
    close(actual, torch_levels(x, low, high, bits, axis, unsigned, affine))


def test_ties_go_to_even():
    close(kerasx.fake_quantize([-2, 0, 3], -0.5, 2.5, 2, affine=True), [0, 0, 3], 0, 0)
    close(kerasx.fake_quantize([-1.5, 0.5, 2.5], -3, 3, 3), [-2, 0, 2], 0, 0)


@pytest.mark.full_matrix("torch")
@pytest.mark.slow
@pytest.mark.each_backend
def test_a_grid_that_starts_on_a_tie_is_the_same_when_compiled():
    sizes = np.random.default_rng(0).uniform(0.1, 9, 64).astype("float32")

    class Quantize(keras.Model):
        def call(self, x):
            return kerasx.fake_quantize(x, -0.5 * x[1], 2.5 * x[1], 2, -1, affine=True)

    model = Quantize()
    model.compile(jit_compile=True)
    x = np.outer([-2, 1, 3], sizes).astype("float32")
    for actual in model(x), model.predict_on_batch(x):
        close(actual, np.outer([0, 1, 3], sizes))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 1, 1, 1, 1, 0]),
        ({"unsigned": True}, [0, 0, 0, 1, 1, 1, 0]),
        ({"affine": True}, [0, 0, 1, 1, 1, 1, 0]),
    ],
)
def test_the_gradient_is_one_in_the_range_with_its_bounds(options, expected):
    x = np.array([-2.01, -2, -1, 0, 0.3, 2, 2.01])
    close(gradient(lambda x: kerasx.fake_quantize(x, -1, 2, 3, **options), x), expected, 0, 0)
    for data in x, 0 * x:
        close(gradient(lambda x: kerasx.fake_quantize(x, **options), data), np.ones(7), 0, 0)


def test_no_gradient_reaches_the_range():
    def total(high):
        return ops.sum(kerasx.fake_quantize(X, -high, high, 3)) + high

    assert gradient(total, np.array(0.7)) == 1


def test_narrow_ranges_give_a_constant():
    x = np.array([-1, 0, 4], "float32")
    close(kerasx.fake_quantize(x, -1e-8, 1e-8), [0, 0, 0], 0, 0)
    close(kerasx.fake_quantize(x, 0, 0, affine=True), [0, 0, 0], 0, 0)
    close(kerasx.fake_quantize(x, -0.75, -0.75, affine=True), [-0.75] * 3, 0, 0)
    for affine in False, True:
        close(kerasx.fake_quantize(x, axis=0, affine=affine), x)


def test_extreme_values():
    close(kerasx.fake_quantize([1e30, -np.inf, np.nan], -3, 3, 3), [3, -3, np.nan], 0, 0)
    close(kerasx.fake_quantize([3, 1.2, np.inf, np.nan], num_bits=3), [3, 1, np.nan, np.nan])


def test_scalar_bounds_ignore_the_axis_and_may_be_variables():
    actual = kerasx.fake_quantize(X, keras.Variable(-3.0), keras.Variable(3.0), 3, axis=1)
    close(actual, np.clip(np.round(X), -3, 3))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_an_empty_batch(axis):
    assert tuple(kerasx.fake_quantize(X[:0], axis=axis).shape) == (0, 4, 5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_chooses_the_levels_of_float32(dtype):
    x = ops.cast(tensor(X), dtype)
    actual = kerasx.fake_quantize(x, num_bits=7)
    expected = ops.cast(kerasx.fake_quantize(ops.cast(x, "float32"), num_bits=7), dtype)
    assert dtype_of(actual) == dtype
    close(actual, array(expected), 0, 0)


@pytest.mark.parametrize(
    ("error", "options", "words"),
    [
        (TypeError, {"num_bits": 8.0}, "num_bits must be an integer"),
        (TypeError, {"axis": "1"}, "axis must be an integer"),
        (TypeError, {"affine": 1}, "affine must be True or False"),
        (ValueError, {"num_bits": 1}, "at least 2"),
        (ValueError, {"num_bits": 0, "unsigned": True}, "at least 1"),
        (ValueError, {"axis": -4}, "no such axis"),
        (ValueError, {"quant_max": 1}, "only quant_max"),
        (ValueError, {"quant_min": 2, "quant_max": 1}, "must not be above"),
        (ValueError, {"quant_min": tensor(np.array(2.0)), "quant_max": 1}, "must not be above"),
        (ValueError, {"quant_min": 0, "quant_max": np.inf}, "must be finite"),
        (ValueError, {"quant_min": 0, "quant_max": [1] * 3, "axis": 0}, "equal length"),
        (ValueError, {"quant_min": [[0]], "quant_max": [[1]], "axis": 0}, "two vectors"),
        (ValueError, {"quant_min": [0] * 5, "quant_max": [1] * 5}, "Pass the axis"),
        (ValueError, {"quant_min": [0], "quant_max": [1], "axis": 1}, "1 entries, but axis 1"),
    ],
)
def test_errors(error, options, words):
    with pytest.raises(error, match=f"fake_quantize: .*{words}"):
        kerasx.fake_quantize(X, **options)


@pytest.mark.parametrize("bounds", [(-np.inf, 1), (0, np.inf)])
def test_one_infinite_bound_in_a_tensor(bounds):
    with pytest.raises(ValueError, match="must be finite"):
        kerasx.fake_quantize([0.5], *map(tensor, np.array(bounds)))


def test_a_grid_that_starts_within_rounding_of_a_tie_starts_on_the_even_level():
    ties = np.float32([-127.5, -127.5, 126.5])
    nearly = np.append(np.nextafter(ties, np.float32([0, -200, 200])), [126.51, 0.6])
    close(_round_near_ties_to_even(tensor(nearly)), [-128, -128, 126, 127, 1])


@pytest.mark.skipif(BACKEND != "tensorflow", reason="elsewhere Keras computes in float32")
@pytest.mark.each_backend
def test_double_precision_keeps_its_levels():
    x = ops.convert_to_tensor([1 - 1e-9], "float64")
    close(kerasx.fake_quantize(x, -1, 1, 32), [1 - 1e-9], atol=3e-10, rtol=0)
