"""A model with several losses and optimizers in one `fit()`."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks
from kerasx.checks.compiled import watch
from kerasx.structures.specs import TensorSpec, as_stored
from kerasx.training import steps
from kerasx.training.named_inputs import NamedBatch, read_named_batch
from kerasx.training.objectives import Evaluator, Objective, trained_variables
from kerasx.training.optimizers import OptimizerSet, read_optimizers

_TRACED_SIZE = 256


class _Traced(keras.Operation):  # type: ignore[misc]
    """`compute_output_spec` runs the function on symbolic tensors, and changes no variable."""

    def __init__(self, function: Callable[[NamedBatch], Any]) -> None:
        super().__init__()
        self.call = function


class MultiOptimizerModel(keras.Model):  # type: ignore[misc]
    """A model whose objectives each step their own variables with their own optimizer.

    A subclass defines `input_specs` and `objectives`, and may define `default_optimizers` and
    `call`. Objectives step in order, so each sees what the earlier ones changed.

    In a batch, a dict names its parts, and the other parts of `x` and `y` take the remaining names
    in order. Weights need an input named `"sample_weight"`. Floats are cast to a float spec, and
    integers to an int32 or int64 one. Any other mismatch is an error.

    An objective's total includes the penalties on its own weights, and whatever layers add while it
    runs. It is logged as `<objective>_loss`, and `loss` is the sum of all totals. Evaluation
    changes no weight and no seed.

    If the model's own policy is `mixed_float16`, each optimizer gets its own loss scale.
    `optimizer.learning_rate` is the first objective's, and setting it changes the others by the
    same factor. Keras's `SwapEMAWeights` swaps the weights of each optimizer that has
    `use_ema=True`.

    Args:
        **kwargs: Keras's arguments of any model, such as `name`.

    Call arguments:
        inputs: Whatever the subclass's `call` takes, which only `predict()` and metrics need.

    Examples:
        >>> class Regression(kerasx.MultiOptimizerModel):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.line = keras.layers.Dense(1, kernel_initializer="zeros")
        ...
        ...     def input_specs(self):
        ...         return {"x": kerasx.TensorSpec((2,)), "y": kerasx.TensorSpec((1,))}
        ...
        ...     def objectives(self):
        ...         return {"default": kerasx.Objective(self.error, self.line)}
        ...
        ...     def error(self, batch, training):
        ...         return keras.ops.mean((self.line(batch["x"]) - batch["y"]) ** 2)
        >>> model = Regression()
        >>> model.compile("sgd")
        >>> float(model.train_on_batch(np.ones((4, 2)), np.full((4, 1), 3.0)))
        9.0
    """

    built: bool

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._checks = Checks(type(self).__name__)
        # Keras does not track a namespace. What it holds is tracked elsewhere, or has no state.
        self._plan = SimpleNamespace(optimizers={})

    def input_specs(self) -> Mapping[str, TensorSpec]:
        """Each input's name, and its spec without the batch axis."""
        raise NotImplementedError(f"{type(self).__name__} must define input_specs().")

    def objectives(self) -> Mapping[str, Objective]:
        """Each objective by its name, in the order in which they step."""
        raise NotImplementedError(f"{type(self).__name__} must define objectives().")

    def default_optimizers(self) -> Mapping[str, Any]:
        """New optimizers by objective name, for those that `compile` is not given."""
        return {}

    @property
    def input_names(self) -> list[str]:
        return list(self.input_specs())

    @property
    def optimizers(self) -> dict[str, keras.optimizers.Optimizer]:
        """By objective name; empty before `compile`."""
        return dict(self._plan.optimizers)

    def call(self, inputs: Any) -> Any:
        if private.in_symbolic_scope():
            return inputs  # Keras tries a call if some layer is unused
        raise NotImplementedError(f"{type(self).__name__} must define call() to predict.")

    def build(self, input_shape: Any = None) -> None:
        """Makes all weights by tracing the objectives on the input specs. It needs no data."""
        if self.built:
            return
        self._plan.specs = as_stored(self._declared("input_specs", TensorSpec))
        self._plan.evaluator = Evaluator(self)
        self.built = True  # An objective may call the model.
        try:
            names = [
                key
                for name, objective in self._declared("objectives", Objective).items()
                for key in self._log_keys(name, objective)
            ]
            taken = ["loss", *(metric.name for metric in self.metrics)]
            for index, name in enumerate(names):
                if name in taken + names[:index]:
                    raise self._checks.error(f"two results are named {name!r}. Rename a term.")
        except Exception:
            self.built = False
            raise
        self.trackers = [keras.metrics.Mean(name=name) for name in names]

    def _declared(self, method: str, kind: type) -> dict[str, Any]:
        given = getattr(self, method)()
        if not (
            isinstance(given, Mapping)
            and given
            and all(isinstance(k, str) and isinstance(x, kind) for k, x in given.items())
        ):
            raise TypeError(
                f"{self._checks.owner}: {method}() must return a dict of names to "
                f"kerasx.{kind.__name__}; got {given!r}."
            )
        return dict(given)

    def _log_keys(self, name: str, objective: Objective) -> list[str]:
        keys = [] if name == "default" else [f"{name}_loss"]
        terms: dict[str, None] = {}

        def trace(batch: NamedBatch) -> Tensor:
            # Each mode may use layers and terms of its own.
            for training in (True, False):
                total, named = self._plan.evaluator.terms(name, objective, [], batch, training)
                terms.update(dict.fromkeys(named))
            return total

        def batch(unknown: int | None) -> NamedBatch:
            return {
                name: keras.KerasTensor([size or unknown for size in (None, *x.shape)], x.dtype)
                for name, x in self._plan.specs.items()
            }

        # Layers that are built with unknown sizes later take any size. Not every loss can be traced
        # that way, so a failure leads to a second try with fixed sizes, where real mistakes show.
        with contextlib.suppress(Exception):
            _Traced(trace).compute_output_spec(batch(None))
            return [*keys, *terms]
        _Traced(trace).compute_output_spec(batch(_TRACED_SIZE))
        return [*keys, *terms]

    def get_build_config(self) -> dict[str, Any] | None:
        return {"from_specs": True} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build()

    def compile(
        self,
        optimizer: Any = None,
        *,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """Builds the model and its optimizers.

        Args:
            optimizer: A dict by objective name, or one optimizer for the objective "default".
            metrics: Compare `y` with `model(x)`, in a forward pass of their own.
            weighted_metrics: The same, with sample weights.
            run_eagerly: As in Keras.
            steps_per_execution: As in Keras.
            jit_compile: As in Keras.
            auto_scale_loss: As in Keras, for each optimizer.
        """
        if not self.built:
            self.build()
        objectives = self._declared("objectives", Objective)
        optimizers = read_optimizers(
            optimizer,
            self.default_optimizers(),
            list(objectives),
            auto_scale_loss and self.dtype_policy.name == "mixed_float16",
            self._checks.owner,
        )
        variables = {name: trained_variables(name, x, self) for name, x in objectives.items()}
        for name, each in optimizers.items():
            if not each.built:
                each.build(variables[name])
        several = len(optimizers) > 1
        super().compile(
            OptimizerSet(optimizers, variables) if several else next(iter(optimizers.values())),
            metrics=metrics,
            weighted_metrics=weighted_metrics,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
            auto_scale_loss=False,
        )
        # Keras's own first look at the model does not run the objectives.
        watch(self)
        vars(self._plan).update(
            loss_tracker=self.metrics[0],  # Keras's own
            objectives=objectives,
            variables=variables,
            optimizers=optimizers,
            has_metrics=metrics is not None or weighted_metrics is not None,
            has_weighted_metrics=weighted_metrics is not None,
        )

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if not config:
            return {}
        config = {key: x for key, x in config.items() if key not in ("loss", "loss_weights")}
        return {**config, "optimizer": keras.saving.serialize_keras_object(self.optimizers)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config), auto_scale_loss=False)

    @backend.never_compile
    def train_step(self, *arguments: Any) -> Any:
        return steps.run_step(self, functools.partial(self._step, training=True), *arguments)

    @backend.never_compile
    def test_step(self, *arguments: Any) -> Any:
        return steps.run_step(self, functools.partial(self._step, training=False), *arguments)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._seeds_kept():
            return super().evaluate(*args, **kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        with self._seeds_kept():
            return super().test_on_batch(*args, **kwargs)

    @contextlib.contextmanager
    def _seeds_kept(self) -> Iterator[None]:
        """Restores the random seeds afterwards, so that validation does not change training."""
        seeds = [(x, to_numpy(x).copy()) for x in self._seeds()]
        yield
        for variable, value in seeds:
            variable.assign(value)

    def _seeds(self) -> list[Any]:
        others = set(map(id, [*self.weights, *self.metrics_variables]))
        return [variable for variable in self.variables if id(variable) not in others]

    def save_own_variables(self, store: Any) -> None:
        """Keras saves no seed, so a resumed run would draw the first run's numbers again."""
        super().save_own_variables(store)
        store["seeds"] = np.array([to_numpy(x) for x in self._seeds()]).astype("uint32")

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (it is no dict)
        values, seeds = np.asarray(saved.pop("seeds", [])), self._seeds()
        super().load_own_variables(saved)
        if len(values) == len(seeds):
            for variable, value in zip(seeds, values, strict=True):
                variable.assign(value.astype(variable.dtype))

    def _step(self, data: Any, training: bool) -> dict[str, Tensor]:
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        only_for_metrics = (
            self._plan.has_weighted_metrics and "sample_weight" not in self._plan.specs
        )
        weights = None if only_for_metrics else sample_weight
        batch = read_named_batch(x, y, weights, self._plan.specs, Checks(self._checks.owner))
        values: dict[str, Tensor] = {}
        if self._plan.has_metrics:
            self._update_compiled_metrics(x, y, sample_weight)
        for name, objective in self._plan.objectives.items():
            variables, optimizer = self._plan.variables[name], self._plan.optimizers[name]
            terms = functools.partial(
                self._plan.evaluator.terms, name, objective, variables, batch, training
            )
            learns = training and variables
            total, named = steps.descend(self, optimizer, variables, terms) if learns else terms()
            values |= {"loss": values.get("loss", 0) + total, f"{name}_loss": total, **named}
        samples, replicas = ops.shape(next(iter(batch.values())))[0], backend.replica_count
        for tracker in (self._plan.loss_tracker, *self.trackers):
            if tracker.name in values:
                tracker.update_state(ops.stop_gradient(values[tracker.name]) * replicas, samples)
        of_other_mode = {tracker.name for tracker in self.trackers} - values.keys()
        return {key: x for key, x in self.get_metrics_result().items() if key not in of_other_mode}

    def _update_compiled_metrics(self, x: Any, y: Any, sample_weight: Any) -> None:
        if y is None:
            raise self._checks.error(
                "compile(metrics=) compares y with model(x), but there is no y. Update a metric "
                "inside an objective instead."
            )
        predictions = keras.tree.map_structure(ops.stop_gradient, self(x, training=False))
        self.compute_metrics(x, y, predictions, sample_weight)
