"""Predicts images that are too large for a model, a tile at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import per_backend
from kerasx.base import parsers
from kerasx.base.channel_axes import image_channel_axis
from kerasx.base.tensors import read_array, to_numpy
from kerasx.checks import Checks
from kerasx.segmentation.tile_grid import TileGrid, box_at, tile_weights
from kerasx.segmentation.tile_layout import Axis, Layout, Shape, Span, find_layouts, output_shapes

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
    crop: Any = None,
    stride: Any = None,
    batch_size: int = 4,
    channel_axis: int | str = "auto",
    verbose: int | bool = True,
) -> Any:
    """Runs `model` on overlapping tiles, and blends its outputs into whole images.

    The result has the size that the model would give for the whole image, and tiles start on the
    grid of the model's pooling. Every batch has the same shape, so the model compiles once. An
    image that is smaller than a tile is padded with zeros on both sides. Beyond the result and that
    padding, it needs the memory of a few tiles.

    Tiles start `int(tile * (1 - overlap))` apart, rounded down to whole strides. If the model crops
    a tile, what is left of it counts. The Gaussian's sigma is an eighth of a tile's side. A strided
    layer with `padding="same"` keeps the windows that it has at a multiple of its stride.

    The crop and the stride are found from the outputs' sizes for tiles of a few other sizes. A
    Keras model is asked for shapes alone, and a function that changes the size is run on tiles of
    zeros. A function that keeps the size is not asked, so pass `stride` if it pools inside, and
    `crop` if upsampling makes up for a crop.

    Args:
        model: A Keras model with one input, or a function of a batch of tiles. Each output must be
            a map, which may be scaled, or cropped as by `padding="valid"`.
        x: A batch of images or volumes with a channel axis. A memory-mapped array stays on disk.
        tile_shape: A tile's size along each spatial axis, or one size for all.
        overlap: The share of a tile that the next one covers too: one number, or one per axis.
        blend: `"gaussian"` trusts a tile's centre most, and `"constant"` all positions alike.
        flip_axes: Spatial axes of `x`, such as `(1, 2)`. Each tile is also predicted mirrored along
            every combination of them, and the results are averaged.
        crop: The pixels that the model cuts off both ends of a tile together: one number, or one
            per axis. It is needed only if an error asks for it.
        stride: Tiles start at multiples of this: one number, or one per axis. By default it is the
            product of the model's strides, as far as its sizes show them.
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
    size = images.shape[2:] if is_first else images.shape[1:-1]
    tile = _per_axis("tile_shape", tile_shape, parsers.integer(1), rank, checks)
    overlap = _per_axis("overlap", overlap, parsers.rate, rank, checks)
    strides, crops = (
        [None] * rank if value is None else _per_axis(name, value, parser, rank, checks)
        for name, value, parser in (
            ("stride", stride, parsers.integer(1)),
            ("crop", crop, parsers.integer(0)),
        )
    )
    blend = parsers.parse(checks.owner, "blend", blend, parsers.one_of("gaussian", "constant"))
    batch_size = parsers.parse(checks.owner, "batch_size", batch_size, parsers.integer(1))
    once = _as_function(model, checks)
    predict = _with_flips(once, _read_flips(flip_axes, images.ndim, axis, checks))

    def batches(layouts: Sequence[Layout]) -> tuple[TileGrid, list[Any]]:
        grid = TileGrid.over(size, tile, overlap, layouts)
        places = list(itertools.product(range(len(images)), grid.starts))
        return grid, [places[at : at + batch_size] for at in range(0, len(places), batch_size)]

    # The first batch shows the outputs' sizes. It is cut as for a model that keeps the size.
    axes = [Axis(*x) for x in zip(size, tile, zip(tile), strides, crops, strict=True)]
    guess, (first, *_) = batches([x.layout([Fraction(1)]) for x in axes])
    outputs = predict(_cut(images, first, guess, batch_size, axis), len(first))
    layouts = _layouts(model, once, images, outputs, axes, axis, checks)
    grid, groups = batches(layouts)
    is_reusable = (first, guess.margins, guess.repeats) == (groups[0], grid.margins, grid.repeats)

    canvases = [
        _Canvas(y.shape[axis], len(images), grid, spans, blend, axis)
        for y, *spans in zip(keras.tree.flatten(outputs), *(x.spans for x in layouts), strict=True)
    ]
    progress = keras.utils.Progbar(
        sum(map(len, groups)), verbose=int(bool(verbose)), unit_name="tile"
    )
    for index, chosen in enumerate(groups):
        if index or not is_reusable:
            outputs = predict(_cut(images, chosen, grid, batch_size, axis), len(chosen))
        for canvas, tiles in zip(canvases, keras.tree.flatten(outputs), strict=True):
            canvas.add(tiles, chosen)
        progress.add(len(chosen))
    return keras.tree.pack_sequence_as(outputs, [canvas.finished() for canvas in canvases])


def _layouts(
    model: Any,
    predict: Predict,
    images: Array,
    outputs: Any,
    axes: Sequence[Axis],
    channel_axis: int,
    checks: Checks,
) -> list[Layout]:
    """How the outputs lie on the image along each axis. `outputs` are those of a batch of tiles."""
    shapes = [y.shape for y in keras.tree.flatten(outputs)]
    for shape in shapes:
        if len(shape) != images.ndim:
            raise checks.error(
                f"the model gives an output of shape {shape}, but each must have a channel axis "
                f"and {len(axes)} spatial axes, as the tiles do."
            )
    spatial = slice(2, None) if channel_axis == 1 else slice(1, -1)

    def batch_of(tile: Shape) -> Shape:
        return (1, *_with_channels(tile, images.shape[channel_axis], channel_axis))

    def symbolic(tile: Shape) -> list[Shape]:
        return [shape[spatial] for shape in output_shapes(model, batch_of(tile))]

    def by_running(tile: Shape) -> list[Shape]:
        found = predict(np.zeros(batch_of(tile), _tile_dtype(images)), 1)
        return [y.shape[spatial] for y in keras.tree.flatten(found)]

    sides = zip(*(shape[spatial] for shape in shapes), strict=True)
    axes = [x._replace(outputs=side) for x, side in zip(axes, sides, strict=True)]
    layouts = find_layouts(axes, model, symbolic, by_running, checks)
    for axis, layout in zip(axes, layouts, strict=True):
        for span in layout.spans:
            if span.image < 1:
                raise checks.error(
                    f"x has a side of {axis.image}, of which the model leaves no pixel. Pad x."
                )
            if span.tile < min(span.image, int(layout.stride * span.zoom)):
                raise checks.error(
                    f"a tile of {axis.tile} gives {span.tile} pixels, which leaves gaps between "
                    f"tiles at a stride of {layout.stride}. Pass a larger tile_shape."
                )
            share = math.ceil(math.ceil(axis.tile / layout.stride) * layout.stride * span.zoom)
            if span.tile > share and axis.image > axis.tile:
                raise checks.error(
                    f"a tile of {axis.tile} gives {span.tile} pixels, which is more than its share "
                    f"of {share}, so its edges lack what the next tile would add. A transposed "
                    'convolution with padding="valid" does this. Crop '
                    f"{span.tile - share} off each end of the output, as with Cropping2D, or pass "
                    "a tile_shape that is as large as x."
                )
    return layouts


def _with_channels(shape: Sequence[int], channels: int, axis: int) -> Shape:
    return (channels, *shape) if axis == 1 else (*shape, channels)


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
    shape = _with_channels(grid.tile, images.shape[axis], axis)
    tiles = np.zeros((batch_size, *shape), _tile_dtype(images))
    sources, targets = np.moveaxis(images, axis, -1), np.moveaxis(tiles, axis, -1)
    for tile, (sample, start) in zip(targets, places, strict=False):
        part = sources[sample][box_at(start, grid.tile)]
        if any(grid.repeats):
            room = np.subtract(grid.tile, grid.margins) - part.shape[:-1]
            part = np.pad(part, [(0, n) for n in (*np.minimum(room, grid.repeats), 0)], "edge")
        tile[box_at(grid.margins, part.shape[:-1])] = part
    return tiles


def _tile_dtype(images: Array) -> Any:
    # Some formats of scans are big-endian, which no backend takes.
    return np.float32 if images.dtype.kind == "f" else images.dtype.newbyteorder("=")


class _Canvas:
    """One output of all images, to which the tiles are added."""

    def __init__(
        self,
        channels: int,
        samples: int,
        grid: TileGrid,
        spans: Sequence[Span],
        blend: str,
        axis: int,
    ) -> None:
        self.axis, self.tile = axis, [span.tile for span in spans]

        def scaled(place: Sequence[int]) -> list[int]:
            return [int(at * span.zoom) for at, span in zip(place, spans, strict=True)]

        self.starts = {start: scaled(start) for start in grid.starts}
        self.image = box_at(scaled(grid.margins), [span.image for span in spans])
        shape = _with_channels(np.add(scaled(grid.starts[-1]), self.tile).tolist(), channels, axis)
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
            box = box_at(self.starts[start], self.tile)
            target = self.result[(sample, slice(None), *box) if self.axis == 1 else (sample, *box)]
            add_product_on_host(target, tile, self.factors)

    def finished(self) -> Array:
        """Divides by the total weights, a slab at a time, and crops any padding."""
        starts = self.starts.values()
        cuts = sorted({edge for start in starts for edge in (start[0], start[0] + self.tile[0])})
        for top, bottom in itertools.pairwise(cuts):
            total = np.zeros((bottom - top, *self.sums.shape[2:-1]), np.float32)
            for first, *others in starts:
                if first <= top < first + self.tile[0]:
                    rows = self.weights[top - first : bottom - first]
                    total[(slice(None), *box_at(others, self.tile[1:]))] += rows
            self.sums[:, top:bottom] /= total[..., None]
        return np.moveaxis(self.sums[(slice(None), *self.image)], -1, self.axis)


@per_backend
def predict_batch(model: keras.Model, x: Any, filled: int) -> Any:
    """Like `predict_on_batch`. Rows after the first `filled` only keep the shape the same."""
    return model.predict_on_batch(x)


@per_backend
def add_product_on_host(total: Any, values: Any, factors: Any) -> None:
    """`total += values * factors` for float32 NumPy arrays, in one pass where a backend can."""
    total += values * factors
