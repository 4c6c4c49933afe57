"""Scores of sequences of tags: by entity, and of a CRF's best path."""

import math
from typing import Any, ClassVar, Self

import keras
import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.channel_axes import axis_at_rank
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.inputs.decisions import DecisionOptions, read_decided
from kerasx.inputs.weights import has_valid_position
from kerasx.sequences.crf import (
    NO_TAG,
    require_tagged_tokens,
    require_whole_tokens,
    skipped_tags_option,
)
from kerasx.sequences.crf_outputs import best_path_rows, unpacked
from kerasx.sequences.entities import count_entities
from kerasx.sequences.tag_schemes import scheme_parser, tag_names, tag_tables

_PARTS = ("", "_precision", "_recall")


def _decoded(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Tensor:
    scores = unpacked(y_pred, "y_pred", checks, sample_weight=sample_weight)
    # A metric may well leave out one of the head's tags, such as O.
    ignored = parsers.as_tuple(getattr(metric, "ignore_class", None))
    marks = {NO_TAG, *(x for x in ignored if not 0 <= x < scores.emissions.shape[-1])}
    require_tagged_tokens(y_true, scores, sample_weight, tuple(sorted(marks)), checks)
    return best_path_rows(scores)


@register
class EntityF1Score(DecisionOptions, Metric):
    """The F1 score of entities, which are right only if their type and both ends are.

    It counts as the CoNLL script does. Padding and ignored tags are skipped, so that the tokens on
    either side become neighbours. Without any entity, the score is 0. With `average=None`, a type
    that is in neither truth nor prediction is NaN.

    Examples:
        >>> tags = ["O", "B-PER", "I-PER"]
        >>> metric = kerasx.EntityF1Score(tags, sparse_y_pred=True)
        >>> float(metric([[1, 2, 0, 1]], [[1, 0, 0, 1]]))
        0.5

    References:
        Tjong Kim Sang and De Meulder, "Introduction to the CoNLL-2003 shared task", 2003.
    """

    tags: Any = option(
        doc='The names of the tags in the order of their ids, such as `["O", "B-PER", "I-PER"]`.',
        parser=tag_names,
        kw_only=False,
    )
    scheme: str = option(
        "IOB2",
        doc='In `"IOB2"` every entity begins with `B-`. In `"IOB1"`, only one that follows another '
        'of its type does. In `"IOE2"` every entity ends with `E-`. `"IOBES"` marks beginnings, '
        'ends and single words, `"BILOU"` calls the last two `L-` and `U-`, and `"BMES"` has `M-` '
        "for `I-`. A tag `PAD`, `[PAD]` or `<pad>` is read as `O`.",
        parser=scheme_parser,
        kw_only=False,
    )
    strict: bool = option(
        False,
        doc="Count only entities that are written as the scheme demands. By default an I- tag that "
        "continues nothing starts an entity.",
        parser=parsers.flag,
        kw_only=False,
    )
    average: str | None = option(
        "micro",
        doc='`"micro"` pools all entities. `"macro"` is the mean over the types that occur, and '
        '`"weighted"` weighs each by its true entities. None reports each type.',
        parser=parsers.one_of("micro", "macro", "weighted", None),
        kw_only=False,
    )
    parts: bool = option(
        False,
        doc="Also report `<name>_precision` and `<name>_recall`.",
        parser=parsers.flag,
    )
    sparse_y_pred: bool = option(False, doc="`y_pred` holds tag ids, and not scores.")
    ignore_class: Any = skipped_tags_option()

    direction = "up"

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Tag ids, `(batch, length)`, or one-hot rows.
        y_pred: Scores, `(batch, length, tags)`; the output of a `CRFHead`; or, with
            `sparse_y_pred`, tag ids.
        sample_weight: None, one weight per sequence, or a 0 or 1 per token, where 0 skips it.
    """
    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor. With `parts` or `average=None`, a dict of scalars; the function gives
        `(3,)`, `(types,)` or `(3, types)` instead, in the order F1, precision, recall.
    """

    def __post_init__(self) -> None:
        self.tags = parsers.parse(self._owner, "tags", self.tags, tag_names)
        self.num_classes = self.num_classes or len(self.tags)
        super().__post_init__()
        if self._scores_labels or self.top_k or self.num_classes != len(self.tags):
            raise ValueError(
                f"{self._owner}: each token has one of the {len(self.tags)} tags, so multilabel, "
                "regions, top_k and another num_classes do not apply."
            )
        self._types = tag_tables(self._scored_tags, self.scheme, self._owner).types

    @property
    def _scored_tags(self) -> tuple[str, ...]:
        """An ignored tag, such as "PAD", is outside of any entity where it is predicted."""
        ignored = parsers.as_tuple(self.ignore_class)
        return tuple("O" if index in ignored else tag for index, tag in enumerate(self.tags))

    def _is_crf_output(self, y_true: Any, y_pred: Any) -> bool:
        true, predicted = (tuple(getattr(y, "shape", ())) for y in (y_true, y_pred))
        if (
            self.sparse_y_pred
            or axis_at_rank(self.channel_axis, 3) not in (-1, 2)
            or len(predicted) != 3
        ):
            return False
        has_same_length = isinstance(predicted[1], int) and true[1:2] == predicted[1:2]
        return predicted[2] == len(self.tags) + 1 and not has_same_length

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        if self._is_crf_output(y_true, y_pred):
            y_pred = _decoded(self, y_true, y_pred, sample_weight, checks)
        labels = read_decided(self, y_true, y_pred, sample_weight, checks)
        # One id per row is read as having a channel axis, but is a sequence of one token.
        is_one_token = self.sparse_y_pred and not labels.position_shape
        if len(labels.position_shape) != 1 and not (is_one_token and len(np.shape(y_pred)) == 2):
            raise checks.error(
                "y_pred must be a batch of sequences, (batch, length, tags). For one sequence, "
                "pass x[None]."
            )
        real = None if labels.weights is None else labels.weights[..., 0] > 0
        if checks.enabled and sample_weight is not None and labels.weights is not None:
            require_whole_tokens(labels.weights, checks)
        counts = count_entities(
            labels.truth, labels.prediction, real, self._scored_tags, self.scheme, self.strict
        )
        weights = has_valid_position(real, ops.zeros(ops.shape(counts)[:1], self._sum_dtype))
        if labels.sample_weights is not None:
            weights = weights * labels.sample_weights
            counts = cast(counts, self._sum_dtype) * weights[:, None, None]
        return {"counts": ops.sum(counts, axis=0), "weight": ops.sum(weights)}

    def score(self, totals: Statistics) -> Tensor:
        counts = totals["counts"]
        counts = ops.sum(counts, -1, keepdims=True) if self.average == "micro" else counts
        right, true, predicted = ops.unstack(counts)
        scores = ops.stack(
            [ratio(2 * right, true + predicted), ratio(right, predicted), ratio(right, true)]
        )
        occurs = true + predicted > 0
        if self.average is None:
            scores = ops.where(occurs, scores, math.nan)
        else:
            shares = true if self.average == "weighted" else keep(ops.ones_like(true), occurs)
            scores = ratio(ops.sum(scores * shares, -1), ops.sum(shares))
        return scores if self.parts else scores[0]

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        if self.average and not self.parts:
            return score
        types = [""] if self.average else [f"_{name}" for name in self._types]
        keys = [f"{self.name}{part}{x}" for part in _PARTS[: 3 if self.parts else 1] for x in types]
        values = ops.broadcast_to(ops.reshape(score, (-1,)), (len(keys),))
        return dict(zip(keys, ops.scalars(values), strict=True))


def _kerasx_metric(value: Any) -> Metric:
    if not isinstance(value, Metric) or getattr(value, "sparse_y_pred", False):
        raise TypeError("a kerasx metric object that takes scores, such as F1Score()")
    return value


@register
class BestPathScore(Metric):
    """Applies a metric of tokens, such as `F1Score`, to the best path of a `CRFHead`'s output.

    Examples:
        >>> head = kerasx.CRFHead(2, kernel_initializer="identity")
        >>> outputs = head(np.eye(2)[None], padding_mask=np.ones((1, 2)))
        >>> float(kerasx.BestPathScore(kerasx.Recall(average="micro"))([[0, 0]], outputs))
        0.5
    """

    metric: Any = option(
        doc="A kerasx metric, with its own options such as `ignore_class`. Its state is not used.",
        parser=_kerasx_metric,
        kw_only=False,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Tag ids, `(batch, length)`.
        y_pred: The output of a `CRFHead`.
        sample_weight: As for `metric`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metric.direction:
            self._direction = self.metric.direction

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        rows = _decoded(self.metric, y_true, y_pred, sample_weight, checks)
        return dict(self.metric.measure(y_true, rows, sample_weight, checks))

    def score(self, totals: Statistics) -> Tensor:
        return cast(
            self.metric.score({k: cast(x, self.metric._sum_dtype) for k, x in totals.items()}),
            self._sum_dtype,
        )

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        return self.metric._as_logged(score, totals)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metric": keras.saving.serialize_keras_object(self.metric)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(
            {**config, "metric": keras.saving.deserialize_keras_object(config["metric"])}
        )


entity_f1_score = as_function(EntityF1Score)
best_path_score = as_function(BestPathScore)
