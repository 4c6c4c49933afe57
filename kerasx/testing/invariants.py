"""Promises that only objects built on kerasx's base classes make."""

import contextlib
import copy
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from kerasx.base import parsers
from kerasx.base.loss_sums import Addable
from kerasx.base.options import Configurable
from kerasx.base.tensors import to_numpy
from kerasx.testing.common import (
    NotApplicable,
    as_ragged,
    assert_same,
    count_compilations,
    rebuilt,
    tensor,
    through_json,
)
from kerasx.testing.label_checks import VOID, Evaluate, Example

# Any of these would single a channel out, or name all of them.
_PER_CHANNEL = ("target_class_ids", "class_weights", "class_names", "positive_weight")


def require_built_on_kerasx(subject: Any) -> None:
    if not isinstance(subject, Configurable | Addable):
        raise NotApplicable("it is not built on kerasx's classes")


def require_channel_axis(subject: Any) -> None:
    require_built_on_kerasx(subject)
    if subject.get_config().get("channel_axis") != -1:
        raise NotApplicable("it has no channel_axis of -1")


def _require_positions(subject: Any, example: Example) -> None:
    y_true, y_pred = example
    require_channel_axis(subject)
    if y_pred.ndim <= 2 or y_true.shape[: y_pred.ndim - 1] != y_pred.shape[:-1]:
        raise NotApplicable("the example's truth and prediction share no position axes")


def check_wholly_ignored(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """A sample whose labels are all ignored is left out, and not scored as an empty one."""
    y_true, y_pred = example
    config = subject.get_config()
    _require_positions(subject, example)
    if "ignore_class" not in config:
        raise NotApplicable("it has no ignore_class")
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
        raise NotApplicable("one-hot rows hold no id to ignore")
    variant = rebuilt(subject, **changes)
    expected = evaluate(variant, y_true[1:], y_pred[1:])
    assert_same(evaluate(variant, void, y_pred), expected, "with a wholly ignored sample")


def check_ragged(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Ragged labels give what a mask does."""
    _require_positions(subject, example)
    y_true, y_pred = example
    real = shortened(y_pred)
    truth, prediction = (as_ragged(tensor(y), real) for y in example)
    expected = evaluate(subject, y_true, y_pred, mask=real)
    assert_same(evaluate(subject, truth, tensor(y_pred)), expected, "ragged y_true")
    assert_same(evaluate(subject, truth, prediction), expected, "ragged y_true and y_pred")


def shortened(batch: Any) -> Any:
    """A mask of the first two axes that takes the last position from the first sample."""
    real = np.ones(batch.shape[:2], bool)
    real[0, -1] = False
    return real


def check_data_format(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Keras's `image_data_format` is read when the object is made, and is saved with it."""
    _require_positions(subject, example)
    if example.y_pred.ndim < 4:
        raise NotApplicable("the example holds no images")
    first = [np.moveaxis(y, -1, 1) if y.ndim == example.y_pred.ndim else y for y in example]
    assert_follows_data_format(subject, lambda x: evaluate(x, *first), evaluate(subject, *example))


def assert_follows_data_format(subject: Any, run: Callable[[Any], Any], expected: Any) -> None:
    config = {key: x for key, x in subject.get_config().items() if key != "channel_axis"}
    with _channels_first():
        variant = type(subject).from_config(config)
    if variant.channel_axis == -1:
        raise NotApplicable("its channels are last by default, whatever Keras's setting")
    assert_same(run(through_json(variant)), expected, 'under image_data_format "channels_first"')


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
    require_built_on_kerasx(subject)
    count_compilations(run)
    if count := count_compilations(run):
        raise AssertionError(f"the same eager call again takes {count} more compilations")


def check_copy(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """Pickling and `copy.deepcopy` keep the options and, of a metric, the state."""
    require_built_on_kerasx(subject)
    expected = evaluate(subject, *example)
    twins = {"copied": copy.deepcopy(subject)}
    # Pickle finds a class by its name, so it takes none that is defined inside a function.
    if getattr(sys.modules.get(subject.__module__), type(subject).__name__, None) is type(subject):
        twins["pickled"] = pickle.loads(pickle.dumps(subject))
    for name, twin in twins.items():
        if isinstance(twin, keras.metrics.Metric):
            assert_same(twin.result(), expected, f"the {name} state")
        assert_same(evaluate(twin, *example), expected, name)


def check_empty_batch(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """As a replica may get at the end of an epoch."""
    require_built_on_kerasx(subject)
    for value in keras.tree.flatten(evaluate(subject, *(y[:0] for y in example))):
        if to_numpy(value).any():
            raise AssertionError(f"an empty batch gives {to_numpy(value)}, not 0")


def check_minus_infinity(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """A logit of minus infinity, at a class that is not true, counts as a very low one."""
    y_true, y_pred = example
    config = subject.get_config()
    require_channel_axis(subject)
    if "multilabel" not in config or config.get("sparse_y_pred") or config.get("label_smoothing"):
        raise NotApplicable("it takes no logits of classes, or smooths its labels")
    rows = y_true[..., None] == np.arange(y_pred.shape[-1]) if example.has_ids else y_true
    if (config["regions"] and config["multilabel"]) or rows.shape != y_pred.shape:
        raise NotApplicable("the example does not say which channels are true")
    is_ruled_out = (rows == 0) & (np.random.default_rng(0).random(rows.shape) < 0.5)
    variant = rebuilt(subject, from_logits=True)
    for truth in [y_true, rows][: 1 + example.has_ids]:
        low, infinite = (np.where(is_ruled_out, x, y_pred) for x in (-1e9, -np.inf))
        expected = evaluate(variant, truth, low)
        assert_same(evaluate(variant, truth, infinite), expected, "logits of minus infinity")
