"""What is too large is refused by name, and the manual states each limit."""

import numpy as np
import pytest
from support import ROOT

import kerasx
from kerasx.base import limits

WIDE = [0], np.eye(1, 32_000)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: kerasx.AUROC()(*WIDE), "32000 classes with num_bins=8192"),
        (lambda: kerasx.CalibrationError(num_bins=10**4, classwise=True)(*WIDE), "num_bins"),
        (lambda: kerasx.ConfusionMatrix()(*WIDE), "32000 classes is too large"),
        (lambda: kerasx.SpotF1Score(num_cutoffs=10**9), "num_cutoffs must be"),
        (lambda: kerasx.RelativePositionBias(2, max_distance=10**9), "max_distance must be"),
        (lambda: kerasx.CenterlineDiceLoss(iterations=10**6), "iterations must be"),
        (lambda: kerasx.DiceLoss(class_weights=[1e40, 1e40]), "class_weights must be"),
        (lambda: kerasx.F1Score(class_weights={1: 1e40}), "class_weights must be"),
        (lambda: kerasx.WeightedBinaryCrossentropy(positive_weight=1e40), "positive_weight must"),
        (lambda: kerasx.BoundaryLoss(spacing=1e30), "spacing must be"),
        (lambda: kerasx.HausdorffLoss(alpha=1000), "alpha must be"),
        (lambda: kerasx.CharbonnierLoss(epsilon=1e30), "epsilon must be"),
        (lambda: kerasx.HausdorffDistance(missing_distance=1e40), "missing_distance must be"),
        (lambda: kerasx.SelfAttention(1, 1, causal=True).init_cache(1, 10**11), "max_length must"),
        (lambda: kerasx.encode_spots([[1, 1]], (10**6, 10**6), 4), "image_shape="),
        (lambda: kerasx.F1Score(beta=1e20), "beta must be"),
        (lambda: 1e40 * kerasx.DiceLoss(), "a factor must be"),
        (lambda: kerasx.F1Score(sparse_y_pred=True, num_classes=10**9), "num_classes must be"),
        (lambda: kerasx.one_hot([0], 10**9), "num_classes must be"),
    ],
)
def test_it_is_refused_by_name(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_the_manual_states_each():
    page = (ROOT / "docs/stability.md").read_text()
    for name, limit in vars(limits).items():
        if name.isupper():
            assert (
                f"{limit:,}" if isinstance(limit, int) else f"{limit:g}".replace("+", "")
            ) in page
