"""The checks of a call, of a whole pass and of a model's pairings, and how compiled code fails."""

from kerasx.checks.call import (
    ROUNDING,
    Checks,
    nan_unless_finite,
    require_finite,
    require_within,
)
from kerasx.checks.passes import InvalidValuesError, PassCheck

__all__ = [
    "ROUNDING",
    "Checks",
    "InvalidValuesError",
    "PassCheck",
    "nan_unless_finite",
    "require_finite",
    "require_within",
]
