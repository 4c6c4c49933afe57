"""Promises that only objects built on kerasx's base classes make. Any other passes these checks."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from kerasx.core import parsers
from kerasx.core.loss_sums import Addable
from kerasx.core.options import Configurable
from kerasx.runtime import execution, ops
from kerasx.testing.common import assert_same, rebuilt, tensor
from kerasx.testing.label_checks import VOID, Evaluate, Example

# Any of these would single a channel out, or name all of them.
_PER_CHANNEL = ("target_class_ids", "class_weights", "class_names", "positive_weight")


def is_built_on_kerasx(subject: Any) -> bool:
    return isinstance(subject, Configurable | Addable)


def has_positions(subject: Any, example: Example) -> bool:
    y_true, y_pred = example
    is_last = is_built_on_kerasx(subject) and subject.get_config().get("channel_axis") == -1
    return is_last and y_pred.ndim > 2 and y_true.shape[: y_pred.ndim - 1] == y_pred.shape[:-1]


def check_wholly_ignored(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """A sample whose labels are all ignored is left out, and not scored as an empty one."""
    y_true, y_pred = example
    config = subject.get_config()
    if not has_positions(subject, example) or "ignore_class" not in config:
        return
    changes: dict[str, Any] = {"ignore_class": [*parsers.as_tuple(config["ignore_class"]), VOID]}
    changes |= {"empty_score": 0.25} if "empty_score" in config else {}
    void = y_true.astype("float32")
    has_labels = config.get("multilabel") and not config.get("regions") and y_pred.shape[-1] > 1
    if has_labels and "target_class_ids" in config:
        # So is a sample in which only the scored channel is ignored.
        changes |= {key: None for key in _PER_CHANNEL if key in config} | {"target_class_ids": [0]}
        void[0, ..., 0] = VOID
    elif example.has_ids or y_pred.shape[-1] == 1 or config.get("multilabel"):
        void[0] = VOID
    else:
        return
    variant = rebuilt(subject, **changes)
    expected = evaluate(variant, y_true[1:], y_pred[1:])
    assert_same(evaluate(variant, void, y_pred), expected, "with a wholly ignored sample")


def check_ragged(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Ragged labels give what a mask does, where the backend has such tensors."""
    if not has_positions(subject, example):
        return
    y_true, y_pred = example
    real = shortened(y_pred)
    if (ragged := ops.as_ragged(tensor(y_true), real)) is not None:
        expected = evaluate(subject, y_true, y_pred, mask=real)
        assert_same(evaluate(subject, ragged, tensor(y_pred)), expected, "ragged y_true")
        both = ragged, ops.as_ragged(tensor(y_pred), real)
        assert_same(evaluate(subject, *both), expected, "ragged y_true and y_pred")


def shortened(batch: Any) -> Any:
    """A mask of the first two axes that takes the last position from the first sample."""
    real = np.ones(batch.shape[:2], bool)
    real[0, -1] = False
    return real


def check_data_format(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Keras's `image_data_format` is followed, or a message names `channel_axis`."""
    if has_positions(subject, example) and example.y_pred.ndim >= 4:
        first = [np.moveaxis(y, -1, 1) if y.ndim == example.y_pred.ndim else y for y in example]
        assert_follows_or_names(subject, lambda x: evaluate(x, *first), evaluate(subject, *example))


def assert_follows_or_names(subject: Any, run: Callable[[Any], Any], expected: Any) -> None:
    config = {key: x for key, x in subject.get_config().items() if key != "channel_axis"}
    with _channels_first(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*channel_axis")
        try:
            actual = run(type(subject).from_config(config))
        except (ValueError, Warning) as error:
            if "channel_axis" in str(error):
                return
            raise
    assert_same(actual, expected, 'under image_data_format "channels_first"')


@contextlib.contextmanager
def _channels_first() -> Iterator[None]:
    before = keras.config.image_data_format()
    keras.config.set_image_data_format("channels_first")
    try:
        yield
    finally:
        keras.config.set_image_data_format(before)


def check_repeated_call(evaluate: Evaluate, subject: Any, example: Example) -> None:
    assert_compiles_once(subject, lambda: evaluate(subject, *example))


def assert_compiles_once(subject: Any, run: Callable[[], Any]) -> None:
    if is_built_on_kerasx(subject):
        run()
        if count := execution.count_compilations(run):
            raise AssertionError(f"the same eager call again takes {count} more compilations")
