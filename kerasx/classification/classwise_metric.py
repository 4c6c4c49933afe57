"""The base of metrics that can report each class under a key of its own."""

from typing import Any

from kerasx.core import parsers
from kerasx.core.convert import keep
from kerasx.core.labels.selection import ClassOptions
from kerasx.core.metric import Metric, Statistics
from kerasx.core.options import option
from kerasx.runtime import Tensor, ops


class ClasswiseMetric(ClassOptions, Metric):
    average: str | None = option("macro", parser=parsers.one_of("macro", "micro", "weighted", None))
    empty_score: float | None = option(None, parser=parsers.optional(parsers.finite))
    class_names: Any = option(
        None, parser=parsers.optional(parsers.sequence(parsers.text, distinct=True))
    )

    def _channels(self, totals: Statistics) -> int:
        return int(totals["channels"].shape[0])

    def _label(self, score: Tensor, totals: Statistics | None) -> Any:
        # Before the first update it is not known which classes there are.
        if self.average is not None or totals is None:
            return score
        return dict(zip(self._keys(self._channels(totals)), ops.unstack(score), strict=True))

    def _keys(self, channels: int) -> list[str]:
        return [f"{self.name}_{name}" for name in self._scored_names(channels)]

    def _scored_names(self, channels: int) -> tuple[Any, ...]:
        """The name or id of each scored class. It raises if the options do not fit `channels`."""
        if self.class_names is None:
            return self._select(channels).ids
        return self._per_scored_class("class_names", self.class_names, channels)

    def _per_scored_class(
        self, role: str, given: tuple[Any, ...], channels: int
    ) -> tuple[Any, ...]:
        """Of an option that has an item for every class, or for every scored one."""
        ids, classes = self._select(channels).ids, 2 if self._is_binary(channels) else channels
        if len(given) == classes:
            return tuple(given[class_id] for class_id in ids)
        if len(given) != len(ids):
            raise ValueError(
                f"{self._owner}: {role} has {len(given)} items, but there are {classes} classes, "
                f"of which {len(ids)} are scored. Give one for either all or those."
            )
        return given

    def _sum_samples(self, values: Tensor, weights: Tensor, channels: int) -> Statistics:
        """Weighted sums of (samples,) or (samples, classes) scores, in which NaN is no score."""
        scored = ~ops.isnan(values)
        by_sample = weights if len(values.shape) == 1 else weights[:, None]
        return {
            "scores": ops.sum(keep(values, scored) * by_sample, axis=0),
            "scored": ops.sum(keep(ops.ones_like(values), scored) * by_sample, axis=0),
            # Its shape tells `result` how many channels there are.
            "channels": ops.zeros((channels,), self._sum_dtype),
            "weight": ops.sum(weights),
        }
