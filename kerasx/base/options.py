"""Options are declared once, as fields. The signature, checks, config and docstring follow."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import keras

from kerasx.backend import BACKEND, Function, backend
from kerasx.base import parsers
from kerasx.checks import PassCheck

Class = TypeVar("Class", bound=type)
# An option of such a name would hide a method or a property.
_RESERVED = {
    "call",
    "direction",
    "formula",
    "measure",
    "result",
    "rows",
    "score",
    "terms",
    "variables",
}
_LATER_SECTION = re.compile(r"(?m)^(Call arguments|Returns|Raises|Examples|References):$")
_WIDTH = 96


def option(
    default: Any = ...,
    *,
    doc: str | None = None,
    parser: parsers.Parser | None = None,
    kw_only: bool = True,
) -> Any:
    """Declares a constructor argument, which is also an attribute and a key of the saved config.

    An option that redeclares one of a base class keeps its `doc` and `parser` unless given others.

    Args:
        default: The value if none is passed. Without one, the argument is required.
        doc: The argument's entry in the class's docstring.
        parser: Takes the value that was passed, and returns the one to keep. To refuse it, it
            raises `ValueError` or `TypeError` with the words that follow "<option> must be".
            Without a parser, arrays and lists become tuples, and nothing is checked.
        kw_only: False allows the argument by position too.

    Returns:
        A dataclass field, to be assigned to an annotated name in a class body.

    Examples:
        >>> class SmoothRecall(kerasx.extend.CountMetric):
        ...     smooth: float = kerasx.extend.option(1.0, doc="Added to both counts.")
        ...
        ...     def formula(self, counts):
        ...         return (counts.tp + self.smooth) / (counts.tp + counts.fn + self.smooth)
        >>> SmoothRecall(smooth=2.0).get_config()["smooth"]
        2.0
    """
    given = {key: x for key, x in {"doc": doc, "parser": parser}.items() if x is not None}
    if default is ...:
        default = dataclasses.MISSING
    elif isinstance(default, list):
        default = parsers.plain(default)
    return dataclasses.field(default=default, kw_only=kw_only, metadata=given)


@dataclass_transform(kw_only_default=True, eq_default=False)
class Configurable:
    """Makes each subclass a dataclass of `option` fields, and lists them in its docstring."""

    _owner: ClassVar[str]  # the name that starts this class's error messages
    # Parts of the docstring that a family of classes shares.
    _other_arguments: ClassVar[dict[str, str]] = {}
    _inputs_doc: ClassVar[str] = ""
    _result_doc: ClassVar[str] = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._owner = vars(cls).get("_owner", cls.__name__)
        _redeclare_options(cls)
        _drop_outdated_shortcuts(cls)
        written = cls.__doc__ or ""
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        arguments = _option_docs(cls) | cls._other_arguments
        cls.__doc__ = _with_sections(written, arguments, cls._inputs_doc, cls._result_doc)

    def __post_init__(self) -> None:
        for field in self._options():
            value, parser = getattr(self, field.name), field.metadata.get("parser", parsers.plain)
            setattr(self, field.name, parsers.parse(self._owner, field.name, value, parser))

    @classmethod
    def _options(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cls)

    def get_config(self) -> dict[str, Any]:
        names = [field.name for field in self._options()]
        # A subclass may write its own `__init__`, as in Keras, and keep arguments as attributes.
        arguments = inspect.signature(type(self).__init__).parameters
        names += [name for name in arguments if name in vars(self) and name not in names]
        return {name: getattr(self, name) for name in names}


def in_place_of(method: str) -> Callable[[Function], Function]:
    """Marks an override that is right only for its class's own `method`, which it may never call.

    A subclass with another `method` does not inherit it, as with Python's `__eq__` and `__hash__`.
    """

    def mark(function: Function) -> Function:
        vars(function)["in_place_of"] = method
        return function

    return mark


def _drop_outdated_shortcuts(cls: type) -> None:
    for base in cls.__mro__[1:]:
        for name, value in vars(base).items():
            method = getattr(value, "in_place_of", None) if inspect.isfunction(value) else None
            is_inherited = method and getattr(cls, name) is value
            if method and is_inherited and getattr(cls, method) is not getattr(base, method):
                setattr(cls, name, getattr(super(base, cls), name))


def _redeclare_options(cls: type) -> None:
    """Gives a redeclared option its earlier doc and parser. A plain value is a new default."""
    inherited: dict[str, dataclasses.Field[Any]] = {}
    for base in reversed(cls.__mro__[1:]):
        inherited |= (
            {x.name: x for x in dataclasses.fields(base)} if dataclasses.is_dataclass(base) else {}
        )
    for name, value in list(vars(cls).items()):
        is_field = isinstance(value, dataclasses.Field)
        if name in inherited and not hasattr(value, "__get__"):
            field = value if is_field else option(value, kw_only=inherited[name].kw_only is True)
            field.metadata = MappingProxyType({**inherited[name].metadata, **field.metadata})
            setattr(cls, name, field)
            cls.__annotations__.setdefault(name, inherited[name].type)
        elif is_field and name in _RESERVED:
            raise TypeError(
                f"{cls.__name__}: {name!r} is taken by the base class. Rename the option."
            )


def _option_docs(cls: type[Configurable]) -> dict[str, str]:
    """Lists positional options first, then the class's own, and those of its bases last."""
    declared = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    fields = sorted(cls._options(), key=lambda x: declared.index(x.name) if x.kw_only else -1)
    return {field.name: field.metadata["doc"] for field in fields if "doc" in field.metadata}


@functools.cache
def _entry(name: str, description: str) -> str:
    text = f"{name}: {description}"
    return textwrap.fill(text, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)


def _with_sections(docstring: str, arguments: dict[str, str], *sections: str) -> str:
    """Puts "Args:" and `sections` after the description. Entries written by hand are kept."""
    text = inspect.cleandoc(docstring)
    heading = _LATER_SECTION.search(text)
    split = heading.start() if heading else len(text)
    description, rest = text[:split].rstrip(), text[split:]
    description, _, written = description.partition("Args:\n")
    entries = [_entry(*item) for item in arguments.items() if f"    {item[0]}:" not in written]
    listed = "\n".join(filter(None, [written, *entries]))
    parts = description.rstrip(), listed and f"Args:\n{listed}", *map(inspect.cleandoc, sections)
    return "\n\n".join(filter(None, [*parts, rest]))


def _honoured_dtype(value: Any) -> str:
    dtype = parsers.compute_dtype(value)
    if value is not None and backend.sum_dtype(dtype) != dtype:
        raise ValueError(f'left out or "float32", since Keras rounds float64 to that on {BACKEND}')
    return dtype


class CommonOptions(Configurable):
    """The options that every loss and metric has."""

    check_values: bool = option(
        True,
        doc="False skips the checks of the input's values. Those of its shapes still run.",
        parser=parsers.flag,
    )
    name: str | None = option(
        None,
        doc="The name in logs. By default, the class's name in snake_case, as its function has it.",
        parser=parsers.optional(parsers.text),
    )
    dtype: Any = option(
        None,
        doc='The dtype of the sums: float32 under every policy, or "float64" on TensorFlow.',
        parser=_honoured_dtype,
    )

    # A class may set this. It is never inherited, so that a subclass is logged under its own name.
    _default_name: ClassVar[str]
    # Options that an earlier release saved, and that never changed a result.
    _dropped_options: ClassVar[tuple[str, ...]] = ()
    # Whether the result depends on `y_pred - y_true` alone, which is then taken before rounding.
    _takes_only_errors: ClassVar[bool] = False
    # The checks of a whole pass whose signs a metric keeps in its state.
    _pass_checks: ClassVar[tuple[PassCheck, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "_default_name" not in vars(cls):
            word_starts = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])"
            name = cls.__name__.replace("IoU", "Iou").lstrip("_")
            cls._default_name = re.sub(word_starts, "_", name).lower()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.name = self.name or self._default_name
        self._sum_dtype = backend.sum_dtype(self.dtype)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes an object with the same options.

        Args:
            config: What `get_config` returned.
        """
        options = {key: x for key, x in config.items() if key not in cls._dropped_options}
        # A model that was saved on TensorFlow opens on every backend.
        if options.get("dtype") == "float64":
            options["dtype"] = backend.sum_dtype("float64")
        return cls(**options)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_"):
            vars(self)["_recalled"] = {}  # See `inputs.reader.recall`.


def register(cls: Class) -> Class:
    """Lets Keras load one of kerasx's own classes as `kerasx>Name`, part of the file format."""
    keras.saving.register_keras_serializable("kerasx")(cls)
    return cls
