"""JAX's side of `protocol.Backend`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from kerasx.backend import masks, private, switch
from kerasx.backend.protocol import Backend, Bounds, Function, Tensor

# JAX has no float64 by default, and a float32 scatter drifts: no bin takes more values than this.
_SCATTER_BLOCK = 256
_SPARE_BINS = 1 << 22
# On a GPU, the threads of a scatter into so few bins would all collide.
_FEW_BINS = 1024
_SCALARS_PER_TURN = 50


class Jax(Backend):
    defers_failures = True

    def on_cpu(self, x: Tensor = None) -> bool:
        return switch.CPU_PATHS.get(switch.choice, platform() == "cpu")

    def is_fused(self) -> bool:
        return True

    def is_tracing(self) -> bool:
        return bool(private.jax_open_traces())

    def is_traced(self, x: Tensor) -> bool:
        return isinstance(x, jax.core.Tracer)

    def is_in_reach(self, x: Tensor) -> bool:
        # JAX's own test of a tracer misses a trace that an exception has ended.
        return not self.is_traced(x) or private.jax_trace_of(x) in private.jax_open_traces()

    def can_raise(self, x: Tensor) -> bool:
        # Even an eager step has taken the weights out of the model. `jax_compiled` decides.
        return False

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        def run(*arrays: Tensor) -> Any:
            return np.asarray(function(*map(np.asarray, arrays)), result.dtype)

        result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))
        if not any(map(self.is_traced, inputs)):
            return jnp.asarray(run(*inputs))
        if not private.in_symbolic_scope():
            _require_cpu_device()
        constants = map(jax.lax.stop_gradient, inputs)
        return jax.pure_callback(run, result, *constants, vmap_method="sequential")

    def compiled(self, function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            leaves, structure = jax.tree.flatten((arguments, options))
            tensors = [x if isinstance(x, jax.Array | np.ndarray) else None for x in leaves]
            # The types keep 1 and 1.0 apart.
            constants = tuple(
                (type(leaf), leaf) if x is None else (None, None)
                for leaf, x in zip(leaves, tensors, strict=True)
            )
            # The last key makes it compile again if other implementations are chosen.
            return _call(function, structure, constants, (switch.choice, platform()), tensors)

        return cast(Function, call)

    def padded_length(self, length: int) -> int:
        # This rounds up to 2 or 3 times a power of two.
        step = 1 << max(length.bit_length() - 2, 0)
        return -(-length // step) * step

    def forget_compilations(self) -> None:
        jax.clear_caches()

    def with_gradient(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        # Called eagerly, each is then one compilation instead of dozens.
        forward, backward = self.compiled(forward), self.compiled(backward)
        if any(isinstance(x, ad.JVPTracer) for x in inputs):
            # Forward mode cannot use a hand-written gradient.
            return forward(*inputs, *constants)[0]
        function = jax.custom_vjp(lambda *values: forward(*values)[0])
        no_gradients = (None,) * len(constants)
        function.defvjp(forward, lambda saved, upstream: backward(saved, *upstream) + no_gradients)
        return function(*inputs, *constants)

    def value_and_gradient(
        self, function: Callable[[Tensor], Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        value, gradient = jax.value_and_grad(function)(x)
        return value, gradient

    def is_recorded(self) -> bool:
        kinds = {type(trace).__name__ for trace in private.jax_open_traces()}
        return not kinds.isdisjoint(("JVPTrace", "LinearizeTrace"))

    def is_compiled_in(self, value: Tensor) -> bool:
        return not isinstance(value, jax.core.Tracer)

    def mask_of(self, x: Any) -> Tensor | None:
        mask = super().mask_of(x)
        # The trainer hands metrics what comes out of `jax.grad`, which has lost the mask.
        if mask is not None and (primal := private.jax_primal(x)) is not None:
            masks.attach_mask(primal, mask)
        return mask

    def stored_dtype(self, dtype: str) -> str:
        return str(jax.dtypes.canonicalize_dtype(dtype))

    def bounds(self, x: Tensor) -> Bounds:
        return Bounds(*_bounds(jax.lax.stop_gradient(x)))

    def exact_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)

    def top_class(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        ids, finite = _top_class(jax.lax.stop_gradient(scores))
        return ids, finite

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        if values.ndim == 2:
            return jnp.take_along_axis(values, ids, 1, mode="promise_in_bounds")
        return jnp.take_along_axis(values, ids[..., None], 2, mode="promise_in_bounds")[..., 0]

    def gather_rows(self, rows: Tensor, indices: Tensor) -> Tensor:
        return rows.at[indices].get(mode="promise_in_bounds")

    def count_ids(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        count = _scatter_in_blocks if self.on_cpu() or bins > _FEW_BINS else _compare_and_sum
        return count(ids, weights, bins=bins)

    def read(self, x: Tensor, start: Tensor, size: int, axis: int) -> Tensor:
        return jax.lax.dynamic_slice_in_dim(x, start, size, axis)

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        if isinstance(x.shape[axis], int) and isinstance(part.shape[axis], int):
            return jax.lax.dynamic_update_slice_in_dim(x, part, start, axis)
        # An exporter cannot prove that one symbolic size fits into another.
        slots = start + jnp.arange(part.shape[axis])
        return x.at[(*[slice(None)] * axis, slots)].set(part, mode="drop")

    def scalars(self, vector: Tensor) -> Sequence[Tensor]:
        return _scalars(vector)

    def cpu_barrier(self, tensors: Any) -> Any:
        return jax.lax.optimization_barrier(tensors) if self.on_cpu() else tensors

    def barrier(self, tensors: Any) -> Any:
        return jax.lax.optimization_barrier(tensors)

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        return jax.random.uniform(seed, like.shape)


backend = Jax()


def platform() -> str:
    """The kind of the default device, such as "cpu". A traced array does not know its device."""
    device = jax.config.jax_default_device or jax.default_backend()
    return str(getattr(device, "platform", device))


def _require_cpu_device() -> None:
    """A callback needs one, and would miss it only once the step runs, deep inside XLA."""
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        platforms = jax.config.jax_platforms
        raise RuntimeError(
            f"A kerasx loss or metric in this step runs NumPy code on the host, but JAX_PLATFORMS="
            f"{platforms} leaves JAX no CPU for it. Set JAX_PLATFORMS={platforms},cpu, which keeps "
            "all other work where it is."
        ) from error


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _call(
    function: Callable[..., Any], structure: Any, constants: Any, path: Any, tensors: list[Any]
) -> Any:
    leaves = [fixed if x is None else x for x, (_, fixed) in zip(tensors, constants, strict=True)]
    arguments, options = jax.tree.unflatten(structure, leaves)
    return function(*arguments, **options)


@backend.compiled
def _bounds(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.size == 0:
        return jnp.array(jnp.inf), jnp.array(-jnp.inf)
    if not backend.on_cpu() and x.dtype != bool:
        # One reduction for both takes fewer launches, and on a GPU neither skips NaN.
        limits = jnp.finfo(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype)
        start = np.array(limits.max, x.dtype), np.array(limits.min, x.dtype)
        low, high = jax.lax.reduce(
            (x, x),
            start,
            lambda a, b: (jax.lax.min(a[0], b[0]), jax.lax.max(a[1], b[1])),
            range(x.ndim),
        )
        return low, high
    # On a CPU, a short last axis is slow, and the minimum and maximum of a long array skip NaN.
    x = backend.cpu_barrier(x.ravel())
    extremes = Bounds(x.min(), x.max())
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return extremes
    return extremes.low, jnp.where(jnp.isnan(abs(x).sum()), jnp.nan, extremes.high)


@backend.compiled
def _top_class(scores: Tensor) -> tuple[Tensor, Tensor]:
    def better(left: Any, right: Any) -> tuple[Tensor, Tensor]:
        wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return jnp.where(wins, left[0], right[0]), jnp.where(wins, left[1], right[1])

    # NaN wins, so that one pass answers both questions.
    scores = jnp.where(scores < jnp.inf, scores, jnp.inf)
    ids = jax.lax.broadcasted_iota(jnp.int32, scores.shape, 2)
    start = (jnp.array(-jnp.inf, scores.dtype), jnp.int32(0))
    highest, ids = jax.lax.reduce((scores, ids), start, better, (2,))
    return ids, abs(highest) < jnp.inf


@backend.compiled
def _compare_and_sum(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
    hits = ids[..., None] == jnp.arange(bins)
    if weights is None:
        return hits.sum(1, jnp.int32)
    return jnp.where(hits, weights[..., None], 0).sum(1)


@backend.compiled
def _scatter_in_blocks(ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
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


@backend.compiled
def _scalars(vector: Tensor) -> list[Tensor]:
    # Without the barrier, XLA would compile the whole formula once for each entry.
    vector = backend.cpu_barrier(vector)
    if len(vector) <= 2 * _SCALARS_PER_TURN:
        return list(jnp.unstack(vector))
    # Each slice is a kernel to compile. A loop has only a few, and hands their results along.
    rows = jnp.pad(vector, (-len(vector) % _SCALARS_PER_TURN, 0)).reshape(-1, _SCALARS_PER_TURN)

    def turn(so_far: list[Tensor], row: Tensor) -> tuple[list[Tensor], None]:
        return [*so_far[_SCALARS_PER_TURN:], *jnp.unstack(row)], None

    return list(jax.lax.scan(turn, [vector[0]] * len(vector), rows)[0])
