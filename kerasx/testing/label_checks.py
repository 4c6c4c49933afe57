"""Checks of how an object reads `y_true` and `y_pred`, for losses and metrics alike."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from kerasx.backend import ops
from kerasx.backend.masks import attach_mask
from kerasx.base import parsers
from kerasx.base.tensors import to_numpy
from kerasx.testing.common import (
    HALF_PRECISIONS,
    assert_same,
    mixed_policy,
    rebuilt,
    tensor,
    through_json,
)

# (object, y_true, y_pred, sample_weight=None) -> its result on that batch alone.
Evaluate: TypeAlias = Callable[..., Any]
VOID = 255


class Example(NamedTuple):
    y_true: NDArray[Any]
    y_pred: NDArray[np.float32]

    @property
    def has_ids(self) -> bool:
        return self.y_true.shape == self.y_pred.shape[:-1] and self.y_pred.shape[-1] > 1


def read_example(caller: str, y_true: Any, y_pred: Any) -> Example:
    if y_true is None and y_pred is None:
        random = np.random.default_rng(0)
        y_true = random.integers(0, 3, (4, 5, 6))
        # Away from 0 and 1, so that finite differences stay probabilities.
        y_pred = 0.05 + 0.85 * random.dirichlet(np.ones(3), (4, 5, 6))
    elif y_true is None or y_pred is None:
        raise ValueError(f"{caller}: pass both y_true and y_pred, or neither.")
    example = Example(to_numpy(y_true), to_numpy(y_pred).astype(np.float32))
    if example.y_pred.ndim == 0 or len(example.y_pred) < 2:
        raise ValueError(f"{caller}: the example needs at least 2 samples.")
    return example


def passing_model(example: Example) -> keras.Model:
    """Returns its input, times a trainable identity matrix."""
    shape = example.y_pred.shape[1:]
    inputs = keras.Input(shape)
    channels = shape[-1] if shape else 1
    scale = keras.layers.Dense(channels, use_bias=False, kernel_initializer="identity")
    return keras.Model(inputs, scale(inputs) if shape else scale(inputs[:, None])[:, 0])


def check_config(evaluate: Evaluate, subject: Any, example: Example) -> None:
    assert_same(
        evaluate(through_json(subject), *example), evaluate(subject, *example), "from_config"
    )


def check_mixed_precision(evaluate: Evaluate, subject: Any, example: Example) -> None:
    for dtype in HALF_PRECISIONS:
        half = ops.cast(tensor(example.y_pred), dtype)
        expected = evaluate(subject, example.y_true, ops.cast(half, "float32"))
        with mixed_policy(dtype):
            assert_same(evaluate(rebuilt(subject), example.y_true, half), expected, dtype)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array = array.copy()
    array.flags.writeable = False
    return array


def _other_forms(subject: Any, example: Example) -> Iterator[tuple[str, Any, Any, Any]]:
    y_true, y_pred = example
    containers: dict[str, Callable[[Any], Any]] = {
        "lists": np.ndarray.tolist,
        "tensors": tensor,
        "read-only arrays": _read_only,
        "Fortran-ordered arrays": np.asfortranarray,
        "reversed views": lambda array: array[::-1].copy()[::-1],
    }
    for name, convert in containers.items():
        yield name, subject, convert(y_true), convert(y_pred)
    if example.has_ids:
        yield "ids with a last axis of 1", subject, y_true[..., None], y_pred
        yield "float ids", subject, y_true.astype("float32"), y_pred
        # With a channel per region, the channels are not the classes.
        if not (subject.get_config().get("regions") and subject.get_config().get("multilabel")):
            yield "one-hot rows", subject, np.eye(y_pred.shape[-1])[y_true.astype(int)], y_pred
    elif y_pred.ndim > 1 and y_true.shape == y_pred.shape and y_pred.shape[-1] == 1:
        yield "y_true without its last axis of 1", subject, y_true[..., 0], y_pred
    if subject.get_config().get("channel_axis") == -1 and y_pred.ndim > 2:
        y_true, y_pred = [np.moveaxis(y, -1, 1) if y.ndim == y_pred.ndim else y for y in example]
        yield "channels first", rebuilt(subject, channel_axis=1), y_true, y_pred


def check_label_forms(evaluate: Evaluate, subject: Any, example: Example) -> None:
    expected = evaluate(subject, *example)
    for name, variant, y_true, y_pred in _other_forms(subject, example):
        with _given(name):
            assert_same(evaluate(variant, y_true, y_pred), expected, name)


@contextlib.contextmanager
def _given(what: str) -> Iterator[None]:
    """Says what the input was, if the object cannot take it at all."""
    try:
        yield
    except AssertionError:
        raise
    except Exception as error:
        raise AssertionError(f"given {what}, it raises {error!r}") from error


def channels_last(subject: Any) -> Any:
    """Examples have their channels last. "label_forms" tries them first."""
    axis = subject.get_config().get("channel_axis")
    return subject if axis in (None, -1) else rebuilt(subject, channel_axis=-1)


def _filled(array: NDArray[Any], counted: NDArray[np.bool_], junk: float) -> NDArray[np.float32]:
    array = array.astype(np.float32)
    array[~counted] = junk
    return array


def check_ignored_content(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Weight 0, a mask and an ignored label leave a position out alike, whatever it holds."""
    y_true, y_pred = example
    config = subject.get_config()
    regions = {"a sample of weight 0": np.arange(len(y_pred)) > 0}
    same_positions = y_true.shape[: y_pred.ndim - 1] == y_pred.shape[:-1]
    if config.get("channel_axis") == -1 and y_pred.ndim > 2 and same_positions:
        positions = np.random.default_rng(0).random(y_pred.shape[:-1]) > 0.3
        regions["positions of weight 0"] = positions
    for name, counted in regions.items():
        weights = counted.astype(np.float32)
        spoiled = [_filled(y, counted, np.nan) for y in example]
        with _given(f"{name}, in a sample_weight of shape {weights.shape}"):
            expected = evaluate(subject, *example, weights)
            assert_same(evaluate(subject, *spoiled, weights), expected, name)
            for junk in -np.inf, 1e30:
                filled = (_filled(y, counted, junk) for y in example)
                assert_same(evaluate(subject, *filled, weights), expected, f"{junk} at {name}")
    if len(regions) > 1:
        by_weight, expected = expected, evaluate(subject, y_true, y_pred, mask=positions)
        assert_same(by_weight, expected, "weight 0 against a mask")
        assert_same(evaluate(subject, *spoiled, mask=positions), expected, "masked positions")
        has_void = example.has_ids or y_pred.shape[-1] == 1 or config.get("multilabel")
        if has_void and "ignore_class" in config:
            ignored = [*parsers.as_tuple(config["ignore_class"]), VOID]
            void = _filled(y_true, positions, VOID)
            actual = evaluate(rebuilt(subject, ignore_class=ignored), void, spoiled[1])
            assert_same(actual, expected, "ignore_class against a mask")


def masked(y_pred: Any, mask: Any) -> Any:
    return (
        y_pred
        if mask is None
        else attach_mask(y_pred if ops.is_tensor(y_pred) else tensor(y_pred), tensor(mask))
    )
