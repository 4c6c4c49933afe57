import monai.losses
import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt
from scipy.special import softmax
from support import close, value_and_gradient

import kerasx

random = np.random.default_rng(0)
IDS = random.integers(0, 3, (2, 3, 3)).repeat(3, 1).repeat(4, 2)
IDS[1][IDS[1] == 2] = 0
LOGITS = 3 * random.normal(size=(*IDS.shape, 3)).astype("float32")


def test_boundary_loss_follows_the_paper():
    def level_set(mask):
        if not mask.any():
            return np.zeros(mask.shape)
        inside, outside = (distance_transform_edt(x, (2, 1)) for x in (mask, ~mask))
        return outside - (inside - 1) * mask

    maps = np.array([np.stack([level_set(ids == c) for c in range(3)], -1) for ids in IDS])
    maps *= np.array([0, 0.25, 0.75]) / IDS.size
    loss = kerasx.BoundaryLoss(spacing=(2, 1), target_class_ids=[1, 2], class_weights={2: 3})
    probabilities = softmax(LOGITS, -1)
    value, gradient = value_and_gradient(loss, IDS, probabilities)
    close(value, (maps * probabilities).sum())
    close(gradient, maps)


@pytest.mark.parametrize("alpha", [1, 2])
def test_hausdorff_loss_matches_monai(alpha):
    logits = torch.tensor(LOGITS, requires_grad=True)
    peer = monai.losses.HausdorffDTLoss(
        alpha, include_background=True, to_onehot_y=True, softmax=True
    )
    expected = peer(logits.movedim(-1, 1), torch.tensor(IDS)[:, None])
    expected.backward()
    loss = kerasx.HausdorffLoss(alpha=alpha, from_logits=True)
    value, gradient = value_and_gradient(loss, IDS, LOGITS)
    close(value, expected.item())
    close(gradient, logits.grad)


@pytest.mark.parametrize("function", [kerasx.boundary_loss, kerasx.hausdorff_loss])
def test_void_is_no_boundary(function):
    void = np.where(np.arange(12) < 8, IDS, 255)
    expected = function(IDS[..., :8], LOGITS[:, :, :8], from_logits=True)
    close(function(void, LOGITS, from_logits=True, ignore_class=255), float(expected))
