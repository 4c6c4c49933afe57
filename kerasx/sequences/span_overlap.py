"""The score of predicted spans of tokens."""

import math
from typing import Any, ClassVar

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.sequences import spans


@register
class SpanOverlap(Metric):
    """The F1 score of the tokens of the predicted and the true span, as a mean over samples.

    It compares positions, and so is not SQuAD's score, which compares normalized words. A sample
    whose start or end is ignored is left out.

    Examples:
        >>> float(kerasx.SpanOverlap()([[2, 4], [0, 0]], [[4, 4], [0, 0]]))
        0.75
    """

    max_answer_length: int = option(
        30, doc="The most tokens in a span that is decoded from logits.", parser=spans.answer_length
    )
    parts: bool = option(
        False,
        doc="Also report `<name>_exact_match`, the share of spans with both ends right.",
        parser=parsers.flag,
    )
    ignore_class: Any = spans.ignored_positions_option()

    direction = "up"

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: The positions of each answer's first and last token, `(batch, 2)`.
        y_pred: The logits of a `SpanHead`, `(batch, length, 2)`, or pairs like `y_true`.
        sample_weight: None, or one weight per sample.
    """
    _result_doc: ClassVar[str] = """
    Returns:
        A scalar tensor. With `parts`, a dict of scalars; the function gives `(2,)` instead, in the
        order F1, exact match.
    """

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        if isinstance(y_pred, tuple) and [len(np.shape(x)) for x in y_pred] == [2, 1]:
            raise checks.error(
                "y_pred holds the pairs and scores of decode(). Pass the pairs alone."
            )
        read = self._given_pairs if len(np.shape(y_pred)) == 2 else self._decoded_pairs
        answers, pairs = read(y_true, y_pred, sample_weight, checks)
        (true_start, true_end), (start, end) = (
            (x[:, 0], x[:, 1]) for x in (answers.positions, pairs)
        )
        shared = ops.relu(ops.minimum(end, true_end) - ops.maximum(start, true_start) + 1)
        f1 = ratio(2 * shared, (true_end - true_start + 1) + (end - start + 1))
        is_exact = cast(ops.all(pairs == answers.positions, axis=1), self._sum_dtype)
        is_number = ops.all(ops.isfinite(pairs), axis=1, keepdims=True)
        scores = ops.where(is_number, ops.stack([f1, is_exact], axis=1), math.nan)
        counts = ops.all(answers.counts, axis=1)
        weights = keep(ops.ones_like(f1) if answers.weights is None else answers.weights, counts)
        scores = keep(scores, counts[:, None]) * weights[:, None]
        return {"scores": ops.sum(scores, axis=0), "weight": ops.sum(weights)}

    def _decoded_pairs(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[spans.Answers, Tensor]:
        logits = spans.read_logits(y_pred, "y_pred", checks, self._sum_dtype)
        answers = spans.read_answers(y_true, logits, sample_weight, self.ignore_class, checks)
        spans.true_tokens(answers, logits, checks)
        pairs = cast(spans.best_spans(logits, self.max_answer_length)[0], self._sum_dtype)
        return answers, ops.where(ops.all(logits < math.inf, axis=1), pairs, math.nan)

    def _given_pairs(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[spans.Answers, Tensor]:
        pairs = cast(to_tensor(y_pred, "y_pred", checks, self._sum_dtype), self._sum_dtype)
        if not sizes_agree(pairs.shape, (None, 2)):
            raise checks.error(
                f"y_pred has shape {shape_text(pairs)}, but must be pairs, (batch, 2), or the "
                "logits of a SpanHead, (batch, length, 2)."
            )
        answers = spans.read_answers(y_true, pairs, sample_weight, self.ignore_class, checks)
        if checks.enabled:
            checks.require(
                ~ops.any(answers.counts & (abs(pairs - ops.round(pairs)) > 0)),
                "y_pred has two axes, but holds fractions, which are no positions. Pass the pairs "
                "from decode(), or logits of shape (batch, length, 2).",
            )
        return answers, pairs

    def score(self, totals: Statistics) -> Tensor:
        scores = ratio(totals["scores"], totals["weight"])
        return scores if self.parts else scores[0]

    def _as_logged(self, score: Tensor, totals: Statistics | None) -> Any:
        if not self.parts:
            return score
        values = ops.scalars(ops.broadcast_to(score, (2,)))
        return dict(zip((self.name, f"{self.name}_exact_match"), values, strict=True))


span_overlap = as_function(SpanOverlap)
