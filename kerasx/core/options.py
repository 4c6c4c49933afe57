"""Options are declared once, as fields. The signature, the checks and the config follow."""

import dataclasses
import inspect
from typing import Any, Self, TypeVar, dataclass_transform

import keras

from kerasx.core import parsers
from kerasx.runtime import ops

Class = TypeVar("Class", bound=type)


def option(default: Any = dataclasses.MISSING, *, parser: Any, kw_only: bool = True) -> Any:
    """A constructor argument, and a key of the saved config."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"parser": parser})


@dataclass_transform(kw_only_default=True, eq_default=False)
class Configurable:
    """Makes each subclass a dataclass of `option` fields."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)

    def __post_init__(self) -> None:
        for field in self._options():
            value, parser = getattr(self, field.name), field.metadata["parser"]
            setattr(self, field.name, parsers.parse(self._owner, field.name, value, parser))

    @classmethod
    def _options(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cls)

    @property
    def _owner(self) -> str:
        """What error messages call this object."""
        return type(self).__name__

    def get_config(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self._options()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


class Named(Configurable):
    """The options that every loss and metric has."""

    check_values: bool = option(True, parser=parsers.flag)
    name: str | None = option(None, parser=parsers.optional(parsers.text))
    dtype: Any = option(None, parser=parsers.compute_dtype)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.name = self.name or getattr(type(self), "_twin_name", self._owner)

    @property
    def _sum_dtype(self) -> str:
        return ops.sum_dtype(self.dtype)


def register(cls: Class) -> Class:
    """Lets Keras load the class as `kerasx>Name`, which is part of the file format."""
    keras.saving.register_keras_serializable("kerasx")(cls)
    return cls


def describe_twin(twin: Any, cls: Any, name: str, summary: str) -> None:
    """Gives a function the name, docstring and signature of a twin of `cls`."""
    cls._twin_name = name
    plain = inspect.Parameter.POSITIONAL_OR_KEYWORD
    tensors = [
        inspect.Parameter("y_true", plain),
        inspect.Parameter("y_pred", plain),
        inspect.Parameter("sample_weight", plain, default=None),
    ]
    options = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(cls).parameters.values()
    ]
    twin.__name__ = twin.__qualname__ = name
    twin.__module__ = cls.__module__
    twin.__signature__ = inspect.Signature(tensors + options)
    twin.__doc__ = f"{summary}\n\n{inspect.getdoc(cls)}"
