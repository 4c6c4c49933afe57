"""JAX's versions of the functions in `steps`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras

from kerasx.backend import Tensor
from kerasx.checks.jax_compiled import state_variables


def descend(model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]) -> Any:
    # A scope knows nothing of the one around it.
    everything = [*model.variables, *model.metrics_variables, *optimizer.variables]
    current = [(x, x.value) for x in everything]
    changing = [*model.non_trainable_variables, *model.metrics_variables]

    def scaled(values: list[Tensor]) -> Any:
        mapping = [*current, *zip(variables, values, strict=True)]
        with keras.StatelessScope(mapping, collect_losses=True):
            results = loss()
            return optimizer.scale_loss(results[0]), (results, [x.value for x in changing])

    values = [x.value for x in variables]
    gradients, (results, changed) = jax.grad(scaled, has_aux=True)(values)
    moved, state = optimizer.stateless_apply(
        [x.value for x in optimizer.variables], gradients, values
    )
    for variable, value in zip(
        [*changing, *variables, *optimizer.variables], [*changed, *moved, *state], strict=True
    ):
        variable.assign(value)
    return results


def run_step(model: Any, step: Callable[[Any], Any], *arguments: Any) -> Any:
    state, data = arguments
    groups = state_variables(model, state)
    mapping = list(zip(itertools.chain(*groups), itertools.chain(*state), strict=True))
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        logs = step(data)
    return logs, tuple([scope.get_current_value(x) for x in group] for group in groups)
