"""torch's version of `scan.scan`. An exporter would fix the length of a Python loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import GenericAlias
from typing import Any, no_type_check

import keras
import torch

from kerasx.backend import Tensor, backend, private
from kerasx.sequences.scan import Step, unrolled


def scan(step: Step, carry: Any, inputs: Any, *constants: Tensor, reverse: bool = False) -> Any:
    if not backend.is_exported():
        return unrolled(step, carry, inputs, *constants, reverse=reverse)

    def ordered(tensors: Any) -> tuple[Tensor, ...]:
        return tuple(x.flip(0) if reverse else x for x in tensors)

    def turn(*flat: Tensor) -> list[Tensor]:
        before, rest = keras.tree.pack_sequence_as(carry, flat[:count]), flat[count:]
        results = step(before, rest[: len(inputs)], *rest[len(inputs) :])
        # No two results may share their memory.
        return [x.clone() for x in keras.tree.flatten(results)]

    state = keras.tree.flatten(carry)
    count = len(state)
    loop = _scripted_scan if torch.jit.is_tracing() else torch.ops.higher_order.scan
    results = loop(turn, state, list(ordered(inputs)), constants)
    return keras.tree.pack_sequence_as(carry, results[:count]), ordered(results[count:])


def _scripted_scan(turn: Callable[..., Any], state: Any, inputs: Any, constants: Any) -> Any:
    """Keras exports dynamic sizes to ONNX by a trace, which keeps only TorchScript's loops."""
    trace, script = private.torch_script_compilers()
    count, state, fixed = len(state), tuple(state), (*inputs, *constants)

    def turn_at(state: Any, fixed: Any, at: Tensor) -> Any:
        slices = (x.index_select(0, at[None])[0] for x in fixed[: len(inputs)])
        results = turn(*state, *slices, *fixed[len(inputs) :])
        return tuple(results[:count]), torch.cat([x.flatten() for x in results[count:]])

    places = torch.arange(inputs[0].shape[0], device=inputs[0].device)
    # A thread can run only one trace at a time.
    with ThreadPoolExecutor(1) as thread:
        example = state, fixed, places[0]
        traced = thread.submit(trace, turn_at, example, check_trace=False).result()
    State, Fixed = (GenericAlias(tuple, (torch.Tensor,) * len(x)) for x in (state, fixed))

    @no_type_check
    def loop(state: State, fixed: Fixed, places: torch.Tensor) -> tuple[State, torch.Tensor]:
        # TorchScript finds a local type only if the body names it too.
        state, fixed = torch.jit.annotate(State, state), torch.jit.annotate(Fixed, fixed)
        rows = []
        for at in range(places.size(0)):
            state, row = traced(state, fixed, places[at])
            rows.append(row)
        return state, torch.stack(rows)

    last, rows = script(loop)(state, fixed, places)
    outputs, start = [], 0
    for x in turn(*state, *(x[0] for x in inputs), *constants)[count:]:
        outputs.append(rows[:, start : start + x.numel()].reshape(rows.shape[0], *x.shape))
        start = start + x.numel()
    return [*last, *outputs]
