import keras
import numpy as np
import pytest
from support import array, close, value_and_gradient

import kerasx

X = np.random.default_rng(0).normal(size=(6, 3, 4)).astype("float32")
IDS = np.array([5, -1, 5, 2, 2, 9])


def by_metric_learning(x, symmetric, present):
    import torch
    from pytorch_metric_learning import losses

    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    rows, places = np.indices(present.shape)

    def picking(row, query, is_negative):
        others = torch.cat([x[row, 1 - query][None], x[torch.tensor(is_negative & present)]])
        labels = torch.arange(len(others))
        return losses.NTXentLoss(0.05)(x[row, query][None], labels[:1], None, others, labels)

    values = []
    for row in np.flatnonzero(present[:, :2].all(1)):
        differs = IDS[rows] != IDS[row]
        values.append(picking(row, 0, differs & (places > 0) | (rows == row) & (places > 1)))
        values += [picking(row, 1, differs & (places == 0))] * symmetric
    (value := torch.stack(values).mean()).backward()
    return value.item(), x.grad.numpy()


@pytest.mark.each_backend
@pytest.mark.parametrize(
    ("places", "symmetric"),
    [(3, False), (3, True), pytest.param(2, False, marks=pytest.mark.full_matrix)],
)
def test_values_and_gradients_equal_those_of_pytorch_metric_learning(places, symmetric):
    x, loss = X[:, :places].copy(), kerasx.InBatchNegativesLoss(symmetric=symmetric)
    expected = by_metric_learning(x, symmetric, np.ones(x.shape[:2], bool))
    for ours, theirs in zip(value_and_gradient(loss, IDS, x), expected, strict=True):
        close(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("by_row", [True, False])
def test_what_has_weight_0_is_no_negative(by_row):
    present = np.ones((6, 3), bool)
    present[1], present[3:, 2] = False, by_row
    x, weights = np.where(present[..., None], X, np.nan), present[:, 0] if by_row else present
    actual = value_and_gradient(kerasx.InBatchNegativesLoss(symmetric=True), IDS, x, weights)
    for ours, theirs in zip(actual, by_metric_learning(X, True, present), strict=True):
        close(ours, theirs, atol=1e-5)


def test_a_direction_without_a_negative_does_not_halve_the_loss():
    close(kerasx.in_batch_negatives_loss([0], np.ones((1, 3, 4)), symmetric=True), np.log(2))


@pytest.mark.each_backend
@pytest.mark.slow
def test_a_last_batch_of_one_neither_stops_a_run_nor_flatters_an_evaluation():
    model = keras.Sequential([keras.Input((2, 4)), keras.layers.Dense(4)])
    model.compile(
        "sgd", kerasx.InBatchNegativesLoss(), jit_compile=keras.config.backend() != "torch"
    )
    x, ids = X[:, :2], np.arange(6)
    model.fit(x, ids, batch_size=5, verbose=0)
    expected = array(model.loss(ids[:5], model(x[:5])))
    assert expected > 1
    close(model.evaluate(x, ids, batch_size=5, verbose=0), expected, rtol=1e-4)


def test_constant_ids_stop_training():
    model = keras.Sequential([keras.Input((2, 4)), keras.layers.Dense(4)])
    model.compile("sgd", kerasx.InBatchNegativesLoss())
    with pytest.raises(ValueError, match="row numbers"):
        model.fit(np.tile(X[:, :2], (7, 1, 1)), np.zeros(42), batch_size=2, verbose=0)


def test_large_ids_are_told_apart_or_refused():
    close(kerasx.in_batch_negatives_loss([2**30, 2**30 + 1], np.ones((2, 2, 4))), np.log(2))
    for ids in [2**40, 2**40 + 1], [0.5, 1]:
        with pytest.raises(ValueError, match="Number the ids"):
            kerasx.in_batch_negatives_loss(ids, np.ones((2, 2, 4)))


@pytest.mark.parametrize(
    ("ids", "x"), [(IDS, X[:, 0]), (IDS, X[:, :1]), (IDS[:5], X), (np.eye(6), X), (IDS, X[:, 0, 0])]
)
def test_other_shapes_are_refused(ids, x):
    with pytest.raises(ValueError, match="2 or more"):
        kerasx.in_batch_negatives_loss(ids, x)


def test_hard_negatives_do_not_hide_constant_ids():
    model = keras.Sequential([keras.Input((3, 4)), keras.layers.Dense(4)])
    model.compile("sgd", kerasx.InBatchNegativesLoss())
    x, constant = np.tile(X, (7, 1, 1)), np.zeros(42)
    with pytest.raises(ValueError, match="every batch had one id"):
        model.fit(x, constant, batch_size=2, verbose=0)
    # Rows on their own have no use for ids.
    assert model.fit(x, constant, batch_size=1, verbose=0).history["loss"][0] > 0
