"""What a check of values measures, and what it concludes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kerasx.runtime.backend import Tensor


class InvalidValuesError(ValueError):
    """A tensor has a usable shape, but holds values that would give a wrong result."""


class Bounds(NamedTuple):
    """A tensor's lowest and highest value. If it holds NaN, `high` is NaN or infinite."""

    low: Tensor
    high: Tensor

    @property
    def finite(self) -> Tensor:
        """Whether all values are finite. If not, the bounds mean nothing."""
        return (self.low > -math.inf) & (self.high < math.inf)


class Finding(NamedTuple):
    """One check, which passes if `test(*operands)` is true. `value` fills the `{}` in `message`.

    The operands are scalars. `test` uses operators alone, so it works on NumPy numbers too: torch
    fetches all operands at once, and spends no kernel launch on a comparison.
    """

    test: Callable[..., Tensor]
    operands: Sequence[Tensor]
    message: str
    value: Tensor | None = None

    @property
    def passed(self) -> Tensor:
        return self.test(*self.operands)


def message_with(message: str, value: Tensor | None) -> str:
    return message if value is None else message.replace("{}", f"{float(value):.7g}")


def raise_first_failure(findings: Sequence[Finding]) -> None:
    for finding in findings:
        if not finding.passed:
            raise InvalidValuesError(message_with(finding.message, finding.value))
