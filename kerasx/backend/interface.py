"""What each backend provides. A method with a body is the portable way, which one may replace.

Shapes are (samples, positions, classes), or the leading part of that.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

import keras
from keras import ops

Tensor: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])
Forward: TypeAlias = Callable[..., tuple[tuple[Tensor, ...], Any]]
Parts: TypeAlias = dict[str, Tensor]
Backward: TypeAlias = Callable[..., tuple[Tensor, ...]]


class InvalidValuesError(ValueError):
    """A tensor has a usable shape, but holds values that would give a wrong result."""


class Finding(NamedTuple):
    """The outcome of one check. `value` fills the `{}` in `message`."""

    passed: Tensor
    message: str
    value: Tensor | None = None

    def text(self) -> str:
        """The message, once `value` is known."""
        if self.value is None:
            return self.message
        return self.message.replace("{}", f"{float(self.value):.7g}")


class Bounds(NamedTuple):
    """A tensor's extremes, which mean something only if `finite` is true."""

    low: Tensor
    high: Tensor
    finite: Tensor


def raise_first_failure(findings: Sequence[Finding]) -> None:
    for finding in findings:
        if not finding.passed:
            raise InvalidValuesError(finding.text())


class Backend(ABC):
    @abstractmethod
    def enforce(
        self, findings: Sequence[Finding], guarded: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        """Raises for a failed check, where that is possible and safe.

        Returns `guarded`, through which no gradient passes after a failure, and whether all
        checks passed: None if a failure would have raised.
        """

    @abstractmethod
    def with_gradient(
        self,
        forward: Forward,
        backward: Backward,
        *inputs: Tensor,
        constants: Sequence[Tensor] = (),
    ) -> Any:
        """Runs `forward(*inputs, *constants) -> (outputs, saved)`, with a hand-written gradient.

        `backward(saved, *upstream)` returns one gradient per input. `forward` must itself be
        differentiable, since derivatives of higher order go through it.
        """

    @abstractmethod
    def value_and_gradient(self, function: Function, x: Tensor) -> tuple[Tensor, Tensor]:
        """The scalar `function(x)`, and its gradient."""

    @abstractmethod
    def bounds(self, x: Tensor) -> Bounds:
        """Extremes of a tensor, outside of any gradient. An empty one passes every bound."""

    @abstractmethod
    def argmax(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Each position's first highest class as int32, and whether all its scores are finite."""

    @abstractmethod
    def pick(self, values: Tensor, ids: Tensor) -> Tensor:
        """`values[b, n, ids[b, n]]`, or `values[b, ids[b, n]]`. Ids are in range."""

    @abstractmethod
    def gather_rows(self, rows: Tensor, indices: Any) -> Tensor:
        """`rows[indices]` for a NumPy array of indices that are in range."""

    @abstractmethod
    def bincount(self, ids: Tensor, weights: Tensor | None, bins: int) -> Tensor:
        """Per sample, the int32 count of each id, or its weights' sum without rounding drift."""

    @abstractmethod
    def is_plain_cpu(self, x: Tensor) -> bool:
        """Whether ops on `x` run one by one on a CPU, where matrix products and convolutions are
        the fastest sums. Elsewhere they are no faster, and may have reduced precision."""

    @abstractmethod
    def map_blocks(
        self, function: Callable[[Parts], Tensor], blocks: Parts, shared: Parts, dtype: str
    ) -> Tensor:
        """Stacks `function` of `shared` and each slice along the first axis of `blocks`.

        Slices run one at a time, and again for the gradient, so only the inputs are kept.
        """

    @abstractmethod
    def uniform(self, like: Tensor, seed: Tensor) -> Tensor:
        """Values in [0, 1) that depend only on `seed`, from `SeedGenerator.next`, and the shape."""

    @abstractmethod
    def on_host(
        self, function: Callable[..., Any], shape: Sequence[Any], dtype: str, *inputs: Tensor
    ) -> Tensor:
        """`function` of the inputs as NumPy arrays, outside of any gradient, if `reaches_host`.

        It must not raise, whatever the values, and returns an array of `shape`.
        """

    @abstractmethod
    def descend(
        self, model: keras.Model, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]
    ) -> Any:
        """Within `run_step`, moves `variables` to lower `loss()[0]`. Returns `loss()`."""

    def run_step(self, model: keras.Model, step: Callable[[Any], Any], *arguments: Any) -> Any:
        """Runs `step(data) -> logs`, which assigns variables, as a train or test step."""
        return step(*arguments)

    def surviving_errors(self, model: keras.Model, function: Function) -> Function:
        """The trainer's train or test function, such that an exception costs no weights."""
        return function

    def revision(self, x: Tensor, *, may_copy: bool) -> Any:
        """Stays equal while results from `x` may be reused. None if they may not, or need not."""
        return None

    def stored_dtype(self, dtype: str) -> str:
        """The dtype of a tensor that is made with `dtype`."""
        return dtype

    def reaches_host(self) -> bool:
        """Whether the code that is being traced may call Python."""
        return True

    def fused_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
    ) -> Tensor | None:
        """`softmax(queries @ keys.T + bias) @ values`, or None without a kernel that is faster."""
        return None

    def linear_memory_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, by_offset: Tensor | None
    ) -> Tensor | None:
        """`fused_attention` with `diagonals(by_offset)` as its bias, if no matrix is ever held."""
        return None

    def diagonals(self, values: Tensor, rows: Tensor) -> Tensor:
        """For each vector of `values`, the matrix of `rows` with `vector[j - i + rows - 1]`."""
        count, size = ops.shape(values)
        # Rows that are one longer than they are read shift by one each.
        repeated = ops.tile(ops.pad(values, [[0, 0], [0, 1]]), [1, rows])
        return ops.reshape(repeated[:, : rows * size], (count, rows, size))[..., rows - 1 :]

    def write(self, x: Tensor, part: Tensor, start: Tensor, axis: int) -> Tensor:
        """A copy of `x` with `part` from `start` on along `axis`. It must fit."""
        return ops.slice_update(x, [start if at == axis else 0 for at in range(len(x.shape))], part)

    def highest(self, x: Tensor) -> Tensor:
        """Along the last axis. Keras's op may refuse an empty batch, which a replica can get."""
        return ops.amax(x, -1)

    def lowest(self, x: Tensor) -> Tensor:
        return ops.amin(x, -1)

    def needs_gradient(self, x: Tensor) -> bool:
        """False only if a gradient for `x` would be computed and then thrown away."""
        return True

    def as_written(self, function: Function) -> Function:
        """Keeps source-rewriting compilers out of `function`."""
        return function

    def call_with_unknown_sizes(self, function: Function, *inputs: Tensor) -> Any:
        """Calls `function` knowing only each input's last size, on a backend that can."""
        return function(*inputs)

    def replica_count(self) -> int:
        """The number of replicas whose losses the trainer adds up."""
        return 1

    def variable_scope(self, model: keras.Model) -> AbstractContextManager[Any]:
        """The context in which the trainer would make `model`'s metric variables."""
        return nullcontext()

    def keep_mask(self, prediction: Tensor, attach: Callable[[Tensor], Any]) -> None:
        """Calls `attach` on the stand-in for `prediction` that metrics get, if there is one."""
        return None

    def sum_classes(self, values: Tensor, by_class: Tensor | None = None) -> Tensor:
        """Sums over the last axis, weighted by `by_class` of shape (samples or 1, classes)."""
        if not self.is_plain_cpu(values):
            return ops.sum(values if by_class is None else values * per_class(by_class, values), -1)
        if by_class is None:
            by_class = ops.ones((1, values.shape[-1]), values.dtype)
        *leading, classes = tuple(ops.shape(values))
        rows = ops.reshape(values, (leading[0], math.prod(leading[1:]), classes))
        return ops.reshape(rows @ by_class[..., None], leading)

    def overlap_gradients(
        self, truth: Tensor, probability: Tensor, of_minimum: Tensor, of_probability: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        """The gradients of `of_minimum * min(truth, probability) + of_probability * probability`.

        At a tie, that for `probability` is the one of a product with hard truth.
        """
        limits = (probability < truth) | (truth == 1)
        return (
            ops.where(limits, 0.0, of_minimum),
            ops.where(limits, of_minimum + of_probability, of_probability),
        )

    def filter_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        """The weighted sum of each run of `len(taps)` values, after zeros are put at both ends."""
        if padding:
            x = ops.pad(x, [[padding * (other == axis)] * 2 for other in range(len(x.shape))])
        first, *others = (shifted(x, axis, at, len(taps)) * tap for at, tap in enumerate(taps))
        return sum(others, first)

    def convolve_axis(self, x: Tensor, taps: Sequence[float], axis: int, padding: int) -> Tensor:
        """`filter_axis` for (batch, rows, columns, planes), if `is_plain_cpu`."""
        return self.filter_axis(x, taps, axis, padding)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """With the values laid out in their new order, and not as a view."""
        return ops.transpose(x, order)

    def less_product(self, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """`x - first * second`."""
        return x - first * second

    def only_channel(self, x: Tensor) -> Tensor:
        """`x` without its last axis of 1."""
        return x[..., 0]

    def shifted_exp(self, x: Tensor, shift: Tensor) -> Tensor:
        """`exp(x - shift)`."""
        return ops.exp(x - shift)

    def class_gradient(
        self,
        by_class: Tensor,
        scale: Tensor,
        offset: Tensor,
        factor: Tensor | None,
        ids: Tensor,
        at_id: Tensor,
    ) -> Tensor:
        """`(by_class * scale + offset) * factor`, but `at_id` in each position's class `ids`.

        All have the full rank, of any number of position axes, and broadcast. `factor` may be
        overwritten.
        """
        gradient = by_class * scale + offset
        if factor is not None:
            gradient = gradient * factor
        return ops.where(ids == ops.arange(by_class.shape[-1], dtype="int32"), at_id, gradient)


def shifted(x: Tensor, axis: int, offset: int, size: int) -> Tensor:
    """The value at `offset` in every window of `size` that fits along `axis`."""
    return x[(*[slice(None)] * axis, slice(offset, (offset - size + 1) or None))]


def per_class(sums: Tensor, like: Tensor) -> Tensor:
    """(samples, classes) with the rank of `like`."""
    return sums[(slice(None), *[None] * (len(like.shape) - 2))]


def in_keras_scope(scope: keras.SymbolicScope | keras.StatelessScope) -> bool:
    """Whether a scope of the same kind is open already."""
    with scope:
        return scope.original_scope is not None
