"""The base of metrics that can report each class under a key of its own."""

from typing import Any, ClassVar

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option
from kerasx.base.tensors import keep
from kerasx.classwise.averaging import AVERAGE_DOC, AVERAGES, ClassOptions


class ClasswiseMetric(ClassOptions, Metric):
    """A metric that scores each class, and reports their average or each one by name."""

    average: str | None = option(
        "macro",
        doc=f"{AVERAGE_DOC} None reports each class.",
        parser=parsers.one_of(*AVERAGES, None),
    )
    empty_score: float | None = option(
        None,
        doc="The score of a class that is in neither the truth nor the prediction. By default such "
        "a class is left out of the average, and is NaN with `average=None`.",
        parser=parsers.optional(parsers.finite),
    )
    class_names: Any = option(
        None,
        doc="With `average=None`, names for the result's keys: of all classes, or of the scored.",
        parser=parsers.optional(parsers.sequence(parsers.text, distinct=True)),
    )

    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor. With `average=None`, a dict with a scalar per class; the function gives
        `(classes,)` instead, or `(batch, classes)` if it scores per sample.
    """

    @property
    def _is_mean_of_classes(self) -> bool:
        """Whether the result is made of the scores that `average=None` gives."""
        return True

    def _channels(self, totals: Statistics) -> int:
        return int(totals["channels"].shape[0])

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        # Before the first update it is not known which classes there are.
        if self.average is not None or totals is None:
            return score
        return dict(zip(self._keys(self._channels(totals)), ops.scalars(score), strict=True))

    def _keys(self, channels: int) -> list[str]:
        return [f"{self.name}_{name}" for name in self._scored_names(channels)]

    def _scored_names(self, channels: int) -> tuple[Any, ...]:
        """The name or id of each scored class. It raises if the options do not fit `channels`."""
        names = self.class_names or tuple(name for name, _ in self.regions or ())
        if not names:
            return self._select(channels).ids
        return self._per_scored_class("class_names", names, channels)

    def _per_scored_class(
        self, role: str, given: tuple[Any, ...], channels: int
    ) -> tuple[Any, ...]:
        """The scored classes' items of an option that lists either all classes or just those."""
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
