import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy.special import softmax
from support import array, close

import kerasx
from kerasx.backend import backend
from kerasx.backend.masks import attach_mask
from kerasx.testing import check_layer
from kerasx.testing.common import tensor

MODES = ("last", "first", "mean", "max", "attention")
STATES = np.random.default_rng(0).normal(size=(4, 5, 3)).astype("float32") - 1
QUERY = np.array([[1.0], [-2.0], [0.5]], "float32")
REAL = np.array([[0, 0, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 1, 1, 0], [0, 0, 0, 0, 0]], bool)


def pooling(mode, **options):
    layer = kerasx.SequencePooling(mode, **options)
    layer.build(STATES.shape)
    layer.set_weights([QUERY] if mode == "attention" else [])
    return layer


def reference(mode, real, states=STATES):
    pool = {
        "last": lambda x: x[-1],
        "first": lambda x: x[0],
        "mean": lambda x: x.mean(0),
        "max": lambda x: x.max(0),
        "attention": lambda x: softmax(x @ QUERY[:, 0] / np.sqrt(3)) @ x,
    }[mode]
    rows = [row[kept].astype(float) for row, kept in zip(states, real, strict=True)]
    return [pool(row) if len(row) else np.zeros(3) for row in rows]


@pytest.mark.parametrize("mode", MODES)
@given(real=arrays(bool, (4, 5)))
def test_any_mask_pools_like_the_real_tokens_alone(mode, real):
    spoiled = np.where(real[..., None], STATES, np.float32("nan"))
    close(pooling(mode)(spoiled, padding_mask=real), reference(mode, real))


@pytest.mark.parametrize("mode", MODES)
def test_nan_under_padding_leaves_the_gradient_alone(mode):
    layer = pooling(mode)

    def gradient(filler):
        states = tensor(np.where(REAL[..., None], STATES, np.float32(filler)))
        total = lambda x: keras.ops.sum(layer(x, padding_mask=REAL))  # noqa: E731
        return array(backend.value_and_gradient(total, states)[1])

    clean = gradient(0)
    assert clean[REAL].any()
    assert (clean[~REAL] == 0).all()
    np.testing.assert_array_equal(gradient("nan"), clean)
    np.testing.assert_array_equal(gradient("inf"), clean)


def test_the_last_token_is_found_on_either_side():
    positions = np.tile(np.arange(4.0)[:, None], (3, 1, 1))
    ids = np.array([[2, 2, 7, 8], [7, 8, 2, 2], [2, 7, 8, 2]])
    close(kerasx.SequencePooling("last", pad_token_id=2)(positions, token_ids=ids), [[3], [1], [2]])


@pytest.mark.parametrize("mode", MODES)
def test_a_pad_id_inside_the_text_is_text(mode):
    ids = np.array([[2, 2, 7, 2, 8], [7, 8, 2, 2, 2], [2, 7, 2, 8, 2], [2, 2, 2, 2, 2]])
    close(pooling(mode, pad_token_id=2)(STATES, token_ids=ids), reference(mode, REAL))


def test_padding_mask_beats_token_ids_which_beat_the_keras_mask():
    layer, by_ids, by_keras = pooling("mean", pad_token_id=0), REAL[::-1].copy(), ~REAL
    states = attach_mask(tensor(STATES), tensor(by_keras))
    ids = by_ids * 9
    close(layer(states, padding_mask=REAL, token_ids=ids), reference("mean", REAL))
    close(layer(states, token_ids=ids), reference("mean", by_ids))
    close(layer(states), reference("mean", by_keras))
    assert backend.mask_of(layer(states)) is None


@pytest.mark.parametrize("mask", [REAL.astype("int64"), REAL.astype("float32"), REAL.tolist()])
def test_masks_of_any_type(mask):
    close(pooling("last")(STATES, padding_mask=mask), reference("last", REAL))


@pytest.mark.parametrize("mode", MODES)
def test_without_a_mask_all_tokens_count(mode):
    close(pooling(mode)(STATES), reference(mode, np.ones_like(REAL)))


@pytest.mark.filterwarnings("ignore:Layer 'block")
def test_inside_another_layer_the_keras_mask_is_not_missed():
    class Block(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.pool = pooling("mean", pad_token_id=0)

        def call(self, x):
            return self.pool(x)

    model = keras.Sequential([keras.Input((5, 3)), keras.layers.Masking(), Block()])
    close(model(STATES * REAL[..., None]), reference("mean", REAL))


@pytest.mark.parametrize("mode", ["last", "max", "attention"])
@pytest.mark.parametrize("shape", [(0, 5), (4, 0)])
def test_empty_input(mode, shape):
    pooled = pooling(mode)(np.ones((*shape, 3), "float32"), padding_mask=np.ones(shape, bool))
    close(pooled, np.zeros((shape[0], 3)))


def test_a_half_precision_mean_does_not_overflow():
    layer = kerasx.SequencePooling("mean", dtype="mixed_float16")
    pooled = layer(np.full((4, 5, 3), 60000, "float16"), padding_mask=np.ones((4, 5), bool))
    assert keras.backend.standardize_dtype(pooled.dtype) == "float16"
    close(pooled, np.full((4, 3), 60000))


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"token_ids": REAL * 1}, "no pad_token_id"),
        ({"pad_token_id": 0}, {}, "no token_ids came"),
        ({"pad_token_id": 0}, {"token_ids": REAL}, "dtype bool"),
        ({"pad_token_id": 0}, {"token_ids": REAL[:1] * 1}, r"token_ids has shape \(1, 5\)"),
        ({}, {"padding_mask": REAL[:, :1]}, r"padding_mask has shape \(4, 1\)"),
        ({}, {"padding_mask": REAL * 7}, "padding_mask holds 7"),
        ({}, {"padding_mask": np.where(REAL, 0, -np.inf)}, "additive mask"),
    ],
)
def test_bad_calls(options, arguments, message):
    with pytest.raises(ValueError, match=f"SequencePooling: .*{message}"):
        pooling("first", **options)(STATES, **arguments)


def test_bad_options_and_shapes():
    with pytest.raises(ValueError, match="mode must be one of"):
        kerasx.SequencePooling("cls")
    with pytest.raises(ValueError, match=r"must be \(batch, length, features\)"):
        kerasx.SequencePooling("first")(STATES[0])
    with pytest.raises(ValueError, match="no pad_token_id"):
        kerasx.SequencePooling("first")(keras.Input((5, 3)), token_ids=keras.Input((5,)))


def test_value_checks_can_be_skipped():
    pooled = pooling("mean", check_values=False)(STATES, padding_mask=REAL * 7)
    close(pooled, reference("mean", REAL))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["last", "max"])
def test_conformance(mode):
    check_layer(pooling(mode), STATES, REAL.astype("int32"), mask=REAL, skip=["jit"])


def test_attention_over_huge_scores_picks_the_highest():
    layer, states = kerasx.SequencePooling("attention"), np.float32([[[900], [1000], [2000]]])
    layer.build(states.shape)
    layer.set_weights([np.ones((1, 1))])
    close(layer(states, padding_mask=np.array([[1, 1, 0]])), [[1000]])
