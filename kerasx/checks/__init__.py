"""A call's checks (`call`), and how a failure leaves compiled code (`compiled`)."""

from kerasx.checks.call import (
    ROUNDING,
    AmbiguousInputWarning,
    Checks,
    nan_unless_finite,
    require_finite,
    require_within,
    warn_of_ambiguity,
)
from kerasx.checks.compiled import InvalidValuesError

__all__ = [
    "ROUNDING",
    "AmbiguousInputWarning",
    "Checks",
    "InvalidValuesError",
    "nan_unless_finite",
    "require_finite",
    "require_within",
    "warn_of_ambiguity",
]
