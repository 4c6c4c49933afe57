import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import losses as monai
from sklearn.metrics import fbeta_score, matthews_corrcoef
from support import close, value_and_gradient

import kerasx
from kerasx.testing import label_pairs

WITH_POSITIONS = label_pairs(position_shapes=[(3, 4)])
TRUTH = [[1, 1, 1, 1], [1, 0, 0, 0]]
PREDICTION = [[1.0, 1, 1, 1], [0, 1, 0, 0]]
SHARP = {"channel_axis": None, "smooth": 0}


def first(array):
    return torch.tensor(np.moveaxis(array, -1, 1))


@given(WITH_POSITIONS, st.booleans())
def test_values_match_monai(pair, per_sample):
    options = {**pair.options, "per_sample": per_sample}
    shared = {"soft_label": True, "batch": not per_sample}
    references = [
        (kerasx.DiceLoss(**options), monai.DiceLoss(**shared)),
        # MONAI doubles both sides of the Jaccard ratio before it smooths.
        (kerasx.JaccardLoss(**options, smooth=5e-6), monai.DiceLoss(jaccard=True, **shared)),
        (
            kerasx.TverskyLoss(alpha=0.3, beta=0.7, **options),
            monai.TverskyLoss(alpha=0.3, beta=0.7, **shared),
        ),
    ]
    if pair.memberships.any(axis=(1, 2, 3)).all():
        sudre = monai.GeneralizedDiceLoss(smooth_nr=0, smooth_dr=0, **shared)
        references.append((kerasx.GeneralizedDiceLoss(smooth=0, **options), sudre))
    for loss, reference in references:
        expected = reference(first(pair.probabilities), first(pair.memberships))
        close(loss(pair.y_true, pair.y_pred), expected, atol=1e-5)


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize("form", ["ids", "one_hot"])
def test_the_hand_written_gradient_matches_automatic_differentiation(from_logits, form):
    random = np.random.default_rng(0)
    ids, weights = random.integers(0, 4, (3, 13, 11)), random.random((3, 13, 11))
    scores = torch.tensor(random.normal(size=(3, 13, 11, 4)) * 3)
    scores = (scores if from_logits else scores.softmax(-1)).requires_grad_()
    p, t, w = (
        scores.softmax(-1) if from_logits else scores,
        torch.eye(4)[ids],
        torch.tensor(weights)[..., None],
    )
    dice = (2 * (w * t * p).sum((1, 2)) + 1e-5) / ((w * (t + p)).sum((1, 2)) + 1e-5)
    expected = (
        1 - dice.mean() - (w * t * p.clamp(min=0 if from_logits else 1e-7).log()).sum(-1).mean()
    )
    expected.backward()

    loss = kerasx.DiceCrossentropyLoss(from_logits=from_logits)
    y_true = ids if form == "ids" else t.numpy()
    value, gradient = value_and_gradient(loss, y_true, scores.detach().numpy(), weights)
    close(value, expected.item())
    close(gradient, scores.grad.numpy(), atol=1e-8, rtol=1e-4)


def test_the_gradient_at_ties_is_that_of_the_product():
    truth, prediction = np.array([1.0, 1, 0, 0]), np.array([1.0, 0, 0, 1])
    # Of 1 - 2I/S with I = 1 and S = 4.
    close(
        value_and_gradient(kerasx.DiceLoss(smooth=0), truth, prediction)[1], 2 / 16 - 2 * truth / 4
    )


def test_an_exact_prediction_of_soft_labels_is_best():
    close(kerasx.dice_loss([0.3, 0.6], [0.3, 0.6]), 0)


@given(label_pairs(forms=["ids", "binary", "multilabel"], samples=12, position_shapes=[()]))
def test_pooled_losses_of_hard_predictions_match_scikit_learn(pair):
    truth, multilabel = pair.memberships, pair.form == "multilabel"
    hard = (
        np.eye(3)[pair.probabilities.argmax(-1)]
        if pair.form == "ids"
        else 1.0 * (pair.probabilities > 0.5)
    )
    scores = [
        fbeta_score(t, p, beta=2, zero_division=1) for t, p in zip(truth.T, hard.T, strict=True)
    ]
    close(kerasx.f1_loss(truth, hard, beta=2, smooth=0, multilabel=multilabel), 1 - np.mean(scores))
    if pair.form == "ids":
        correlation = matthews_corrcoef(truth.argmax(-1), hard.argmax(-1))
    else:
        columns = zip(truth.T, hard.T, strict=True)
        correlation = np.mean([matthews_corrcoef(t, p) if (t + p).any() else 1 for t, p in columns])
    close(kerasx.matthews_loss(truth, hard, multilabel=multilabel), 1 - correlation)


@pytest.mark.parametrize("loss", [kerasx.f1_loss, kerasx.matthews_loss])
def test_the_gradient_points_towards_the_truth(loss):
    _, gradient = value_and_gradient(loss, [1, 0, 1, 0], [0.4, 0.6, 0.7, 0.2])
    assert np.sign(gradient).tolist() == [-1, 1, -1, 1]


@pytest.mark.parametrize(
    ("options", "weights", "expected"),
    [
        ({}, None, 0.5),
        ({"per_sample": False}, None, 0.2),
        ({}, [1, 0], 0),
        ({"per_sample": False}, [1, 0], 0),
        ({}, [1, 3], 1.5),
        ({}, [[1], [3]], 1.5),
        ({}, 2, 1),
        ({"per_sample": False}, [1, 3], 1 - 8 / 14),
        ({"reduction": "mean_with_sample_weight"}, [1, 3], 0.75),
        ({"reduction": "sum"}, [1, 3], 3),
        ({"reduction": None}, [1, 3], [0, 3]),
    ],
)
def test_two_samples(options, weights, expected):
    close(kerasx.dice_loss(TRUTH, PREDICTION, weights, **SHARP, **options), expected)


@pytest.mark.parametrize(
    ("options", "losses"),
    [
        ({}, (1 / 3 + 1 / 2 + 1) / 3),
        ({"target_class_ids": [1]}, 1 / 2),
        ({"class_weights": [1, 2, 0]}, (1 / 3 + 1) / 3),
        ({"average": "weighted"}, (2 / 3 + 1 / 2 + 1) / 4),
        ({"average": "micro"}, 1 / 2),
        ({"ignore_class": 2}, (1 / 3 + 1 / 3) / 2),
    ],
)
def test_ways_to_combine_classes(options, losses):
    # Class 0 has TP 1 and FN 1; class 1 has TP 1 and FP 2; class 2 has FN 1.
    close(kerasx.dice_loss([[0, 0, 1, 2]], np.eye(3)[[[0, 1, 1, 1]]], smooth=0, **options), losses)


def test_a_channel_with_no_labelled_entry_leaves_the_average():
    loss = kerasx.DiceLoss(multilabel=True, ignore_class=-1, smooth=0)
    close(loss([[[1, -1], [1, -1]]], [[[1.0, 0.5], [0.0, 0.5]]]), 1 / 3)


def test_tversky_weighs_false_positives_by_alpha():
    batch = [1, 1, 1, 0], [1.0, 0, 0, 1]
    close(kerasx.tversky_loss(*batch, alpha=0.3, beta=0.7, smooth=0), 0.629630)
    close(kerasx.tversky_loss(*batch, alpha=0.3, beta=0.7, smooth=0, gamma=0.75), 0.629630**0.75)


def test_smoothing_does_not_swamp_generalized_dice_on_large_images():
    truth = np.arange(400_000).reshape(1, -1) % 2
    close(kerasx.generalized_dice_loss(truth, np.eye(2)[1 - truth]), 1)


OVERLAP = [
    kerasx.dice_loss,
    kerasx.jaccard_loss,
    kerasx.tversky_loss,
    kerasx.generalized_dice_loss,
    kerasx.f1_loss,
    kerasx.matthews_loss,
]


@pytest.mark.parametrize("loss", OVERLAP)
def test_empty_and_equal_masks(loss):
    value, gradient = value_and_gradient(loss, np.zeros(4), np.zeros(4))
    assert value == 0
    assert np.isfinite(gradient).all()
    close(loss([1, 1, 0, 0], [[1.0], [1], [0], [0]]), 0)
    close(loss([[1], [1], [0], [0]], [1.0, 1, 0, 0]), 0)


def test_half_precision_does_not_overflow():
    ones = keras.ops.ones((1, 256, 256, 1), "float16")
    close(kerasx.dice_loss(ones, ones, dtype="float16"), 0)


def test_pooled_losses_refuse_to_stay_unreduced():
    with pytest.raises(ValueError, match=r"F1Loss: reduction=None .* per_sample is False"):
        kerasx.F1Loss(reduction=None)
    with pytest.raises(ValueError, match="no position axes"):
        kerasx.dice_loss([0, 1], [0.2, 0.7], reduction="none")


def test_matthews_refuses_options_that_it_could_not_honour():
    with pytest.raises(ValueError, match="one score together"):
        kerasx.matthews_loss([0, 1], np.eye(2), target_class_ids=[1])
