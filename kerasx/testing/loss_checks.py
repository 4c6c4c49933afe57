"""Checks that a loss keeps kerasx's promises."""

import functools
from typing import Any

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import to_numpy
from kerasx.testing import invariants, label_checks, remedies
from kerasx.testing.common import (
    Names,
    NotApplicable,
    assert_finite,
    assert_gradient_matches_differences,
    assert_same,
    call_with_unknown_sizes,
    rebuilt,
    run_checks,
    tensor,
    through_file,
)
from kerasx.testing.label_checks import Example, masked, passing_model, read_example


def _value(
    loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None, mask: Any = None
) -> Tensor:
    weights = [] if sample_weight is None else [sample_weight]
    return loss(y_true, masked(y_pred, mask), *weights)


def _value_and_gradient(
    loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None, mask: Any = None
) -> tuple[Tensor, Tensor]:
    y_pred = y_pred if ops.is_tensor(y_pred) else tensor(y_pred)
    value, gradient = backend.value_and_gradient(
        lambda x: ops.sum(loss(y_true, masked(x, mask), sample_weight)), y_pred
    )
    # A mean over many positions has small gradients, which an absolute tolerance would miss.
    return value, gradient / (ops.max(ops.abs(gradient)) + 1e-30)


def _file(loss: Any, example: Example) -> None:
    model = passing_model(example)
    model.compile(loss=loss)
    assert_same(through_file(model).loss(*example), loss(*example), "after loading")


def _jit(loss: Any, example: Example) -> None:
    """One step of `fit()` logs the eager value, and moves the weights by the eager gradient."""
    y_true, y_pred = example
    value, gradient = backend.value_and_gradient(
        lambda x: ops.mean(loss(y_true, x)), tensor(y_pred)
    )
    channels = y_pred.shape[-1] if y_pred.ndim > 1 else 1
    step = y_pred.reshape(-1, channels).T @ to_numpy(gradient).reshape(-1, channels)
    for jit in (False, True):
        model = passing_model(example)
        model.compile(keras.optimizers.SGD(1.0), loss, jit_compile=jit)
        history = model.fit(y_pred, y_true, len(y_pred), shuffle=False, verbose=0).history
        assert_same(history["loss"][0], value, f"the loss with jit_compile={jit}")
        moved = np.eye(channels) - model.get_weights()[0]
        assert_same(moved, step, f"the gradient with jit_compile={jit}", 1e-4)


def _unknown_sizes(loss: Any, example: Example) -> None:
    function = functools.partial(_value_and_gradient, loss)
    actual = call_with_unknown_sizes(function, *map(tensor, example))
    assert_same(actual, function(*example), "with unknown sizes", 1e-4)


def _gradient(loss: Any, example: Example) -> None:
    y_true, y_pred = example
    assert_gradient_matches_differences(lambda x: ops.sum(loss(y_true, x)), y_pred)
    if loss.get_config().get("regions"):
        return  # Its channels need not be the classes, so there is no one perfect prediction.
    exact = np.eye(y_pred.shape[-1])[y_true.astype(int)] if example.has_ids else y_true
    if exact.shape == y_pred.shape:
        assert_finite(
            _value_and_gradient(loss, y_true, exact.astype(float)), "at y_true, the gradient"
        )


def _large_logits(loss: Any, example: Example) -> None:
    """A confident prediction, right or wrong, leaves probabilities near the least float32."""
    if "from_logits" not in loss.get_config():
        raise NotApplicable("it has no from_logits")
    y_true, y_pred = example
    axis = -1 if y_pred.shape[-1] > 1 else None
    is_high = y_pred == y_pred.max(axis, keepdims=True)
    variant = loss if loss.get_config()["from_logits"] else rebuilt(loss, from_logits=True)
    for gap in 50, 100:
        results = _value_and_gradient(variant, y_true, np.where(is_high, gap / 2, -gap / 2))
        assert_finite(results, f"for logits {gap} apart, the value or gradient")


_CHECKS: dict[str, Any] = {
    "config": functools.partial(label_checks.check_config, _value),
    "file": _file,
    "jit": _jit,
    "unknown_sizes": _unknown_sizes,
    "mixed_precision": functools.partial(label_checks.check_mixed_precision, _value),
    "gradient": _gradient,
    "large_logits": _large_logits,
    "minus_infinity": functools.partial(invariants.check_minus_infinity, _value_and_gradient),
    "remedies": functools.partial(remedies.check_remedies, _value),
    "label_forms": functools.partial(label_checks.check_label_forms, _value),
    "ignored_content": functools.partial(label_checks.check_ignored_content, _value_and_gradient),
    "wholly_ignored": functools.partial(invariants.check_wholly_ignored, _value),
    "ragged": functools.partial(invariants.check_ragged, _value),
    "data_format": functools.partial(invariants.check_data_format, _value),
    "copy": functools.partial(invariants.check_copy, _value),
    "empty_batch": functools.partial(invariants.check_empty_batch, _value),
    "repeated_call": functools.partial(invariants.check_repeated_call, _value_and_gradient),
}
LOSS_CHECKS = tuple(_CHECKS)


def check_loss(
    loss: keras.losses.Loss,
    y_true: Any = None,
    y_pred: Any = None,
    *,
    only: Names | None = None,
    skip: Names = (),
) -> dict[str, str]:
    """Holds a loss to kerasx's promises on the active backend.

    Args:
        loss: Any `keras.losses.Loss` that is registered for saving and has a reduction.
        y_true: Labels for an example of at least two samples. By default, ids of three classes.
        y_pred: Its predictions, channels last, at which the loss is smooth. By default,
            probabilities of shape (4, 5, 6, 3).
        only: The checks to run, out of `LOSS_CHECKS`; all by default.
        skip: Checks to leave out.

    Returns:
        The checks that do not apply to this object, example or backend, each with the reason.

    Raises:
        AssertionError: With every check that failed, and why.

    Examples:
        >>> kerasx.testing.check_loss(kerasx.DiceLoss(), only="config")
        {}
    """
    if not isinstance(loss, keras.losses.Loss):
        raise TypeError(f"check_loss: loss must be a keras.losses.Loss instance; got {loss!r}.")
    example = read_example("check_loss", y_true, y_pred)
    return run_checks("check_loss", _CHECKS, only, skip, label_checks.channels_last(loss), example)
