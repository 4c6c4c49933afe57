import keras
import numpy as np
import pytest
from scipy.special import log_softmax
from support import close

import kerasx

random = np.random.default_rng(0)
LOGITS, IDS = random.normal(size=(3, 10, 4)).astype("float32"), random.integers(0, 4, (3, 10))
LENGTHS = 10, 1, 4
REAL = np.arange(10) < np.array(LENGTHS)[:, None]
ENTROPY = -np.take_along_axis(log_softmax(LOGITS, -1), IDS[..., None], -1)[REAL].mean()
OPTIONS = {"from_logits": True, "ignore_class": -100}


@pytest.mark.parametrize(
    "loss",
    [
        kerasx.WeightedCategoricalCrossentropy(**OPTIONS),
        keras.losses.SparseCategoricalCrossentropy(**OPTIONS),
        0.25 * kerasx.FocalLoss(gamma=0, **OPTIONS)
        + 0.75 * kerasx.DeepSupervisionLoss(kerasx.FocalLoss(gamma=0, **OPTIONS)),
    ],
)
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_token_loss_is_the_same_for_every_batch_size(loss, size):
    by_label, by_weight = kerasx.MeanLoss(loss), kerasx.MeanLoss(loss)
    for start in range(0, 3, size):
        rows = slice(start, start + size)
        by_label.update_state(np.where(REAL, IDS, -100)[rows], LOGITS[rows])
        by_weight.update_state(IDS[rows], LOGITS[rows], REAL[rows])
    close([float(x.result()) for x in (by_label, by_weight)], [ENTROPY] * 2)


@pytest.mark.parametrize(
    "kind", [kerasx.WeightedCategoricalCrossentropy, keras.losses.SparseCategoricalCrossentropy]
)
def test_batches_of_different_lengths(kind):
    metric = kerasx.MeanLoss(kind(from_logits=True))
    for row, length in enumerate(LENGTHS):
        metric.update_state(IDS[None, row, :length], LOGITS[None, row, :length])
    close(metric.result(), ENTROPY)
