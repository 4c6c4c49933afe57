"""Keeps the data itself: in variables of a fixed size in a traced step, and else on the host."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.backend import Tensor, backend, ops, private
from kerasx.base import parsers
from kerasx.base.metric import Snapshot
from kerasx.base.options import option
from kerasx.base.tensors import cast, keep, to_numpy

# The start of the names of rows, as variables and in a snapshot.
ROWS = "kerasx_rows"
_BUDGET = 2**27  # bytes
_USUAL_MOST = 2**21
# The count is a float32, since TensorFlow keeps an int32 variable off the GPU.
_MOST = 2**24

max_rows_option = functools.partial(
    option,
    None,
    doc="How many rows an evaluation can keep on each device, padding included. By default as many "
    "as fit into 128 MB, and at most 2,097,152. Direct calls keep any number.",
    parser=parsers.optional(parsers.integer(1, _MOST)),
)


class Rows(NamedTuple):
    """Some of the data, of which a score of the whole set is made.

    Args:
        columns: Arrays of shape `(rows, ...)`. Only the number of rows may change between batches.
        weights: `(rows,)`. A row of weight 0 is dropped, whatever it holds.

    Examples:
        >>> len(kerasx.extend.Rows((np.ones((3, 2)),), np.ones(3)).columns)
        1
    """

    columns: tuple[Any, ...]
    weights: Any


def counted_rows(*arrays: NDArray[Any]) -> Rows:
    """Takes the columns and then the weights. Returns the rows that count, in float64."""
    counts = arrays[-1] > 0
    *columns, weights = (np.asarray(x[counts], "float64") for x in arrays)
    return Rows(tuple(columns), weights)


class RowStore:
    """Each replica writes into its own part of the variables, since Keras adds these up."""

    def __init__(
        self,
        owner: str,
        max_rows: int | None,
        new_variable: Callable[..., Any],
        *,
        grows: bool = True,
    ) -> None:
        self.grows = grows  # whether direct calls may exceed `max_rows`
        self.owner, self.capacity, self._new_variable = owner, max_rows or 0, new_variable
        self.shapes: list[tuple[int, ...]] = []  # of one row of each column, and then of a weight
        self._variables: list[Any] = []
        self._counts: Any = None  # per replica: the rows that were kept, and those that were not
        self._on_host: list[Rows] = []
        self._offered = 0  # the most rows that a replica's steps had, of those now on the host

    def add(self, rows: Rows, is_symbolic: bool) -> None:
        arrays = [*rows.columns, rows.weights]
        self.require_shapes([tuple(x.shape[1:]) for x in arrays])
        step = private.running_step()
        is_direct = not (
            step or is_symbolic or backend.is_tracing() or private.in_stateless_scope()
        )
        # torch's steps can reach the host, and Keras would send a variable around in each.
        needs_variables = backend.defers_failures and not is_direct
        if needs_variables and not self._variables:
            if self.is_out_of_reach(is_symbolic):
                raise ValueError(
                    f"{self.owner}: a stateless update needs variables for the rows. Make them "
                    "with one update_state inside `with keras.SymbolicScope():`."
                )
            self._make_variables()
        # The training set may be far larger than any that is scored.
        if step == "train" or is_symbolic:
            return
        if needs_variables:
            self._append([ops.stop_gradient(cast(x, "float32")) for x in arrays])
            return
        self._offered += 0 if is_direct and self.grows else len(rows.weights)
        if self._offered <= self.capacity:
            self._on_host.append(counted_rows(*map(to_numpy, arrays)))
        else:
            self._on_host = []

    def is_out_of_reach(self, is_symbolic: bool) -> bool:
        """In a stateless step whose state has no rows, where new variables would be lost."""
        lacks_variables = backend.defers_failures and not self._variables
        return lacks_variables and not is_symbolic and private.in_stateless_scope()

    def require_shapes(self, shapes: list[tuple[int, ...]]) -> None:
        if any(None in shape for shape in shapes) or self.shapes not in ([], shapes):
            raise ValueError(
                f"{self.owner}: rows must have one known shape, but they have "
                f"{shapes[:-1]}{f' after {self.shapes[:-1]}' * bool(self.shapes)}. Use one metric "
                "object per output."
            )
        self.shapes, row_bytes = shapes, 4 * sum(map(math.prod, shapes))
        self.capacity = self.capacity or max(min(_BUDGET // row_bytes, _USUAL_MOST), 1)

    def _make_variables(self) -> None:
        slots = backend.state_slot()[1]
        new = functools.partial(self._new_variable, initializer="zeros", dtype="float32")
        self._counts = new((slots, 2), name=f"{ROWS}_counts")
        self._variables = [
            new((slots * self.capacity, *shape), name=f"{ROWS}_{at}")
            for at, shape in enumerate(self.shapes)
        ]

    def _append(self, arrays: list[Tensor]) -> None:
        (slot, slots), counts = backend.state_slot(), ops.convert_to_tensor(self._counts)
        size, filled = ops.shape(arrays[0])[0], ops.cast(ops.sum(counts[:, 0]), "int32")
        fits = filled + size <= self.capacity
        # After an overflow the rows are of no use, so any may be overwritten.
        start = ops.cast(slot, "int32") * self.capacity + keep(filled, fits)
        if not isinstance(size, int) or size <= self.capacity:
            for variable, x in zip(self._variables, arrays, strict=True):
                backend.write_rows(variable, x[: self.capacity], start)
        is_own = ops.arange(slots, dtype="int32")[:, None] == ops.cast(slot, "int32")
        added = ops.cast(ops.stack([fits, ~fits]), "float32") * ops.cast(size, "float32")
        self._counts.assign(counts + keep(added, is_own))

    def rows(self) -> tuple[Rows, int]:
        """All that count, in the order of their batches; and 0, or a `max_rows` that would do."""
        parts, offered = list(self._on_host), self._offered
        counts = (
            to_numpy(self._counts).astype("int64") if self._variables else np.zeros((0, 2), int)
        )
        if counts.any():
            offered = max(offered, int(counts.sum(1).max()))
            arrays = [to_numpy(x) for x in self._variables]
            for slot, filled in enumerate(counts[:, 0].tolist()):
                own = slice(slot * self.capacity, slot * self.capacity + filled)
                parts.append(counted_rows(*(x[own] for x in arrays)))
            # A checkpoint may hold a model's metric variables, but must not hold users' data.
            if not (private.is_mid_pass() or private.in_stateless_scope()):
                self.reset()
                self._on_host, self._offered = parts, offered
        workers = backend.from_all_workers((parts, offered))
        parts, offered = [x for own, _ in workers for x in own], max(x for _, x in workers)
        nothing = [np.zeros((0, *shape)) for shape in self.shapes]
        joined = zip(nothing, *([*x.columns, x.weights] for x in parts), strict=True)
        *columns, weights = map(np.concatenate, joined)
        return Rows(tuple(columns), weights), offered if offered > self.capacity else 0

    def reset_with(self, variables: Sequence[Any]) -> None:
        """Resets itself, and the other `variables` of its metric."""
        for variable in variables:
            if not variable.name.startswith(ROWS):
                variable.assign(ops.zeros(variable.shape, variable.dtype))
        self.reset()

    def reset(self) -> None:
        self._on_host, self._offered = [], 0
        # Zeroing a large variable takes time, and a training pass has left it as it was.
        if self._variables and (backend.is_tracing() or to_numpy(self._counts).any()):
            for variable in self._counts, *self._variables:
                variable.assign(ops.zeros(variable.shape, "float32"))

    def absorb(self, arrays: Sequence[NDArray[Any]]) -> None:
        """Takes the rows that `split_rows` gives."""
        self.require_shapes([x.shape[1:] for x in arrays])
        self._on_host.append(counted_rows(*arrays))


def as_snapshot(rows: Rows) -> Snapshot:
    return {f"{ROWS}_{at}": x for at, x in enumerate([*rows.columns, rows.weights])}


def split_rows(snapshot: Snapshot) -> tuple[Snapshot, list[NDArray[Any]]]:
    """The sums of a snapshot, and its rows."""
    sums = {name: x for name, x in snapshot.items() if not name.startswith(ROWS)}
    return sums, [x for name, x in snapshot.items() if name not in sums]
