"""Distance maps of masks, plain and signed. They have no gradient."""

import math
from collections.abc import Sequence
from typing import Any

from kerasx.backend import Tensor, backend, ops, tf_data
from kerasx.base.tensors import both, keep, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.weights import read_flags
from kerasx.kernels.distance_transform import distance_to
from kerasx.segmentation.spacing import spacing_per_axis, spatial_axes

MASK_REMEDY = "Compare first, as in labels == 2, mask == 255 or probabilities > 0.5."


def distance_across(
    inside: Tensor, valid: Tensor | None, axes: Sequence[int], spacing: Sequence[float]
) -> Tensor:
    """The distance to the nearest valid position across the mask's boundary, or 0 if none."""
    sides = ops.stack([both(~inside, valid), both(inside, valid)])
    to_outside, to_inside = ops.unstack(distance_to(sides, [axis + 1 for axis in axes], spacing))
    distances = ops.where(inside, to_outside, to_inside)
    return keep(distances, distances < math.inf)


def signed_distances(
    inside: Tensor, valid: Tensor | None, axes: Sequence[int], spacing: Sequence[float]
) -> Tensor:
    distances = distance_across(inside, valid, axes, spacing)
    return ops.where(inside & (distances > 0), min(spacing) - distances, distances)


def _read(
    mask: Any, spacing: Any, axes: Any, checks: Checks
) -> tuple[Tensor, list[int], tuple[float, ...]]:
    mask = to_tensor(mask, "mask", checks)
    axes = spatial_axes(axes, tuple(mask.shape), "mask", checks)
    inside = checks.enforce(read_flags(mask, "mask", checks, MASK_REMEDY))
    return inside, axes, spacing_per_axis(spacing, len(axes), checks)


@backend.never_compile
def distance_transform(mask: Any, spacing: Any = None, *, axes: Any = None) -> Tensor:
    """Each true position's distance to the nearest false one, as SciPy's `distance_transform_edt`.

    It is 0 at false positions, and infinite where there is none.

    Args:
        mask: Booleans, or zeros and ones.
        spacing: A pixel's size: one number, or one for each of `axes`.
        axes: The spatial axes; all by default. For `(batch, height, width, classes)`, `(1, 2)`.

    Returns:
        A float32 tensor in the shape of `mask`, with no gradient.

    Examples:
        >>> keras.ops.convert_to_numpy(kerasx.distance_transform([0, 1, 1, 1], spacing=2)).tolist()
        [0.0, 2.0, 4.0, 6.0]
    """
    if tf_data.is_foreign_element(mask):
        return tf_data.mapped(lambda x: distance_transform(x, spacing, axes=axes), mask, mask.shape)
    checks = Checks("distance_transform")
    inside, axes, spacing = _read(mask, spacing, axes, checks)
    return checks.mark(distance_to(~inside, axes, spacing))


@backend.never_compile
def signed_distance_map(mask: Any, spacing: Any = None, *, axes: Any = None) -> Tensor:
    """Kervadec's level set: positive outside the mask, and 0 or negative inside.

    Outside it is the distance to the mask. Inside it is the finest spacing minus the distance to
    the outside. An empty mask, and one that fills the image, give zeros.

    Args:
        mask: Booleans, or zeros and ones, of any shape.
        spacing: As for `distance_transform`.
        axes: Likewise.

    Returns:
        A float32 tensor in the shape of `mask`, with no gradient.

    Examples:
        >>> keras.ops.convert_to_numpy(kerasx.signed_distance_map([0, 0, 1, 1, 1, 0, 0])).tolist()
        [2.0, 1.0, 0.0, -1.0, 0.0, 1.0, 2.0]

    References:
        Kervadec et al., "Boundary loss for highly unbalanced segmentation", 2019.
    """
    if tf_data.is_foreign_element(mask):
        return tf_data.mapped(
            lambda x: signed_distance_map(x, spacing, axes=axes), mask, mask.shape
        )
    checks = Checks("signed_distance_map")
    inside, axes, spacing = _read(mask, spacing, axes, checks)
    return checks.mark(signed_distances(inside, None, axes, spacing))
