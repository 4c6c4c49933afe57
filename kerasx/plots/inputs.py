"""Reads the arrays and names that plots are given."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kerasx import parsers
from kerasx.tensors.checks import Checks
from kerasx.tensors.convert import to_numpy

Array: TypeAlias = NDArray[Any]


def read_array(x: Any, role: str, checks: Checks) -> Array:
    try:
        array: Array = to_numpy(x)
        # bfloat16 and object columns are numbers too, but NumPy's own functions refuse them.
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise TypeError(
            f"{checks.owner}: {role} must be one rectangular array of numbers; got a "
            f"{type(x).__name__} that is not."
        ) from None


def read_names(class_names: Any, classes: int, checks: Checks) -> list[str]:
    if class_names is None:
        return [str(class_id) for class_id in range(classes)]
    names = parsers.parse(checks.owner, "class_names", class_names, parsers.sequence(parsers.text))
    if len(names) != classes:
        raise checks.error(
            f"class_names has {len(names)} names, but there are {classes} classes. Name every "
            "class, the background too."
        )
    return list(names)
