import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import array, close
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.t5.modeling_t5 import T5Attention

import kerasx

OFFSETS = np.arange(-1100, 1100)


@given(st.sampled_from([9, 32, 64]), st.sampled_from([40, 100, 128, 256, 1024]), st.booleans())
def test_buckets_are_those_of_t5(buckets, distance, bidirectional):
    layer = kerasx.RelativePositionBias(1, buckets, distance, bidirectional)
    layer.set_weights([np.arange(buckets)[:, None]])
    expected = T5Attention._relative_position_bucket(
        torch.tensor(OFFSETS), bidirectional, buckets, distance
    )
    close(layer(OFFSETS)[:, 0], expected, atol=0, rtol=0)


@pytest.mark.parametrize("heads", [1, 6, 8, 12])
def test_slopes_are_those_of_bloom(heads):
    slopes = build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1].numpy()
    distances = abs(np.arange(2, 5)[:, None] - np.arange(4))
    close(kerasx.ALiBiBias(heads).full_bias(3, 4, start=2)[0], -slopes[:, None, None] * distances)


def test_the_full_bias_looks_up_key_less_query():
    layer = kerasx.RelativePositionBias(2, 8, 5)
    expected = array(layer(np.arange(6) - np.arange(2, 6)[:, None])).transpose(2, 0, 1)
    close(layer.full_bias(4, start=2)[0], expected)


def test_far_offsets_stay_exact_under_mixed_precision():
    close(kerasx.ALiBiBias(8, dtype="mixed_bfloat16")(np.array([1001]))[0, 0], -500.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kerasx.RelativePositionBias(2, 32, 8), "max_distance above"),
        (lambda: kerasx.RelativePositionBias(2, 2), "at least 2 buckets"),
        (lambda: kerasx.ALiBiBias(2).full_bias(0), "query_length must be"),
        (lambda: kerasx.ALiBiBias(2)(keras.ops.ones((1, 2, 3))), "integer offsets"),
    ],
)
def test_bad_use(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
