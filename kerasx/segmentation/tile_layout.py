"""How a model's outputs lie on its input: their scale, their crop, and the stride of its pooling.

One size cannot tell a crop from a stride, so the model is asked for its outputs at a few others.
"""

import functools
import math
import weakref
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import keras

from kerasx.backend import private
from kerasx.checks import Checks

Shape: TypeAlias = tuple[int, ...]
# From a tile's spatial shape to that of each output. It raises if the model refuses the tile.
Probe: TypeAlias = Callable[[Shape], Sequence[Shape]]
# The same along one axis, with None for a length that is refused.
Lengths: TypeAlias = Callable[[int], Shape | None]

_LONGEST_STRIDE = 64
_known_shapes: weakref.WeakKeyDictionary[Any, dict[Shape, Any]] = weakref.WeakKeyDictionary()


class Span(NamedTuple):
    """One output along one axis. A tile that starts at `n` gives its pixels from `n * zoom` on."""

    zoom: Fraction
    tile: int
    image: int


class Layout(NamedTuple):
    """One axis of all outputs. Tiles must start at multiples of `stride`."""

    stride: int
    spans: Sequence[Span]
    rounds_up: bool = False  # whether the image's last, partial stride gives pixels


class Axis(NamedTuple):
    """What is known of an axis without a probe: lengths, and the options if they were given."""

    image: int
    tile: int
    outputs: Shape
    stride: int | None = None
    crop: int | None = None

    def layout(self, zooms: Sequence[Fraction], stride: int = 1) -> Layout:
        spans = [
            Span(zoom, side, math.floor(side + zoom * (self.image - self.tile)))
            for zoom, side in zip(zooms, self.outputs, strict=True)
        ]
        return Layout(math.lcm(self.stride or stride, *(x.denominator for x in zooms)), spans)


def find_layouts(
    axes: Sequence[Axis], model: Any, symbolic: Probe, by_running: Probe, checks: Checks
) -> list[Layout]:
    """The layout along each axis. A model is run on further sizes only as a last resort."""
    tile, is_fixed = tuple(axis.tile for axis in axes), _has_fixed_size(model)
    layouts = []
    for index, axis in enumerate(axes):
        keeps_size = set(axis.outputs) == {axis.tile}
        probes = [symbolic] * isinstance(model, keras.Model)
        probes += [by_running] * (not keeps_size and not is_fixed and axis.crop is None)
        found = (_measured(axis, _along(probe, tile, index), is_fixed) for probe in probes)
        layouts.append(next(filter(None, found), None) or _from_options(axis, checks))
    return layouts


def _has_fixed_size(model: Any) -> bool:
    inputs = getattr(model, "inputs", None) if isinstance(model, keras.Model) else None
    return bool(inputs and None not in inputs[0].shape[1:])


def _along(probe: Probe, tile: Shape, index: int) -> Lengths:
    @functools.cache
    def lengths(side: int) -> Shape | None:
        try:
            return tuple(int(x[index]) for x in probe((*tile[:index], side, *tile[index + 1 :])))
        except Exception:  # A model can refuse a size in any way.
            return None

    return lengths


def _measured(axis: Axis, lengths: Lengths, is_fixed: bool) -> Layout | None:
    steps = [_step(axis, lengths, output) for output in range(len(axis.outputs))]
    if None in steps:
        return None
    strides, zooms = zip(*filter(None, steps), strict=True)
    layout, period = axis.layout(zooms, math.lcm(*strides)), math.lcm(*strides)
    # This length has the image's remainder, so the model rounds it as it would round the image.
    alike = axis.tile + (axis.image - axis.tile) % period
    found = lengths(alike)
    if found is None or (is_fixed and axis.tile in axis.outputs):
        return layout  # The model cannot take the whole image, so no pixel of it is dropped.
    spans = [
        span._replace(image=int(side + span.zoom * (axis.image - alike)))
        for span, side in zip(layout.spans, found, strict=True)
    ]
    rounds_up = any(new.image > old.image for new, old in zip(spans, layout.spans, strict=True))
    return Layout(layout.stride, spans, rounds_up)


def _step(axis: Axis, lengths: Lengths, output: int) -> tuple[int, Fraction] | None:
    """An output's length is a staircase. Gives the width of a step, and the slope."""
    rises = [(axis.tile, axis.outputs[output])]
    while len(rises) < 3:
        side, height = rises[-1]
        tried = ((n, lengths(n)) for n in range(side + 1, side + _LONGEST_STRIDE + 1))
        rise = next(((n, x[output]) for n, x in tried if x and x[output] > height), None)
        if rise is None:
            return None
        rises.append(rise)
    (first, low), (second, high) = rises[1:]
    width = second - first
    # A scale such as 3/4 has uneven steps, which only show further on.
    ahead = max(16 // width, 2)
    far = lengths(first + ahead * width)
    is_even = far is not None and far[output] == low + ahead * (high - low)
    return (width, Fraction(high - low, width)) if is_even else None


def _from_options(axis: Axis, checks: Checks) -> Layout:
    sizes = f"a tile of {axis.tile} gives {', '.join(map(str, axis.outputs))} along an axis"
    if axis.crop is None and any(side % axis.tile for side in axis.outputs):
        raise checks.error(
            f"{sizes}, and the model's sizes do not tell a crop from a stride. Pass crop=0 if it "
            'only scales, by pooling or resizing. If it has padding="valid", pass the pixels that '
            f"it cuts off both ends together: crop={max(axis.tile - max(axis.outputs), 0)} if it "
            "does not scale too. If it pools, also pass the product of its strides as stride."
        )
    kept = axis.tile - (axis.crop or 0)
    if kept < 1:
        raise checks.error(f"crop is {axis.crop}, but must be less than the tile's {axis.tile}.")
    zooms = [Fraction(side, kept) for side in axis.outputs]
    if axis.stride and axis.stride > 1:
        zooms = [Fraction(max(round(x * axis.stride), 1), axis.stride) for x in zooms]
    elif any(x.numerator > 1 and x.denominator > 4 for x in zooms):
        raise checks.error(
            f"{sizes}, which is no plain scale of the {kept} pixels that crop={axis.crop} leaves. "
            "Correct crop, or pass the product of the model's strides as stride."
        )
    return axis.layout(zooms)


def output_shapes(model: keras.Model, shape: Shape) -> list[Shape]:
    """Of a batch of `shape`, without running the model, and whatever size its `Input` has."""
    known = _known_shapes.setdefault(model, {})
    if shape not in known:
        known[shape] = None  # Stays if the model raises.
        dtype = model.inputs[0].dtype if getattr(model, "inputs", None) else "float32"
        outputs = _output_spec(model, keras.KerasTensor(shape, dtype))
        known[shape] = [y.shape for y in keras.tree.flatten(outputs)]
    if known[shape] is None:
        raise ValueError(f"The model refuses the shape {shape}.")
    return list(known[shape])


def _output_spec(operation: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(operation, keras.Sequential):
        layers = operation.layers
        return functools.reduce(lambda x, layer: _output_spec(layer, x), layers, args[0])
    if isinstance(operation, keras.Function):
        return private.run_graph(operation, args[0], _output_spec)
    if isinstance(operation, keras.layers.Concatenate):
        # The layer compares its inputs' sizes only when it is built.
        return keras.ops.concatenate(args[0], operation.axis)
    return operation.compute_output_spec(*args, **kwargs)
