"""One of a model's losses, with the variables that it trains."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast, shape_text
from kerasx.checks import Checks
from kerasx.training.named_inputs import NamedBatch


class Objective(NamedTuple):
    """A loss of a `MultiOptimizerModel`.

    Args:
        loss: `loss(batch, training)` returns a scalar, or a dict of named scalars to add up.
        variables: What it trains: a layer, a model, a variable, or a list of these.

    Examples:
        >>> line = keras.layers.Dense(1)
        >>> def mean_output(batch, training):
        ...     return keras.ops.mean(line(batch["x"]))
        >>> kerasx.Objective(mean_output, line).variables is line
        True
    """

    loss: Callable[[NamedBatch, bool], Any]
    variables: Any


def trained_variables(name: str, objective: Objective, model: keras.Model) -> list[Any]:
    checks, found = Checks(type(model).__name__), {}
    for part in keras.tree.flatten(objective.variables):
        if not isinstance(part, keras.Layer | keras.Variable):
            raise TypeError(
                f"{checks.owner}: the objective {name!r} must train layers or Keras variables; "
                f"got a {type(part).__name__}."
            )
        for variable in part.trainable_variables if isinstance(part, keras.Layer) else [part]:
            if variable.trainable:
                found[id(variable)] = variable
    if not found.keys() <= set(map(id, model.trainable_variables)):
        raise checks.error(
            f"the objective {name!r} trains variables that the model does not hold, and would not "
            "save. Make their layer an attribute of the model."
        )
    return list(found.values())


class Evaluator(keras.layers.Layer):  # type: ignore[misc]
    """Runs a loss as one layer call.

    Keras clears a layer's added losses whenever it is called from outside any layer, so a loss
    that calls a layer twice would otherwise lose the first call's.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(autocast=False, dtype="float32", name="objective")
        self.model = model
        self.supports_masking = True
        self.built = True

    def call(self, batch: NamedBatch, loss: Any = None, training: bool = False) -> Any:
        return loss(batch, training)

    def terms(
        self,
        name: str,
        objective: Objective,
        variables: list[Any],
        batch: NamedBatch,
        training: bool,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The objective's total, with regularisation, and the terms that it named."""
        result = self(dict(batch), loss=objective.loss, training=training)
        named = dict(result) if isinstance(result, Mapping) else {}
        parts = list(named.values()) or [result]
        for part in parts:
            if not ops.is_tensor(part) or len(part.shape):
                came = f"shape {shape_text(part)}" if ops.is_tensor(part) else repr(part)
                raise Checks(type(self.model).__name__).error(
                    f"the objective {name!r} must return a scalar tensor or a dict of them; got "
                    f"{came}. Reduce each term, as with keras.ops.mean."
                )
        # `losses` ends with the penalties of all weights, which other objectives may own.
        added = self.model.losses
        del added[
            len(added) - sum(x.regularizer is not None for x in self.model.trainable_weights) :
        ]
        added += [x.regularizer(x) for x in variables if x.regularizer is not None]
        parts += [ops.sum(x) / backend.replica_count for x in added]
        first, *others = (cast(part, keras.config.floatx()) for part in parts)
        return sum(others, first), named
