import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from support import BACKEND, close, value_and_gradient

import kerasx
from kerasx.testing import check_loss

METRICS = {"euclidean": "euclidean", "squared_euclidean": "sqeuclidean", "cosine": "cosine"}
LABELS = st.lists(st.integers(-1, 2), min_size=8, max_size=8)
LOSSES = [*map(kerasx.TripletLoss, ("semihard", "hard", "all")), kerasx.SupervisedContrastiveLoss()]


def by_loops(labels, d, mining, margin):
    losses = []
    for anchor, label in enumerate(labels):
        near = [d[anchor, at] for at, x in enumerate(labels) if x == label and at != anchor]
        far = [d[anchor, at] for at, x in enumerate(labels) if x != label]
        if near and far and mining == "all":
            losses += [p - n + margin for p, n in itertools.product(near, far) if p + margin > n]
        elif near and far and mining == "hard":
            losses.append(max(near) - min(far) + margin)
        elif far:
            losses += [p - min((n for n in far if n > p), default=max(far)) + margin for p in near]
    return np.maximum(losses or [0], 0).mean()


@pytest.mark.parametrize("mining", ["semihard", "hard", "all"])
@given(LABELS, st.integers(0, 10**6), st.sampled_from(list(METRICS)))
def test_triplets_equal_loops(mining, labels, seed, distance):
    x = np.random.default_rng(seed).normal(size=(8, 3)).astype("float32")
    x += np.float32(0 if distance == "cosine" else 300)
    expected = by_loops(labels, cdist(x, x, METRICS[distance]), mining, 0.7)
    close(kerasx.TripletLoss(mining, 0.7, distance)(labels, x), expected, atol=1e-5)


def test_a_negative_at_the_positive_s_distance_is_not_semihard():
    x = np.array([[0.0], [1], [-1], [1.5], [-1.5]])
    labels = [0, 0, 1, 2, 3]
    close(kerasx.triplet_loss(labels, x), by_loops(labels, cdist(x, x), "semihard", 1))


def test_ties_and_an_outlier_cost_no_digits():
    close(kerasx.triplet_loss([0, 0, 1, 2, 3], [[0.0], [1], [2], [4], [7]]), 0.0)
    close(kerasx.triplet_loss([0, 0, 1, 1, 2], [[0], [0.3], [0.5], [0.9], [1e4]]), 0.8)


@given(LABELS, st.integers(0, 10**6))
def test_supervised_contrastive_loss_follows_the_paper(labels, seed):
    x = np.random.default_rng(seed).normal(size=(8, 3))
    logits, losses = (1 - cdist(x, x, "cosine")) / 0.2, []
    for anchor, label in enumerate(labels):
        others = np.arange(8) != anchor
        if (positives := others & np.equal(labels, label)).any():
            losses.append(logsumexp(logits[anchor, others]) - logits[anchor, positives].mean())
    close(kerasx.SupervisedContrastiveLoss(0.2)(labels, x), np.mean(losses), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_are_finite_without_distances_positives_or_negatives(loss):
    spread = np.random.default_rng(0).normal(size=(4, 3))
    for labels, x in itertools.product(
        ([0, 0, 1, 1], [0, 1, 2, 3], [0] * 4), (spread, 0 * spread, 0 * spread + 1)
    ):
        value, gradient = value_and_gradient(loss, labels, x)
        assert np.isfinite(gradient).all()
        assert np.isfinite(value)
        assert value == 0 or len(set(labels)) < 4


@pytest.mark.slow
@pytest.mark.outside_torch_graph
@pytest.mark.parametrize("loss", LOSSES[1:3])
def test_the_other_ways_of_mining_conform(loss):
    x = np.random.default_rng(1).normal(size=(8, 3))
    check_loss(loss, np.arange(8) % 3, x, only=["jit", "ignored_content", "unknown_sizes"])


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.skipif(BACKEND != "torch", reason="all backends run the same operations")
@pytest.mark.full_matrix("torch")
def test_semihard_mining_takes_4096_embeddings():
    # Two classes 3 apart, each in one point: a cube of 4096 would take 68 GB.
    labels = np.arange(4096) % 2
    close(kerasx.triplet_loss(labels, 3.0 * labels[:, None], margin=5), 2.0)


def test_contrastive_loss():
    close(kerasx.ContrastiveLoss(2)([1, 0, 0], [[3.0], [0.5], [4.0]]), (9 + 1.5**2) / 3)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kerasx.triplet_loss(np.eye(2), np.eye(2)), "argmax of one-hot"),
        (lambda: kerasx.triplet_loss([0.5, 1], np.eye(2)), "whole numbers"),
        (lambda: kerasx.triplet_loss([2**24, 2**24 + 1], np.eye(2)), "whole numbers below"),
        (lambda: kerasx.contrastive_loss([1, -1], [0.5, 0.5]), "0 for one that differs"),
        (lambda: kerasx.contrastive_loss([1, 0], [0.5, -0.5]), "not similarities"),
        (lambda: kerasx.contrastive_loss([1, 0], np.eye(2)), "use TripletLoss"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("mining", ["hard", "all"])
def test_gradients_equal_those_of_pytorch_metric_learning(mining):
    import torch
    from pytorch_metric_learning import distances, losses, miners, reducers

    x = torch.tensor(np.random.default_rng(2).normal(size=(8, 3)), requires_grad=True)
    labels, options = (
        torch.arange(8) % 3,
        {"distance": distances.LpDistance(normalize_embeddings=False)},
    )
    triplets = miners.BatchHardMiner(**options)(x, labels) if mining == "hard" else None
    options |= {"reducer": reducers.MeanReducer()} if mining == "hard" else {}
    losses.TripletMarginLoss(1.0, **options)(x, labels, triplets).backward()
    _, gradient = value_and_gradient(kerasx.TripletLoss(mining), labels.numpy(), x.detach().numpy())
    close(gradient, x.grad.numpy(), atol=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
def test_an_empty_batch(loss):
    close(loss(np.zeros(0), np.zeros((0, 3))), 0.0)
