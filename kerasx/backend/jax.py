"""JAX."""

import dataclasses
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from kerasx.backend.interface import (
    Backend,
    Backward,
    Bounds,
    Finding,
    Forward,
    Function,
    Parts,
    Tensor,
    in_keras_scope,
    per_class,
    raise_first_failure,
)

# JAX has no float64 by default, and a float32 scatter drifts: no bin takes more values than this.
_SCATTER_BLOCK = 256
_SPARE_BINS = 1 << 22


def _print_first_failure(messages: Sequence[str], passed: Any, values: Any) -> Any:
    """Returns whether all passed."""
    findings = map(Finding, passed, messages, values)
    failure = next((finding for finding in findings if not finding.passed), None)
    if failure is not None:
        print(failure.text(), file=sys.stderr)
    return np.bool_(failure is None)


def _variables_of(model: Any, state: Sequence[Any]) -> list[list[Any]]:
    """Grouped as in the trainer's `state`, which has the optimizer's only in training."""
    groups = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
    if len(state) > len(groups):
        groups.insert(2, model.optimizer.variables)
    return groups


@dataclasses.dataclass
class _Restoring:
    """The trainer takes the values out of the variables, and keeps them if a step raises."""

    model: Any
    function: Callable[..., Any]

    def __call__(self, state: Sequence[Any], batches: Any) -> Any:
        try:
            return self.function(state, batches)
        except (TypeError, ValueError):
            self.model.jax_state_sync()
            variables = itertools.chain(*_variables_of(self.model, state))
            for variable, value in zip(variables, itertools.chain(*state), strict=True):
                variable.assign(value)
            raise


class JaxBackend(Backend):
    def enforce(
        self, findings: Sequence[Finding], guarded: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        passed, messages, values = zip(*findings, strict=True)
        all_passed = functools.reduce(operator.and_, passed)
        # The trainer takes the weights out of the model for its stateless steps, compiled or not,
        # and an exception there would lose them.
        in_step = in_keras_scope(keras.StatelessScope(initialize_variables=False))
        if not in_step and not isinstance(all_passed, jax.core.Tracer):
            raise_first_failure(findings)
            return guarded, None
        report = functools.partial(_print_first_failure, messages)

        def fail() -> Tensor:
            # A callback with an effect would take every step off JAX's fast dispatch.
            result = jax.ShapeDtypeStruct((), bool)
            constants = jax.lax.stop_gradient((passed, values))
            return jax.pure_callback(report, result, *constants, vmap_method="sequential")

        if isinstance(all_passed, jax.core.Tracer):
            # As the result of a branch, it is not computed anew for each element of the gradient.
            all_passed = jax.lax.cond(all_passed, lambda: True, fail)
        else:
            report(passed, values)
        return [jnp.where(all_passed, x, jax.lax.stop_gradient(x)) for x in guarded], all_passed

    def with_gradient(
        self,
        forward: Forward,
        backward: Backward,
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        # Called eagerly, each is then one compilation instead of dozens.
        forward, backward = jax.jit(forward), jax.jit(backward)
        function = jax.custom_vjp(lambda *values: forward(*values)[0])
        no_gradients = (None,) * len(constants)
        function.defvjp(forward, lambda saved, upstream: backward(saved, *upstream) + no_gradients)
        return function(*inputs, *constants)

    def value_and_gradient(self, function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = jax.value_and_grad(function)(x)
        return value, gradient

    def bounds(self, x: Tensor) -> Bounds:
        return Bounds(*_bounds(jax.lax.stop_gradient(x)))

    def argmax(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        ids, finite = _argmax(jax.lax.stop_gradient(scores))
        return ids, finite

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return jnp.take_along_axis(values, ids, 1, mode="promise_in_bounds")
        return jnp.take_along_axis(values, ids[..., None], 2, mode="promise_in_bounds")[..., 0]

    def gather_rows(self, rows: Tensor, indices: Any) -> Tensor:
        return rows.at[indices].get(mode="promise_in_bounds")

    def bincount(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        return _bincount(ids, weights, bins)

    def map_blocks(
        self, function: Callable[[Parts], Tensor], blocks: Parts, shared: Parts, dtype: str
    ) -> Tensor:
        def run(block: Parts) -> Tensor:
            return function({**block, **shared})

        return jax.lax.map(jax.checkpoint(run, prevent_cse=False), blocks)

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        def run(*arrays: Tensor) -> Any:
            return np.asarray(function(*map(np.asarray, arrays)), result.dtype)

        result = jax.ShapeDtypeStruct(shape, self.stored_dtype(dtype))
        if not any(isinstance(x, jax.core.Tracer) for x in inputs):
            return jnp.asarray(run(*inputs))
        constants = map(jax.lax.stop_gradient, inputs)
        return jax.pure_callback(run, result, *constants, vmap_method="sequential")

    def run_step(self, model: Any, step: Callable[[Any], Any], *arguments: Any) -> Any:
        state, data = arguments
        groups = _variables_of(model, state)
        mapping = list(zip(itertools.chain(*groups), itertools.chain(*state), strict=True))
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            logs = step(data)
        return logs, tuple([scope.get_current_value(x) for x in group] for group in groups)

    def surviving_errors(self, model: Any, function: Any) -> Any:
        return function if isinstance(function, _Restoring) else _Restoring(model, function)

    def descend(
        self, model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]
    ) -> Any:
        # A scope knows nothing of the one around it.
        everything = [*model.variables, *model.metrics_variables, *optimizer.variables]
        current = [(x, x.value) for x in everything]
        changing = [*model.non_trainable_variables, *model.metrics_variables]

        def scaled(values: list[Tensor]) -> Any:
            mapping = [*current, *zip(variables, values, strict=True)]
            with keras.StatelessScope(mapping, collect_losses=True):
                results = loss()
                return optimizer.scale_loss(results[0]), (results, [x.value for x in changing])

        values = [x.value for x in variables]
        gradients, (results, changed) = jax.grad(scaled, has_aux=True)(values)
        moved, state = optimizer.stateless_apply(
            [x.value for x in optimizer.variables], gradients, values
        )
        for variable, value in zip(
            [*changing, *variables, *optimizer.variables], [*changed, *moved, *state], strict=True
        ):
            variable.assign(value)
        return results

    def fused_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
    ) -> Tensor | None:
        if bias is None or queries.dtype != jnp.float32 or keys.shape[1] != queries.shape[1]:
            return None
        # Dividing the result, and not the scores, saves a pass over them.
        logits = jnp.einsum("bhqw,bhkw->bhqk", queries, keys) + bias
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
        return (weights @ values) / weights.sum(-1, keepdims=True)

    def diagonals(self, values: Tensor, rows: Tensor) -> Tensor:
        def row(start: Tensor) -> Tensor:
            return jax.lax.dynamic_slice_in_dim(values, start, values.shape[1] - rows + 1, 1)

        return jax.vmap(row, out_axes=1)(jnp.arange(rows - 1, -1, -1))

    def stored_dtype(self, dtype: str) -> str:
        return str(jax.dtypes.canonicalize_dtype(dtype))

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        return jax.random.uniform(seed, like.shape)

    def is_plain_cpu(self, x: Tensor) -> bool:
        return False

    # Without the barriers, XLA shares full-size broadcasts between kernels, and stores them.

    def sum_classes(self, values: Tensor, by_class: Tensor | None = None) -> Tensor:
        if by_class is None:
            return values.sum(-1)
        return (values * per_class(jax.lax.optimization_barrier(by_class), values)).sum(-1)

    def class_gradient(self, by_class: Tensor, scale: Tensor, *others: Tensor) -> Tensor:
        return super().class_gradient(by_class, *jax.lax.optimization_barrier((scale, *others)))

    def filter_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        return _filter_axis(x, tuple(taps), axis, padding)

    def only_channel(self, x: Tensor) -> Tensor:
        # XLA would move the slice past later ops, which it then cannot vectorise.
        return jax.lax.optimization_barrier(x[..., 0])

    def keep_mask(self, prediction: Tensor, attach: Callable[[Tensor], Any]) -> None:
        # The trainer hands metrics what comes out of `jax.grad`, which is the tracer's primal.
        if hasattr(prediction, "primal"):
            attach(prediction.primal)


def _bounds_of(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if x.size == 0:
        return jnp.array(jnp.inf), jnp.array(-jnp.inf), jnp.array(True)
    # On a CPU, a short last axis is slow, and the minimum and maximum of a long array skip NaN.
    x = jax.lax.optimization_barrier(x.ravel())
    return x.min(), x.max(), (x - x).sum() == 0


def _argmax_of(scores: Tensor) -> tuple[Tensor, Tensor]:
    def better(left: Any, right: Any) -> tuple[Tensor, Tensor]:
        wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(wins, left[0], right[0]), jnp.where(wins, left[1], right[1])

    # Whatever is not finite wins, so that one pass answers both questions.
    scores = jnp.where(jnp.abs(scores) < jnp.inf, scores, jnp.inf)
    ids = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 2)
    start = (jnp.array(-jnp.inf, scores.dtype), jnp.int32(0))
    highest, ids = jax.lax.reduce((scores, ids), start, better, (2,))
    return ids, highest < jnp.inf


def _bincount_of(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    samples, positions = ids.shape
    if weights is None:
        blocks, weights = 1, jnp.ones(ids.shape, jnp.int32)
    else:
        affordable = max(ids.size, _SPARE_BINS) // max(samples * bins, 1)
        blocks = max(min(-(-positions // _SCATTER_BLOCK), affordable), 1)
    block = jnp.arange(positions) // max(-(-positions // blocks), 1)
    index = (jnp.arange(samples)[:, None] * blocks + block) * bins + ids
    sums = jnp.zeros(samples * blocks * bins, weights.dtype)
    sums = sums.at[index.ravel()].add(weights.ravel(), mode="promise_in_bounds")
    return sums.reshape(samples, blocks, bins).sum(1)


def _filter_axis_of(x: Tensor, taps: tuple[float, ...], axis: int, padding: int) -> Tensor:
    along = functools.partial(Backend.filter_axis, BACKEND, taps=taps, axis=axis, padding=padding)
    if jax.default_backend() != "cpu":
        return along(jax.lax.optimization_barrier(x))
    # XLA would compute `x` anew for every tap. On a CPU, only a branch keeps it from that.
    shape = list(x.shape)
    shape[axis] += 2 * padding - len(taps) + 1
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, along, lambda x: jnp.zeros(shape, x.dtype), x)


_filter_axis = jax.jit(_filter_axis_of, static_argnums=(1, 2, 3))
_bounds = jax.jit(_bounds_of)
_argmax = jax.jit(_argmax_of)
_bincount = jax.jit(_bincount_of, static_argnums=2)

BACKEND = JaxBackend()
