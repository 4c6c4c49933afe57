"""Several optimizers that look like one to Keras's trainer and to its files."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import keras

from kerasx.base.tensors import to_numpy


class OptimizerSet(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Carries the state of optimizers that are built already. It takes no step itself."""

    def __init__(self, optimizers: Mapping[str, Any], trained: Mapping[str, list[Any]]) -> None:
        super().__init__(learning_rate=0.0, name="optimizers")
        # Keras does not look into a proxy, so a file holds each variable once.
        self.by_name = MappingProxyType(dict(optimizers))
        self.trained = MappingProxyType(dict(trained))
        self._proportions: tuple[float, ...] = ()
        self.built = True

    def finalize_variable_values(self, var_list: Any) -> None:
        for name, each in self.by_name.items():
            each.finalize_variable_values(self.trained[name])

    @property
    def optimizers(self) -> list[Any]:
        """Keras's `SwapEMAWeights` looks here for the optimizers that keep averages."""
        return [getattr(each, "inner_optimizer", each) for each in self.by_name.values()]

    @property
    def variables(self) -> list[Any]:
        return [variable for each in self.by_name.values() for variable in each.variables]

    @property
    def iterations(self) -> Any:
        return next(iter(self.by_name.values())).iterations

    @property
    def learning_rate(self) -> Any:
        """The first objective's, for callbacks that log one."""
        return next(iter(self.by_name.values())).learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        """Sets the first objective's, and keeps the others in proportion to it."""
        rates = [float(to_numpy(each.learning_rate)) for each in self.optimizers]
        # A warm-up may start at 0, and the proportions must outlast that.
        if rates[0]:
            self._proportions = tuple(rate / rates[0] for rate in rates)
        if callable(value) or not self._proportions:
            raise ValueError(
                f"The optimizers {', '.join(self.by_name)} each have their own learning rate. Set "
                "model.optimizers[name].learning_rate, or give each a schedule."
            )
        for each, proportion in zip(self.optimizers, self._proportions, strict=True):
            each.learning_rate = float(to_numpy(value)) * proportion

    def get_config(self) -> dict[str, Any]:
        return {"optimizers": keras.saving.serialize_keras_object(dict(self.by_name))}


def read_optimizers(
    given: Any, defaults: Mapping[str, Any], objectives: list[str], scale_loss: bool, owner: str
) -> dict[str, keras.optimizers.Optimizer]:
    """One optimizer per objective, in their order."""
    if not isinstance(given, Mapping) or "class_name" in given:
        given = {} if given is None else {"default": given}
    given = {**defaults, **given}
    if set(given) != set(objectives) or None in given.values():
        raise ValueError(
            f"{owner}: compile needs a dict with an optimizer for each of the objectives "
            f"{objectives}; got one for {[name for name, x in given.items() if x is not None]}."
        )
    optimizers = {name: keras.optimizers.get(given[name]) for name in objectives}
    if len(set(map(id, optimizers.values()))) < len(optimizers):
        raise ValueError(f"{owner}: objectives cannot share an optimizer. Make one for each.")
    scaler = keras.optimizers.LossScaleOptimizer
    return {
        name: scaler(each) if scale_loss and not isinstance(each, scaler) else each
        for name, each in optimizers.items()
    }
