import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from skimage import color, data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import array, close

import kerasx
from kerasx.testing import images

random = np.random.default_rng(0)
SIZE = np.s_[100:265, 120:291]
ASTRONAUT, COFFEE = data.astronaut()[SIZE] / 255, data.coffee()[SIZE] / 255
NOISE = random.normal(size=ASTRONAUT.shape)
WANG = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}


def reference(truth, prediction, data_range=1, **options):
    pairs = zip(np.asarray(truth, float), np.asarray(prediction, float), strict=True)
    return [
        structural_similarity(*pair, data_range=data_range, **{**WANG, **options}) for pair in pairs
    ]


HARD_CASES = {
    "noise": (ASTRONAUT, ASTRONAUT + 0.05 * NOISE, 1),
    "blur": (COFFEE, ndimage.gaussian_filter(COFFEE, (2, 2, 0)), 1),
    "another photograph": (ASTRONAUT, COFFEE, 1),
    "flat and bright": (0.99 + 0 * NOISE, 0.99 + 0.003 * NOISE, 1),
    "black and white": (1.0 * (ASTRONAUT > 0.5), (ASTRONAUT > 0.5) + 0.02 * NOISE, 1),
    "half precision": (
        ASTRONAUT.astype("float16"),
        (ASTRONAUT + 0.05 * NOISE).astype("float16"),
        1,
    ),
    "bytes": ((ASTRONAUT * 255).astype("uint8"), (COFFEE * 255).astype("uint8"), 255),
    "16 bits on an offset": (
        (60_000 + 500 * COFFEE).astype("uint16"),
        (60_000 + 500 * COFFEE + 10 * NOISE).astype("uint16"),
        500,
    ),
}


@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.large
def test_photographs_match_scikit_image(case):
    truth, prediction, max_val = HARD_CASES[case]
    # Alone and in a batch, which on a CPU are filtered in different ways.
    for count in (1, 2):
        batch = np.stack([truth] * count), np.stack([prediction] * count)
        close(kerasx.ssim(*batch, max_val=max_val), reference(*batch, max_val), atol=1e-5, rtol=0)
    decibels = peak_signal_noise_ratio(
        truth.astype(float), prediction.astype(float), data_range=max_val
    )
    close(kerasx.psnr(*batch, max_val=max_val), [decibels] * 2, rtol=1e-6, atol=1e-5)


@given(images(), images())
def test_any_images_match_scikit_image_in_either_order(first, second):
    expected = reference(first, second)
    close(kerasx.ssim(first, second), expected, atol=1e-5)
    close(kerasx.ssim(second, first), expected, atol=1e-5)
    assert (array(kerasx.ssim(first, first)) == 1).all()


@pytest.mark.parametrize("shape", [(2, 40, 3), (2, 12, 13, 14, 2), (1, 12, 13, 14, 1)])
def test_signals_and_volumes(shape):
    truth = random.random(shape)
    prediction = truth + 0.2 * random.normal(size=shape)
    close(
        kerasx.ssim(truth, prediction, spatial_rank=len(shape) - 2),
        reference(truth, prediction),
        atol=1e-5,
    )


def test_known_value_and_the_local_map():
    y, x = np.indices((16, 16))
    image = (3 * y + 5 * x) % 16 / 15
    close(kerasx.ssim(image[None], image[None] ** 2, channel_axis=None), [0.900098])
    batch = ASTRONAUT[None], COFFEE[None]
    expected = reference(*batch, full=True)[0][1][None, 5:-5, 5:-5]
    close(kerasx.ssim_map(*batch), expected, atol=3e-4)
    first = [np.moveaxis(x, -1, 1) for x in (*batch, expected)]
    close(kerasx.ssim_map(*first[:2], channel_axis=1), first[2], atol=3e-4)


@pytest.mark.large
def test_options_that_reproduce_other_libraries():
    batch = ASTRONAUT[None], COFFEE[None]
    defaults = reference(*batch, gaussian_weights=False, use_sample_covariance=True)
    close(kerasx.ssim(*batch, window="uniform", filter_size=7, sample_covariance=True), defaults)
    close(kerasx.ssim(*(2 * x - 1 for x in batch), value_range=(-1, 1)), reference(*batch))


def test_tensorflows_options():
    tf = pytest.importorskip("tensorflow")
    batch = ASTRONAUT[None], COFFEE[None]
    options = {"max_val": 2.0, "filter_size": 8, "filter_sigma": 2.5, "k1": 0.02, "k2": 0.05}
    close(kerasx.ssim(*batch, **options), tf.image.ssim(*batch, **options).numpy(), atol=5e-5)


@pytest.mark.large
def test_torchmetrics_is_reproduced_by_reflecting_the_border():
    import torch
    from torchmetrics.functional.image import structural_similarity_index_measure

    batch = ASTRONAUT[None], COFFEE[None]
    expected = structural_similarity_index_measure(
        *(torch.tensor(x).movedim(-1, 1) for x in batch), data_range=1.0
    )
    padded = [np.pad(x, [(0, 0), (5, 5), (5, 5), (0, 0)], "reflect") for x in batch]
    close(kerasx.ssim(*padded), [expected.item()])


def test_a_window_of_one_slice_scores_the_slices():
    slices = np.stack([ASTRONAUT, COFFEE]), np.stack([ASTRONAUT + 0.1 * NOISE, COFFEE**2])
    close(
        kerasx.ssim(*(x[None] for x in slices), filter_size=(1, 11, 11)),
        [np.mean(reference(*slices))],
    )


@pytest.mark.large
def test_multi_scale_matches_tensorflow_on_odd_sizes():
    tf = pytest.importorskip("tensorflow")
    truth = np.stack([ASTRONAUT, COFFEE, COFFEE]).astype("float32")
    prediction = np.stack([ASTRONAUT + 0.1 * NOISE, COFFEE**2, 1 - COFFEE]).astype("float32")
    close(
        kerasx.ms_ssim(truth, prediction),
        tf.image.ssim_multiscale(truth, prediction, 1).numpy(),
        atol=1e-4,
    )


def test_super_resolution_conventions():
    prediction = ASTRONAUT + 0.1 * NOISE
    luma = [color.rgb2ycbcr(x)[None, 4:-4, 4:-4, :1] for x in (ASTRONAUT, prediction.clip(0, 1))]
    batch, options = (
        (255 * ASTRONAUT[None], 255 * prediction[None]),
        {"luma": True, "crop_border": 4, "clip": True, "max_val": 255},
    )
    close(kerasx.ssim(*batch, **options), reference(*luma, 255))
    close(kerasx.psnr(*batch, **options), [peak_signal_noise_ratio(*luma, data_range=255)])


def test_psnr_is_a_mean_over_images_that_stays_finite():
    truth = np.zeros((3, 2, 2, 1))
    prediction = truth + np.reshape([0, 0.1, 0.01], (3, 1, 1, 1))
    close(kerasx.PSNR()(truth, prediction), (100 + 20 + 40) / 3)
    close(kerasx.PSNR(max_psnr=50)(truth, prediction, [1, 3, 0]), (50 + 60) / 4)


def test_a_window_uses_the_pixels_inside_the_region_and_counts_by_its_centre():
    truth, prediction = random.random((2, 2, 8, 9))
    weights = random.choice([0, 0.5, 2], truth.shape) * np.reshape([1, 0], (2, 1, 1))
    values = np.zeros((6, 7))
    for row, column in np.ndindex(values.shape):
        window = np.s_[0, row : row + 3, column : column + 3]
        x, y = (image[window][weights[window] > 0] for image in (truth, prediction))
        if x.size:
            luminance = (2 * x.mean() * y.mean() + 1e-4) / (x.mean() ** 2 + y.mean() ** 2 + 1e-4)
            covariance = (x * y).mean() - x.mean() * y.mean()
            values[row, column] = luminance * (2 * covariance + 9e-4) / (x.var() + y.var() + 9e-4)
    expected = np.average(values, weights=weights[0, 1:-1, 1:-1])
    batch, options = (
        (truth, prediction, weights),
        {"window": "uniform", "filter_size": 3, "channel_axis": None},
    )
    close(kerasx.ssim(*batch, **options), [expected, np.nan], atol=1e-5)
    close(kerasx.SSIM(**options)(*batch), expected, atol=1e-5)
    close(kerasx.ssim_loss(*batch, **options), 1 - expected, atol=1e-5)
    mean_square = np.average((truth - prediction)[0] ** 2, weights=weights[0])
    close(kerasx.psnr(*batch, channel_axis=None), [-10 * np.log10(mean_square), np.nan])


def test_weights_of_one_change_nothing_on_any_scale():
    tf = pytest.importorskip("tensorflow")
    batch = ASTRONAUT[None], ASTRONAUT[None] + 0.1 * NOISE
    expected = tf.image.ssim_multiscale(*batch, 1).numpy()
    close(kerasx.ms_ssim(*batch, np.ones(batch[0].shape[:-1])), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "shape", "options", "words"),
    [
        (kerasx.ms_ssim, (1, 48, 48, 1), {}, r"at least 161\. .* power_factors"),
        (kerasx.ssim, (1, 4, 16, 16, 1), {}, r"at least 11\. .* thin volume"),
        (kerasx.ssim, (1, 16, 16, 1), {"crop_border": 3}, "at least 17. .*crop_border"),
        (kerasx.psnr, (1, 4, 4, 1), {"crop_border": 2}, "at least 5"),
        (kerasx.ssim, (16, 16, 3), {}, r"image\[None\].* channel_axis=None.* spatial_rank=1"),
        (kerasx.psnr, (1, 0, 4, 1), {}, "cannot be empty"),
        (kerasx.ssim, (1, 4, 4, 1), {"filter_size": 1, "sample_covariance": True}, "above 1"),
        (kerasx.psnr, (16, 16), {}, "needs a batch axis"),
        (kerasx.psnr, (1, 4, 4, 1), {"spatial_rank": 3}, "3 spatial axes"),
        (kerasx.ssim, (1, 16, 16, 1), {"filter_size": (3, 3, 3)}, "has 3 values"),
        (kerasx.psnr, (1, 4, 4, 1), {"luma": True}, "red, green and blue"),
        (kerasx.psnr, (1, 4, 4, 1), {"max_val": 255, "value_range": (-1, 1)}, "only one"),
        (kerasx.psnr, (1, 4, 4, 1), {"value_range": (1, -1)}, "low below high"),
    ],
)
def test_mistakes_are_explained(function, shape, options, words):
    with pytest.raises(ValueError, match=words):
        function(np.zeros(shape), np.zeros(shape), **options)


def test_values_are_checked_per_true_image():
    ramp = np.arange(4.0).reshape(1, 2, 2, 1) / 3
    with pytest.raises(ValueError, match=r"span 255, but max_val is 1\. .* max_val=255"):
        kerasx.psnr(255 * ramp, ramp)
    with pytest.raises(ValueError, match="the same shape"):
        kerasx.psnr(ramp, ramp[:, :1])
    apart = np.concatenate([ramp, ramp + 100])
    close(kerasx.psnr(apart, apart + 10), [-20, -20])
    assert np.isnan(array(kerasx.psnr(ramp, ramp + np.inf, clip=True)))


def test_clipping_needs_the_right_range():
    signed = np.linspace(-1, 1, 4).reshape(1, 2, 2, 1)
    with pytest.raises(ValueError, match=r"y_true reaches -1\. .* value_range"):
        kerasx.psnr(signed, signed, max_val=2, clip=True)
    close(kerasx.psnr(signed, signed, value_range=(-1, 1), clip=True), [100])


def test_an_empty_batch():
    nothing = np.zeros((0, 16, 16, 3))
    close(kerasx.ssim(nothing, nothing), [])
    close(kerasx.PSNR()(nothing, nothing), 0)
    close(kerasx.ms_ssim_loss(nothing, nothing, filter_size=3, power_factors=[1, 1]), 0)


def test_truth_may_overshoot_a_little_but_must_be_finite():
    ramp = np.linspace(0, 1, 4).reshape(1, 2, 2, 1)
    close(kerasx.psnr(1.4 * ramp, 1.4 * ramp + 0.1), [20])
    with pytest.raises(ValueError, match=r"span 1\.6"):
        kerasx.psnr(1.6 * ramp, ramp)
    with pytest.raises(ValueError, match="y_true holds NaN"):
        kerasx.psnr(ramp * np.nan, ramp)


def test_luma_in_a_region():
    truth, prediction = ASTRONAUT[:4, :4], COFFEE[:4, :4]
    region = np.eye(4, dtype=bool)
    lumas = (color.rgb2ycbcr(x)[..., 0][region] for x in (truth, prediction))
    expected = peak_signal_noise_ratio(*lumas, data_range=255)
    close(kerasx.psnr(truth[None], prediction[None], region[None], luma=True), [expected])
