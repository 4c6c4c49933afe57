"""Runs a model's losses and metrics outside the trainer, where every mistake can be explained."""

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kerasx.backend import backend, ops
from kerasx.base import parsers
from kerasx.base.tensors import to_numpy
from kerasx.checks import InvalidValuesError
from kerasx.checks.compiled import watch
from kerasx.checks.pairings import (
    Output,
    Pairings,
    describe_outputs,
    paired_objects,
    reading_of_keras,
    refuse_misreading,
)
from kerasx.checks.passes import Pass
from kerasx.inputs.batches import batch_count, batches_in, in_slices, map_present
from kerasx.training.output_values import advice_for, with_seen_activation
from kerasx.training.outputs import score_alone

_BATCH_SIZE = 32


def preflight(
    model: keras.Model, x: Any, y: Any = None, sample_weight: Any = None, batches: int | None = 1
) -> dict[str, Any]:
    """Tries a compiled model's losses and metrics on data, and explains any mistake.

    It runs them eagerly, in inference mode, and changes no weight or metric. It raises what `fit()`
    would, and warns of what may be a mistake. If it has seen all the data, it judges it as a pass.

    It leaves out the checks that need a training pass. Unlike `fit()`, it also raises for a
    prediction or a loss that is not finite.

    Args:
        model: A compiled model.
        x: The inputs as for `fit()`: arrays, which are cut into batches of 32, or a dataset or
            other iterable of batches.
        y: The labels, if `x` holds arrays.
        sample_weight: The weights, if `x` holds arrays.
        batches: How many batches to try. None tries all, with a progress bar.

    Returns:
        The losses and metrics by name, as from `evaluate(return_dict=True)`.

    Raises:
        ValueError: With the output, batch and sample (counted from 0) that caused it.

    Examples:
        >>> model = keras.Sequential([keras.Input((4, 2)), keras.layers.Dense(3, "softmax")])
        >>> model.compile(loss=kerasx.DiceLoss(), metrics=[kerasx.DiceScore()])
        >>> sorted(kerasx.preflight(model, np.ones((5, 4, 2)), np.zeros((5, 4))))
        ['dice_score', 'loss']
    """
    limit = parsers.parse("preflight", "batches", batches, parsers.optional(parsers.integer(1)))
    if not getattr(model, "compiled", False):
        raise ValueError("preflight: the model is not compiled. Call model.compile(...) first.")
    data, count = read_batches(x, y, sample_weight)
    progress = keras.utils.Progbar(count, unit_name="batch") if limit is None else None
    run = _Run(model)
    # This builds the losses and metrics, so Keras will not trace them before its first step.
    watch(model)
    with backend.variable_scope(model), _state_restored(model), run.running():
        model.reset_metrics()
        for batch in itertools.islice(data, limit):
            run.add(batch)
            if progress:
                progress.update(run.batches)
        if progress and count is None:
            progress.update(run.batches, finalize=True)
        results = run.results()
    if limit is None or run.batches < limit or run.batches == count:
        run.judge()
    for message in dict.fromkeys(run.advice()):
        warnings.warn(f"preflight: {message}", stacklevel=2)
    return results


@contextlib.contextmanager
def _state_restored(model: keras.Model) -> Iterator[None]:
    # Some layers move their state even in inference: seeds, and recurrent states.
    variables = [*model.non_trainable_variables, *model.metrics_variables]
    before = [to_numpy(variable) for variable in variables]
    unbuilt = [metric for metric in model.metrics if not getattr(metric, "built", True)]
    try:
        yield
    finally:
        model.reset_metrics()
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
        # After an error some of their metrics have no state yet, so the trainer must build again.
        for metric in unbuilt:
            metric.built = False


class _Run(Pass):
    """Feeds batches to the model's own `compute_loss` and `compute_metrics`."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model = model
        # Keras warns about lambdas in a config, but this one is never saved.
        with warnings.catch_warnings(action="ignore"):
            self.compiled = model.get_compile_config()
        self.batches = 0
        self.outputs: list[Output] = []
        self.loss = keras.metrics.Mean(name="loss")
        self.logs: dict[str, Any] = {}
        self.predictions: list[Any] = []
        self.notes: list[str] = []
        self.weighted = False

    def add(self, batch: Any) -> None:
        if batch[1] is None:
            raise ValueError("preflight: there are no labels. Pass y, or a dataset of (x, y).")
        try:
            self._evaluate(batch)
        except Exception as error:
            raise self._with_location(error, batch) from error
        self.batches += 1
        self.weighted |= batch[2] is not None

    def _evaluate(self, batch: Any) -> None:
        x, y, sample_weight = batch
        self.predictions = []
        predictions = self.model(x, **_inference_arguments(self.model.call))
        self.predictions = keras.tree.flatten(predictions)
        self.outputs = describe_outputs(self.model, predictions)
        reviewed = list(map(self._reviewed, self.outputs, self.predictions))
        self.pairings = Pairings(self.model, reviewed)
        compute_loss = self.model.compute_loss
        loss = compute_loss(x, y, predictions, sample_weight, **_inference_arguments(compute_loss))
        self.logs = self.model.compute_metrics(x, y, predictions, sample_weight)
        if loss is not None:
            if not np.isfinite(to_numpy(loss)).all():
                raise InvalidValuesError(
                    "the loss is not finite, although the predictions are. Look at the labels of "
                    "losses from other libraries, and at regularizers and add_loss terms."
                )
            self.loss.update_state(loss * backend.replica_count, len(self.predictions[0]))

    def _reviewed(self, output: Output, y_pred: Any) -> Output:
        values = to_numpy(y_pred).astype(np.float32)
        # A logit of minus infinity rules its class out.
        if not (values < np.inf).all():
            raise InvalidValuesError(
                "the prediction holds NaN or infinity. Look for such values in the inputs and the "
                "weights, and for overflow in half precision."
            )
        output = with_seen_activation(output, values)
        for subject in paired_objects(self.model, output):
            # kerasx's own objects are held to the output when they read it.
            if reading := reading_of_keras(subject):
                refuse_misreading(output, reading)
            advice = advice_for(subject, output, values)
            self.notes += [f"output {output.name!r}: {note}" for note in advice]
        return output

    def _with_location(self, error: Exception, batch: Any) -> Exception:
        places = [f"batch {self.batches}"]
        error = _unwrapped(error)
        # Keras's own losses fail on bad values with whatever the backend raises.
        is_about_shapes = isinstance(error, TypeError | ValueError)
        if isinstance(error, InvalidValuesError) or not is_about_shapes:
            for sample in range(len(self.predictions[0]) if self.predictions else 0):
                single = map_present(lambda x, at=sample: x[at : at + 1], batch)
                try:
                    self._evaluate(single)
                except Exception as failure:
                    error, batch = _unwrapped(failure), single
                    places.append(f"sample {sample}")
                    break
        if output := self._failing_output(error, batch):
            places.insert(0, f"output {output.name!r}")
        kind = TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"preflight: {', '.join(places)}: {error}")

    def _failing_output(self, error: Exception, batch: Any) -> Output | None:
        """Keras does not say which output failed, so each is scored alone until one fails alike."""
        if len(self.outputs) == 1 and self.predictions:
            return self.outputs[0]
        _, y, sample_weight = batch
        for output, y_pred in zip(self.outputs, self.predictions, strict=False):
            y_true, weights = output.entry_of(y), output.entry_of(sample_weight)
            try:
                self._reviewed(output, y_pred)
                score_alone(self.model, self.compiled, output, y_true, y_pred, weights)
            except Exception as failure:
                if str(_unwrapped(failure)).strip() == str(error).strip():
                    return output
        return None

    def advice(self) -> Iterator[str]:
        yield from self.notes
        if self.weighted and any(keras.tree.flatten(self.compiled.get("metrics"))):
            yield (
                "the data has sample weights, but Keras does not pass them to metrics=. Use "
                "weighted_metrics= for the metrics that should count them."
            )

    def results(self) -> dict[str, Any]:
        if not self.batches:
            raise ValueError(
                "preflight: the data holds no batch. A generator can be read only once: make a "
                "new one."
            )
        # From the metrics themselves, since Keras 3.12 has merged equal keys in the logs already.
        by_source: dict[str, Any] = {}
        for metric in self.model.metrics:
            result = metric.result()
            by_source |= result if isinstance(result, dict) else {metric.name: result}
        sources: dict[str, str] = {}
        for source, key, _ in _entries(by_source):
            if sources.setdefault(key, source) != source:
                raise ValueError(
                    f"preflight: {sources[key]!r} and {source!r} both report {key!r}, so Keras "
                    "would log only one. Give each metric its own name=."
                )
        logs = _entries({**self.logs, "loss": self.loss.result()})
        return {key: array if array.ndim else float(array) for _, key, array in logs}


def _entries(logs: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The name of each result's metric, its key, and its value."""
    for source, result in logs.items():
        for key, value in (result if isinstance(result, dict) else {source: result}).items():
            yield source, key, to_numpy(value)


def _inference_arguments(method: Any) -> dict[str, bool]:
    return {"training": False} if "training" in inspect.signature(method).parameters else {}


def _unwrapped(error: Exception) -> Exception:
    """Returns the error that a loss raised, which Keras wraps in one of its own."""
    cause = error.__cause__
    return cause if isinstance(cause, ValueError) and str(cause).strip() in str(error) else error


def read_batches(x: Any, y: Any, sample_weight: Any) -> tuple[Iterator[Any], int | None]:
    """Returns batches of `(x, y, sample_weight)` as tensors, and their number if it is known."""
    leaves = keras.tree.flatten(x) if isinstance(x, list | tuple | dict) else [x]
    count: int | None
    if all(map(_is_array, leaves)):
        _require_equal_lengths((x, y, sample_weight))
        batches, count = in_slices((x, y, sample_weight), _BATCH_SIZE)
    elif y is None and sample_weight is None:
        batches, count = map(keras.utils.unpack_x_y_sample_weight, batches_in(x)), batch_count(x)
    else:
        raise ValueError(
            "preflight: x is not an array, so it must be a dataset that yields the labels and "
            "weights itself. Leave out y and sample_weight."
        )
    return (map_present(_to_backend, batch) for batch in batches), count


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and (
        hasattr(value, "__len__") or isinstance(value, backend.ragged_types)
    )


def _require_equal_lengths(data: Any) -> None:
    arrays = [leaf for leaf in keras.tree.flatten(data) if leaf is not None]
    if not all(map(_is_array, arrays)):
        raise TypeError("preflight: y and sample_weight must be arrays, as for fit().")
    sizes = sorted({array.shape[0] for array in arrays})
    if len(sizes) > 1:
        raise ValueError(f"preflight: the arrays have different numbers of samples: {sizes}.")


def _to_backend(value: Any) -> Any:
    if ops.is_tensor(value):
        return value
    # A dataset may be of another framework than the backend.
    array = np.array(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.kind in "OUS":
        return array
    return ops.convert_to_tensor(array, keras.config.floatx() if array.dtype == float else None)
