"""`normalize=None` gives each sample's sum."""

import numpy as np
from scipy.special import log_expit, log_softmax
from support import close, value_and_gradient

import kerasx

random = np.random.default_rng(0)
LOGITS = random.normal(size=(3, 4, 5)).astype("float32")
IDS = np.array([[1, 4, 0, 2], [3, -100, -100, 0], [-100] * 4])
LOSSES = -np.take_along_axis(log_softmax(LOGITS, -1), IDS.clip(0)[..., None], -1)[..., 0] * (
    IDS >= 0
)
SUMS = {"from_logits": True, "normalize": None, "ignore_class": -100}


def test_exclusive_classes():
    weights = random.random(IDS.shape)
    each = kerasx.weighted_categorical_crossentropy(IDS, LOGITS, weights, reduction=None, **SUMS)
    close(each, (LOSSES * weights).sum(1))
    close(kerasx.weighted_categorical_crossentropy(IDS, LOGITS, **SUMS), LOSSES.sum() / 2)
    close(kerasx.dice_crossentropy_loss(IDS, LOGITS, dice_weight=0, **SUMS), LOSSES.sum() / 2)


def test_labels_are_added_up():
    labels = random.choice([0, 1, -100], LOGITS.shape)
    expected = -log_expit(np.where(labels == 1, LOGITS, -LOGITS)) * (labels >= 0)
    each = kerasx.weighted_binary_crossentropy(labels, LOGITS, reduction=None, **SUMS)
    close(each, expected.sum((1, 2)))


def test_the_hardest_are_added_up():
    each = kerasx.top_k_crossentropy(IDS, LOGITS, fraction=0.5, reduction=None, **SUMS)
    close(each, [np.sort(LOSSES[0])[2:].sum(), LOSSES[1].max(), 0])


def test_accumulated_gradients_are_those_of_the_whole_step():
    part = kerasx.WeightedCategoricalCrossentropy(reduction="sum", **SUMS)
    whole = kerasx.WeightedCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    parts = [value_and_gradient(part, IDS[at], LOGITS[at])[1] for at in (slice(1), slice(1, 3))]
    close(np.concatenate(parts) / (IDS >= 0).sum(), value_and_gradient(whole, IDS, LOGITS)[1])
