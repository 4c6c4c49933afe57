"""With `multilabel`, each label can have a weight of its own."""

import numpy as np
import pytest
from support import close

import kerasx

TRUTH, SCORES = np.array([[1, 0], [1, 1]]), np.array([[0.9, 0.9], [0.1, 0.9]])
WEIGHTS = np.array([[3, 1], [1, 1]])
ENTROPY = -np.log(np.where(TRUTH, SCORES, 1 - SCORES))


def test_known_values():
    batch = TRUTH, SCORES, WEIGHTS
    close(kerasx.f1_score(*batch, multilabel=True), (6 / 7 + 2 / 3) / 2)
    close(kerasx.weighted_binary_crossentropy(*batch), np.mean(WEIGHTS * ENTROPY))
    close(kerasx.focal_loss(*batch, multilabel=True, gamma=0), (WEIGHTS * ENTROPY).sum(1).mean())
    overlap, size = (WEIGHTS * TRUTH * SCORES).sum(0), (WEIGHTS * (TRUTH + SCORES)).sum(0)
    close(kerasx.dice_loss(*batch, multilabel=True, smooth=0), 1 - np.mean(2 * overlap / size))
    with pytest.raises(ValueError, match="For independent labels, pass multilabel=True"):
        kerasx.f1_score(np.eye(2), SCORES, WEIGHTS)


@pytest.mark.parametrize(
    "function", [kerasx.jaccard_loss, kerasx.lovasz_loss, kerasx.recall, kerasx.average_precision]
)
def test_each_channel_is_scored_under_its_own_weights(function):
    random = np.random.default_rng(0)
    scores, weights = random.random((2, 2, 3, 5))
    truth = random.random(scores.shape) < 0.6
    weights[:, 2] = 0  # This channel is left out, and does not count as empty.
    each = [
        function(*(x[:, [c]] for x in (truth, scores, weights)), channel_axis=1) for c in (0, 1)
    ]
    actual = function(truth, scores, weights, multilabel=True, channel_axis=1)
    close(actual, np.mean([float(x) for x in each]))
