"""A model's weights as NumPy arrays."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.base.tensors import is_float, to_numpy

Array: TypeAlias = NDArray[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class ModelWeights:
    """A copy of a model's weights, with the trainable and the other ones apart.

    Like `get_weights()`, it holds no random seeds, metric state or optimizer state.

    Args:
        trainable: The arrays of `model.trainable_weights`.
        non_trainable: The arrays of `model.non_trainable_weights`.
        is_trainable: For each weight in `get_weights()` order, which of the two holds it.

    Examples:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization()])
        >>> weights = kerasx.ModelWeights.from_model(model)
        >>> len(weights.trainable), len(weights.non_trainable), len(weights.to_list())
        (2, 2, 4)
    """

    trainable: tuple[Array, ...]
    non_trainable: tuple[Array, ...]
    is_trainable: tuple[bool, ...]

    def __post_init__(self) -> None:
        expected = (self.is_trainable.count(True), self.is_trainable.count(False))
        given = (len(self.trainable), len(self.non_trainable))
        if given != expected:
            raise ValueError(
                f"ModelWeights: is_trainable describes {expected[0]} trainable and {expected[1]} "
                f"other arrays; got {given[0]} and {given[1]}."
            )

    @classmethod
    def from_model(cls, model: keras.Layer) -> Self:
        """Copies a model's weights.

        Args:
            model: A built model or layer.
        """
        return cls.from_list(_variables(model), like=model)

    @classmethod
    def from_list(cls, arrays: Iterable[Any], like: "keras.Layer | ModelWeights") -> Self:
        """Copies a list of arrays.

        Args:
            arrays: In the order of `get_weights()`.
            like: A model, or a `ModelWeights`, that says which of them are trainable.
        """
        if isinstance(like, ModelWeights):
            flags, expected = like.is_trainable, like.to_list()
        else:
            expected = _variables(like)
            trained = set(map(id, like.trainable_weights))
            flags = tuple(id(variable) in trained for variable in expected)
        copies = [array.copy() for array in read_weight_arrays(arrays, "ModelWeights: the list")]
        check_shapes(copies, expected, "ModelWeights: the list", "the model")
        pairs = list(zip(copies, flags, strict=True))
        return cls(
            tuple(array for array, trainable in pairs if trainable),
            tuple(array for array, trainable in pairs if not trainable),
            flags,
        )

    def to_list(self) -> list[Array]:
        """The arrays in `get_weights()` order."""
        trainable, others = iter(self.trainable), iter(self.non_trainable)
        return [next(trainable if flag else others) for flag in self.is_trainable]

    def assign_to(self, model: keras.Layer) -> None:
        """Writes all weights into a model, or none if any does not fit.

        Args:
            model: A built model or layer.
        """
        subject = "ModelWeights.assign_to: the source"
        variables, arrays = _variables(model), read_weight_arrays(self, subject)
        check_shapes(arrays, variables, subject, "the model")
        values = [_storable(*pair) for pair in zip(arrays, variables, strict=True)]
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)


def _variables(model: Any) -> list[keras.Variable]:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"ModelWeights: expected a model or layer; got a {type(model).__name__}.")
    if not model.built:
        raise ValueError(
            f"ModelWeights: {model.name!r} is not built. Give it a keras.Input, or call it once."
        )
    return list(model.weights)


def read_weight_arrays(weights: Any, subject: str) -> list[Array]:
    if isinstance(weights, ModelWeights):
        weights = weights.to_list()
    if not isinstance(weights, Iterable) or hasattr(weights, "shape"):
        raise TypeError(
            f"{subject} must be a ModelWeights or a list of arrays; got a {type(weights).__name__}."
        )
    arrays = [np.asarray(to_numpy(weight)) for weight in weights]
    for position, array in enumerate(arrays):
        # NumPy gives bfloat16 and float8 no kind of their own.
        if array.dtype.kind not in "biu" and "float" not in array.dtype.name:
            raise TypeError(f"{subject} has weight {position} in {array.dtype}, not in numbers.")
    return arrays


def check_shapes(arrays: list[Array], expected: list[Any], subject: str, other: str) -> None:
    if len(arrays) != len(expected):
        mismatches = [f"it has {len(arrays)} weights, not {len(expected)}"]
    else:
        mismatches = [
            f"weight {getattr(like, 'path', position)} has shape {array.shape}, not "
            f"{tuple(like.shape)}"
            for position, (array, like) in enumerate(zip(arrays, expected, strict=True))
            if array.shape != tuple(like.shape)
        ]
    if mismatches:
        raise ValueError(
            f"{subject} does not match {other}: {'; '.join(mismatches)}. Build the same model "
            "everywhere."
        )


def _storable(array: Array, variable: keras.Variable) -> Array:
    """Casts `array` to the variable's dtype, and raises if that loses more than rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        value = array.astype(variable.dtype, order="C")
    subject = f"ModelWeights.assign_to: the values for {variable.path}"
    if not is_float(variable):
        if not np.array_equal(value, array):
            raise ValueError(
                f"{subject} do not fit its dtype, {variable.dtype}. If they were averaged, use "
                "average_weights, which leaves integers whole."
            )
    # An infinity is accepted where the model has the same one already, as in a constant mask.
    elif (bad := ~np.isfinite(value)).any() and (value[bad] != to_numpy(variable)[bad]).any():
        raise ValueError(f"{subject} hold NaN, or are infinite in {variable.dtype}.")
    return value
