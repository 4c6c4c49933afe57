import keras
import numpy as np
import pytest
import torch
from monai.losses import LocalNormalizedCrossCorrelationLoss
from pytorch_msssim import ms_ssim, ssim
from skimage import data
from support import BACKEND, close, value_and_gradient

import kerasx
from kerasx.backend import backend
from kerasx.testing.common import (
    assert_gradient_matches_differences,
    call_with_unknown_sizes,
    tensor,
)

random = np.random.default_rng(0)
TRUTH = random.random((2, 36, 36, 2))
PREDICTION = TRUTH + 0.2 * random.normal(size=TRUTH.shape)
SCALES = {"filter_size": 3, "power_factors": [0.2, 0.3, 0.5]}


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize("multi_scale", [False, True])
def test_the_hand_written_gradient_reaches_both_images(samples, multi_scale):
    batch = np.stack([TRUTH, PREDICTION])[:, :samples]
    theirs = torch.tensor(batch, requires_grad=True)
    truth, prediction = theirs.movedim(-1, 2)
    loss = kerasx.MultiScaleSSIMLoss(**SCALES) if multi_scale else kerasx.SSIMLoss()
    if multi_scale:
        expected = 1 - ms_ssim(truth, prediction, 1, win_size=3, weights=SCALES["power_factors"])
    else:
        expected = 1 - ssim(truth, prediction, 1)
    expected.backward()
    value, gradient = backend.value_and_gradient(lambda pair: loss(pair[0], pair[1]), tensor(batch))
    close(value, expected.item())
    close(gradient, theirs.grad.numpy(), atol=1e-7, rtol=1e-3)


def test_second_derivatives():
    def penalty(x):
        return backend.value_and_gradient(lambda y: kerasx.ssim_loss(TRUTH, y), x)[1] ** 2

    x = torch.tensor(PREDICTION, requires_grad=True)
    value = 1 - ssim(torch.tensor(TRUTH).movedim(-1, 1), x.movedim(-1, 1), 1)
    torch.autograd.grad(value, x, create_graph=True)[0].square().sum().backward()
    _, gradient = backend.value_and_gradient(
        lambda x: keras.ops.sum(penalty(x)), tensor(PREDICTION)
    )
    close(gradient, x.grad.numpy(), atol=1e-9, rtol=1e-3)


def test_the_gradient_in_a_region_matches_finite_differences():
    weights = random.choice([0, 0.5, 2], TRUTH.shape[:-1])
    for loss in kerasx.MultiScaleSSIMLoss(**SCALES), kerasx.LocalCorrelationLoss():
        assert_gradient_matches_differences(lambda x, f=loss: f(TRUTH, x, weights), PREDICTION)


def test_training_recovers_from_an_inverted_checkerboard():
    board = (np.indices((24, 24)).sum(0) % 2.0)[None, ..., None]
    loss, image = kerasx.MultiScaleSSIMLoss(**SCALES), 1 - board
    close(loss(board, image), 1)
    for _ in range(30):
        value, gradient = value_and_gradient(loss, board, image)
        assert np.isfinite(gradient).all()
        image = image - 0.05 * np.sign(gradient)
    assert value < 0.1


@pytest.mark.parametrize(
    "loss",
    [
        kerasx.SSIMLoss(),
        kerasx.MultiScaleSSIMLoss(**SCALES),
        kerasx.LocalCorrelationLoss(),
        kerasx.CharbonnierLoss(),
        kerasx.GradientDifferenceLoss(alpha=0.5),
        kerasx.AreaErrorLoss(kind="rmse"),
        kerasx.AreaErrorLoss(kind="mae"),
    ],
)
def test_flat_unbounded_and_uncounted_images(loss):
    black = np.zeros_like(TRUTH)
    assert not value_and_gradient(loss, black, black)[1].any()
    value, gradient = value_and_gradient(loss, TRUTH, 1e4 * PREDICTION)
    assert np.isfinite(gradient).all()
    assert value != value_and_gradient(loss, TRUTH, np.clip(1e4 * PREDICTION, 0, 1))[0]
    value, gradient = value_and_gradient(loss, TRUTH, black * np.nan, np.zeros(TRUTH.shape[:-1]))
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("shape", [(2, 1, 40), (2, 2, 20, 21), (1, 1, 10, 11, 12)])
def test_local_correlation_matches_monai_where_its_windows_fit(shape):
    truth = random.random(shape)
    prediction, rank = truth + 0.3 * random.normal(size=shape), len(shape) - 2
    reference = LocalNormalizedCrossCorrelationLoss(rank, kernel_size=9, reduction="none")
    local = reference(torch.tensor(prediction), torch.tensor(truth))[(..., *[slice(4, -4)] * rank)]
    close(
        kerasx.local_correlation_loss(truth, prediction, channel_axis=1, spatial_rank=rank),
        1 + local.mean(),
    )


def test_local_correlation_of_sixteen_bit_data_on_an_offset():
    patch = data.gravel()[None, :32, :32, None].astype("uint16")
    close(
        kerasx.local_correlation_loss(60_000 + patch, 50_000 - 3 * patch, max_val=255), 0, atol=1e-5
    )


def test_charbonnier_and_gradient_difference_match_numpy():
    weights = random.random(TRUTH.shape[:-1])
    local = np.hypot(TRUTH - PREDICTION, 0.01).mean(-1)
    expected = np.mean(np.average(local, (1, 2), weights))
    close(kerasx.charbonnier_loss(TRUTH, PREDICTION, weights, epsilon=0.01), expected)
    steps = [
        abs(abs(np.diff(TRUTH, axis=axis)) - abs(np.diff(PREDICTION, axis=axis))) for axis in (1, 2)
    ]
    close(
        kerasx.gradient_difference_loss(TRUTH, PREDICTION, alpha=1.5),
        sum((step**1.5).mean() for step in steps),
    )
    close(kerasx.gradient_difference_loss(TRUTH[:, :1], PREDICTION[:, :1]), steps[1][:, :1].mean())


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces with unknown sizes")
@pytest.mark.each_backend
def test_an_image_that_is_too_small_only_at_run_time():
    with pytest.raises(Exception, match="a side of 36, but each side must be at least 161"):
        call_with_unknown_sizes(
            lambda t, p: kerasx.ms_ssim_loss(t, p), tensor(TRUTH), tensor(TRUTH)
        )


@pytest.mark.parametrize(
    "loss",
    [
        kerasx.SSIMLoss(),
        kerasx.MultiScaleSSIMLoss(power_factors=[0.5, 0.5]),
        kerasx.LocalCorrelationLoss(),
    ],
    ids=lambda loss: loss.name,
)
def test_an_image_whose_region_holds_no_window_s_centre_is_left_out(loss):
    truth, noise = np.random.default_rng(0).random((2, 2, 24, 24, 1), "float32")
    prediction, region = (truth + noise) / 2, np.zeros((2, 24, 24), "float32")
    region[0, :3] = region[1, 6:18, 6:18] = 1
    close(loss(truth, prediction, region), loss(truth[1:], prediction[1:], region[1:]))
