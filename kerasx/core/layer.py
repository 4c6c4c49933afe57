"""The base class of layers, which takes options as fields beside Keras's own arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import keras

from kerasx.core import parsers
from kerasx.core.options import Configurable, option

_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "autocast", "activity_regularizer")


class Layer(Configurable, keras.layers.Layer):  # type: ignore[misc]
    """A layer whose options are `option` fields. A subclass makes its sublayers in `__post_init__`.

    Keras casts no input, since that would round masks and biases: `call` casts what it needs.
    """

    _other_arguments: ClassVar[dict[str, str]] = {
        "**kwargs": f"Keras's arguments of any layer: `{'`, `'.join(_KERAS_ARGUMENTS)}`."
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        has_own_init = "__init__" in vars(cls)
        super().__init_subclass__(**kwargs)
        for field in cls._options():
            # torch keeps sublayers apart from attributes, so a default on the class would hide one.
            if field.name in vars(cls):
                delattr(cls, field.name)
        if not has_own_init:
            cls.__init__ = _with_keras_arguments(cls.__init__)  # type: ignore[method-assign]

    def get_config(self) -> dict[str, Any]:
        options = {name: _serialized(value) for name, value in super().get_config().items()}
        return {**keras.layers.Layer.get_config(self), **options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: _deserialized(value) for name, value in config.items()})


def _serialized(value: Any) -> Any:
    if not callable(value):
        return value
    # Keras marks an object as shared only on its second serialization. It then marks the first
    # config too, but that may have been copied already. Serializing twice marks every object.
    keras.saving.serialize_keras_object(value)
    return keras.saving.serialize_keras_object(value)


def _deserialized(value: Any) -> Any:
    is_object = isinstance(value, dict) and "class_name" in value
    return keras.saving.deserialize_keras_object(value) if is_object else value


def _with_keras_arguments(set_options: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(set_options)
    def initialise(self: Layer, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in _KERAS_ARGUMENTS if name in kwargs}
        keras.layers.Layer.__init__(self, **{**given, "autocast": False, "trainable": True})
        set_options(self, *args, **kwargs)
        # Only the setter freezes sublayers, and on TensorFlow only if the value changes.
        if not given.get("trainable", True):
            self.trainable = False

    signature = inspect.signature(set_options)
    others = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    initialise.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), others]
    )
    return initialise


check_values_option = functools.partial(
    option,
    True,
    doc="False skips the checks of the input's values, such as that a mask holds only 0 and 1.",
    parser=parsers.flag,
)
