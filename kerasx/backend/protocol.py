"""What kerasx asks of a backend. A method with a body is the portable form, which one may keep."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import keras

from kerasx.backend import masks

Tensor: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])


class Bounds(NamedTuple):
    """A tensor's lowest and highest value. If it holds NaN, `high` is NaN or infinite."""

    low: Tensor
    high: Tensor

    @property
    def finite(self) -> Tensor:
        """Whether all values are finite. If not, the bounds mean nothing."""
        return (self.low > -math.inf) & (self.high < math.inf)


class Backend(Protocol):
    """Shapes are (samples, positions, classes), or the leading part of that."""

    # Faster versions of some of `keras.ops`, as attributes.
    shortcuts: Any = None
    # The class of tensors with rows of different lengths, for `isinstance`.
    ragged_types: tuple[Any, ...] = ()
    # The integer dtype for ids and counts of the batch's size.
    id_dtype: str = "int32"
    # The number of replicas whose losses the trainer adds up.
    replica_count: int = 1
    # Whether a compiled step cannot raise, so that a failed check must be carried out of it.
    defers_failures: bool = False

    # Where and how the current code runs.

    def on_cpu(self, x: Tensor = None) -> bool:
        """Whether work on `x` should take the forms meant for a CPU. The switch can override it."""
        raise NotImplementedError

    def is_fused(self) -> bool:
        """Whether a compiler (XLA or `torch.compile`) fuses the operations that are made now."""
        raise NotImplementedError

    def is_tracing(self) -> bool:
        """Whether TensorFlow or JAX records the operations that are made now, to run them later."""
        return False

    def is_compiling(self) -> bool:
        """Whether any compiler records them, `torch.compile` too. Sizes may then be symbols."""
        return self.is_tracing()

    def is_traced(self, x: Tensor) -> bool:
        """Whether `x` holds no values, as part of such a trace or on torch's meta device."""
        return False

    def is_in_reach(self, x: Tensor) -> bool:
        """False if `x` belongs to a trace that has ended, such as the body of a loop."""
        return True

    def is_exported(self) -> bool:
        """Whether torch exports the code."""
        return False

    def needs_plain_operations(self) -> bool:
        """Whether torch exports or transforms the code, which rules out kernels and exceptions."""
        return False

    def is_sharded(self, x: Tensor) -> bool:
        """Whether torch splits `x` between processes, and so knows only some operations on it."""
        return False

    def sums_by_matmul(self, x: Tensor) -> bool:
        """Whether matrix products and convolutions are the fastest exact sums of `x`.

        They are where operations run one by one on a CPU. Elsewhere they may lose precision.
        """
        return self.on_cpu(x) and not self.is_fused()

    def can_raise(self, x: Tensor) -> bool:
        """Whether a check beside `x` can read its values now, and raise without doing harm."""
        return True

    def fetch(self, scalars: Sequence[Tensor]) -> Sequence[float]:
        """The values on the host, after one wait for the device."""
        return [float(keras.ops.convert_to_numpy(x)) for x in scalars]

    def reaches_host(self) -> bool:
        """Whether the code that is being traced may call back into Python."""
        return True

    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        """`function` of the inputs as NumPy arrays, outside of any gradient, if `reaches_host`.

        It must not raise, whatever the values, and returns an array of `shape`.
        """
        raise NotImplementedError

    # Compilers.

    def compiled(self, function: Function) -> Function:
        """Makes an eager call on JAX one compilation per shape, which later calls use again.

        Tensors may lie anywhere in tuples, lists and dicts. All other arguments must be hashable.
        """
        return function

    def never_compile(self, function: Function) -> Function:
        """Keeps TensorFlow's AutoGraph and `torch.compile` out of `function`."""
        return function

    def without_autograph(self, function: Function) -> Function:
        """Keeps TensorFlow's AutoGraph out of `function`, but not `torch.compile`."""
        return function

    def memoized(self, function: Function) -> Function:
        """Caches a function of shapes and options, in a way that compilers accept."""
        return cast(Function, functools.lru_cache(maxsize=256)(function))

    def padded_length(self, length: int) -> int:
        """A size to pad to, so that a backend that compiles for each shape meets only a few."""
        return length

    def forget_compilations(self) -> None:
        """Frees all that JAX has compiled, which it would otherwise keep for every shape."""
        return None

    # Gradients.

    def with_gradient(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        """Runs `forward(*inputs, *constants) -> (outputs, saved)`, with a hand-written gradient.

        `backward(saved, *upstream)` returns one gradient per input. `forward` must itself be
        differentiable, since derivatives of higher order and in forward mode go through it.
        """
        return forward(*inputs, *constants)[0]

    def value_and_gradient(
        self, function: Callable[[Tensor], Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The scalar `function(x)`, and its gradient."""
        raise TypeError("Keras takes no gradient on this backend.")

    def is_recorded(self) -> bool:
        """Whether TensorFlow or JAX will differentiate the operations that are made now."""
        return False

    def needs_gradient(self, x: Tensor) -> bool:
        """False only if a gradient for `x` would be computed and then thrown away."""
        return True

    # Keras's trainer and layers.

    def replica_index(self) -> Tensor:
        """Which replica runs the current code."""
        return 0

    def state_slot(self) -> tuple[Tensor, int]:
        """Which of how many copies of a metric this one is, whose variables Keras will add up."""
        return self.replica_index(), self.replica_count

    def write_rows(self, variable: keras.Variable, rows: Tensor, start: Tensor) -> None:
        """Overwrites rows from `start` on, without a copy of the variable. They must fit."""
        variable.assign(self.write(keras.ops.convert_to_tensor(variable), rows, start, 0))

    def from_all_workers(self, value: Any) -> list[Any]:
        """Each torch process's `value` while Keras joins their metrics. Otherwise just this one."""
        return [value]

    def variable_scope(self, model: keras.Model) -> AbstractContextManager[Any]:
        """The context in which the trainer would make `model`'s metric variables."""
        return nullcontext()

    def is_compiled_in(self, value: Tensor) -> bool:
        """Whether the step that is being traced would keep this value of a variable for good."""
        return False

    def attributes_of(self, layer: keras.Layer) -> dict[str, Any]:
        """`vars(layer)`, with the sublayers that a backend keeps elsewhere."""
        return dict(vars(layer))

    def mask_of(self, x: Any) -> Tensor | None:
        """The Keras mask of `x`. Ask before any operation on it: even a cast drops the mask."""
        return masks.read_mask(x) if keras.ops.is_tensor(x) else None

    # Operations that Keras lacks or does slowly. They are called through `ops`.

    def dtype_name(self, x: Tensor) -> str:
        return str(keras.backend.standardize_dtype(x.dtype))

    def stored_dtype(self, dtype: str) -> str:
        """The dtype of a tensor that is made with `dtype`."""
        return dtype

    def sum_dtype(self, dtype: str) -> str:
        """The dtype in which a loss or metric computes, if it is asked for `dtype`."""
        # Except on TensorFlow, Keras's operations round float64 to float32.
        return dtype if dtype == "float32" else str(keras.backend.result_type(dtype, dtype))

    def as_dense(self, x: Any) -> Tensor | None:
        """`x` as a dense tensor on Keras's device. None if it is no tensor of known rank."""
        if not keras.ops.is_tensor(x) or getattr(x.shape, "rank", 0) is None:
            return None
        return keras.ops.convert_to_tensor(x, self.dtype_name(x), sparse=False, ragged=False)

    def constant(
        self, make: Callable[..., Any], *arguments: Hashable, like: Tensor, dtype: str
    ) -> Tensor:
        """The array `make(*arguments)` as a tensor, copied to the device of `like` once."""
        return keras.ops.convert_to_tensor(make(*arguments), dtype)

    def padded(self, ragged: Any, sizes: Sequence[Any] = ()) -> tuple[Tensor, Tensor]:
        """Fills the ragged axes with zeros, up to at least `sizes`. Also returns what was there.

        That mask ends with the last ragged axis.
        """
        raise TypeError("Only TensorFlow has ragged tensors.")

    def logits_behind(self, x: Any, softmax_axis: int | None) -> Tensor | None:
        """The input of the softmax or, without an axis, of the sigmoid that made `x`, if known.

        Keras's own cross-entropies look for it too, on TensorFlow alone.
        """
        return None

    def bounds(self, x: Tensor) -> Bounds:
        """Extremes of a tensor, outside of any gradient. An empty one passes every bound."""
        raise NotImplementedError

    def nan_unless_finite(self, result: Tensor, bounds: Bounds) -> Tensor:
        """`result`, or NaN if the tensor with these `bounds` holds anything that is not finite."""
        return result + keras.ops.cast(keras.ops.where(bounds.finite, 0.0, math.nan), result.dtype)

    def exact_matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """`left @ right` for floats of one dtype, with all their digits, in the gradient too.

        TensorFloat-32, a TPU and torch's autocast would round the factors to 11 or 8 bits.
        """
        return keras.ops.matmul(left, right)

    def highest(self, x: Tensor) -> Tensor:
        """The maximum along the last axis. Keras's may refuse the empty batch of a replica."""
        return keras.ops.amax(x, -1)

    def lowest(self, x: Tensor) -> Tensor:
        return keras.ops.amin(x, -1)

    def top_class(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The id of each position's first highest score, and whether that is finite. NaN wins."""
        raise NotImplementedError

    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        """`values[b, n, ids[b, n]]`, or `values[b, ids[b, n]]`. Ids are in range."""
        raise NotImplementedError

    def gather_rows(self, rows: Tensor, indices: Tensor) -> Tensor:
        """`rows[indices]`. The indices are in range."""
        raise NotImplementedError

    def gather_slots(self, x: Tensor, slots: Tensor) -> Tensor:
        """`x[b, h, slots[b, n], w]`. The slots are in range."""
        return keras.ops.take_along_axis(x, slots[:, None, :, None], axis=2)

    def count_ids(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        """Per sample, the int32 count of each id, or the sum of its weights without drift."""
        raise NotImplementedError

    def read(self, x: Tensor, start: Tensor, size: Tensor, axis: int) -> Tensor:
        """The `size` entries from `start` on along `axis`. They must exist."""
        return keras.ops.take(x, start + keras.ops.arange(size, dtype="int32"), axis)

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        """Returns a copy of `x` with `part` written from `start` on along `axis`. It must fit."""
        corner = [start if other == axis else 0 for other in range(len(x.shape))]
        return keras.ops.slice_update(x, corner, part)

    def scalars(self, vector: Tensor) -> Sequence[Tensor]:
        """Unstacks a vector, in a way that compiles quickly even if it is long."""
        return list(keras.ops.unstack(self.cpu_barrier(vector)))

    def transposed_copy(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """Transposes into new memory in the new order, where a backend would return a view."""
        return keras.ops.transpose(x, order)

    def cpu_barrier(self, tensors: Any) -> Any:
        """Stops XLA on a CPU from moving operations across this point. A GPU is left to fuse."""
        return tensors

    def barrier(self, tensors: Any) -> Any:
        """Stops XLA from sharing work across this point, which would make it store the result."""
        return tensors

    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        """Random values in [0, 1) that depend only on the shape and a `SeedGenerator`'s `seed`."""
        raise NotImplementedError

    def add_in_float64(self, additions: Sequence[tuple[keras.Variable, Tensor]]) -> bool:
        """Does `exact_sum.add_values` in place, in a third of the operations, if it can."""
        return False
