"""The base of metrics that are a function of means and covariances, such as R² or a correlation."""

import functools
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import moments
from kerasx.base.exact_sum import as_pair
from kerasx.base.metric import KEPT, Resampler, Snapshot, Statistics
from kerasx.base.moments import Moments, Observations
from kerasx.base.tensors import cast, keep, to_numpy, with_trailing_axes
from kerasx.base.whole_set import WholeSetMetric, owners_of
from kerasx.checks import Checks

_NAMES = tuple(f"kerasx_{name}" for name in Moments._fields)
_SUMS = (*_NAMES[:2], "kerasx_squares", _NAMES[2])


class MomentsMetric(WholeSetMetric):
    """The base of metrics that keep moments. A subclass defines `observations` and `score`.

    Set `scores_on_host` in the subclass if the score is too costly for every step. `score` then
    gets NumPy arrays of float64, and only runs outside of a step.

    Examples:
        >>> class ErrorVariance(kerasx.extend.ValueOptions, kerasx.extend.MomentsMetric):
        ...     def observations(self, y_true, y_pred, sample_weight, checks):
        ...         values = kerasx.extend.read_values(self, y_true, y_pred, sample_weight, checks)
        ...         errors = (values.truth - values.prediction)[:, None]
        ...         return kerasx.extend.Observations(errors, values.sample_weights[:, None])
        ...
        ...     def score(self, moments):
        ...         return moments.products[0, 0, 0] / moments.count[0]
        >>> float(ErrorVariance()([1e6 + 1, 1e6 + 5], [0.0, 0.0]))
        4.0
    """

    scores_on_host: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # Each has a row per replica, since Keras adds the replicas' variables.
        self._moments: MappingProxyType[str, Any] = MappingProxyType({})

    def observations(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> Observations:
        """Returns the `Observations` of one batch.

        Args:
            y_true: As the caller passed it: a tensor, an array or a list.
            y_pred: Likewise.
            sample_weight: Likewise, or None.
            checks: The checks of this call.
        """
        raise NotImplementedError(f"{self._owner} must define observations().")

    def score(self, moments: Moments) -> Any:
        """Returns the result: a scalar, or a vector with an entry for each of the `part_names`.

        Args:
            moments: The `Moments` of all observations.
        """
        raise NotImplementedError(f"{self._owner} must define score().")

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        found = self.observations(y_true, y_pred, sample_weight, checks)
        if not isinstance(found, Observations) or [len(x.shape) for x in found[:2]] != [3, 2]:
            raise checks.error(
                "observations() must return Observations, with values of (rows, groups, variables) "
                "and weights of (rows, groups)."
            )
        parts = (None if x is None else cast(ops.stop_gradient(x), self._sum_dtype) for x in found)
        batch = moments.paired_moments(Observations(*parts))
        return {"weight": ops.sum(batch.count), KEPT: batch}

    def _keep(self, kept: Moments, is_symbolic: bool) -> None:
        self._make_moments(tuple(kept.mean.shape[1:]))
        if is_symbolic or moments.merge_in_float64([*self._moments.values()], kept):
            return
        slot, slots = backend.state_slot()
        before = [ops.convert_to_tensor(x) for x in self._moments.values()]
        # Outside of a replica, the rows of all are there.
        is_own = ops.arange(slots, dtype="int32") == ops.cast(slot, "int32")
        owned = [with_trailing_axes(is_own, len(x.shape)) for x in before]
        own = (ops.sum(keep(x, mask), 0) for x, mask in zip(before, owned, strict=True))
        after = moments.merged(Moments(*own), kept)
        for variable, mask, new, old in zip(
            self._moments.values(), owned, after, before, strict=True
        ):
            variable.assign(ops.where(mask, new, old))

    def _make_moments(self, shape: tuple[int, ...]) -> None:
        if not self._moments:
            new = functools.partial(self.add_variable, initializer="zeros", dtype=self._sum_dtype)
            leading, shapes = (backend.state_slot()[1], 2), (shape[:1], shape, (*shape, shape[1]))
            self._moments = MappingProxyType(
                {
                    name: new((*leading, *x), name=name)
                    for name, x in zip(_NAMES, shapes, strict=True)
                }
            )
        if shape != self._state_shape():
            raise ValueError(
                f"{self._owner}: the number of channels has changed (moments of shape "
                f"{self._state_shape()}, then {shape}). Use one metric object per output."
            )

    def _state_shape(self) -> tuple[int, ...]:
        return tuple(self._moments[_NAMES[1]].shape[2:])

    def _of_all_replicas(self) -> Moments:
        rows = zip(
            *(ops.unstack(ops.convert_to_tensor(x)) for x in self._moments.values()), strict=True
        )
        return functools.reduce(moments.merged, (Moments(*row) for row in rows))

    def _score_state(self, totals: Statistics) -> Tensor:
        if self.scores_on_host:
            return self._from_host(
                lambda: self.score(_wide(self._of_all_replicas())), totals["weight"]
            )
        return self._on_device(self._of_all_replicas(), totals["weight"])

    def _on_device(self, pairs: Moments, weight: Tensor) -> Tensor:
        return ops.where(weight > 0, self.score(moments.rounded(pairs)), weight**0.5)

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        statistics, _ = self._checked_statistics(y_true, y_pred, sample_weight, has_state=False)
        pairs, weight = statistics[KEPT], statistics["weight"]
        if not self.scores_on_host:
            return self._on_device(pairs, weight)
        shape = tuple(pairs.mean.shape[1:])
        return self._through_host(lambda *x: self.score(_wide(x)), shape, weight, *pairs)

    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        with Checks(self._owner, self.check_values) as checks:
            values, weights, rest = self.observations(y_true, y_pred, None, checks)
        values, weights = (to_numpy(x).astype("float64") for x in (values, weights))
        values = np.where(
            weights[..., None] > 0, values + (0 if rest is None else to_numpy(rest)), 0
        )
        rows = len(owners_of(len(values), len(y_pred), self._owner)) // len(y_pred)
        # About the mean of all, the sums of a resample lose no digits.
        centre = (
            np.einsum("ng,ngv->gv", weights, values) / np.maximum(weights.sum(0), 1e-300)[:, None]
        )
        x, w = (a.reshape(len(y_pred), rows, *a.shape[1:]) for a in (values - centre, weights))
        sums = w.sum(1), np.einsum("srg,srgv->sgv", w, x), np.einsum("srg,srgv,srgu->sgvu", w, x, x)

        def score(*totals: Any) -> Any:
            count, mean, products = moments.centred(*totals)
            found = Moments(count, mean + centre, products)
            if not self.scores_on_host:
                found = Moments(*(ops.convert_to_tensor(a.astype(self._sum_dtype)) for a in found))
            return np.where(count.any(), to_numpy(self.score(found)), np.nan)

        return lambda counts: np.array([*map(score, *(np.tensordot(counts, a, 1) for a in sums))])

    def _snapshot(self) -> Snapshot:
        if not self._moments:
            return super()._snapshot()
        sums = moments.as_sums(*_wide(self._of_all_replicas()))
        return super()._snapshot() | dict(zip(_SUMS, sums, strict=True))

    def _absorb(self, snapshots: list[Snapshot]) -> None:
        for snapshot in snapshots:
            self._make_moments(snapshot[_NAMES[1]].shape)
        super()._absorb([{k: x for k, x in one.items() if k not in _SUMS} for one in snapshots])
        for snapshot in snapshots:
            found = moments.centred(*(snapshot[name] for name in _SUMS))
            self._keep(Moments(*(as_pair(x, self._sum_dtype) for x in found)), False)


def _wide(pairs: Any) -> Moments:
    return Moments(*(to_numpy(x).sum(0, dtype="float64") for x in pairs))
