"""FedProx's term, which keeps a client's weights near those that it received (Li et al., 2020)."""

import keras

from kerasx.backend import Tensor, ops
from kerasx.base.tensors import to_numpy
from kerasx.training import steps


class _Proximal(keras.Regularizer):  # type: ignore[misc]
    def __init__(self, variable: keras.Variable, mu: float) -> None:
        self.start, self.mu, self.own = to_numpy(variable).copy(), mu, variable.regularizer

    def __call__(self, weights: Tensor) -> Tensor:
        penalty = self.mu / 2 * ops.sum(ops.square(ops.subtract(weights, self.start)))
        return penalty if self.own is None else penalty + self.own(weights)


def add_proximal_term(model: keras.Model, mu: float) -> None:
    """Adds `mu / 2` times the squared distance from the current weights to the model's loss."""
    for variable in model.trainable_weights:
        if isinstance(variable.regularizer, _Proximal):
            variable.regularizer = variable.regularizer.own  # The model served an earlier round.
        variable.regularizer = _Proximal(variable, mu)
    steps.trace_steps_again(model)
