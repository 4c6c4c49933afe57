"""Changes the weights of a sum's terms during `fit()`, without tracing the step again."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from kerasx.backend import backend
from kerasx.base import parsers
from kerasx.base.loss_sums import WeightedSumLoss
from kerasx.base.tensors import to_numpy
from kerasx.training import steps
from kerasx.training.deep_supervision import DeepSupervisionLoss

_OWNER = "LossWeightScheduler"


class LossWeightScheduler(keras.callbacks.Callback):  # type: ignore[misc]
    """Sets the weights of terms in the model's `WeightedSumLoss` before each epoch or step.

    The scheduled value replaces the weight that the sum was made with, in every sum that holds
    the term. It is logged as `<term's name>_weight`. A saved model keeps the current weights.

    A model that has already run is traced once more when it first meets this callback. A second
    model that shares the sum follows the schedule, unless it ran before the first schedule did;
    then compile it again. On JAX, it reads the weights by calling back into Python.

    With `interval="step"`, Python waits for the device before each step.

    Args:
        schedules: A dict from a term, or its `name`, to a function that returns its weight, such
            as a Keras `LearningRateSchedule`.
        interval: What the functions get: the `"epoch"`, counted from 0, or the optimizer's
            `"step"`.

    Examples:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
        >>> model.compile("sgd", kerasx.FocalLoss() + kerasx.DiceLoss())
        >>> ramp = kerasx.LossWeightScheduler({"dice_loss": lambda epoch: 0.25 * epoch})
        >>> _ = model.fit(np.eye(2), np.arange(2), epochs=3, callbacks=[ramp], verbose=0)
        >>> model.loss.weights
        (1.0, 0.5)
    """

    def __init__(
        self, schedules: Mapping[Any, Callable[[int], Any]], *, interval: str = "epoch"
    ) -> None:
        super().__init__()
        self.schedules = parsers.parse(_OWNER, "schedules", schedules, _schedules)
        self.interval = parsers.parse(_OWNER, "interval", interval, parsers.one_of("epoch", "step"))
        self._places: dict[Any, list[tuple[WeightedSumLoss, int]]] = {}

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        sums = list(_sums_in(getattr(self.model, "loss", None)))
        if not sums:
            raise ValueError(
                f"{_OWNER}: the model is not compiled with a sum of losses. Pass one to compile(), "
                "such as kerasx.DiceLoss() + 0.5 * kerasx.FocalLoss()."
            )
        self._places = {term: _find(term, sums) for term in self.schedules}
        places = [place for found in self._places.values() for place in found]
        names = [_name(term) for term in self.schedules]
        if len(set(places)) < len(places) or len(set(names)) < len(names):
            raise ValueError(
                f"{_OWNER}: the schedules are for {names}, but each term can have only one. Give "
                "different terms their own name=."
            )
        for total, _ in places:
            _carry_weights(self.model, total)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.interval == "epoch":
            self._apply(epoch)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self.interval == "step":
            # Reading `self.model` also makes JAX's trainer hand the variables back.
            self._apply(int(to_numpy(self.model.optimizer.iterations)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            for term, ((total, index), *_) in self._places.items():
                logs[f"{_name(term)}_weight"] = total.weights[index]

    def _apply(self, time: int) -> None:
        values = {
            term: parsers.parse(
                _OWNER,
                f"the weight of {_name(term)!r} at {self.interval} {time}",
                schedule(time),
                parsers.finite,
            )
            for term, schedule in self.schedules.items()
        }
        for term, value in values.items():
            for total, index in self._places[term]:
                total._set_weights([*total.weights[:index], value, *total.weights[index + 1 :]])


def _schedules(value: Any) -> dict[Any, Callable[[int], Any]]:
    is_dict = isinstance(value, Mapping) and value
    if not is_dict or not all(
        isinstance(term, str | keras.losses.Loss) and callable(schedule)
        for term, schedule in value.items()
    ):
        raise TypeError("a dict from terms, or their names, to functions that return a weight")
    return dict(value)


def _name(term: Any) -> str:
    return term if isinstance(term, str) else str(term.name)


def _sums_in(losses: Any) -> Iterator[WeightedSumLoss]:
    for loss in keras.tree.flatten(losses):
        if isinstance(loss, WeightedSumLoss):
            yield loss
            yield from _sums_in(loss.losses)
        elif isinstance(loss, DeepSupervisionLoss):
            yield from _sums_in(loss.loss)


def _find(term: Any, sums: list[WeightedSumLoss]) -> list[tuple[WeightedSumLoss, int]]:
    """Each sum that holds `term`, with its index there."""
    places = []
    for total in dict.fromkeys(sums):
        found = [at for at, loss in enumerate(total.losses) if loss is term or loss.name == term]
        if len(found) > 1:
            raise ValueError(
                f"{_OWNER}: a sum has {len(found)} terms called {_name(term)!r}. Give each its "
                "own name=."
            )
        places += [(total, index) for index in found]
    if not places:
        names = sorted({loss.name for total in sums for loss in total.losses})
        raise ValueError(
            f"{_OWNER}: {term!r} is no term of the model's loss. Use one of the names {names}."
        )
    return places


def _carry_weights(model: keras.Model, total: WeightedSumLoss) -> None:
    """Lets the model's compiled steps see later changes of the sum's weights."""
    if total._has_fixed_trace and model.train_function is None and model.test_function is None:
        warnings.warn(
            f"{_OWNER}: another model or function has compiled this sum with its weights fixed, "
            "and will not follow the schedule. Call compile() on that model again.",
            stacklevel=2,
        )
    total._has_fixed_trace = False
    with backend.variable_scope(model):
        variable = total._as_variable()
    steps.pass_into_steps(model, variable, _OWNER)
