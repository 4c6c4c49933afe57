"""2-D SSIM in Triton: what the host does to launch the programs in `triton_programs`."""

from typing import Any

import torch
import triton

from kerasx.backend import Bounds, Tensor, backend, ops
from kerasx.backend.torch import recomputed_gradients
from kerasx.inputs.pixels import PixelExtremes, RawImages
from kerasx.inputs.weights import Weighting
from kerasx.kernels.ssim import reference, triton_programs
from kerasx.kernels.ssim.contract import Similarity, WindowRequest
from kerasx.kernels.ssim.triton_programs import LANES, STRIP, Form
from kerasx.kernels.ssim.windows import make_window
from kerasx.kernels.triton_guard import attempt, is_readable, launch, trial_values
from kerasx.kernels.triton_sizes import hidden

# A thread keeps four values in registers for each row of the window.
_MOST_TAPS = 15
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int16, torch.int32)


def supports(raw: RawImages, request: WindowRequest) -> bool:
    learns_truth = raw.truth.requires_grad and torch.is_grad_enabled()
    return (
        is_readable(raw.truth, raw.prediction, raw.weighting.by_sample)
        and raw.spatial_rank == 2
        and raw.dtype == "float32"
        and raw.weighting.by_position is None
        and all(x.dtype in _DTYPES for x in (raw.truth, raw.prediction))
        and all(len(taps) <= _MOST_TAPS for taps in request.window)
        and not (request.as_map or learns_truth)
    )


def run(raw: RawImages, request: WindowRequest) -> tuple[Similarity, PixelExtremes]:
    truth, prediction, values, extremes = raw.truth, raw.prediction, [], []
    for scale in range(request.scales):
        if scale:
            truth, prediction = _halved(truth, request), _halved(prediction, request)
        form = Form(
            channels=truth.shape[-1],
            steps=(truth.stride(2), prediction.stride(2)),
            down=request.window[0],
            across=request.window[1],
            with_luminance=scale == request.scales - 1,
            has_weights=raw.weighting.by_sample is not None,
            with_slopes=prediction.requires_grad and torch.is_grad_enabled(),
        )
        constants = float(request.c1), float(request.c2), float(raw.black)
        means, found = _MeanSSIM.apply(prediction, truth, raw.weighting.by_sample, form, constants)
        values.append(means)
        extremes.append(found)
    return Similarity(tuple(values), (None,) * request.scales), _extremes_of(extremes[0], raw)


def trial(run: Any, device: torch.device) -> list[Tensor]:
    truth, noise = (trial_values((2, 20, 23, 3), device, seed) for seed in (0, 1))
    prediction = (truth + noise / 4).requires_grad_()
    raw = RawImages(truth, prediction, Weighting(None, None, None, None), "float32", True, 0.0, 1.0)
    scales, extremes = run(raw, WindowRequest(make_window((11, 11), (1.5, 1.5)), 1e-4, 9e-4))
    gradient = torch.autograd.grad(100 * scales.values[0].sum(), prediction)[0]
    return [scales.values[0], gradient, extremes.prediction.finite, extremes.spans.high]


def _halved(images: Tensor, request: WindowRequest) -> Tensor:
    sizes = [2 if len(taps) > 1 else 1 for taps in request.window]
    planes = images.float().permute(0, 3, 1, 2)
    return torch.nn.functional.avg_pool2d(planes, sizes, ceil_mode=True).permute(0, 2, 3, 1)


def _extremes_of(partial: Tensor, raw: RawImages) -> PixelExtremes:
    minus_lowest, highest, not_finite = partial.amax(1).unbind(1)
    worst = not_finite.amax()
    finite = Bounds(worst, worst)
    if not raw.measure:
        return PixelExtremes(finite)
    # A span is infinite if its image holds anything that is not finite, so it serves both checks.
    spans = ops.bounds((minus_lowest + highest).clamp_(min=0))
    return PixelExtremes(finite, spans, spans)


def _source(truth: Tensor, prediction: Tensor, weights: Tensor | None) -> tuple[Any, ...]:
    """The programs' argument. Triton wants a pointer even where a program reads none."""
    by_sample, step = (truth, 0) if weights is None else (weights, weights.stride(0))
    images = truth, hidden(*truth.stride()), prediction, hidden(*prediction.stride())
    return *images, by_sample, hidden(step, *truth.shape[1:3])


class _MeanSSIM(torch.autograd.Function):  # type: ignore[misc]
    """(samples, channels) on one scale, and each program's extremes."""

    @staticmethod
    def forward(
        context: Any, prediction: Tensor, truth: Tensor, weights: Tensor, form: Form, constants: Any
    ) -> Any:
        samples, height, width, channels = truth.shape
        rows, columns = height - len(form.down) + 1, width - len(form.across) + 1
        strips, groups = triton.cdiv(rows, STRIP.value), triton.cdiv(width * channels, LANES.value)

        def empty(*shape: int) -> Tensor:
            return truth.new_empty(shape, dtype=torch.float32)

        totals, extremes = (
            empty(samples, strips * columns, channels),
            empty(samples, strips * groups, 3),
        )
        slopes = empty(samples, rows, 3, columns * channels) if form.with_slopes else totals
        arguments = _source(truth, prediction, weights), totals, extremes, slopes, constants
        grid = (samples * strips * groups,)
        launch(triton_programs.forward, grid, truth, *arguments, strips, groups, form)
        context.save_for_backward(prediction, truth, weights, slopes)
        context.options = form, constants
        context.mark_non_differentiable(extremes)
        context.set_materialize_grads(False)
        return totals.sum(1).div_(rows * columns), extremes

    @staticmethod
    @backend.never_compile
    def backward(context: Any, upstream: Tensor, _: None) -> Any:
        (prediction, truth, weights, slopes), (form, constants) = (
            context.saved_tensors,
            context.options,
        )

        def by_kernel() -> Tensor:
            samples, height, width, channels = truth.shape
            strips, groups = (
                triton.cdiv(height, STRIP.value),
                triton.cdiv(width * channels, LANES.value),
            )
            gradient = torch.empty_like(prediction)
            per_window = (upstream / (slopes.shape[1] * slopes.shape[3] // channels)).contiguous()
            arguments = (
                _source(truth, prediction, weights),
                slopes,
                per_window,
                gradient,
                hidden(*gradient.stride()),
            )
            launch(
                triton_programs.backward,
                (samples * strips * groups,),
                truth,
                *arguments,
                strips,
                groups,
                form,
            )
            return gradient

        def by_formula(x: Tensor) -> list[Tensor]:
            active = None if weights is None else weights[:, None, None, None] != 0
            raw = RawImages(
                truth, x, Weighting(None, None, weights, active), "float32", black=constants[2]
            )
            # An infinite c1 makes the luminance term 1.
            c1 = constants[0] if form.with_luminance else torch.inf
            return list(
                reference.run(raw, WindowRequest((form.down, form.across), c1, constants[1]))[
                    0
                ].values
            )

        gradient = None if torch.is_grad_enabled() else attempt(__name__, by_kernel)
        if gradient is None:
            (gradient,) = recomputed_gradients(by_formula, [prediction], [upstream])
        return gradient, None, None, None, None
