"""Makes the mistakes that users make, and tries what the messages advise."""

import ast
import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from kerasx.testing.common import NotApplicable, rebuilt
from kerasx.testing.invariants import require_built_on_kerasx
from kerasx.testing.label_checks import VOID, Evaluate, Example

_OPTION = re.compile(r"\b([a-z_]+)=(\([^)]*\)|[^\s,;]*[^\s,;.])")
_BARE_OPTION = re.compile(r"\b(?:num_classes|class_weights|connectivity)\b")
# A new range takes the place of the object's own.
_NO_RANGE = {"max_val": 1.0, "value_range": None}


class _Mistake(NamedTuple):
    name: str
    batch: tuple[Any, ...]
    option: str | None = None  # the one that settles it, if the object has that


def _mistakes(example: Example, config: dict[str, Any]) -> Iterator[_Mistake]:
    y_true, y_pred = example
    noise = np.random.default_rng(0).uniform(-1, 1, y_pred.shape).astype("float32")
    yield _Mistake("a weight per channel", (y_true, y_pred, (noise > 0).astype("float32")))
    yield _Mistake("logits as y_true", (4 * noise, y_pred))
    yield _Mistake("y_true plus 1", (y_true + 1, y_pred))
    yield _Mistake("logits as y_pred", (y_true, 4 * noise), "from_logits")
    yield _Mistake("cosines as y_pred", (y_true, noise))
    if "max_val" in config:
        yield _Mistake("bytes", (255 * y_true, 255 * y_pred), "max_val")
        yield _Mistake("images from -1 to 1", (2 * y_true - 1, 2 * y_pred - 1), "value_range")
    if example.has_ids:
        void = y_true.copy()
        void.flat[0] = VOID
        yield _Mistake("void labels", (void, y_pred), "ignore_class")
        # With a spacing, three axes could be one volume.
        ids = y_pred.argmax(-1, keepdims="spacing" in config)
        yield _Mistake("class ids as y_pred", (y_true, ids), "sparse_y_pred")
        if y_pred.ndim > 3:
            yield _Mistake("channels first", (y_true, np.moveaxis(y_pred, -1, 1)), "channel_axis")


def check_remedies(evaluate: Evaluate, subject: Any, example: Example) -> None:
    """A remedy that a message names is an option that the object has, and makes the call work."""
    require_built_on_kerasx(subject)
    config = subject.get_config()
    if "check_values" not in config or config.get("channel_axis", -1) != -1:
        raise NotApplicable("it has no checks of its own, or no channels")
    for mistake in _mistakes(example, config):
        if (message := _message(evaluate, subject, mistake.batch)) is None:
            continue
        named = {*dict(_OPTION.findall(message)), *_BARE_OPTION.findall(message)}
        # An object that wraps another has that one's options too.
        paths = keras.tree.flatten_with_path(config)
        if lacking := named - {key for path, _ in paths for key in path}:
            raise AssertionError(f"given {mistake.name}, it lacks {min(lacking)}: {message}")
        changes = [x for x in _advised(message) if mistake.option in x.keys() & config.keys()]
        if mistake.option == "sparse_y_pred":
            changes = [x | {"num_classes": example.y_pred.shape[-1]} for x in changes]
        changes = [_NO_RANGE | x if mistake.option in _NO_RANGE else x for x in changes]
        faults = [_message(evaluate, subject, mistake.batch, **x) for x in changes]
        if faults and all(faults):
            raise AssertionError(f"given {mistake.name}, {changes[-1]} is no remedy: {faults[-1]}")


def _advised(message: str) -> Iterator[dict[str, Any]]:
    """The options that each part of a message gives values for."""
    for part in re.split(r"[.;] |, or ", message):
        with contextlib.suppress(ValueError, SyntaxError):
            yield {name: ast.literal_eval(value) for name, value in _OPTION.findall(part)}


def _message(evaluate: Evaluate, subject: Any, batch: tuple[Any, ...], **changes: Any) -> Any:
    try:
        evaluate(rebuilt(subject, **changes), *batch)
    except ValueError as error:
        return str(error)
    return None
