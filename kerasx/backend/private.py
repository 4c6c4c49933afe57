"""Every use of another library's private attributes or stack frames, and what happens if it goes.

The suite fails for each one that has gone. Backends are imported only by their own functions.
"""

import functools
import re
import sys
from types import FrameType
from typing import Any, NamedTuple

import keras

from kerasx.backend import masks

# Compilers put a few frames of their own between a function and its caller.
_WRAPPER_DEPTH = 6
_RUNS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch")
# The method by which `fit()` and `evaluate()` get the results of a pass that has ended.
END_OF_PASS = "_get_metrics_result_or_logs"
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


def _callers() -> list[FrameType]:
    """The running frames, inmost first. `traceback` would work out each one's line number too."""
    frames, frame = [], sys._getframe(1).f_back
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def running_model() -> tuple[Any, str]:
    """The model whose trainer runs the caller, and the trainer's method, such as "fit".

    Keras tells no loss or layer. If it goes: no model is found, as in a user's own compiled
    function, so a failed loss is infinite and does not raise.
    """
    for frame in _callers():
        method = frame.f_code.co_name
        if method in _RUNS or method[:3] == "on_":
            owner = frame.f_locals.get("self")
            if isinstance(owner, keras.Model) and method in _RUNS:
                return owner, method
            if isinstance(owner, keras.callbacks.Callback):
                break  # What a callback computes is no part of the run.
    return None, ""


def is_mid_pass() -> bool:
    """Whether a trainer runs the caller, other than when a pass has ended.

    If it goes: no whole pass is judged inside `fit()` or `evaluate()`.
    """
    for frame in _callers():
        method = frame.f_code.co_name
        if method in (END_OF_PASS, "on_epoch_end", "on_test_end", "on_train_end"):
            return False
        if method in _RUNS and isinstance(frame.f_locals.get("self"), keras.Model):
            return True
    return False


def running_step() -> str | None:
    """`"train"` or `"test"` inside that step of a model. A replica's thread has it, unlike `fit`.

    If it goes: metrics keep the rows of a training pass too, and score them in every eager step.
    """
    for frame in _callers():
        # Compilers put words of their own around a function's name.
        kinds = [x for x in ("train", "test") if f"{x}_step" in frame.f_code.co_name]
        if kinds and isinstance(frame.f_locals.get("self"), keras.Model):
            return kinds[0]
    return None


def compile_arguments(model: Any) -> dict[str, Any]:
    """The very objects that `compile()` was given. If it goes: none is held to its output."""
    return getattr(getattr(model, "_compile_config", None), "config", {})


def is_in_model() -> bool:
    """Whether a method of a model is the caller. If it goes: every call is a direct one."""
    owners = (frame.f_locals.get("self") for frame in _callers())
    kinds = keras.Model, keras.callbacks.Callback
    return isinstance(next((x for x in owners if isinstance(x, kinds)), None), keras.Model)


def is_between_batches() -> bool:
    """Whether a callback's hook for a batch is the caller.

    If it goes: a callback that evaluates or resets the metrics hides an earlier batch's failure.
    """
    return any(
        re.fullmatch(r"on_\w*batch_(begin|end)", frame.f_code.co_name) for frame in _callers()
    )


def is_replaying_graph() -> bool:
    """Whether Keras is loading or cloning a model, and so repeats the calls that once built it.

    If it goes: a saved model raises on loading if a new one like it would be refused.
    """
    return any(
        frame.f_code.co_name in _REPLAYS
        and frame.f_globals.get("__name__", "").startswith("keras.")
        for frame in _callers()
    )


def enclosing_call() -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The layer that Keras runs to find its shapes, or None, and its symbolic arguments.

    If it goes: there is none, and a lost mask passes inside a custom layer.
    """
    for frame in _callers():
        if frame.f_code.co_name == "compute_output_spec" and "self" in (names := frame.f_locals):
            return names["self"], names.get("args", ()), names.get("kwargs", {})
    return None, (), {}


def enclosing_sequences(length: Any) -> list[Any]:
    """The inputs of `enclosing_call` that have this `length`."""
    is_made_up = keras.backend.backend() == "torch" and length == _TORCH_UNKNOWN
    length = length if isinstance(length, int) and not is_made_up else None
    inputs = keras.tree.flatten(enclosing_call()[1:])
    return [x for x in inputs if isinstance(x, keras.KerasTensor) and x.shape[1:2] == (length,)]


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


def wrapper_call() -> tuple[Any, Any, Any]:
    """Keras's `MeanMetricWrapper` if it is the caller, with its `sample_weight` and its mask.

    Only its frame has them. If it goes: a metric's function in `compile()` gives the mean of the
    batches' scores, and a saved one with an option that it no longer has raises `TypeError`.
    """
    for frame in _callers()[:_WRAPPER_DEPTH]:
        names = frame.f_locals if frame.f_code.co_name.endswith("update_state") else {}
        if isinstance(names.get("self"), keras.metrics.MeanMetricWrapper):
            return names["self"], names.get("sample_weight"), names.get("mask")
    return None, None, None


def fit_has_class_weight() -> bool:
    """Whether the running trainer was given `class_weight`. If it goes: it never was."""
    runs = (frame.f_locals for frame in _callers() if frame.f_code.co_name in _RUNS)
    return bool(next((x for x in runs if "self" in x), {}).get("class_weight"))


def wrapped_function(metric: Any) -> Any:
    """The function in a `MeanMetricWrapper`. If it goes: as for `wrapper_call`."""
    function = getattr(metric, "_fn", None)
    return function.func if isinstance(function, functools.partial) else function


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


def torch_script_compilers() -> tuple[Any, Any]:
    """TorchScript's `trace` and `script`, which torch 2.16 hides. If they go: `AttributeError`."""
    jit = sys.modules["torch"].jit
    return jit._trace.trace, jit._script.script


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


def jax_is_exporting() -> bool:
    """Whether an exporter traces the caller. JAX itself says so only later, when it lowers.

    If it goes: on a GPU, half-precision attention exports only if a size is dynamic.
    """
    exporters = ("jax._src.export.", "jax.experimental.jax2tf.", "jax2onnx.")
    return any(frame.f_globals.get("__name__", "").startswith(exporters) for frame in _callers())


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


def tensorflow_xla() -> Any:
    """XLA's own operations, of which Keras uses one too. If it goes: `ImportError`."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla
