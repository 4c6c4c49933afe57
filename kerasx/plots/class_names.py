"""Reads the names that plots are given."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from kerasx.core import parsers
from kerasx.core.checks import Checks

Array: TypeAlias = NDArray[Any]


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
