"""Parsers of option values. Each returns a plain Python value that survives a trip through JSON,
or raises `TypeError` or `ValueError` with the words that follow "<option> must be"."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np

from kerasx.base import limits

Parser: TypeAlias = Callable[[Any], Any]


def parse(owner: str, name: str, value: Any, parser: Parser) -> Any:
    """Runs `parser`, and puts the object, the option and the value into its error message."""
    try:
        return parser(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{owner}: {name} must be {error}; got {value!r}.") from None


def _as_python(value: Any) -> Any:
    if keras.ops.is_tensor(value):
        value = keras.ops.convert_to_numpy(value)
    return value.tolist() if hasattr(value, "tolist") else value


def plain(value: Any) -> Any:
    """Accepts anything. Arrays and lists become tuples, as they must after loading."""
    value = _as_python(value)
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def flag(value: Any) -> bool:
    """The parser of an option that is True or False.

    Args:
        value: What was passed.

    Examples:
        >>> kerasx.extend.flag(np.True_)
        True
    """
    if not isinstance(value, bool | np.bool_):
        raise TypeError("True or False")
    return bool(value)


def text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError("a string that is not empty")
    return str(value)


def integer(low: float = -math.inf, high: float = math.inf) -> Parser:
    expected = "an integer" + (f" of at least {low}" if low > -math.inf else "")
    expected += f" and at most {high}" if high < math.inf else ""

    def parser(value: Any) -> int:
        value = _as_python(value)
        if isinstance(value, bool) or not isinstance(value, int):
            raise TypeError(expected)
        if not low <= value <= high:
            raise ValueError(expected)
        return value

    return parser


def number(expected: str, accepts: Callable[[float], bool]) -> Parser:
    """Returns an option's parser that takes one finite number, as a float.

    Args:
        expected: The words that follow "<option> must be" in the error.
        accepts: Says whether a number is in range.

    Examples:
        >>> kerasx.extend.number("above 0", lambda x: x > 0)(2)
        2.0
    """

    def parser(value: Any) -> float:
        value = _as_python(value)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(expected)
        if not math.isfinite(value) or not accepts(float(value)):
            raise ValueError(expected)
        return float(value)

    return parser


finite = number("a finite number", lambda _: True)
positive = number("a finite number above 0", lambda value: value > 0)
non_negative = number("a finite number of at least 0", lambda value: value >= 0)
rate = number("a number from 0 up to, but not, 1", lambda value: 0 <= value < 1)
fraction = number("a number from 0 to 1", lambda value: 0 <= value <= 1)


def up_to(limit: float, parser: Parser) -> Parser:
    """Also refuses a number that is larger in magnitude than `limit`."""
    within = number(f"at most {limit:g} in magnitude", lambda value: abs(value) <= limit)
    return lambda value: within(parser(value))


factor = up_to(limits.FACTOR, non_negative)
signed_factor = up_to(limits.FACTOR, finite)


def one_of(*choices: str | None) -> Parser:
    """Returns an option's parser that takes one of a few strings.

    Args:
        *choices: The strings, and None if that is allowed.

    Examples:
        >>> kerasx.extend.one_of("mean", "max")("max")
        'max'
    """

    def parser(value: Any) -> Any:
        if not isinstance(value, str | None) or value not in choices:
            raise ValueError(f"one of {', '.join(map(repr, choices))}")
        return value

    return parser


def optional(parser: Parser) -> Parser:
    return lambda value: None if value is None else parser(value)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range)


def sequence(item: Parser, *, distinct: bool = False) -> Parser:
    def parser(value: Any) -> tuple[Any, ...]:
        value = _as_python(value)
        if not _is_sequence(value):
            raise TypeError("a list or tuple")
        try:
            items = tuple(map(item, value))
        except (TypeError, ValueError) as error:
            raise type(error)(f"a sequence in which each item is {error}") from None
        if not items:
            raise ValueError("a sequence that is not empty")
        if distinct and len(set(items)) < len(items):
            raise ValueError("a sequence without repeats")
        return items

    return parser


def one_or_several(item: Parser) -> Parser:
    return lambda value: sequence(item)(value) if _is_sequence(_as_python(value)) else item(value)


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Turns None, one item or a tuple of items into a tuple."""
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)


def channel_axis(value: Any) -> int | None:
    axis: int | None = optional(integer())(value)
    if axis == 0:
        raise ValueError("an axis other than the batch axis, or None")
    return axis


def interval(value: Any) -> tuple[float, float]:
    ends = sequence(finite)(value)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("a pair (low, high) with low below high")
    return ends[0], ends[1]


def class_weights(value: Any) -> tuple[float, ...] | dict[int, float] | None:
    if value is None:
        return None
    if hasattr(value, "to_dict"):
        # A pandas Series from `value_counts` is not in the order of the ids, so read its index.
        value = value.to_dict()
    if not isinstance(value, Mapping):
        weights: tuple[float, ...] = sequence(factor)(value)
        if not any(weights):
            raise ValueError("above 0 for some class")
        return weights
    try:
        # JSON turns the ids into strings.
        ids = [integer(0)(int(key) if isinstance(key, str) else key) for key in value]
        return dict(zip(ids, map(factor, value.values()), strict=True))
    except (TypeError, ValueError) as error:
        raise type(error)(f"a dict of class ids to weights from 0 to {limits.FACTOR:g}") from None


def activation(value: Any) -> Any:
    expected = "the name of a Keras activation, a function or None"
    # A layer's weights would not be built on loading.
    if isinstance(value, keras.Layer) or not (isinstance(value, str | None) or callable(value)):
        raise TypeError(expected)
    try:
        keras.activations.get(value)
    except ValueError:
        raise ValueError(expected) from None
    return value


def compute_dtype(value: Any) -> str:
    """The dtype for sums, which need at least float32 whatever the policy."""
    try:
        dtype = keras.dtype_policies.get(value or keras.config.floatx()).compute_dtype
    except (TypeError, ValueError):
        dtype = ""
    if "float" not in dtype:
        raise ValueError("a floating-point dtype or a dtype policy")
    return "float64" if dtype == "float64" else "float32"
