"""The error between images that differ in resolution or lattice, as a loss and as a metric."""

from typing import Any, ClassVar

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import parsers
from kerasx.base.arithmetic import magnitude, power, ratio, sum_positions
from kerasx.base.function_forms import as_function
from kerasx.base.options import option, register
from kerasx.base.tensors import both, cast, sizes_agree
from kerasx.checks import Checks
from kerasx.images.area_integrals import (
    cell_areas,
    from_cells,
    integrate,
    sum_overlaps,
    to_cells,
    within_image,
)
from kerasx.images.cell_overlaps import Tiling, lattice, read_tiling, refuse_two_hexagonal
from kerasx.images.image_loss import ImageLoss
from kerasx.images.image_metric import ImageMetric
from kerasx.images.psnr import max_psnr_option, peak_signal_to_noise
from kerasx.inputs.images import ImageOptions, image_layout
from kerasx.inputs.pixels import Images, checked_images, clean_with_separate_masks
from kerasx.inputs.reader import Layout, Shape, read_pair
from kerasx.inputs.weights import checked_weighting


class AreaOptions(ImageOptions):
    """The options of the loss and the metric between grids."""

    kind: str = option(
        "mse",
        doc='`"mae"`, `"mse"` or `"rmse"`, taken per image over its area and channels.',
        parser=parsers.one_of("mae", "mse", "rmse"),
    )
    true_grid: str = option(
        "square",
        doc='`"square"`, or `"hexagonal"` for pointy-top cells with odd rows shifted right.',
        parser=lattice,
    )
    pred_grid: str = option(
        "square", doc="The same for `y_pred`. At most one of the two is hexagonal.", parser=lattice
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: `(batch, rows, columns, channels)`.
        y_pred: The same batch size and channels, with any number of rows and columns.
        sample_weight: None, one weight per image, `(batch,)`, or one per cell of `y_pred`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_two_hexagonal(self._owner, self.true_grid, self.pred_grid)

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        truth, prediction, given = read_pair(self, _layout, y_true, y_pred, sample_weight, checks)
        true_tiling, pred_tiling = self._tilings(truth, prediction, checks)
        weighting = checked_weighting(given, prediction, self._sum_dtype, checks)
        active = weighting.active
        if weighting.by_position is not None:
            # A cell of the truth counts if it overlaps any predicted cell that counts.
            active = integrate(cast(active, self._sum_dtype), pred_tiling, true_tiling) > 0
        raw = self._raw_images(truth, prediction, weighting, checks)
        raw = raw if self.kind == "psnr" else raw._replace(max_val=None)
        cleaned = clean_with_separate_masks(
            raw,
            both(active, within_image(pred_tiling, true_tiling, truth)),
            both(weighting.active, within_image(true_tiling, pred_tiling, truth)),
        )
        return checked_images(raw, *cleaned, checks)

    def _tilings(self, truth: Tensor, prediction: Tensor, checks: Checks) -> tuple[Tiling, Tiling]:
        return (
            read_tiling(self.true_grid, truth.shape[1:-1], "y_true", checks),
            read_tiling(self.pred_grid, prediction.shape[1:-1], "y_pred", checks),
        )

    def _area_error(self, images: Images) -> tuple[Tensor, Tensor | None]:
        """Each image's error (for "psnr", the mean square), and whether any of its area counted."""
        truth, prediction = images.truth, images.prediction
        true_tiling, pred_tiling = self._tilings(truth, prediction, Checks(self._owner))
        predicted = to_cells(prediction)

        def penalty(true: Tensor) -> Tensor:
            true -= predicted  # in place on torch
            return magnitude(true) if self.kind == "mae" else true**2

        per_cell = sum_overlaps(truth, true_tiling, pred_tiling, penalty)
        total = ops.mean(
            sum_positions(from_cells(per_cell, pred_tiling, prediction), images.weights), -1
        )
        counted = None
        if images.weights is not None:
            area = sum_positions(images.weights * cell_areas(true_tiling, pred_tiling, like=total))[
                :, 0
            ]
            total, counted = ratio(total, area), area > 0
        return power(total, 0.5) if self.kind == "rmse" else total, counted


def _layout(options: AreaOptions, true_shape: Shape, shape: Shape) -> Layout:
    layout = image_layout(options, true_shape, shape)
    ours, theirs = ((len(x), x[0], x[-1]) for x in (layout.truth, layout.prediction))
    if not sizes_agree(ours, theirs):
        raise ValueError(
            f"{options._owner}: {layout.shapes}, but they must have as many samples, axes and "
            "channels."
        )
    return layout._replace(shared_axes=1)


@register
class AreaErrorLoss(AreaOptions, ImageLoss):
    """The error between two images of one scene that differ in resolution or lattice.

    Neither is resampled: each cell is constant, and each pair of cells counts by the area that
    they share. Both need two spatial axes of static size.

    Examples:
        >>> round(float(kerasx.area_error_loss([[[0, 1]]], [[[0, 0, 1]]], channel_axis=None)), 4)
        0.1667
    """

    @backend.never_compile
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # NumPy works out the overlaps of the cells, which torch.compile cannot trace.
        return super().__call__(y_true, y_pred, sample_weight)

    def _formula(self, images: Images) -> Tensor:
        return self._area_error(images)[0]


@register
class AreaError(AreaOptions, ImageMetric):
    """The error between images that differ in resolution or lattice; see `AreaErrorLoss`.

    Examples:
        >>> round(float(kerasx.area_error([[[0, 1]]], [[[0, 0, 1]]], channel_axis=None)[0]), 4)
        0.1667
    """

    kind: str = option(
        "mse",
        doc='`"mae"`, `"mse"`, `"rmse"` or `"psnr"`. Only the last uses `max_val` and `max_psnr`.',
        parser=parsers.one_of("mae", "mse", "rmse", "psnr"),
    )
    max_val: float = option(
        1.0, doc="The width of the pixel range: 255 for bytes.", parser=parsers.positive
    )
    max_psnr: float = max_psnr_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        private.set_direction(self, "up" if self.kind == "psnr" else "down")

    def _read(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Images:
        return self._quantized(super()._read(y_true, y_pred, sample_weight, checks), checks)

    def _formula(self, images: Images) -> tuple[Tensor, Tensor | None]:
        errors, counted = self._area_error(images)
        if self.kind == "psnr":
            return peak_signal_to_noise(errors, self._range, self.max_psnr), counted
        return errors, counted


area_error_loss = as_function(AreaErrorLoss)


area_error = as_function(AreaError)
