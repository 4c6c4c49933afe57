"""The loss of matching pairs, in which the rest of the batch gives the negatives."""

from typing import Any

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import ratio
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import cast, dtype_of, is_float, keep, merge_axes, sizes_agree
from kerasx.checks import Checks, PassCheck, nan_unless_finite
from kerasx.checks.call import tally
from kerasx.embeddings.pairs import unit_length
from kerasx.inputs.batch import comparable
from kerasx.inputs.reader import Layout, Shape, line_up, read_pair
from kerasx.inputs.values import ValueOptions
from kerasx.inputs.weights import checked_weighting

# The logit of a pair that is left out. Being finite, it keeps the gradient finite.
_LEFT_OUT = -1e30
# float32 tells no further ids apart.
_LARGEST_FLOAT_ID = 2**24
# Hard negatives alone would keep the loss plausible.
_CONSTANT_IDS = PassCheck(
    "the rows of every batch had one id, so none was another's negative. Give unrelated rows "
    "different ids in y_true, such as their row numbers, and shuffle.",
    lambda alike, mixed: alike >= 20 and not mixed,
    in_training_only=True,
)


@register
class InBatchNegativesLoss(ValueOptions, Loss):
    """The cross-entropy with which each anchor picks its positive out of the batch.

    The logits are cosines over `temperature`. An anchor's negatives are its own hard negatives,
    and the positives and hard negatives of all rows with another id. An anchor without any is left
    out. `evaluate()` leaves out a batch of such anchors, and `fit()` raises if nearly all are.
    Each replica sees only its own rows.

    Call arguments:
        y_true: An id per row, `(batch,)` or `(batch, 1)`. Rows whose positives would be right for
            each other share one. If there are none, number the rows.
        y_pred: `(batch, 2 or more, width)`: the embeddings of the anchor, its positive, and any
            hard negatives. They are normalised here. A masked one is left out.
        sample_weight: None, or a factor per row. A row of weight 0 is no one's negative. With one
            weight per embedding, the anchor's is the factor, and 0 is a mask.

    Examples:
        >>> pairs = np.ones((2, 2, 4))
        >>> round(float(kerasx.in_batch_negatives_loss([0, 1], pairs)), 4)
        0.6931

    References:
        Henderson et al., "Efficient natural language response suggestion for Smart Reply", 2017.
    """

    temperature: float = option(
        0.05,
        doc="A lower one lets the nearest negatives count for more.",
        parser=parsers.number("a number of at least 1e-6", lambda x: x >= 1e-6),
        kw_only=False,
    )
    symmetric: bool = option(
        False,
        doc="Each positive also picks its anchor out of the anchors, as in CLIP. A row's loss is "
        "the mean of the directions in which it has a negative.",
        parser=parsers.flag,
        kw_only=False,
    )
    channel_axis: Any = option(-1, doc="The axis of the features.")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        ids, x, present, factors = self._read(y_true, y_pred, sample_weight, checks)
        # Masks are floats, with which a CPU is much faster than with booleans.
        differs = cast(ids != ops.transpose(ids), dtype_of(x))
        rows = ops.cumsum(ops.ones_like(present[:, :1]), axis=0)
        is_own = cast(rows == ops.transpose(rows), dtype_of(x))
        is_hard = ops.sign(ops.cumsum(ops.ones_like(present[:1, 1:]), axis=1) - 1)
        negatives = (differs[..., None] + is_own[..., None] * is_hard) * present[:, 1:]

        anchors, positives = x[:, 0] / self.temperature, x[:, 1]
        matched = ops.sum(anchors * positives, axis=-1)
        others, negatives = merge_axes(x[:, 1:], 0, 2), merge_axes(negatives, 1, 3)
        losses, directions = _picking(matched, anchors, others, negatives)
        if self.symmetric:
            more, counts = _picking(matched, positives, anchors, differs * present[:, 0])
            losses, directions = losses + more, directions + counts
        shares = ops.sign(directions) * present[:, 0] * present[:, 1]
        checks.require_often(
            ops.any(shares > 0),
            "hardly any batch held a negative: two rows with different ids, or a hard negative. "
            "Give unrelated rows different ids in y_true, such as their row numbers, and shuffle.",
        )
        if x.shape[1] != 2:
            tally(checks, _CONSTANT_IDS, lambda: _signs_of_constant_ids(differs, present[:, 0]))
        return [Term(ratio(losses, directions), shares, factors)]

    def _read(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Ids as (batch, 1), unit embeddings, 1 for each of them that counts, and row weights."""
        ids, x, given = read_pair(self, _layout, y_true, y_pred, sample_weight, checks)
        weighting = checked_weighting(given, x, self._sum_dtype, checks)
        x = keep(cast(x, self._sum_dtype), weighting.active)
        nan_unless_finite(checks, ops.bounds(x))
        present = keep(ops.ones_like(x[..., :1]), weighting.active)[..., 0]
        ids = keep(comparable(ids), ops.sum(present, axis=1, keepdims=True) > 0)
        if checks.enabled and is_float(ids):
            checks.require(
                ops.all((ids == ops.round(ids)) & (abs(ids) < _LARGEST_FLOAT_ID)),
                f"y_true must hold an id per row: a whole number below {_LARGEST_FLOAT_ID}, or "
                "any int32. Number the ids from 0.",
            )
        factors = weighting.by_sample
        if factors is None and weighting.by_position is not None:
            factors = weighting.by_position[:, 0, 0]
        return ids, unit_length(checks.enforce(x)), present, factors


def _signs_of_constant_ids(differs: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    is_mixed = ops.any(differs * present * ops.expand_dims(present, 1) > 0)
    return (ops.sum(present) > 1) & ~is_mixed, is_mixed


def _picking(
    matched: Tensor, queries: Tensor, candidates: Tensor, is_negative: Tensor
) -> tuple[Tensor, Tensor]:
    """Each query's cross-entropy, given its match's logit; and 1 if it has a negative, else 0."""
    logits = ops.exact_matmul(queries, ops.transpose(candidates))
    rivals = ops.logsumexp(logits + _LEFT_OUT * (1 - is_negative), axis=1)
    return ops.softplus(rivals - matched), ops.sign(ops.sum(is_negative, axis=1))


def _layout(options: InBatchNegativesLoss, true_shape: Shape, shape: Shape) -> Layout:
    layout = line_up(options, true_shape, shape, options.channel_axis)
    has_ids = any(sizes_agree(true_shape, (*shape[:1], *ones)) for ones in ((), (1,)))
    if not has_ids or len(shape) != 3 or layout.prediction[1] in (0, 1):
        raise Checks(options._owner).error(
            f"{layout.shapes}, but y_true must hold an id per row, (batch,), and y_pred must be "
            "(batch, 2 or more, width). Stack anchor, positive and any hard negatives along "
            "axis 1, with keras.ops.stack."
        )
    true_axis = None if len(true_shape) == 1 else -1
    return layout._replace(true_axis=true_axis, truth=(true_shape[0], 1), shared_axes=1)


in_batch_negatives_loss = as_function(InBatchNegativesLoss)
