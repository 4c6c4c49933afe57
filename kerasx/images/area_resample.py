"""Resamples images between square and hexagonal grids, by area."""

from typing import Any

from kerasx.backend import Tensor
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.channel_axes import channel_axis_parser
from kerasx.base.tensors import cast, to_tensor
from kerasx.checks import Checks
from kerasx.images.area_integrals import cell_areas, integrate
from kerasx.images.cell_overlaps import lattice, read_tiling, refuse_two_hexagonal
from kerasx.inputs.images import ImageOptions, require_images, with_channel_axis
from kerasx.inputs.reader import channels_last


def area_resample(
    images: Any,
    size: Any,
    *,
    source_grid: str = "square",
    target_grid: str = "square",
    fill_value: float = 0.0,
    channel_axis: int | str | None = "auto",
) -> Tensor:
    """Gives each cell of a new grid the mean of the images over its area.

    The grids lie as for `AreaErrorLoss`. The result is float32, and differentiable.

    Args:
        images: A batch with two spatial axes of static size.
        size: The rows and columns of the new grid.
        source_grid: `"square"` or `"hexagonal"`.
        target_grid: Likewise. At most one of the two is hexagonal.
        fill_value: For hexagons that lie wholly outside the image. It may be NaN.
        channel_axis: As for `AreaErrorLoss`. By default it follows Keras's `image_data_format`.

    Returns:
        `(batch, *size, channels)`, with the channel axis where `images` has it.

    Examples:
        >>> hexagons = kerasx.area_resample(np.ones((1, 8, 8, 3)), (6, 5), target_grid="hexagonal")
        >>> tuple(hexagons.shape)
        (1, 6, 5, 3)
    """
    checks = Checks("area_resample")
    size = parsers.parse(checks.owner, "size", size, parsers.sequence(parsers.integer(1)))
    source_grid = parsers.parse(checks.owner, "source_grid", source_grid, lattice)
    target_grid = parsers.parse(checks.owner, "target_grid", target_grid, lattice)
    axis = parsers.parse(checks.owner, "channel_axis", channel_axis, channel_axis_parser)
    if fill_value == fill_value:
        fill_value = parsers.parse(checks.owner, "fill_value", fill_value, parsers.finite)
    refuse_two_hexagonal(checks.owner, source_grid, target_grid)
    options = ImageOptions(channel_axis=axis, spatial_rank=2)
    x = to_tensor(images, "images", checks)
    require_images(tuple(x.shape), "images", options, checks)
    x = channels_last(x, "images", axis, checks)
    source = read_tiling(source_grid, x.shape[1:-1], "images", checks)
    target = read_tiling(target_grid, size, "size", checks)
    x = cast(x, options._sum_dtype)
    areas = cell_areas(source, target, like=x)
    means = ratio(integrate(x, source, target), areas, float(fill_value))
    return with_channel_axis(means, axis)
