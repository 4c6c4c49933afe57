import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, value_and_gradient

import kerasx

random = np.random.default_rng(0)
IDS, PROBABILITIES = random.integers(0, 3, (2, 20)), random.dirichlet(np.ones(3), (2, 20))
ENTROPY = -np.log(np.take_along_axis(PROBABILITIES, IDS[..., None], -1))[..., 0]


def hardest(values, count):
    return np.sort(values, axis=None)[-count:].mean()


@given(st.integers(1, 20))
def test_the_mean_of_the_hardest(count):
    each = kerasx.top_k_crossentropy(IDS, PROBABILITIES, fraction=count / 20, reduction=None)
    close(each, [hardest(row, count) for row in ENTROPY])
    pooled = kerasx.top_k_crossentropy(IDS, PROBABILITIES, fraction=count / 20, per_sample=False)
    close(pooled, hardest(ENTROPY, 2 * count))


def test_the_last_position_counts_in_part():
    first, second = np.sort(ENTROPY)[:, :-3:-1].T
    close(
        kerasx.top_k_crossentropy(IDS, PROBABILITIES, fraction=0.075),
        (first + second / 2).mean() / 1.5,
    )
    close(kerasx.top_k_crossentropy(IDS, PROBABILITIES, fraction=1e-4), first.mean())


def test_the_share_is_of_valid_positions_and_only_it_has_a_gradient():
    ids = np.where(np.arange(20) < 10, IDS, 255)
    loss = kerasx.TopKCrossentropy(fraction=0.2, ignore_class=255)
    value, gradient = value_and_gradient(loss, ids, PROBABILITIES)
    close(value, np.mean([hardest(row[:10], 2) for row in ENTROPY]))
    for row, moved in zip(ENTROPY, gradient.any(-1), strict=True):
        assert set(np.flatnonzero(moved)) == set(np.argsort(row[:10])[-2:])


def test_positions_are_ranked_with_their_weights():
    by_position = random.random(IDS.shape)
    weights = (by_position * np.array([1, 4, 9])[IDS]).ravel()
    top = np.argsort(weights * ENTROPY.ravel())[-4:]
    batch = IDS, PROBABILITIES, by_position
    options = {"class_weights": [1, 4, 9], "per_sample": False}
    close(kerasx.top_k_crossentropy(*batch, **options), hardest(weights * ENTROPY.ravel(), 4))
    close(
        kerasx.top_k_crossentropy(*batch, normalize="weights", **options),
        np.average(ENTROPY.ravel()[top], weights=weights[top]),
    )


@pytest.mark.parametrize(
    "options", [{"normalize": "weights"}, {"reduction": "mean_with_sample_weight"}]
)
@pytest.mark.parametrize("weights", [[1, 3], random.random(IDS.shape)])
def test_a_share_of_one_is_plain_crossentropy(options, weights):
    batch = np.where(ENTROPY > 2, 255, IDS), PROBABILITIES, weights
    options = {"class_weights": [1, 4, 9], "ignore_class": 255, "label_smoothing": 0.1, **options}
    close(
        kerasx.top_k_crossentropy(*batch, fraction=1, **options),
        float(kerasx.weighted_categorical_crossentropy(*batch, **options)),
    )


def test_multilabel_entries_are_ranked_one_by_one():
    truth = random.integers(0, 2, PROBABILITIES.shape)
    entropy = -np.log(np.where(truth, PROBABILITIES, 1 - PROBABILITIES))
    truth[..., 2] = -1
    actual = kerasx.top_k_crossentropy(truth, PROBABILITIES, multilabel=True, ignore_class=-1)
    close(actual, np.mean([hardest(sample[:, :2], 4) for sample in entropy]))


@pytest.mark.parametrize("fraction", [0, 10])
def test_the_share_is_no_percentage(fraction):
    with pytest.raises(ValueError, match="fraction must be a number above 0 and at most 1"):
        kerasx.TopKCrossentropy(fraction=fraction)
