import json

import keras
import numpy as np
import pytest
from examples_by_class import IMAGES, VOLUMES, extractor
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import array, close

import kerasx

WANG = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
random = np.random.default_rng(0)
CLEAN = random.random((2, 14, 15, 1))
NOISY = CLEAN + 0.05 * random.normal(size=CLEAN.shape)


@pytest.mark.parametrize("pair", [IMAGES, VOLUMES])
def test_fourier_loss_equals_numpy(pair):
    axes = tuple(range(1, pair[0].ndim - 1))
    true, predicted = (np.fft.fftn(x, axes=axes, norm="ortho") for x in pair)
    gap = true - predicted
    close(kerasx.fourier_loss(*pair), abs(gap).mean())
    close(kerasx.fourier_loss(*pair, kind="parts"), (abs(gap.real) + abs(gap.imag)).mean() / 2)
    close(kerasx.fourier_loss(*pair, kind="amplitude"), abs(abs(true) - abs(predicted)).mean())


def test_perceptual_loss_keeps_its_weights_through_a_config():
    model = extractor()
    model.set_weights([random.normal(size=x.shape) for x in model.weights])
    gaps = [abs(array(a) - array(b)).mean() for a, b in zip(*map(model, IMAGES), strict=True)]
    loss = kerasx.PerceptualLoss(model, output_weights=[1, 3])
    again = kerasx.PerceptualLoss.from_config(json.loads(json.dumps(loss.get_config())))
    for each in loss, again:
        close(each(*IMAGES), gaps[0] + 3 * gaps[1])


@pytest.mark.slow
def test_the_extractor_is_saved_but_never_trained_and_checkpoints_fit_any_loss(tmp_path):
    def compiled(loss):
        model = keras.Sequential([keras.Input((9, 11, 3)), keras.layers.Dense(3)])
        model.compile("sgd", loss)
        model.fit(*IMAGES[::-1], verbose=0)
        return model

    layers = [keras.layers.Dense(2), keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)]
    features = keras.Sequential([keras.Input((9, 11, 3)), *layers])
    before = features.get_weights()
    model, plain = compiled(kerasx.PerceptualLoss(features) + "mae"), compiled("mse")
    for old, new in zip(before, features.get_weights(), strict=True):
        close(new, old, atol=0, rtol=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    close(loaded.evaluate(*IMAGES, verbose=0), model.evaluate(*IMAGES, verbose=0))
    for source, target in (plain, loaded), (model, plain):
        source.save_weights(tmp_path / "a.weights.h5")
        target.load_weights(tmp_path / "a.weights.h5")
        close(target.get_weights()[0], source.get_weights()[0])


def test_quantize_scores_what_a_file_would_hold():
    true, noisy = ((255 * x.clip(0, 1)).round().astype("uint8") for x in (CLEAN, NOISY))
    close(kerasx.psnr(CLEAN, NOISY, quantize=True), list(map(peak_signal_noise_ratio, true, noisy)))
    expected = [structural_similarity(a, b, **WANG) for a, b in zip(true, noisy, strict=True)]
    close(kerasx.ssim(CLEAN, NOISY, quantize=True), expected)


def test_a_range_per_image():
    true, noisy = (x * np.reshape([1e-4, 900], (2, 1, 1, 1)) for x in (CLEAN, NOISY))
    peaks = true.max((1, 2, 3))
    images = list(zip(true, noisy, peaks, strict=True))
    for max_val in "truth", peaks:
        expected = [peak_signal_noise_ratio(a, b, data_range=x) for a, b, x in images]
        close(kerasx.psnr(true, noisy, max_val=max_val), expected)
        expected = [structural_similarity(a, b, data_range=x, **WANG) for a, b, x in images]
        close(kerasx.ssim(true, noisy, max_val=max_val), expected)
    with pytest.raises(ValueError, match="shift the images to start at 0"):
        kerasx.psnr(CLEAN - 0.9, NOISY - 0.9, max_val="truth")
    with pytest.raises(ValueError, match="one per image"):
        kerasx.psnr(true, noisy, max_val=[1, 2, 3])


def test_the_comparison_shows_the_error_and_the_ssim_map():
    pair = (np.moveaxis(255 * x, -1, 1) for x in (CLEAN, NOISY))
    figure = kerasx.plot_image_comparison(*pair, max_val=255, channel_axis=1)
    truth, _, error, local = (x.images[0].get_array().data for x in figure.axes[4:8])
    close(truth, CLEAN[1, ..., 0])
    close(error, 255 * abs(CLEAN - NOISY)[1, ..., 0])
    expected = structural_similarity(CLEAN[1], NOISY[1], data_range=1, full=True, **WANG)[1]
    close(local, expected[5:-5, 5:-5, 0], atol=1e-5)
