import numpy as np
import pytest
from references import skeleton
from scipy import ndimage
from support import close, value_and_gradient

import kerasx

random = np.random.default_rng(0)


def blobs(shape):
    """Ids and probabilities with regions that are several pixels thick."""
    fields = [
        ndimage.gaussian_filter(random.normal(size=(*shape, 2)), 1.5, axes=range(1, len(shape)))
        for _ in range(2)
    ]
    odds = np.exp(6 * (fields[0] + fields[1]))
    return fields[0].argmax(-1), (odds / odds.sum(-1, keepdims=True)).astype("float32")


IMAGES, VOLUMES = blobs((2, 12, 13)), blobs((2, 5, 6, 7))


def sums(ids, probabilities, iterations):
    """(4, samples, classes)."""

    def of(truth, predicted):
        true_line, line = skeleton(truth, iterations), skeleton(predicted, iterations)
        return [x.sum() for x in (line * truth, line, true_line * predicted, true_line)]

    cells = [
        [of((t == c) * 1.0, p[..., c].astype(float)) for c in range(2)]
        for t, p in zip(ids, probabilities, strict=True)
    ]
    return np.moveaxis(cells, -1, 0)


def formula(sums, smooth=1):
    precision, sensitivity = (sums[::2] + smooth) / (sums[1::2] + smooth)
    return 1 - 2 * precision * sensitivity / (precision + sensitivity)


@pytest.mark.parametrize(("batch", "iterations"), [(IMAGES, 0), (IMAGES, 3), (VOLUMES, 2)])
def test_the_papers_formula(batch, iterations):
    actual = kerasx.centerline_dice_loss(*batch, iterations=iterations, reduction=None)
    close(actual, formula(sums(*batch, iterations)).mean(1))


def test_a_pooled_batch_keeps_its_images_apart():
    options = {"per_sample": False, "target_class_ids": [1], "smooth": 0}
    actual = kerasx.centerline_dice_loss(*IMAGES, [1, 3], **options)
    close(actual, formula(sums(*IMAGES, 3)[..., 1] @ [1, 3], 0))


@pytest.mark.parametrize("batch", [IMAGES, VOLUMES])
def test_value_and_gradient_match_monai(batch):
    import torch
    from monai.losses import SoftclDiceLoss

    ids, probabilities = batch
    x = torch.tensor(probabilities, requires_grad=True)
    expected = SoftclDiceLoss(smooth=1e-12, to_onehot_y=True)(
        x.movedim(-1, 1), torch.tensor(ids)[:, None]
    )
    expected.backward()
    value, gradient = value_and_gradient(kerasx.CenterlineDiceLoss(average="micro"), *batch)
    close(value, expected.item())
    close(gradient, x.grad.numpy())


def test_exact_soft_and_empty_predictions_cost_nothing():
    close(kerasx.centerline_dice_loss(IMAGES[1], IMAGES[1], smooth=0), 0)
    loss = kerasx.CenterlineDiceLoss(smooth=0, multilabel=True)
    value, gradient = value_and_gradient(loss, IMAGES[1] * 0, IMAGES[1] * 0)
    assert value == 0
    assert np.isfinite(gradient).all()


def test_rows_of_scores_have_no_skeleton():
    with pytest.raises(ValueError, match=r"CenterlineDiceLoss: .*no position axes"):
        kerasx.centerline_dice_loss([0, 1], [[0.5, 0.5], [0.5, 0.5]])
