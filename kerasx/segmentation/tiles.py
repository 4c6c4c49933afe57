"""Predicts images that are too large for a model, a tile at a time."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import per_backend
from kerasx.base import parsers
from kerasx.base.options import DEFAULT_CHANNEL_AXIS, image_channel_axis
from kerasx.base.tensors import read_array, to_numpy
from kerasx.checks import Checks
from kerasx.segmentation.tile_grid import TileGrid, box_at, tile_weights

Array = NDArray[Any]
# Takes a batch of tiles, and the number of those that are no padding.
Predict = Callable[[Array, int], Any]


def predict_tiled(
    model: Any,
    x: Any,
    tile_shape: Any,
    *,
    overlap: Any = 0.5,
    blend: str = "gaussian",
    flip_axes: Any = (),
    batch_size: int = 4,
    channel_axis: int = DEFAULT_CHANNEL_AXIS,
    verbose: int | bool = True,
) -> Any:
    """Runs `model` on overlapping tiles, and blends its outputs into whole images.

    Every batch has the same shape, so the model compiles once. An image that is smaller than a tile
    is padded with zeros on both sides. Beyond the result and that padding, it needs the memory of
    a few tiles.

    Args:
        model: A Keras model with one input, or a function of a batch of tiles. Each output must be
            a map, which may be larger or smaller than the tile.
        x: A batch of images or volumes with a channel axis. A memory-mapped array stays on disk.
        tile_shape: A tile's size along each spatial axis, or one size for all.
        overlap: The share of a tile that the next one covers too: one number, or one per axis.
        blend: `"gaussian"` trusts a tile's centre most, and `"constant"` all positions alike.
        flip_axes: Spatial axes of `x`, such as `(1, 2)`. Each tile is also predicted mirrored along
            every combination of them, and the results are averaged.
        batch_size: The number of tiles in one call of the model.
        channel_axis: -1 or 1, for `x` and the outputs. By default it follows `image_data_format`.
        verbose: Whether to show a progress bar.

    Returns:
        A float32 array for each of the model's outputs, in their structure.

    Examples:
        >>> model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.UpSampling2D(2)])
        >>> kerasx.predict_tiled(model, np.ones((1, 20, 5, 1)), (8, 8), verbose=False).shape
        (1, 40, 10, 1)

    References:
        Isensee et al., "nnU-Net", 2021.
    """
    checks = Checks("predict_tiled")
    images = read_array(x, "x", checks)
    axis = image_channel_axis(channel_axis, checks.owner)
    if not 3 <= images.ndim <= 5 or not images.size or axis not in (1, -1, images.ndim - 1):
        raise checks.error(
            f"x has shape {images.shape}, but must be a batch of images or volumes with its "
            "channels at channel_axis=-1 or 1. For one image, pass image[None]."
        )
    rank, is_first = images.ndim - 2, axis == 1
    grid = TileGrid.over(
        images.shape[2:] if is_first else images.shape[1:-1],
        _per_axis("tile_shape", tile_shape, parsers.integer(1), rank, checks),
        _per_axis("overlap", overlap, parsers.rate, rank, checks),
    )
    blend = parsers.parse(checks.owner, "blend", blend, parsers.one_of("gaussian", "constant"))
    batch_size = parsers.parse(checks.owner, "batch_size", batch_size, parsers.integer(1))
    predict = _with_flips(
        _as_function(model, checks), _read_flips(flip_axes, images.ndim, axis, checks)
    )

    places = list(itertools.product(range(len(images)), grid.starts))
    progress = keras.utils.Progbar(len(places), verbose=int(bool(verbose)), unit_name="tile")
    canvases: list[_Canvas] = []
    for first in range(0, len(places), batch_size):
        chosen = places[first : first + batch_size]
        outputs = predict(_cut(images, chosen, grid, batch_size, axis), len(chosen))
        maps = keras.tree.flatten(outputs)
        canvases = canvases or [_Canvas(y, len(images), grid, blend, axis, checks) for y in maps]
        for canvas, tiles in zip(canvases, maps, strict=True):
            canvas.add(tiles, chosen)
        progress.update(first + len(chosen))
    return keras.tree.pack_sequence_as(outputs, [canvas.finished() for canvas in canvases])


def _per_axis(
    name: str, value: Any, parser: parsers.Parser, rank: int, checks: Checks
) -> tuple[Any, ...]:
    value = parsers.parse(checks.owner, name, value, parsers.one_or_several(parser))
    if isinstance(value, tuple) and len(value) != rank:
        raise checks.error(
            f"{name} has {len(value)} values, but x has {rank} spatial axes. x needs a batch axis "
            f"and a channel axis, and {name} has neither."
        )
    return value if isinstance(value, tuple) else (value,) * rank


def _read_flips(flip_axes: Any, ndim: int, channel_axis: int, checks: Checks) -> list[int]:
    if isinstance(flip_axes, list | tuple) and not flip_axes:
        return []
    within = parsers.one_or_several(parsers.integer(-ndim, ndim - 1))
    axes = parsers.as_tuple(parsers.parse(checks.owner, "flip_axes", flip_axes, within))
    spatial = [axis for axis in range(1, ndim) if axis != channel_axis % ndim]
    chosen = sorted({axis % ndim for axis in axes})
    if not set(chosen) <= set(spatial):
        raise checks.error(f"flip_axes is {axes}, but the spatial axes of x are {tuple(spatial)}.")
    return chosen


def _as_function(model: Any, checks: Checks) -> Predict:
    if isinstance(model, keras.Model):
        return functools.partial(predict_batch, model)
    if not callable(model):
        raise TypeError(
            f"{checks.owner}: model must be a Keras model or a function; got {model!r}."
        )
    return lambda tiles, filled: keras.tree.map_structure(
        to_numpy, model(keras.ops.convert_to_tensor(tiles))
    )


def _with_flips(predict: Predict, axes: list[int]) -> Predict:
    flips = [flip for n in range(1, len(axes) + 1) for flip in itertools.combinations(axes, n)]

    def averaged(tiles: Array, filled: int) -> Any:
        total = keras.tree.map_structure(
            lambda y: np.asarray(y, np.float32), predict(tiles, filled)
        )
        for flip in flips if all(y.ndim == tiles.ndim for y in keras.tree.flatten(total)) else ():
            mirrored = predict(np.flip(tiles, flip).copy(), filled)
            total = keras.tree.map_structure(
                lambda a, y, f=flip: a + np.flip(y, f), total, mirrored
            )
        return keras.tree.map_structure(lambda y: y / (len(flips) + 1), total) if flips else total

    return averaged


def _cut(images: Array, places: Sequence[Any], grid: TileGrid, batch_size: int, axis: int) -> Array:
    """A full batch, even for the last few tiles, since another shape would compile again."""
    channels = images.shape[axis]
    shape = (channels, *grid.tile) if axis == 1 else (*grid.tile, channels)
    tiles = np.zeros((batch_size, *shape), _tile_dtype(images))
    inner = box_at(grid.margins, list(map(min, grid.size, grid.tile)))
    channels_first = (slice(None),) * (axis == 1)
    for tile, (sample, start) in zip(tiles, places, strict=False):
        tile[channels_first + inner] = images[sample][channels_first + box_at(start, grid.tile)]
    return tiles


def _tile_dtype(images: Array) -> Any:
    # Some formats of scans are big-endian, which no backend takes.
    return np.float32 if images.dtype.kind == "f" else images.dtype.newbyteorder("=")


class _Canvas:
    """One output of all images, to which the tiles are added."""

    def __init__(
        self, tiles: Array, samples: int, grid: TileGrid, blend: str, axis: int, checks: Checks
    ) -> None:
        if tiles.ndim != len(grid.tile) + 2:
            raise checks.error(
                f"the model gives an output of shape {tiles.shape}, but each must have a channel "
                f"axis and {len(grid.tile)} spatial axes, as the tiles do."
            )
        *self.tile, channels = np.moveaxis(tiles, axis, -1).shape[1:]
        self.grid, self.axis = grid, axis
        size = grid.scaled(np.maximum(grid.size, grid.tile).tolist(), self.tile)
        shape = (channels, *size) if axis == 1 else (*size, channels)
        # The pages of `np.zeros` would each fault twice: when they are read, and when written.
        self.result = np.full((samples, *shape), 0, np.float32)
        self.sums = np.moveaxis(self.result, axis, -1)
        self.weights = tile_weights(grid.tile, self.tile, blend)
        # NumPy is slow to broadcast along a short last axis.
        self.factors = (
            self.weights[None] if axis == 1 else self.weights[..., None].repeat(channels, -1)
        )

    def add(self, tiles: Array, places: Sequence[Any]) -> None:
        for tile, (sample, start) in zip(tiles, places, strict=False):
            box = box_at(self.grid.scaled(start, self.tile), self.tile)
            target = self.result[(sample, slice(None), *box) if self.axis == 1 else (sample, *box)]
            add_product_on_host(target, tile, self.factors)

    def finished(self) -> Array:
        """Divides by the total weights, a slab at a time, and crops any padding."""
        starts = [self.grid.scaled(start, self.tile) for start in self.grid.starts]
        cuts = sorted({edge for start in starts for edge in (start[0], start[0] + self.tile[0])})
        for top, bottom in itertools.pairwise(cuts):
            total = np.zeros((bottom - top, *self.sums.shape[2:-1]), np.float32)
            for first, *others in starts:
                if first <= top < first + self.tile[0]:
                    rows = self.weights[top - first : bottom - first]
                    total[(slice(None), *box_at(others, self.tile[1:]))] += rows
            self.sums[:, top:bottom] /= total[..., None]
        ends = np.add(self.grid.margins, self.grid.size)
        zoom = np.divide(self.tile, self.grid.tile)
        inner = (
            slice(round(a * z), round(b * z))
            for a, b, z in zip(self.grid.margins, ends, zoom, strict=True)
        )
        return np.moveaxis(self.sums[(slice(None), *inner)], -1, self.axis)


@per_backend
def predict_batch(model: keras.Model, x: Any, filled: int) -> Any:
    """Like `predict_on_batch`. Rows after the first `filled` only keep the shape the same."""
    return model.predict_on_batch(x)


@per_backend
def add_product_on_host(total: Any, values: Any, factors: Any) -> None:
    """`total += values * factors` for float32 NumPy arrays, in one pass where a backend can."""
    total += values * factors
