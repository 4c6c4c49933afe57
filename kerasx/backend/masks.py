"""Reads and attaches Keras masks. A layer call is the only public way to do so on every backend."""

import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import keras


class _MaskReader(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_reader")
        self.built = True

    def call(self, inputs: Any, mask: Any = None) -> list[Any]:
        return [] if mask is None else [mask]

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        return None


class _MaskWriter(keras.layers.Layer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(autocast=False, name="kerasx_mask_writer")
        self.built = True

    def call(self, inputs: list[Any]) -> Any:
        return inputs[0]

    def compute_mask(self, inputs: list[Any], previous_mask: Any) -> Any:
        return inputs[1]


class Trial(NamedTuple):
    has_mask: list[bool]  # of each output
    stripped: set[int]  # the `id`s of the inputs whose masks the call took away


class _Run(keras.Operation):  # type: ignore[misc]
    """To find the shapes of its outputs, Keras runs `function` on made-up values."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        super().__init__(name="kerasx_mask_trial")
        self.function = function

    def call(self, tensors: list[Any]) -> Any:
        return self.function(tensors)


_READER, _WRITER = _MaskReader(), _MaskWriter()


def attach_mask(x: Any, mask: Any) -> Any:
    return _WRITER([x, mask])


def read_mask(x: Any) -> Any:
    """The mask of a tensor, or None. `backend.mask_of` takes any input, and may be faster."""
    found = _READER(x)
    return found[0] if found else None


def masks_after_call(layer: Any, args: Any, kwargs: Any, masked: Collection[int]) -> Trial:
    """Tries a symbolic call on made-up values. `masked` has the `id`s of inputs with a mask."""
    symbols = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
    found: list[Trial] = []

    def run(tensors: list[Any]) -> Any:
        values = {
            id(symbol): attach_mask(x, keras.ops.ones(keras.ops.shape(x)[:2], "bool"))
            if id(symbol) in masked
            else x
            for symbol, x in zip(symbols, tensors, strict=True)
        }
        given, named = keras.tree.map_structure(lambda x: values.get(id(x), x), (args, kwargs))
        outputs = keras.tree.flatten(layer(*given, **named))
        stripped = {key for key in masked if read_mask(values[key]) is None}
        found.append(Trial([read_mask(x) is not None for x in outputs], stripped))
        return outputs

    with warnings.catch_warnings(action="ignore"):  # The call itself has given them already.
        _Run(run).compute_output_spec([keras.KerasTensor(x.shape, x.dtype) for x in symbols])
    return found[-1]
