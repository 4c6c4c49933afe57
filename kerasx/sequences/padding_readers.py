"""Finds the layers that need a padding mask and get none, also within a user's own layer."""

import contextlib
import contextvars
import inspect
from collections.abc import Collection
from typing import Any

import keras

from kerasx.backend import backend, private
from kerasx.backend.masks import masks_after_call

_USUAL_LENGTH = 16
# During a trial: the layers that got no mask, and the lengths of their sequences.
_unmasked: contextvars.ContextVar[list[tuple[str, int]] | None] = contextvars.ContextVar(
    "kerasx_unmasked", default=None
)


def is_reader(operation: Any) -> bool:
    """Whether it is a layer of kerasx's in which padding can change a real token's output."""
    return bool(getattr(operation, "_mixes_tokens", False))


def needing_mask(step: private.Step) -> list[Any]:
    """The sequences whose Keras mask a call of a reader relies on."""
    positional = inspect.signature(step.operation.call).bind_partial(*step.args).arguments
    sequences = step.operation._needs_mask_on(positional | step.kwargs).values()
    return [x for x in sequences if isinstance(x, keras.KerasTensor)]


def is_in_trial() -> bool:
    return _unmasked.get() is not None


def report_to_trial(layer: Any, sequences: Collection[Any]) -> None:
    """Tells the running trial if `layer` got no mask."""
    found = _unmasked.get()
    is_bare = all(len(x.shape) == 3 and backend.mask_of(x) is None for x in sequences)
    if found is not None and is_bare and is_reader(layer):
        found += [(layer.name, x.shape[1]) for x in sequences if isinstance(x.shape[1], int)]


def unmasked_reader_in(
    step: private.Step, padded: Collection[int], masked: Collection[int]
) -> str | None:
    """A layer within the step's that reads one of the `padded` inputs without a mask.

    Both collections hold `id`s. A sequence comes from those inputs if its length follows theirs.
    """
    leaves = keras.tree.flatten((step.args, step.kwargs))
    resized = {id(y): y for x in leaves if id(x) in padded for y in (x, private.symbolic_mask(x))}

    def tried(divisor: int) -> list[tuple[str, int]]:
        def stand_in(x: Any) -> Any:
            if x is None:
                return None
            length = max((x.shape[1] or _USUAL_LENGTH) // divisor, 1)
            return keras.KerasTensor((x.shape[0], length, *x.shape[2:]), x.dtype)

        new = {key: stand_in(x) for key, x in resized.items()}
        args, kwargs = keras.tree.map_structure(
            lambda x: new.get(id(x), x), (step.args, step.kwargs)
        )
        found: list[tuple[str, int]] = []
        token = _unmasked.set(found)
        # What a layer does not reach on made-up values gets the benefit of the doubt.
        with contextlib.suppress(Exception):
            masks_after_call(step.operation, args, kwargs, {id(new[key]) for key in masked})
        _unmasked.reset(token)
        return found

    if not (whole := tried(1)):
        return None
    names = {name for name, _ in whole}
    return next((x[0] for x in tried(2) if x[0] in names and x not in whole), None)


def may_hide_padding(extra: Any) -> bool:
    """False for a constant, or if only Keras's arithmetic lies between embeddings and `extra`."""
    if not isinstance(extra, keras.KerasTensor):
        return extra is not None and private.in_symbolic_scope()
    waiting, seen = [extra], {id(extra)}
    while waiting:
        x = waiting.pop()
        if (step := private.step_behind(x)) is None:
            return True
        kind = type(step.operation)
        if kind.__name__ in ("OnesLike", "ZerosLike") or getattr(
            step.operation, "mask_zero", False
        ):
            continue
        is_open = issubclass(kind, keras.Model | keras.layers.Lambda)
        if x.dtype == "bool" or is_open or not kind.__module__.startswith("keras."):
            return True
        for y in keras.tree.flatten((step.args, step.kwargs)):
            if isinstance(y, keras.KerasTensor) and id(y) not in seen:
                seen.add(id(y))
                waiting.append(y)
    return False
