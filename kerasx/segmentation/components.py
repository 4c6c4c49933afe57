"""Connected components of maps of class ids, in NumPy and SciPy."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.tensors import read_array
from kerasx.checks import Checks
from kerasx.segmentation.spacing import spacing_per_axis, spatial_axes

Array: TypeAlias = NDArray[Any]

# By the number of axes: a count of neighbours, and the number of axes along which they may differ.
_BY_NEIGHBOURS = {1: {}, 2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}
CONNECTIVITY_DOC = (
    "Which pixels touch: 1 by faces, 2 by edges too, and 3 by corners too; or the number of "
    "neighbours: 4 or 8, and in a volume 6, 18 or 26."
)


def neighbourhood(connectivity: int | None, rank: int, checks: Checks) -> Array:
    """SciPy's structuring element. None means all neighbours."""
    from scipy import ndimage

    known = {axes: axes for axes in range(1, rank + 1)} | _BY_NEIGHBOURS.get(rank, {})
    if connectivity is not None and connectivity not in known:
        raise checks.error(
            f"connectivity is {connectivity}, but with {rank} spatial axes it must be one of "
            f"{', '.join(map(str, known))}."
        )
    return np.asarray(ndimage.generate_binary_structure(rank, known[connectivity or rank]))


def components_by_id(
    ids: Array, structure: Array
) -> Iterator[tuple[Any, tuple[slice, ...], Array]]:
    """For each id above 0: that id, its bounding box, and its numbered components in that box."""
    from scipy import ndimage

    names: Any = range(1, int(ids.max(initial=0)) + 1)
    if names.stop > ids.size:
        # `find_objects` would list every id up to the highest.
        names = np.unique(ids[ids > 0])
        dense = np.searchsorted(names, ids, side="right")
    else:
        dense = ids.astype(np.int32) if ids.dtype.kind not in "iu" else ids
    for index, box in enumerate(ndimage.find_objects(dense) if len(names) else []):
        if box is not None:
            yield names[index], box, ndimage.label(dense[box] == index + 1, structure)[0]


def numbered(ids: Array, structure: Array) -> Array:
    """Gives each connected set of equal ids above 0 a number of its own."""
    objects, count = np.zeros(ids.shape, np.int32), 0
    for _, box, components in components_by_id(ids, structure):
        np.add(components, count, out=objects[box], where=components > 0)
        count += int(components.max())
    return objects


def keep_largest_component(
    labels: Any,
    *,
    target_class_ids: Any = None,
    spacing: Any = None,
    connectivity: int | None = None,
    axes: Any = None,
) -> Array:
    """Keeps each class's largest connected component, and turns its others into background.

    Args:
        labels: Class ids or a mask, of one image or volume. For a batch, also pass `axes`.
        target_class_ids: The classes to clean. By default, all but 0.
        spacing: A pixel's size, as for `remove_small_components`. It cannot change the order.
        connectivity: As for `remove_small_components`.
        axes: Likewise.

    Returns:
        A NumPy array of the same shape and dtype. Of equally large components, the first stays.

    Examples:
        >>> kerasx.keep_largest_component([1, 0, 1, 1, 2]).tolist()
        [0, 0, 1, 1, 2]
    """

    def is_largest(volumes: Array) -> Array:
        return np.asarray(np.arange(len(volumes)) == volumes.argmax())

    checks = Checks("keep_largest_component")
    return _cleaned(labels, is_largest, target_class_ids, spacing, connectivity, axes, checks)


def remove_small_components(
    labels: Any,
    min_volume: float,
    *,
    target_class_ids: Any = None,
    spacing: Any = None,
    connectivity: int | None = None,
    axes: Any = None,
) -> Array:
    """Turns each class's connected components of less than `min_volume` into background.

    Args:
        labels: Class ids or a mask, of one image or volume. For a batch, also pass `axes`.
        min_volume: The least volume or area that stays: in pixels, or in the units of `spacing`.
        target_class_ids: The classes to clean. By default, all but 0.
        spacing: A pixel's size: one number, or one per spatial axis.
        connectivity: 1 if pixels touch by faces, 2 by edges too, and 3 by corners too; or the
            number of neighbours: 4, 8, 6, 18 or 26. By default, all neighbours.
        axes: The spatial axes; all by default. For `(batch, height, width)`, `(1, 2)`.

    Returns:
        A NumPy array of the same shape and dtype.

    Examples:
        >>> kerasx.remove_small_components([1, 0, 1, 1, 2], 1, spacing=0.5).tolist()
        [0, 0, 1, 1, 0]
    """
    checks = Checks("remove_small_components")
    least = parsers.parse(checks.owner, "min_volume", min_volume, parsers.non_negative)

    def is_large(volumes: Array) -> Array:
        return np.asarray((volumes >= least) | np.isclose(volumes, least, atol=0, rtol=1e-6))

    return _cleaned(labels, is_large, target_class_ids, spacing, connectivity, axes, checks)


def _cleaned(
    labels: Any,
    stays: Callable[[Array], Array],
    target_class_ids: Any,
    spacing: Any,
    connectivity: Any,
    axes: Any,
    checks: Checks,
) -> Array:
    """`stays` takes the volumes of one class's components, and says which of them to keep."""
    result = read_array(labels, "labels", checks).copy()
    if result.dtype.kind == "f" and not (np.isfinite(result) & (result == result.round())).all():
        raise checks.error(
            "labels holds values that are no class ids. Take the argmax or a threshold first."
        )
    axes = spatial_axes(axes, result.shape, "labels", checks)
    if len(axes) > 3:
        raise checks.error(
            f"labels has shape {result.shape}, but there can be at most 3 spatial axes. Name them "
            "with axes, such as axes=(1, 2, 3) for a batch of volumes."
        )
    classes = parsers.optional(parsers.one_or_several(parsers.integer(1)))
    chosen = parsers.as_tuple(
        parsers.parse(checks.owner, "target_class_ids", target_class_ids, classes)
    )
    connectivity = parsers.parse(
        checks.owner, "connectivity", connectivity, parsers.optional(parsers.integer(1))
    )
    structure = neighbourhood(connectivity, len(axes), checks)
    pixel = np.prod(spacing_per_axis(spacing, len(axes), checks))
    maps = np.moveaxis(result, axes, range(-len(axes), 0))
    for index in np.ndindex(maps.shape[: -len(axes)]):
        for class_id, box, components in components_by_id(maps[index], structure):
            if not chosen or class_id in chosen:
                goes = ~stays(np.bincount(components.ravel())[1:] * pixel)
                maps[index][box][np.append(False, goes)[components]] = 0
    return result
