"""Accuracy at scale, where a plain float32 sum is percents off."""

import keras
import numpy as np
import pytest
import torch
from support import BACKEND, array, close

import kerasx
from kerasx.backend import backend, ops
from kerasx.checks import Checks
from kerasx.classwise.loss import soft_counts
from kerasx.inputs.labels import read_batch
from kerasx.kernels.softmax_sums import SumsRequest, softmax_sums
from kerasx.testing.common import tensor

pytestmark = pytest.mark.each_backend


@pytest.mark.full_matrix
@pytest.mark.large
@pytest.mark.parametrize("form", ["ids", "one_hot"])
@pytest.mark.slow
def test_sums_over_a_large_volume_match_float64(form):
    random = np.random.default_rng(0)
    ids = (random.random((1, 256, 256, 256), "float32") < 0.02).astype("uint8")
    # Equal terms are the worst case: their rounding errors all have one sign.
    rows, weight = np.array([[0.9, 0.1], [0.3, 0.7]]), 0.3
    y_true = ids if form == "ids" else np.eye(2, dtype=bool)[ids]
    weights = np.full(ids.shape, weight, "float32")
    loss = kerasx.DiceLoss(from_logits=True)
    batch = read_batch(loss, y_true, np.log(rows).astype("float32")[ids], weights, Checks("test"))
    counts = soft_counts(softmax_sums(batch, SumsRequest())[0], batch.positions)

    table = np.bincount(ids.ravel())[:, None] * rows * weight
    close(counts.tp[0], table.diagonal(), rtol=1e-5)
    close((counts.tp + counts.fp)[0], table.sum(0), rtol=1e-5)
    close(counts.support[0], table.sum(1), rtol=1e-5)
    if form == "ids":
        matrix = kerasx.confusion_matrix(ids, ids, weights, sparse_y_pred=True, num_classes=2)
        close(matrix, np.diag(table.sum(1)), rtol=1e-5)


@pytest.mark.parametrize("positions", [64, 65, 64 * 300])
def test_argmax_takes_the_first_of_equals(positions):
    scores = np.random.default_rng(0).integers(-2, 2, (2, positions, 21)).astype("float32")
    scores[1, 5, 20] = scores[1, 6] = scores[1, 7, 0] = -np.inf
    scores[1, 7, 9], scores[1, 8, 3] = np.nan, np.inf
    ids, finite = ops.top_class(tensor(scores))
    expected = np.isfinite(scores.max(-1))
    close(finite, expected)
    close(array(ids)[expected], scores.argmax(-1)[expected])


@pytest.mark.parametrize("dense", [False, True])
def test_second_derivatives_pass_through_the_hand_written_gradient(dense):
    random = np.random.default_rng(0)
    ids, logits = random.integers(0, 3, (2, 5)), random.normal(size=(2, 5, 3))
    loss = kerasx.DiceCrossentropyLoss(from_logits=True, smooth=0)

    def penalty(x):
        y_true = np.eye(3)[ids] if dense else ids
        return keras.ops.sum(backend.value_and_gradient(lambda z: loss(y_true, z), x)[1] ** 2)

    x, t = torch.tensor(logits, requires_grad=True), torch.eye(3)[ids]
    p = x.softmax(-1)
    value = 1 - (2 * (t * p).sum(1) / (t + p).sum(1)).mean() - (t * p.log()).sum(-1).mean()
    torch.autograd.grad(value, x, create_graph=True)[0].square().sum().backward()
    close(backend.value_and_gradient(penalty, tensor(logits))[1], x.grad.numpy(), atol=1e-7)


@pytest.mark.skipif(BACKEND != "torch", reason="only torch can go through one graph twice")
def test_a_second_backward_pass_gives_the_same_gradient():
    logits = tensor(np.random.default_rng(0).normal(size=(2, 5, 3))).requires_grad_()
    value = kerasx.dice_crossentropy_loss(np.ones((2, 5)), logits, from_logits=True)
    value.backward(retain_graph=True)
    first = logits.grad.clone()
    value.backward()
    close(logits.grad, 2 * first.numpy())


@pytest.mark.parametrize("gap", [50, 95])
@pytest.mark.parametrize(
    "loss", [kerasx.KappaLoss(from_logits=True), kerasx.DiceLoss(from_logits=True, smooth=0)]
)
def test_a_tiny_denominator_leaves_the_gradient_finite(loss, gap):
    _, gradient = backend.value_and_gradient(lambda x: loss([1], x), tensor([[0.0, gap, 0]]))
    assert np.isfinite(array(gradient)).all()
