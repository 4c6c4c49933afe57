"""Every use of another library's private attributes or stack frames, and what happens if it goes.

The suite fails for each one that has gone. Backends are imported only by their own functions.
"""

import itertools
import re
import sys
import traceback
from typing import Any, NamedTuple

import keras

from kerasx.backend import masks

# Compilers put a few frames of their own between a function and its caller.
_WRAPPER_DEPTH = 6
_RUNS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch")
_REPLAYS = ("deserialize_keras_object", "from_config", "clone_model")
# While Keras finds shapes on torch, this stands for an unknown size.
_TORCH_UNKNOWN = 83

_masks_are_attributes: bool | None = None


def in_symbolic_scope() -> bool:
    """Whether Keras is finding shapes, on made-up values. If it goes: `AttributeError`."""
    with keras.SymbolicScope() as scope:
        return scope.original_scope is not None


def in_stateless_scope() -> bool:
    """Whether Keras collects assignments in place of making them. If it goes: likewise."""
    with keras.StatelessScope(initialize_variables=False) as scope:
        return scope.original_scope is not None


def running_model() -> tuple[Any, str]:
    """The model whose trainer runs the caller, and the trainer's method, such as "fit".

    Keras tells no loss or layer. If it goes: no model is found, as in a user's own compiled
    function, so a failed loss is infinite and does not raise.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        method = frame.f_code.co_name
        if method in _RUNS or method.startswith("on_"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, keras.Model) and method in _RUNS:
                return owner, method
            if isinstance(owner, keras.callbacks.Callback):
                break  # What a callback computes is no part of the run.
    return None, ""


def is_in_model() -> bool:
    """Whether a method of a model is the caller. If it goes: every call is a direct one."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe(1)))
    kinds = keras.Model, keras.callbacks.Callback
    return isinstance(next((x for x in owners if isinstance(x, kinds)), None), keras.Model)


def is_between_batches() -> bool:
    """Whether a callback's hook for a batch is the caller.

    If it goes: a callback that evaluates or resets the metrics hides an earlier batch's failure.
    """
    return any(
        re.fullmatch(r"on_\w*batch_(begin|end)", frame.f_code.co_name)
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def is_replaying_graph() -> bool:
    """Whether Keras is loading or cloning a model, and so repeats the calls that once built it.

    If it goes: a saved model raises on loading if a new one like it would be refused.
    """
    return any(
        frame.f_code.co_name in _REPLAYS
        and frame.f_globals.get("__name__", "").startswith("keras.")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )


def enclosing_sequences(length: Any) -> list[Any]:
    """The symbolic inputs with this `length` of the layer that Keras runs to find its shapes.

    If it goes: there are none, and a mask that was lost before a custom layer passes inside it.
    """
    is_made_up = keras.backend.backend() == "torch" and length == _TORCH_UNKNOWN
    length = length if isinstance(length, int) and not is_made_up else None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "compute_output_spec" and "self" in (names := frame.f_locals):
            inputs = keras.tree.flatten([names.get("args"), names.get("kwargs")])
            symbols = [x for x in inputs if isinstance(x, keras.KerasTensor)]
            return [x for x in symbols if x.shape[1:2] == (length,)]
    return []


class Step(NamedTuple):
    """One call in the graph of a Functional model."""

    node: Any
    operation: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Any]


def step_behind(x: Any) -> Step | None:
    """The call that made a symbolic tensor, or None for an input. If it goes: lost masks pass."""
    operation, index, _ = getattr(x, "_keras_history", (None, 0, 0))
    if operation is None or (node := operation._inbound_nodes[index]).is_input:
        return None
    return Step(node, operation, node.arguments.args, node.arguments.kwargs, node.outputs)


def symbolic_mask(x: Any) -> Any:
    """The Keras mask of a symbolic tensor. If it goes: only `Embedding` and `Masking` show one."""
    return getattr(x, "_keras_mask", None)


def layers_within(operation: Any) -> list[Any]:
    """A layer and all its sublayers. If it goes: `AttributeError`."""
    return list(operation._flatten_layers()) if isinstance(operation, keras.Layer) else []


def wrapper_call() -> tuple[bool, Any]:
    """Whether Keras's `MeanMetricWrapper` is the caller, and the weights or mask it will apply.

    Only its frame has them. If it goes: a metric's function in `weighted_metrics` ignores weights
    per position, and a saved one with an option that it no longer has raises `TypeError`.
    """
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(1)), _WRAPPER_DEPTH):
        is_update = frame.f_code.co_name.endswith("update_state")
        if is_update and isinstance(frame.f_locals.get("self"), keras.metrics.MeanMetricWrapper):
            weights = frame.f_locals.get("sample_weight")
            return True, frame.f_locals.get("mask") if weights is None else weights
    return False, None


def wrapped_function(metric: Any) -> Any:
    """The function in a `MeanMetricWrapper`. If it goes: `preflight` reviews no such function."""
    return getattr(metric, "_fn", None)


def run_graph(model: Any, inputs: Any, call: Any) -> Any:
    """Walks a Functional model, with `call(operation, *args, **kwargs)` in place of each call.

    If it goes: `predict_tiled` asks for `crop` where it could have found it, and for no `stride`.
    """
    return model._run_through_graph(inputs, call_fn=call)


def set_direction(metric: Any, direction: str) -> None:
    """Tells callbacks which way a metric or its class improves. If it goes: they ask for a mode."""
    metric._direction = direction


class FilteredLosses(keras.layers.Layer):  # type: ignore[misc]
    """A layer that withholds some of its `add_loss` values from Keras.

    If it goes: Keras raises for a layer with checks inside a loop or `keras.remat`, outside of a
    model's own training.
    """

    def _usable_losses(self, losses: list[Any]) -> list[Any]:
        raise NotImplementedError

    def _get_own_losses(self) -> list[Any]:
        return self._usable_losses(super()._get_own_losses())


def keras_logits(x: Any) -> Any:
    """What Keras's sigmoid or softmax was given. If it goes: losses take the probabilities."""
    return getattr(x, "_keras_logits", None)


def torch_mask(x: Any, *, is_eager: bool) -> Any:
    """The Keras mask of a torch tensor, without the cost of a layer call.

    Its loss would be silent, so the first eager use proves it. If it goes: the layer call.
    """
    global _masks_are_attributes
    if is_eager and _masks_are_attributes is None:
        probe = masks.attach_mask(keras.ops.ones(1), keras.ops.ones(1, "bool"))
        _masks_are_attributes = getattr(probe, "_keras_mask", None) is not None
    if not is_eager or _masks_are_attributes:
        return getattr(x, "_keras_mask", None)
    return masks.read_mask(x)


def torch_is_transformed() -> bool:
    """Under `torch.func`, or in forward-mode differentiation. If it goes: `AttributeError`."""
    torch = sys.modules["torch"]
    in_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return bool(in_forward_mode or torch._C._are_functorch_transforms_active())


def torch_version(x: Any) -> int:
    """How often a tensor was written to. If it goes: `AttributeError`."""
    return int(x._version)


def torch_parallel_module() -> Any:
    """The `DistributedDataParallel` whose forward pass runs. If it goes: `AttributeError`."""
    return sys.modules["torch"].nn.parallel.DistributedDataParallel._get_active_ddp_module()


def jax_open_traces() -> list[Any]:
    """The transformations that the running code is under, such as `jit` and `grad`, inmost first.

    If it goes: none is found, and a metric's `result()` raises a tracer error in a step.
    """
    import jax
    from jax.extend import core

    traces = []
    # Before JAX 0.10 it is in `jax.core`.
    with (getattr(core, "take_current_trace", None) or jax.core.take_current_trace)() as trace:
        while hasattr(trace, "parent_trace"):
            traces.append(trace)
            trace = trace.parent_trace
    return traces


def jax_trace_of(tracer: Any) -> Any:
    """If it goes: `AttributeError`."""
    return tracer._trace


def jax_primal(x: Any) -> Any:
    """What `jax.grad` will return for `x`, or None.

    If it goes: in training, metrics get no Keras mask, like Keras's own.
    """
    return getattr(x, "primal", None)


def tensorflow_is_under_xla() -> bool:
    """If it goes: `AttributeError`."""
    return sys.modules["tensorflow"].__internal__.get_enclosing_xla_context() is not None


def tensorflow_is_recording() -> bool:
    """Whether a gradient tape is open. If it goes: `ImportError`."""
    from tensorflow.python.eager import record

    return bool(record.could_possibly_record())
