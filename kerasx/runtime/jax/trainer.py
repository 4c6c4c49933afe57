import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras

from kerasx.runtime.backend import Tensor


def _variables_of(model: Any, state: Sequence[Any]) -> list[list[Any]]:
    """Grouped as in the trainer's `state`, which has the optimizer's only in training."""
    groups = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
    if len(state) > len(groups):
        groups.insert(2, model.optimizer.variables)
    return groups


@dataclasses.dataclass
class _Restoring:
    """The trainer takes the values out of the variables, and keeps them if a step raises."""

    model: Any
    function: Callable[..., Any]

    def __call__(self, state: Sequence[Any], batches: Any) -> Any:
        try:
            return self.function(state, batches)
        except (TypeError, ValueError):
            self.model.jax_state_sync()
            variables = itertools.chain(*_variables_of(self.model, state))
            for variable, value in zip(variables, itertools.chain(*state), strict=True):
                variable.assign(value)
            raise


def run_step(model: Any, step: Callable[[Any], Any], *arguments: Any) -> Any:
    state, data = arguments
    groups = _variables_of(model, state)
    mapping = list(zip(itertools.chain(*groups), itertools.chain(*state), strict=True))
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        logs = step(data)
    return logs, tuple([scope.get_current_value(x) for x in group] for group in groups)


def surviving_errors(model: Any, function: Any) -> Any:
    return function if isinstance(function, _Restoring) else _Restoring(model, function)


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


def drops_masks_in_training() -> bool:
    return True


def keep_mask(prediction: Tensor, attach: Callable[[Tensor], Any]) -> None:
    # The trainer hands metrics what comes out of `jax.grad`, which is the tracer's primal.
    if hasattr(prediction, "primal"):
        attach(prediction.primal)


def map_predictions(function: Callable[[Any], Any], result: Any) -> Any:
    outputs, state = result
    return function(outputs), state


def is_compiled_in(value: Tensor) -> bool:
    return not isinstance(value, jax.core.Tracer)
