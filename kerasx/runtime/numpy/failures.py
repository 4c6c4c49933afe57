from collections.abc import Sequence

import keras

from kerasx.runtime.backend import Tensor, in_keras_scope
from kerasx.runtime.findings import Finding, raise_first_failure


def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    # Keras finds shapes by a run on made-up values.
    if not in_keras_scope(keras.SymbolicScope()):
        raise_first_failure(findings)
    return guarded, None
