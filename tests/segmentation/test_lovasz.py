import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, softmax
from sklearn.metrics import jaccard_score
from support import close, value_and_gradient

import kerasx

random = np.random.default_rng(0)
IDS, LOGITS = random.integers(0, 3, (2, 12)), random.normal(size=(2, 12, 3)).astype("float32")
ONE_HOT, PROBABILITIES = np.eye(3)[IDS], softmax(LOGITS, -1)
WEIGHTS = random.random((2, 12)) * (random.random((2, 12)) > 0.2)


def extension(errors, truth, weights=1.0):
    """By definition: the integral over t of the Jaccard loss of getting `errors >= t` wrong."""
    weights, total, below = weights * np.ones_like(errors), 0.0, 0.0
    for level in np.unique(errors):
        wrong = errors >= level
        union = weights[wrong | (truth > 0)].sum()
        total += (level - below) * (weights[wrong].sum() / union if union else 0)
        below = level
    return total


def table(errors, truth, weights=(1.0, 1.0)):
    return np.array(
        [
            [extension(*pair, w) for pair in zip(e.T, t.T, strict=True)]
            for e, t, w in zip(errors, truth, weights, strict=True)
        ]
    )


@given(*[arrays(int, (2, 12), elements=st.integers(0, 2))] * 2)
def test_hard_predictions_give_one_minus_jaccard(truth, predicted):
    expected = [
        1 - jaccard_score(t, p, labels=[0, 1, 2], average="macro", zero_division=1)
        for t, p in zip(truth, predicted, strict=True)
    ]
    close(kerasx.lovasz_loss(truth, np.eye(3)[predicted], reduction=None), expected)


def test_softmax_form_with_weights_and_averages():
    errors = np.abs(ONE_HOT - PROBABILITIES)
    losses = table(errors, ONE_HOT, WEIGHTS)

    def loss(**options):
        return kerasx.lovasz_loss(IDS, LOGITS, WEIGHTS, from_logits=True, **options)

    close(loss(), losses.mean())
    close(loss(target_class_ids=[2, 1], class_weights=[5, 1, 3]), (losses @ [0, 1, 3]).mean() / 4)
    support = (ONE_HOT * WEIGHTS[..., None]).sum(1)
    close(loss(average="weighted"), np.average(losses, 1, support).mean())
    by_entry = WEIGHTS[..., None] * [5, 1, 3]
    close(
        loss(average="micro", per_sample=False, class_weights=[5, 1, 3]),
        extension(errors, ONE_HOT, by_entry),
    )


def test_present_only_leaves_out_absent_classes():
    ids = np.minimum(IDS, [[1], [2]])
    losses = table(np.abs(np.eye(3)[ids] - PROBABILITIES), np.eye(3)[ids])
    close(losses[0, 2], PROBABILITIES[0, :, 2].max())
    close(kerasx.lovasz_loss(ids, PROBABILITIES, reduction=None), losses.mean(1))
    close(
        kerasx.lovasz_loss(ids, PROBABILITIES, reduction=None, present_only=True),
        [losses[0, :2].mean(), losses[1].mean()],
    )


def test_yes_no_channels_in_both_forms():
    truth = random.integers(0, 2, LOGITS.shape)
    options = {"from_logits": True, "multilabel": True, "ignore_class": -1}
    margins = table(np.maximum(1 - LOGITS * (2 * truth - 1), 0), truth)
    close(kerasx.lovasz_loss(truth, LOGITS, form="hinge", **options), margins.mean())
    losses = table(np.abs(truth - expit(LOGITS)), truth)
    truth[0, :, 1] = -1
    close(
        kerasx.lovasz_loss(truth, LOGITS, reduction=None, **options),
        [losses[0, ::2].mean(), losses[1].mean()],
    )


def test_an_exact_prediction_of_soft_labels_is_best():
    close(kerasx.lovasz_loss(PROBABILITIES, PROBABILITIES), 0)


def test_each_gradient_is_accurate_on_a_large_image():
    size = 1 << 17
    truth = (random.random(size) < 0.5).astype(float)
    errors = (size - np.arange(size)) / size
    _, gradient = value_and_gradient(kerasx.lovasz_loss, truth, np.abs(truth - errors))
    jaccard = 1 - (truth.sum() - truth.cumsum()) / (truth.sum() + (1 - truth).cumsum())
    close(gradient, np.diff(jaccard, prepend=0) * (1 - 2 * truth), atol=1e-12, rtol=1e-4)


@pytest.mark.each_backend
def test_ties_go_to_the_earlier_position_on_every_backend():
    _, gradient = value_and_gradient(kerasx.lovasz_loss, [0, 0, 1, 0], [0.5] * 4)
    close(gradient, [1 / 2, 1 / 6, -1 / 3, 0])


def test_the_hinge_form_needs_yes_no_logits():
    with pytest.raises(ValueError, match=r"LovaszLoss: .*from_logits=True"):
        kerasx.LovaszLoss(form="hinge")
    with pytest.raises(ValueError, match="3 mutually exclusive"):
        kerasx.lovasz_loss(IDS, LOGITS, form="hinge", from_logits=True)
