"""COCO's average precision of boxes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasx.backend import Tensor, ops, private
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.metric import KEPT, Resampler, Snapshot, Statistics
from kerasx.base.options import option, register
from kerasx.base.row_store import Rows, split_rows
from kerasx.base.rows_metric import RowsMetric
from kerasx.base.whole_set import is_inside_step
from kerasx.checks import Checks, InvalidValuesError
from kerasx.detection import box_curves, box_formats, box_matching
from kerasx.detection.box_format_signs import format_mistake
from kerasx.detection.box_matching import SIZES, Array
from kerasx.detection.box_reader import CLASS, KIND, START, TRUE, rows_in_step, rows_on_host

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_threshold = parsers.number("a number above 0 and at most 1", lambda x: 0 < x <= 1)


class _Part(NamedTuple):
    """Where one of the twelve numbers lies among a ranking's scores."""

    size: int = 0
    thresholds: Any = slice(None)
    column: int = 0


@register
class BoxAveragePrecision(RowsMetric):
    """COCO's average precision (AP) of detected boxes, as pycocotools computes it.

    A class without a true box is left out. Equal scores keep the order in which they came. A
    training pass logs nothing, so monitor the `val_` key.

    A prediction that matches a crowd is neither right nor wrong, and one with inverted corners is
    wrong. A row of zeros is padding too. An evaluation keeps a row for each image and for each slot
    of a box, true or predicted, and all count towards `max_rows`.

    A true box with inverted corners, a negative side, or pixels in a `rel_` format is an error.
    From ten true boxes on, `result()` also raises if corners were given as sizes, if one side has
    pixels and the other shares of the image, or if one side fits far better in another format.

    Call arguments:
        y_true: `(batch, boxes, 5)`: the box, then its class, which is -1 for padding. A sixth
            column marks crowds, and a seventh gives the area. A direct call also takes a list with
            an array or a dict per image, or keras-hub's dict of `"boxes"` and `"labels"`.
        y_pred: `(batch, boxes, 6)`: box, class and score, with any number of boxes. Or a list
            likewise, or a dict that has `"confidence"` or `"scores"` too.
        sample_weight: None, or one weight per image.

    Examples:
        >>> y_true = [[[0, 0, 10, 10, 3]]]
        >>> y_pred = [[[20, 20, 30, 30, 3, 0.9], [0, 0, 10, 10, 3, 0.8]]]
        >>> float(kerasx.box_average_precision(y_true, y_pred, box_format="xyxy"))
        0.5

    References:
        Lin et al., "Microsoft COCO: Common objects in context", 2014.
    """

    box_format: str = option(
        doc='As in Keras: `"xyxy"`, `"yxyx"`, `"xywh"` (COCO\'s), `"center_xywh"`, '
        '`"center_yxhw"`, or a `rel_` format.',
        parser=box_formats.parse_format,
        kw_only=False,
    )
    iou_thresholds: Any = option(
        None,
        doc="The least IoU of a match: one, or several to average over. By default 0.5, 0.55, ..., "
        "0.95.",
        parser=parsers.optional(parsers.one_or_several(_threshold)),
    )
    max_detections: Any = option(
        100,
        doc="How many of the best predictions count in each image and class. `parts` also gives "
        "the recall at 1 and 10, or at each number of a list, of which the AP takes the highest.",
        parser=parsers.one_or_several(parsers.integer(1)),
    )
    average: str | None = option(
        "macro",
        doc='`"macro"` is the mean over the classes, `"weighted"` weights them by their true '
        'boxes, and `"micro"` ranks the predictions of all classes together. None gives a score '
        "per class.",
        parser=parsers.one_of("macro", "micro", "weighted", None),
    )
    parts: bool = option(
        False,
        doc="True gives COCO's twelve numbers: the AP; `_50`, `_75`, `_small`, `_medium` and "
        "`_large`; `_recall_1`, `_recall_10` and `_recall_100`; and `_recall_small` to "
        "`_recall_large`. One without a true box is NaN. A `rel_` format has no sizes.",
        parser=parsers.flag,
    )
    num_classes: int | None = option(
        None,
        doc="One more than the highest class id. In `compile()`, `average=None` needs this or "
        "`class_names`.",
        parser=parsers.optional(parsers.integer(1)),
    )
    class_names: Any = option(
        None,
        doc="A name for each class id from 0, for the keys of `average=None`.",
        parser=parsers.optional(parsers.sequence(parsers.text, distinct=True)),
    )

    direction = "up"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._classes = self.num_classes or len(self.class_names or ())
        if self.class_names and len(self.class_names) != self._classes:
            raise ValueError(
                f"{self._owner}: class_names has {len(self.class_names)} names, but num_classes is "
                f"{self.num_classes}. Leave num_classes out."
            )
        self._classes_seen = 1

    @property
    def _thresholds(self) -> Array:
        return np.array(parsers.as_tuple(self.iou_thresholds) or _COCO_THRESHOLDS)

    @property
    def _limits(self) -> tuple[int, ...]:
        given = self.max_detections
        limits = given if isinstance(given, tuple) else (min(given, x) for x in (1, 10, given))
        return tuple(sorted(set(limits)))

    @property
    def _sizes(self) -> list[str]:
        return list(SIZES) if self.parts and not box_formats.is_relative(self.box_format) else [""]

    def _summary(self) -> dict[str, _Part]:
        parts = {"": _Part()}
        if not self.parts:
            return parts
        for percent in 50, 75:
            if (is_it := np.isclose(self._thresholds, percent / 100)).any():
                parts[str(percent)] = _Part(thresholds=is_it)
        sizes = list(enumerate(self._sizes))[1:]
        parts |= {name: _Part(at) for at, name in sizes}
        parts |= {f"recall_{x}": _Part(column=at) for at, x in enumerate(self._limits, 1)}
        return parts | {f"recall_{name}": _Part(at, column=-1) for at, name in sizes}

    def _part_names(self) -> Sequence[str]:
        if self.average is not None:
            return list(self._summary()) if self.parts else ()
        classes = self.class_names or range(self._classes or self._classes_seen)
        return [f"{part}_{x}" if part else str(x) for part in self._summary() for x in classes]

    def part_names(self, shape: tuple[int, ...]) -> Sequence[str]:
        return self._part_names()

    def rows(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Rows:
        """A row for each box, and one that starts each image."""
        arguments = y_true, y_pred, sample_weight, self.box_format, self._classes, checks
        if _is_direct():
            return rows_on_host(*arguments)
        if self.average is None and not self._classes:
            raise checks.error(
                "in a model's step, average=None must know its keys. Pass num_classes or "
                "class_names."
            )
        return rows_in_step(*arguments)

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        """Takes the batch's `rows`. Those of a direct call stay on the host, in float64."""
        if not _is_direct():
            return super().measure(y_true, y_pred, sample_weight, checks)
        rows = self.rows(y_true, y_pred, sample_weight, checks)
        self._note_classes(rows.columns[0])
        weight = np.asarray(rows.weights.sum(), self._sum_dtype)
        return {"weight": ops.convert_to_tensor(weight), KEPT: rows}

    def _note_classes(self, rows: Array) -> None:
        if self.average is None:
            self._classes_seen = max(self._classes_seen, _class_count(rows))

    def _absorb(self, snapshots: list[Snapshot]) -> None:
        super()._absorb(snapshots)
        for snapshot in snapshots:
            self._note_classes(split_rows(snapshot)[1][0])

    def reset_state(self) -> None:
        super().reset_state()
        self._classes_seen = 1

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        if not _is_direct():
            return super()._score_batch(y_true, y_pred, sample_weight)
        statistics, _ = self._checked_statistics(y_true, y_pred, sample_weight, has_state=False)
        return self._from_host(lambda: self.score(statistics[KEPT]), statistics["weight"])

    def _state_shape(self) -> tuple[int, ...]:
        return (KIND + 1,)

    def score(self, rows: Rows) -> Any:
        """Matches the boxes, and returns the AP or its parts."""
        return self._scorer(rows, self._classes_seen)(_image_weights(rows))[0]

    def curves(self) -> tuple[Array, Array]:
        """Returns 101 recalls from 0 to 1, and the precision at each, for the data so far.

        The precision is `(iou_thresholds, 101)`, and its mean is the AP. With `average=None`, it
        has a first axis of classes.
        """
        rows = self._all_rows() if self._totals else Rows((np.zeros((0, KIND + 1)),), np.zeros(0))
        weights, shape = _image_weights(rows), (1, len(self._thresholds), len(box_curves.RECALLS))
        each = (
            (at, ranking.precisions(weights)[None], ranking.totals(weights)[:, :1, None])
            for at, ranking in self._rankings(rows).items()
        )
        precision = self._averaged(each, shape, self._classes_seen)[0]
        if self.average is None:
            precision = np.moveaxis(precision, -1, 0)
        return box_curves.RECALLS.copy(), precision

    def _resampler(self, y_true: Any, y_pred: Any) -> Resampler:
        """Matches once. The result scores `(resamples, images)` counts."""
        with Checks(self._owner, self.check_values) as checks:
            rows = self.rows(y_true, y_pred, None, checks)
        return self._scorer(rows, _class_count(rows.columns[0]))

    def _rankings(self, rows: Rows) -> dict[int, box_curves.Ranking]:
        """There are none if a prediction is not a number, so that every score is NaN."""
        truth, prediction = box_matching.split(rows.columns[0])
        is_finite = all(np.isfinite(x.numbers).all() for x in (truth, prediction))
        if not is_finite or np.isnan(prediction.values).any() or np.isnan(prediction.classes).any():
            return {}
        sizes = len(self._sizes)
        if self.check_values and (
            mistake := format_mistake(truth, prediction, self.box_format, sizes > 1)
        ):
            raise InvalidValuesError(f"{self._owner}: {mistake}")
        matches = box_matching.match(
            truth, prediction, self.box_format, self._thresholds, self._limits[-1], sizes
        )
        return box_curves.rankings(matches, pooled=self.average == "micro")

    def _scorer(self, rows: Rows, classes_seen: int) -> Resampler:
        rankings, parts = self._rankings(rows), self._summary().values()

        def summary(ranking: box_curves.Ranking, weights: Array) -> tuple[Array, Array]:
            scores = ranking.scores(weights, self._limits)
            means = [scores[:, x.size, :, x.column][:, x.thresholds].mean(1) for x in parts]
            return np.stack(means, 1), ranking.totals(weights)[:, [x.size for x in parts]]

        def score(weights: Array) -> Array:
            weights = np.asarray(weights, float)
            each = ((at, *summary(ranking, weights)) for at, ranking in rankings.items())
            scores = self._averaged(each, (len(weights), len(parts)), classes_seen)
            is_vector = self.parts or self.average is None
            return scores.reshape(len(weights), -1) if is_vector else scores[:, 0]

        return score

    def _averaged(self, each: Any, shape: tuple[int, ...], classes_seen: int) -> Array:
        """Takes each class's id, scores and true weight. Without an average, classes come last."""
        if self.average is None:
            table = np.full((*shape, self._classes or classes_seen), math.nan)
            for at, scores, totals in each:
                table[..., at] = np.where(totals > 0, scores, math.nan)
            return table
        sums, shares = np.zeros(shape), np.zeros(shape)
        for _, scores, totals in each:
            share = totals if self.average == "weighted" else totals > 0
            sums, shares = sums + scores * share, shares + share
        return sums / np.where(shares > 0, shares, math.nan)


def _is_direct() -> bool:
    return not (is_inside_step() or private.in_stateless_scope())


def _class_count(rows: Array) -> int:
    return int(rows[rows[:, KIND] == TRUE, CLASS].max(initial=0)) + 1


def _image_weights(rows: Rows) -> Array:
    weights: Array = rows.weights[rows.columns[0][:, KIND] == START]
    return weights[None]


box_average_precision = as_function(BoxAveragePrecision)
