import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, mean_pinball_loss
from support import close

import kerasx


@given(st.integers(0, 10**6), st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_pinball_equals_scikit_learn(seed, quantiles):
    random = np.random.default_rng(seed)
    true, predicted, weights = random.normal(size=9), random.normal(size=(9, 3)), random.random(9)
    each = [
        mean_pinball_loss(true, x, alpha=q, sample_weight=weights)
        for x, q in zip(predicted.T, quantiles, strict=True)
    ]
    options = {"reduction": "mean_with_sample_weight"}
    close(kerasx.PinballLoss(quantiles[0], **options)(true, predicted[:, 0], weights), each[0])
    close(kerasx.PinballLoss(quantiles, **options)(true, predicted, weights), np.mean(each))
    close(
        kerasx.PinballLoss(quantiles, **options)(true[None], predicted[None], weights[None]),
        np.mean(each),
    )


def test_pinball_never_broadcasts_one_target_against_several_outputs():
    with pytest.raises(ValueError, match="a channel per target"):
        kerasx.pinball_loss(np.zeros(3), np.zeros((3, 3)))


@given(st.integers(0, 10**6), st.sampled_from(["linear", "quadratic"]))
def test_kappa_loss_of_decisions_is_1_minus_kappa(seed, weighting):
    random = np.random.default_rng(seed)
    (true, predicted), weights = random.integers(0, 4, (2, 20)), random.random(20)
    kappa = cohen_kappa_score(
        true, predicted, labels=range(4), weights=weighting, sample_weight=weights
    )
    close(kerasx.KappaLoss(weighting)(true, np.eye(4)[predicted], weights), 1 - kappa)


@pytest.mark.each_backend
def test_a_small_error_between_large_numbers_is_kept():
    times = np.full((1, 2, 2, 1), 1.7e9)
    close(kerasx.pinball_loss(times, times + 30), 15.0)
    close(kerasx.pinball_loss([1_700_000_000], [1_700_000_030]), 15.0)
    close(kerasx.pinball_loss([1.7e9 + 1], [[1.7e9 - 9, 1.7e9 + 31]], quantile=[0.1, 0.9]), 2.0)
    close(kerasx.charbonnier_loss(times, times + 30), 30.0)
    close(kerasx.fourier_loss(times, times + 30), 15.0)
    with pytest.raises(ValueError, match="y_true holds NaN or infinity"):
        kerasx.pinball_loss([np.inf, 0.1], [0.0, 0.0])
