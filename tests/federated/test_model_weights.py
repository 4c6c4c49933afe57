import dataclasses
import weakref
from fractions import Fraction

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import kerasx


class Constants(keras.Layer):
    def build(self, shape):
        self.steps = self.add_weight((), "zeros", "int32", trainable=False, name="steps")
        self.mask = self.add_weight((2,), "zeros", trainable=False, name="mask")

    def call(self, x):
        return x


def make_model(units=2):
    layers = keras.layers
    middle = [layers.BatchNormalization(), layers.Dropout(0.5, seed=1), layers.Dense(units)]
    return keras.Sequential([keras.Input((3,)), *middle, Constants()])


def same(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def test_the_parts_and_the_list_are_in_keras_s_order():
    model = make_model()
    model.set_weights([x + i for i, x in enumerate(model.get_weights())])
    weights = kerasx.ModelWeights.from_model(model)
    same(weights.trainable, [x.numpy() for x in model.trainable_weights])
    same(weights.non_trainable, [x.numpy() for x in model.non_trainable_weights])
    same(weights.to_list(), model.get_weights())
    for like in (model, weights):
        same(kerasx.ModelWeights.from_list(model.get_weights(), like).trainable, weights.trainable)
    other = make_model()
    other.trainable = False
    weights.assign_to(other)
    same(other.get_weights(), model.get_weights())
    assert kerasx.ModelWeights.from_model(other).trainable == ()


def test_the_arrays_share_no_memory_with_the_model():
    model = make_model()
    weights = kerasx.ModelWeights.from_model(model)
    model.weights[0].assign(np.full(3, 7.0))
    assert weights.trainable[0].tolist() == [1, 1, 1]
    weights.assign_to(model)
    weights.trainable[0][:] = 5
    assert model.get_weights()[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("steps", "mask", "message"),
    [
        (1, [0.0, 0.0, 0.0], r"mask has shape \(3,\), not \(2,\)"),
        (1, [0.0, np.nan], "mask hold NaN"),
        (1, [0.0, 1e300], "infinite in float32"),
        (1.5, [0.0, 0.0], "steps do not fit its dtype, int32"),
        (2**40, [0.0, 0.0], "steps do not fit"),
    ],
)
def test_one_bad_weight_leaves_all_unwritten(steps, mask, message):
    model = make_model()
    before = model.get_weights()
    weights = kerasx.ModelWeights.from_list([x + 1 for x in before], model)
    others = (*weights.non_trainable[:2], np.array(steps), np.array(mask))
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(weights, non_trainable=others).assign_to(model)
    same(model.get_weights(), before)


def test_an_infinity_of_the_model_s_own_goes_back_in():
    model = make_model()
    model.weights[-1].assign([0, -np.inf])
    weights = kerasx.ModelWeights.from_model(model)
    model.weights[-1].assign([3, -np.inf])
    weights.assign_to(model)
    assert model.get_weights()[-1].tolist() == [0, -np.inf]


def test_what_does_not_fit_is_explained():
    weights = kerasx.ModelWeights.from_model(make_model())
    with pytest.raises(ValueError, match=r"kernel has shape \(3, 2\), not \(3, 4\);.*bias"):
        weights.assign_to(make_model(4))
    with pytest.raises(ValueError, match="7 weights, not 8"):
        kerasx.ModelWeights.from_list(weights.to_list()[1:], weights)
    with pytest.raises(ValueError, match="not built"):
        kerasx.ModelWeights.from_model(keras.Sequential([keras.layers.Dense(1)]))
    with pytest.raises(TypeError, match="expected a model or layer; got a list"):
        weights.assign_to([])
    with pytest.raises(ValueError, match="describes 4 trainable and 4 other arrays; got 0 and 4"):
        dataclasses.replace(weights, trainable=())


@given(
    arrays(np.float32, (4, 3), elements=st.floats(-1024, 1024, width=32)),
    st.lists(st.integers(0, 10**9), min_size=4, max_size=4).filter(any),
)
def test_the_mean_is_that_of_exact_fractions(values, counts):
    (mean,) = kerasx.average_weights([[row] for row in values], counts)
    exact = [
        float(sum(Fraction(float(x)) * n for x, n in zip(xs, counts, strict=True)) / sum(counts))
        for xs in values.T
    ]
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, exact, rtol=2**-24, atol=1e-12)


def test_equal_weights_stay_exactly_as_they_are():
    frozen = [np.random.default_rng(0).normal(size=50).astype(x) for x in ("float16", float)]
    same(kerasx.average_weights([frozen] * 7, range(7)), frozen)


def test_integers_come_from_the_largest_client():
    clients = [[np.array([n, 2**32 - n], np.uint32), np.array(n == 2)] for n in (1, 2, 3)]
    same(kerasx.average_weights(clients, np.array([1, 5, 5])), clients[1])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_mean_of_models_goes_back_into_a_model(dtype):
    layer = keras.layers.Dense(1, use_bias=False, dtype=dtype)
    layer.build((None, 1))

    def clients():
        for value in (1.0, 5.0):
            layer.kernel.assign([[value]])
            yield kerasx.ModelWeights.from_model(layer)

    kerasx.average_weights(clients(), [3, 1]).assign_to(layer)
    assert layer.get_weights()[0].item() == 2


def test_clients_are_not_kept():
    references = []

    def clients():
        for value in range(8):
            assert sum(reference() is not None for reference in references) <= 2
            array = np.full(2, float(value))
            references.append(weakref.ref(array))
            yield [array]

    assert kerasx.average_weights(clients(), [1] * 8)[0].tolist() == [3.5, 3.5]


@pytest.mark.parametrize(
    ("second", "counts", "message"),
    [
        ([np.ones(3)], [1, 1], r"client b does not match client a: weight 0 has shape \(3,\)"),
        ([], [1, 1], "client b does not match client a: it has 0 weights"),
        ([np.array([1, np.inf])], [1, 1], "client b has NaN or infinity in weight 0"),
        ([np.ones(2, int)], [1, 1], "client b has weight 0 in int64"),
        (["ab"], [1, 1], "client b has weight 0 in <U2"),
        (np.ones(2), [1, 1], "client b must be a ModelWeights or a list"),
        ([np.ones(2)], [0, 0], "every client has 0 examples"),
        ([np.ones(2)], [2, -1], "counts must be"),
        ([np.ones(2)], [1], "1 counts, but more clients"),
        ([np.ones(2)], [1, 1, 1], "3 counts, but 2 clients"),
    ],
)
def test_bad_clients_are_named(second, counts, message):
    first = [np.ones(2)]
    with pytest.raises((TypeError, ValueError), match=message):
        kerasx.average_weights([first, second], counts, names=list("abc"[: len(counts)]))
    assert first[0].tolist() == [1, 1]
