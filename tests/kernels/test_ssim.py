import dataclasses
import functools

import numpy as np
import pytest
import torch
from kernel_support import (
    GRADIENT_TOLERANCE,
    PATHS,
    agree,
    as_tensor,
    first_choice,
    in_float64,
    results_and_gradient,
    rounded,
)
from skimage import data, metrics
from support import BACKEND, array, close

import kerasx
from kerasx.backend import switch
from kerasx.base.tensors import cast, with_position_axes
from kerasx.checks import Checks
from kerasx.kernels.ssim import similarity

pytestmark = pytest.mark.each_backend


@dataclasses.dataclass(frozen=True)
class Case:
    shape: tuple
    options: tuple = ()
    scales: int = 1
    weights: str | None = None
    dtype: str = "float32"
    by_triton: bool = True

    def evaluate(self, dtype):
        random = np.random.default_rng(0)
        truth = random.random(self.shape).astype("float32")
        prediction = rounded(truth + 0.2 * random.normal(size=self.shape), self.dtype)
        weights = None
        if self.weights:
            weights = (
                np.array([0, 2.0])
                if self.weights == "sample"
                else random.choice([0, 0.5, 2], self.shape[:-1])
            )
            truth[weights == 0] = prediction[weights == 0] = np.nan
        metric = kerasx.SSIM(**dict(self.options), dtype=dtype)
        request = metric._request(len(self.shape) - 2)._replace(scales=self.scales)

        choices = []

        def function(x):
            raw = metric._read_raw(truth, x, weights, Checks("test"))
            scales, extremes = similarity(raw, request)
            values, by_sample = scales.values, raw.weighting.by_sample
            if by_sample is not None:
                values = [
                    x * with_position_axes(cast(by_sample[:, None], dtype), x) for x in values
                ]
            choices.append(first_choice(similarity, raw, request))
            return values, extremes

        x = as_tensor(prediction, self.dtype if dtype == "float32" else dtype)
        values, extremes, gradient = results_and_gradient(function, x)
        assert extremes.prediction.finite
        assert extremes.truth.finite
        return [array(x) for x in values], float(extremes.spans.high), array(gradient), choices[0]


# A Triton program takes 64 rows of 128 lanes, and a lane is a column of one channel.
CASES = {
    "ragged": Case((1, 70, 45, 3), (("filter_size", (3, 4)),)),
    "default": Case((2, 13, 15, 1), (("value_range", (-1, 1)),), weights="sample"),
    "channels first": Case(
        (2, 2, 9, 8), (("channel_axis", 1), ("filter_size", 5)), dtype="bfloat16"
    ),
    "scales": Case((2, 11, 14, 2), (("filter_size", 3), ("window", "uniform")), 3, "sample"),
    "one row": Case((1, 3, 13, 1), (("filter_size", (1, 5)),), 2, dtype="float16"),
    "region": Case((2, 12, 11, 2), (("filter_size", 3),), 2, "position", by_triton=False),
    "volume": Case((1, 4, 6, 7, 4), (("filter_size", (2, 3, 5)),), by_triton=False),
}


@functools.cache
def expected_of(case):
    with in_float64():
        return case.evaluate("float64")


@PATHS
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_means_gradient_and_extremes_match_the_reference_in_float64(case, path):
    expected, expected_span, expected_gradient, _ = expected_of(case)
    with switch.forced(path):
        values, span, gradient, choice = case.evaluate("float32")
    by_triton = (BACKEND, path) == ("torch", "gpu") and case.by_triton
    fastest = "reference" if path == "reference" else "triton_windows" if by_triton else "separable"
    assert choice == fastest or (choice, path) == ("fused", "gpu")
    agree(values, expected)
    close(span, expected_span)
    agree(gradient, expected_gradient, GRADIENT_TOLERANCE[case.dtype])


GRAVEL = data.gravel()[:24, :26].astype("float32")
NOISE = np.random.default_rng(0).normal(size=GRAVEL.shape).astype("float32")
EDGE = np.float32(np.arange(26) > 11) + 0 * NOISE


@pytest.mark.full_matrix("torch")
@PATHS
@pytest.mark.parametrize(
    ("truth", "prediction", "max_val"),
    [
        pytest.param(0.99 + 0 * NOISE, 0.98 + 1e-3 * NOISE, 1, id="flat and bright"),
        pytest.param(60_000 + GRAVEL, 60_000 + GRAVEL + 8 * NOISE, 255, id="on an offset"),
        pytest.param(60_000 + GRAVEL, 50_000 + GRAVEL.T.reshape(24, 26), 255, id="on two offsets"),
        pytest.param(EDGE, 0.9 * EDGE + 1e-3 * NOISE, 1, id="black and white"),
    ],
)
@pytest.mark.slow
def test_the_accuracy_that_the_manual_promises(truth, prediction, max_val, path):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": max_val}
    expected = metrics.structural_similarity(np.float64(truth), np.float64(prediction), **options)
    with switch.forced(path):
        ssim = functools.partial(kerasx.ssim, channel_axis=None, max_val=max_val)
        close(ssim(truth[None], prediction[None]), [expected], atol=1e-5, rtol=0)
        assert array(ssim(truth[None], truth[None])) == 1


@PATHS
def test_checks_speak_and_a_pixel_that_is_not_finite_gives_nan(path):
    image, ssim = EDGE[None, :6, 9:15, None], functools.partial(kerasx.ssim_loss, filter_size=3)
    with switch.forced(path):
        with pytest.raises(ValueError, match="span 255, but max_val is 1"):
            ssim(np.uint8(255 * image), image)
        for junk in np.nan, np.inf, -np.inf:
            spoiled = image.copy()
            spoiled[0, -1, -1] = junk
            assert np.isnan(array(ssim(image, spoiled)))
            with pytest.raises(ValueError, match="y_true holds NaN"):
                ssim(spoiled, image)


@pytest.mark.skipif(BACKEND != "torch", reason="Triton is for torch")
def test_a_second_derivative_matches_the_reference():
    truth, prediction = np.random.default_rng(0).random((2, 1, 8, 9, 2))

    def curvature(dtype):
        x = as_tensor(prediction, dtype).requires_grad_()
        value = kerasx.ms_ssim_loss(
            truth, x + x.new_tensor(truth), filter_size=3, power_factors=[0.4, 0.6], dtype=dtype
        )
        torch.autograd.grad(value, x, create_graph=True)[0].square().sum().backward()
        return array(x.grad)

    with in_float64():
        expected = curvature("float64")
    with switch.forced("gpu"):
        agree(curvature("float32"), expected, 1e-4)
