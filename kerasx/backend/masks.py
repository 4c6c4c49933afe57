"""Reads and attaches Keras masks. A layer call is the only public way to do so on every backend."""

from typing import Any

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


_READER, _WRITER = _MaskReader(), _MaskWriter()


def attach_mask(x: Any, mask: Any) -> Any:
    return _WRITER([x, mask])


def read_mask(x: Any) -> Any:
    """The mask of a tensor, or None. `backend.mask_of` takes any input, and may be faster."""
    found = _READER(x)
    return found[0] if found else None
