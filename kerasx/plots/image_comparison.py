"""Draws restored images beside the true ones, with their errors and local SSIM."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks
from kerasx.images.psnr import psnr
from kerasx.images.ssim_metrics import SSIM, ssim_map
from kerasx.plots.figures import finish, first_samples, panel_grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARED_OPTIONS = (
    "max_val",
    "value_range",
    "channel_axis",
    "clip",
    "crop_border",
    "luma",
    "quantize",
)


def plot_image_comparison(
    y_true: Any,
    y_pred: Any,
    *,
    max_samples: int | None = 4,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Figure":
    """Draws a row for each image: the truth, the prediction, the absolute error and the SSIM map.

    Both images are drawn in the same range. Each column of maps has one colour scale.

    Args:
        y_true: `(batch, height, width, channels)`. Three channels are drawn as RGB, and any other
            number as their mean.
        y_pred: In the same shape.
        max_samples: How many of the first images to draw, or None for all.
        path: Where to save the figure too. The extension picks the format.
        **options: Those of `SSIM`, such as `max_val` and `channel_axis`.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> clean = np.full((1, 16, 16, 1), 0.5)
        >>> kerasx.plot_image_comparison(clean, clean + 0.1).axes[1].get_xlabel()
        'PSNR 20.0 dB, SSIM 0.984'
    """
    checks = Checks("plot_image_comparison")
    pair = first_samples(max_samples, checks, y_true=y_true, y_pred=y_pred)
    if np.ndim(options.get("max_val", 1)):
        options = {**options, "max_val": options["max_val"][: len(pair[0])]}
    metric = SSIM(**options)
    local = to_numpy(ssim_map(*pair, **options))
    decibels = to_numpy(psnr(*pair, **{x: options[x] for x in _SHARED_OPTIONS if x in options}))
    axis = axis_at_rank(metric.channel_axis, local.ndim)
    rank = local.ndim + (metric.channel_axis is None)
    truth, prediction, local = (
        np.moveaxis(x, axis or -1, -1) if x.ndim == rank else x[..., None] for x in (*pair, local)
    )
    if rank != 4:
        raise checks.error(
            f"needs images with a height and a width; got {pair[1].shape}. For a volume, pass "
            "some of its slices as the batch."
        )
    truth, prediction, local = truth.astype(float), prediction.astype(float), local.mean(-1)
    errors = np.abs(prediction - truth).mean(-1)
    peaks = truth.max((1, 2, 3)) if metric.max_val == "truth" else metric.max_val
    black = metric.value_range[0] if metric.value_range else 0.0

    samples, height, width = errors.shape
    has_one_range = isinstance(metric.max_val, float)
    errors = errors if has_one_range else errors / np.reshape(peaks, (-1, 1, 1))
    titles = ("Truth", "Prediction", "Absolute error" + " / max_val" * (not has_one_range), "SSIM")
    figure, grid = panel_grid(samples, titles, height / width, checks)
    # One outlier should not darken all other errors.
    known = errors[np.isfinite(errors)]
    largest = (np.percentile(known, 99.5) or known.max()) if known.size else 0
    # Each window's value is drawn at its centre.
    top, left = np.subtract((height, width), local.shape[1:]) / 2 - 0.5
    inner = (left, width - 1 - left, height - 1 - top, top)
    for at, (row, peak) in enumerate(zip(grid, np.broadcast_to(peaks, samples), strict=True)):
        for axes, images in zip(row, (truth, prediction), strict=False):
            picture = np.nan_to_num((images[at] - black) / peak).clip(0, 1)
            picture = picture if picture.shape[-1] == 3 else picture.mean(-1)
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        row[1].set_xlabel(f"PSNR {decibels[at]:.1f} dB, SSIM {local[at].mean():.3f}")
        row[2].imshow(errors[at], cmap="magma", vmin=0, vmax=largest or 1)
        row[3].imshow(local[at], cmap="viridis", vmin=0, vmax=1, extent=inner)
        row[3].set(xlim=row[2].get_xlim(), ylim=row[2].get_ylim())
    for column, beyond in (2, "max"), (3, "min"):
        bar: dict[str, Any] = {"location": "bottom", "extend": beyond, "pad": 0.02}
        figure.colorbar(grid[0, column].images[0], ax=grid[:, column], **bar)
    figure.set_figheight(figure.get_figheight() + 0.5)
    return finish(figure, path)
