"""How a failure leaves JAX's compiled code: in the state of a model's step, or by a host call."""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from kerasx.backend import Tensor, backend, ops, private
from kerasx.checks import compiled
from kerasx.checks.call import Finding
from kerasx.checks.passes import stand_in


def defer(findings: Sequence[Finding], guarded: Sequence[Tensor]) -> compiled.Deferred:
    is_known = not backend.is_traced(passed := compiled.all_passed(findings))
    if is_known and passed:
        return guarded, None, None
    watch, predicts = compiled.running_watch()
    # The trainer takes the weights out of the model for its steps, compiled or not, and an
    # exception there would lose them.
    if is_known and watch is None and not private.in_stateless_scope():
        compiled.raise_first_failure(findings)
    failure = compiled.first_failure(findings)
    if watch is not None and watch.collect(failure):
        # Otherwise XLA fuses the checks into the gradient, and repeats them for each element.
        passed = ops.cpu_barrier(failure)[0] == 0
    else:
        passed = _report.bind(failure, watch=watch, aloud=watch is None or predicts)
    return compiled.stopped_unless(passed, guarded), passed, failure


def state_variables(model: Any, state: Sequence[Any]) -> list[list[Any]]:
    """Grouped as in the trainer's `state`, which has the optimizer's only in training."""
    groups = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
    if len(state) > len(groups):
        groups.insert(2, model.optimizer.variables)
    return groups


class ModelWatch(compiled.Watch):
    """Wraps the steps before they are compiled, so that they carry the first failure along.

    It is the first row of a record, whose other rows hold the sums of the pass. That travels inside
    the first entry of the metrics' state: a further entry would not match the trainer's shardings.
    A check that the wrapper cannot reach reports through `_report`.
    """

    def __init__(self, model: keras.Model) -> None:
        self.record: Tensor = None
        self.reported: str | None = None
        # While a step is traced: the transformations around it, and its failures and sums so far.
        self.traces: list[Any] = []
        self.failures: list[Tensor] | None = None
        self.table: Tensor = None
        self.additions: list[tuple[int, Tensor]] = []
        self.latest: Any = None  # results that are ready only after the host calls
        super().__init__(model)
        stand_in(model, "compute_loss", self._compute_loss)

    def _compute_loss(self, compute_loss: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Only a mask that is read inside `jax.grad` reaches the metrics, whatever the loss."""
        for x in keras.tree.flatten(named.get("y_pred", arguments[2:3])):
            backend.mask_of(x)
        return compute_loss(*arguments, **named)

    def collect(self, failure: Tensor) -> bool:
        """Takes a failure into the running step. False if there is none, or it is in a loop."""
        if self.failures is None or (failure := self._in_step(failure)) is None:
            return False
        self.failures.append(failure)
        return True

    def _in_step(self, x: Tensor) -> Tensor | None:
        while (primal := private.jax_primal(x)) is not None:
            x = primal
        return x if not backend.is_traced(x) or private.jax_trace_of(x) in self.traces else None

    def _add_to_row(self, row: int, pair: Tensor) -> Tensor | None:
        if self.failures is None or (pair := self._in_step(pair)) is None:
            return None
        before = sum((x for at, x in self.additions if at == row), self.table[row])
        self.additions.append((row, pair))
        return before

    def _table(self) -> Any:
        return [] if self.record is None else np.asarray(self.record)[1:]

    def _clear(self) -> None:
        jax.block_until_ready(self.latest)
        self.record = self.reported = self.latest = None
        super()._clear()

    def look(self) -> None:
        if self._message():
            self.model.jax_state_sync()
            super().look()

    def _message(self) -> str | None:
        jax.block_until_ready(self.latest)
        carried = None if self.record is None else compiled.message_of(np.asarray(self.record)[0])
        return self.reported or carried

    def _make(self, kind: str, make: Callable[..., Any], force: bool = False) -> Any:
        model, name = self.model, f"{kind}_step"
        if getattr(model, f"{kind}_function") is not None and not force:
            return make()
        # Otherwise the function may not be made from the step that is put in here.
        is_usual = getattr(make, "__func__", None) is getattr(keras.Model, f"make_{kind}_function")
        if not is_usual or keras.config.is_nnx_enabled() or not model.metrics_variables:
            return super()._make(kind, make, *[force] * force)
        own = {name: vars(model)[name]} if name in vars(model) else {}
        vars(model)[name] = self._carrying(getattr(model, name))
        try:
            make(force=True)
        finally:
            del vars(model)[name]
            vars(model).update(own)
        return self._wrap(kind, functools.partial(self._run, carries=True))

    def _carrying(self, step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        @functools.wraps(step)
        def carrying_step(state: Any, data: Any) -> Any:
            before, record = _without_record(state)
            self.traces, self.failures = private.jax_open_traces(), [record[0]]
            self.table = record[1:]
            try:
                logs, after = step(before, data)
                failure = functools.reduce(compiled.earlier, self.failures)
                rows = jnp.arange(len(record))[:, None]
                for row, pair in self.additions:
                    record += jnp.where(rows == row + 1, pair, 0)
                record = jnp.where(rows == 0, failure, record)
            finally:
                self.traces, self.failures, self.table, self.additions = [], None, None, []

            # From a failure on, nothing is learnt: not even from the NaN of one of Keras's losses.
            def kept(old: Tensor, new: Tensor) -> Tensor:
                return new if new is old else jnp.where(failure[0] > 0, old, new)

            weights = [list(map(kept, *pair)) for pair in zip(before[:-1], after, strict=False)]
            return logs, _with_record((*weights, after[-1]), record)

        return carrying_step

    def _run(self, function: Callable[..., Any], *arguments: Any, carries: bool = False) -> Any:
        state, batches = arguments
        try:
            if not carries:
                logs, state = function(state, batches)
            else:
                if self.record is None:
                    # This puts it on the devices of the state, as the step will.
                    zeros = np.zeros((1 + compiled.SUM_ROWS, 2), "float32")
                    self.record = jnp.where(False, state[-1][0].sum() > 0, zeros)
                logs, after = function(_with_record(state, self.record), batches)
                state, self.record = _without_record(after)
            self.latest = logs
            self._count_step()
        except (TypeError, ValueError):
            # The trainer has taken the values out of the variables, and would keep them.
            self.model.jax_state_sync()
            variables = itertools.chain(*state_variables(self.model, state))
            for variable, value in zip(variables, itertools.chain(*state), strict=True):
                variable.assign(value)
            raise
        return logs, state


def _with_record(state: Any, record: Tensor) -> Any:
    first, *others = state[-1]
    return *state[:-1], [(first, record), *others]


def _without_record(state: Any) -> tuple[Any, Tensor]:
    (first, record), *others = state[-1]
    return (*state[:-1], [first, *others]), record


def _deliver(failure: Any, watch: ModelWatch | None, aloud: bool) -> Any:
    """Returns whether all checks passed."""
    message = compiled.message_of(np.asarray(failure))
    if message and aloud:
        print(message, file=sys.stderr)
    if watch is not None:
        watch.reported = watch.reported or message
    return np.bool_(not message)


def _lower(context: Any, failure: Any, *, watch: ModelWatch | None, aloud: bool) -> Any:
    """A host call can be neither exported nor cached, so there a line on stderr is left out.

    Only now, and not while tracing, is it known whether the code is exported.
    """
    is_cached = jax.config.jax_enable_compilation_cache and jax.config.jax_compilation_cache_dir
    is_exported = context.module_context.lowering_parameters.for_export
    deliver = functools.partial(_deliver, watch=watch, aloud=aloud)

    def failed(failure: Tensor) -> Tensor:
        # A callback with an effect would take every step off JAX's fast dispatch.
        return jax.pure_callback(deliver, jax.ShapeDtypeStruct((), bool), failure)

    def report(failure: Tensor) -> Tensor:
        if watch is None and (is_cached or is_exported):
            return failure[0] == 0
        return jax.lax.cond(failure[0] == 0, lambda _: True, failed, failure)

    return mlir.lower_fun(report, multiple_results=False)(context, failure)


def _report_each(operands: Sequence[Tensor], axes: Sequence[int], **options: Any) -> Any:
    failures = jnp.moveaxis(operands[0], axes[0], 0)
    return jax.lax.map(functools.partial(_report.bind, **options), failures), 0


# Takes a failure, delivers its message if there is one, and gives whether all checks passed.
_report = Primitive("kerasx_report_failure")
_report.def_impl(lambda failure, **options: jnp.asarray(_deliver(failure, **options)))
_report.def_abstract_eval(lambda failure, **_: jax.core.ShapedArray((), bool))
batching.primitive_batchers[_report] = _report_each
mlir.register_lowering(_report, _lower)
