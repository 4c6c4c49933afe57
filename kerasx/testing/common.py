"""What the checks of losses, metrics and layers share."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops, per_backend
from kerasx.base import parsers
from kerasx.base.tensors import to_numpy

Names: TypeAlias = str | Sequence[str]
HALF_PRECISIONS = ("float16", "bfloat16")


class NotApplicable(Exception):
    """A check has nothing to try on this object, example or backend. Its message says why."""


def run_checks(
    caller: str,
    checks: Mapping[str, Callable[..., None]],
    only: Names | None,
    skip: Names,
    subject: Any,
    *example: Any,
) -> dict[str, str]:
    """Raises one `AssertionError` for all checks that fail. Returns those that don't apply."""

    def names(role: str, given: Names) -> tuple[str, ...]:
        known = parsers.one_or_several(parsers.one_of(*checks))
        return parsers.as_tuple(parsers.parse(caller, role, given, known)) if given else ()

    skipped = names("skip", skip)
    chosen = [
        name for name in (checks if only is None else names("only", only)) if name not in skipped
    ]
    if not chosen:
        raise ValueError(f"{caller}: only and skip leave no check to run.")
    failures: dict[str, Exception] = {}
    not_applicable: dict[str, str] = {}
    for name in chosen:
        try:
            checks[name](subject, *example)
        except NotApplicable as reason:
            not_applicable[name] = str(reason)
        except Exception as error:
            failures[name] = error
    if failures:
        lines = [f"- {name}: {str(error).strip()}" for name, error in failures.items()]
        lines.append("For a promise that the object does not make, pass the check's name in skip=.")
        message = "\n".join([f"{type(subject).__name__} failed {', '.join(failures)}:", *lines])
        raise AssertionError(message) from next(iter(failures.values()))
    return not_applicable


def assert_same(actual: Any, expected: Any, what: str, tolerance: float = 1e-5) -> None:
    """Compares nested results, relative to the largest expected magnitude (or to 1, if larger)."""
    for ours, theirs in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        ours, theirs = to_numpy(ours).astype(float), to_numpy(theirs).astype(float)
        if ours.shape != theirs.shape:
            raise AssertionError(f"{what}: the shape is {ours.shape}, not {theirs.shape}")
        if theirs.size and not np.isfinite(theirs).any():
            raise AssertionError(f"{what}: the example itself gives {theirs}")
        scale = np.nanmax(np.abs(theirs), initial=1.0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=what)


def assert_finite(values: Any, what: str) -> None:
    if not all(np.isfinite(to_numpy(x).astype(float)).all() for x in keras.tree.flatten(values)):
        raise AssertionError(f"{what} is not finite")


def rebuilt(subject: Any, **changes: Any) -> Any:
    """A new object with the same options, but for `changes`."""
    return type(subject).from_config({**subject.get_config(), **changes})


def through_json(subject: Any) -> Any:
    serialized = json.dumps(keras.saving.serialize_keras_object(subject))
    copy = keras.saving.deserialize_keras_object(json.loads(serialized))
    configs = [
        json.loads(json.dumps(keras.saving.serialize_keras_object(x.get_config())))
        for x in (subject, copy)
    ]
    if configs[0] != configs[1]:
        raise AssertionError(f"the config {configs[0]} came back as {configs[1]}")
    return copy


def through_file(model: keras.Model) -> keras.Model:
    if model.compiled:
        # Loading builds the optimizer, and warns if the file has no variables for it.
        model.optimizer.build(model.trainable_variables)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.keras")
        return keras.saving.load_model(Path(folder) / "model.keras")


@contextlib.contextmanager
def mixed_policy(dtype: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(f"mixed_{dtype}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def tensor(array: Any) -> Tensor:
    array = np.array(to_numpy(array))
    return ops.convert_to_tensor(array, {"f": "float32", "i": "int32"}.get(array.dtype.kind))


def assert_gradient_matches_differences(function: Callable[[Tensor], Tensor], x: Any) -> None:
    """Compares with central differences, along the gradient's signs and along random ones."""
    value, gradient = map(to_numpy, backend.value_and_gradient(function, tensor(x)))
    assert_finite(gradient, "the gradient")
    step = 2e-3 * max(float(np.std(x)), 0.25)
    for direction in np.sign(gradient), np.random.default_rng(0).choice([-1, 1], gradient.shape):
        ahead, behind = (to_numpy(function(tensor(x + s * direction))) for s in (step, -step))
        measured, claimed = (ahead - behind) / (2 * step), np.sum(gradient * direction)
        rounding = 3e-7 * max(abs(value), 1) / step
        if (
            not abs(measured - claimed)
            <= 0.02 * (abs(claimed) + np.linalg.norm(gradient)) + rounding
        ):
            raise AssertionError(
                f"the gradient gives a slope of {claimed:.5g}, finite differences {measured:.5g}"
            )


@per_backend
def call_with_unknown_sizes(function: Callable[..., Any], *inputs: Tensor) -> Any:
    """Calls `function` knowing only each input's last size."""
    raise NotApplicable("only TensorFlow traces with unknown sizes")


@per_backend
def as_ragged(x: Tensor, real: Any) -> Any:
    """`x` without the ends of its rows, where `real` is false."""
    raise NotApplicable("only TensorFlow has ragged tensors")


@per_backend
def count_compilations(function: Callable[[], Any]) -> int:
    """Calls `function`, and returns how often the backend compiled meanwhile."""
    raise NotApplicable("only JAX compiles an eager call")
