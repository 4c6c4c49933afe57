"""Checks that a layer keeps kerasx's promises."""

from typing import Any, NamedTuple

import keras
import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import dtype_of, to_numpy
from kerasx.testing import invariants
from kerasx.testing.common import (
    HALF_PRECISIONS,
    Names,
    NotApplicable,
    as_ragged,
    assert_gradient_matches_differences,
    assert_same,
    call_with_unknown_sizes,
    rebuilt,
    run_checks,
    tensor,
    through_file,
    through_json,
)
from kerasx.testing.label_checks import masked


class _Example(NamedTuple):
    inputs: list[Any]
    mask: Any


def _call(layer: Any, inputs: list[Any], mask: Any = None) -> Any:
    first, *others = (x if ops.is_tensor(x) else tensor(x) for x in inputs)
    return layer(masked(first, mask), *others)


def _with_weights_of(layer: Any, copy: Any, example: _Example) -> Any:
    _call(copy, example.inputs)
    copy.set_weights(layer.get_weights())
    return copy


def _model(layer: Any, example: _Example, *, known_sizes: bool = True) -> keras.Model:
    inputs = []
    for x in map(tensor, example.inputs):
        shape = tuple(x.shape[1:])
        if not known_sizes and len(shape) > 1:
            shape = (*[None] * (len(shape) - 1), shape[-1])
        inputs.append(keras.Input(shape, dtype=dtype_of(x)))
    return keras.Model(inputs, layer(*inputs))


def _config(layer: Any, example: _Example) -> None:
    copy = _with_weights_of(layer, through_json(layer), example)
    assert_same(_call(copy, *example), _call(layer, *example), "from_config")


def _file(layer: Any, example: _Example) -> None:
    loaded = through_file(_model(layer, example))
    assert_same(
        loaded(list(map(tensor, example.inputs))), _call(layer, example.inputs), "after loading"
    )


def _jit(layer: Any, example: _Example) -> None:
    for jit in (False, True):
        model = _model(layer, example)
        model.compile(jit_compile=jit)
        actual = model.predict_on_batch(example.inputs)
        assert_same(actual, _call(layer, example.inputs), f"with jit_compile={jit}")


def _unknown_sizes(layer: Any, example: _Example) -> None:
    model = _model(layer, example, known_sizes=False)
    actual = call_with_unknown_sizes(lambda *x: model(list(x)), *map(tensor, example.inputs))
    assert_same(actual, _call(layer, example.inputs), "with unknown sizes")


def _mixed_precision(layer: Any, example: _Example) -> None:
    for dtype in HALF_PRECISIONS:
        copy = _with_weights_of(layer, rebuilt(layer, dtype=f"mixed_{dtype}"), example)
        assert_same(_call(copy, *example), _call(layer, *example), f"mixed_{dtype}", 0.05)


def _gradient(layer: Any, example: _Example) -> None:
    if not any(x.dtype.kind == "f" for x in example.inputs):
        raise NotApplicable("the example has no float input")
    for index, x in enumerate(example.inputs):

        def projection(value: Tensor, at: int = index) -> Tensor:
            inputs = [*example.inputs[:at], value, *example.inputs[at + 1 :]]
            output = keras.tree.flatten(_call(layer, inputs, example.mask))[0]
            return ops.mean(output * tensor(np.random.default_rng(1).normal(size=output.shape)))

        if x.dtype.kind == "f":
            assert_gradient_matches_differences(projection, x)


def _batch_splits(layer: Any, example: _Example) -> None:
    mask = None if example.mask is None else example.mask[-1:]
    alone = _call(layer, [x[-1:] for x in example.inputs], mask)
    together = keras.tree.map_structure(lambda y: y[-1:], _call(layer, *example))
    assert_same(alone, together, "the last sample alone")


def _ignored_content(layer: Any, example: _Example) -> None:
    if example.mask is None:
        raise NotApplicable("the example has no mask")
    first, *others = example.inputs
    spoiled = first.copy()
    spoiled[~example.mask] = np.nan if first.dtype.kind == "f" else first.max()

    def at_real_positions(output: Tensor) -> Any:
        output = to_numpy(output)
        has_positions = (
            output.ndim > example.mask.ndim
            and output.shape[: example.mask.ndim] == example.mask.shape
        )
        return output[example.mask] if has_positions else output

    actual, expected = (
        keras.tree.map_structure(at_real_positions, _call(layer, [x, *others], example.mask))
        for x in (spoiled, first)
    )
    assert_same(actual, expected, "with other values under the mask")


def _ragged(layer: Any, example: _Example) -> None:
    first, *others = example.inputs
    invariants.require_built_on_kerasx(layer)
    if example.mask is None or first.ndim < 3:
        raise NotApplicable("the example has no mask of positions")
    real = invariants.shortened(first)
    ragged = as_ragged(tensor(first), real)
    padded = first * real[(..., *[None] * (first.ndim - 2))]
    expected = _call(layer, [padded, *others], real)
    assert_same(layer(ragged, *map(tensor, others)), expected, "ragged input")


def _data_format(layer: Any, example: _Example) -> None:
    invariants.require_channel_axis(layer)
    first = _Example([np.moveaxis(x, -1, 1) for x in example.inputs], None)
    invariants.assert_follows_data_format(
        layer,
        lambda copy: ops.moveaxis(_call(_with_weights_of(layer, copy, first), *first), 1, -1),
        _call(layer, example.inputs),
    )


def _repeated_call(layer: Any, example: _Example) -> None:
    invariants.assert_compiles_once(layer, lambda: _call(layer, *example))


_CHECKS = {
    "config": _config,
    "file": _file,
    "jit": _jit,
    "unknown_sizes": _unknown_sizes,
    "mixed_precision": _mixed_precision,
    "gradient": _gradient,
    "batch_splits": _batch_splits,
    "ignored_content": _ignored_content,
    "ragged": _ragged,
    "data_format": _data_format,
    "repeated_call": _repeated_call,
}
LAYER_CHECKS = tuple(_CHECKS)


def check_layer(
    layer: keras.layers.Layer,
    *inputs: Any,
    mask: Any = None,
    only: Names | None = None,
    skip: Names = (),
) -> dict[str, str]:
    """Holds a layer to kerasx's promises on the active backend, in inference mode.

    Args:
        layer: Any layer that is registered for saving.
        *inputs: An example of each positional argument, of at least two samples.
        mask: A Keras mask for the first input. Without it, "ignored_content" does not apply.
        only: The checks to run, out of `LAYER_CHECKS`; all by default.
        skip: Checks to leave out.

    Returns:
        The checks that do not apply to this object, example or backend, each with the reason.

    Raises:
        AssertionError: With every check that failed, and why.

    Examples:
        >>> kerasx.testing.check_layer(keras.layers.Dense(2), np.ones((3, 4)), only="config")
        {}
    """
    if not isinstance(layer, keras.layers.Layer):
        raise TypeError(f"check_layer: layer must be a Layer instance; got {layer!r}.")
    arrays = [to_numpy(x) for x in inputs]
    if not arrays or any(x.ndim == 0 or len(x) < 2 for x in arrays):
        raise ValueError("check_layer: pass an example of each input, of at least 2 samples.")
    example = _Example(arrays, None if mask is None else to_numpy(mask).astype(bool))
    _call(layer, *example)
    return run_checks("check_layer", _CHECKS, only, skip, layer, example)
