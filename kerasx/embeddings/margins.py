"""Cross-entropies of cosines, in which the true class must win by a margin."""

import math
from typing import Any, ClassVar

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.arithmetic import constant
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import option, register
from kerasx.base.tensors import keep
from kerasx.checks import ROUNDING, Checks, nan_unless_finite, require_within
from kerasx.classwise.averaging import weight_per_class
from kerasx.classwise.loss import entropy_term
from kerasx.classwise.position_loss import class_weights_option
from kerasx.embeddings.cosine_pairings import refuse_probabilities
from kerasx.embeddings.pairs import root
from kerasx.inputs.batch import Labels, check_extremes, clean_batch, is_class
from kerasx.inputs.labels import (
    LabelOptions,
    _refuse_class_weight,
    as_batch,
    class_layout,
    ignore_class_option,
)
from kerasx.inputs.reader import read_pair
from kerasx.inputs.values import ValueOptions
from kerasx.kernels.softmax_sums import entropy

# The logit of a class that is left out. Being finite, it keeps the gradient finite.
_LEFT_OUT = -1e30


class MarginLoss(ValueOptions, Loss):
    """The base of margin losses. A subclass defines `formula`."""

    margin: float = option(kw_only=False)
    scale: float = option(
        64.0,
        doc="The factor that turns cosines into logits.",
        parser=parsers.up_to(1e6, parsers.positive),
        kw_only=False,
    )
    class_weights: Any = class_weights_option(
        doc="A factor on each position's loss, by its true class: one per class id, or a dict of "
        "id to weight, in which a missing class has 1."
    )
    ignore_class: Any = ignore_class_option()

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Class ids, `(batch, ...)` or `(batch, ..., 1)`, or one-hot or soft rows. A soft row
            mixes the losses of its classes, each with the margin on that class alone.
        y_pred: Cosines, `(batch, ..., classes)`, as `CosineHead` gives them.
        sample_weight: None, one weight per sample, `(batch,)`, or per position, `(batch, ...)`.
    """

    def formula(self, cosines: Tensor) -> Tensor:
        """Returns what each cosine is lowered to if its class is the true one.

        Args:
            cosines: Of any shape. Rounding may leave them a little outside of -1 to 1.
        """
        raise NotImplementedError(f"{self._owner} must define formula().")

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        labels, cosines = self._read(y_true, y_pred, sample_weight, checks)
        truth, logits = labels.truth, self.scale * cosines
        if labels.has_ids:
            rivals = _total_without(logits, is_class(truth, labels.classes))
            losses = self._against(rivals, ops.pick(cosines, truth)[..., None])
        else:
            losses = truth * self._against(_total_without_each(logits), cosines)
            losses = ops.sum(losses, axis=-1, keepdims=True)
        if self.class_weights is not None:
            by_class = weight_per_class(self._owner, self.class_weights, labels.classes)
            losses *= entropy.true_class_weight(labels, constant(by_class, losses))[..., None]
        sums = entropy.position_sums(labels)._replace(entropy=entropy.sum_entries(losses, labels))
        return [entropy_term(sums, ops.shape(losses)[1], labels.sample_weights, "positions")]

    def _against(self, rivals: Tensor, cosines: Tensor) -> Tensor:
        """The cross-entropy, from the log-sum-exp of the other classes' logits."""
        return ops.softplus(rivals - self.scale * self.formula(cosines))

    def _read(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks
    ) -> tuple[Labels, Tensor]:
        refuse_probabilities(self, checks)
        pair = read_pair(self, class_layout, y_true, y_pred, sample_weight, checks)
        as_logits = LabelOptions(from_logits=True, ignore_class=self.ignore_class)
        batch = as_batch(as_logits, pair, pair.prediction.shape[-1], checks)
        batch = batch._replace(dtype=self._sum_dtype)
        if sample_weight is not None and checks.enabled:
            _refuse_class_weight(y_true, batch, checks)
        if batch.classes == 1:
            raise checks.error(
                "y_pred has one channel, but needs a cosine for each of at least two classes. "
                "For yes/no labels, end the model in CosineHead(2)."
            )
        labels, extremes = clean_batch(batch)
        if extremes.true_rows is not None:
            message = (
                "a row of y_true sums to {}, but a margin is between classes that exclude each "
                "other. Pass class ids, or rows that sum to 1."
            )
            require_within(checks, extremes.true_rows, -math.inf, 1 + ROUNDING, message)
        check_extremes(extremes, batch, checks)
        assert extremes.prediction is not None
        nan_unless_finite(checks, extremes.prediction)
        if checks.enabled:
            message = (
                "y_pred holds {}, but cosines lie in [-1, 1]. End the model in kerasx.CosineHead, "
                "and leave the scale to the loss."
            )
            require_within(checks, extremes.prediction, -1 - ROUNDING, 1 + ROUNDING, message)
        return labels, checks.enforce(labels.prediction)


def _total_without(logits: Tensor, is_left_out: Tensor) -> Tensor:
    return ops.logsumexp(ops.where(is_left_out, _LEFT_OUT, logits), axis=-1, keepdims=True)


def _total_without_each(logits: Tensor) -> Tensor:
    """For each class, the log-sum-exp of all the others."""
    fixed = ops.stop_gradient(logits)
    is_top, shift = is_class(ops.argmax(fixed, -1), logits.shape[-1]), ops.highest(fixed)[..., None]
    terms = ops.exp(logits - shift)
    others = shift + ops.log(ops.sum(terms, axis=-1, keepdims=True) - keep(terms, ~is_top))
    # Taking the highest term from the sum would leave only rounding.
    return ops.where(is_top, _total_without(logits, is_top), others)


@register
class ArcFaceLoss(MarginLoss):
    """The cross-entropy of `scale` times the cosines, with `margin` added to the true angle.

    Past an angle of pi minus `margin`, the cosine would rise again. There the true class's cosine
    is lowered by `margin * sin(margin)` instead, so that a wider angle always costs more.

    Examples:
        >>> round(float(kerasx.arc_face_loss([0], [[0.0, 0.0]], margin=np.pi / 6)), 2)
        32.0

    References:
        Deng et al., "ArcFace: additive angular margin loss for deep face recognition", 2019.
    """

    margin: float = option(
        0.5,
        doc="An angle in radians. 0.5 is 28.6 degrees.",
        parser=parsers.number(
            "in radians, from 0 to pi / 2 (convert degrees with math.radians)",
            lambda x: 0 <= x <= math.pi / 2,
        ),
        kw_only=False,
    )

    def formula(self, cosines: Tensor) -> Tensor:
        cos, sin = math.cos(self.margin), math.sin(self.margin)
        turned = cosines * cos - root((1 - cosines) * (1 + cosines)) * sin
        return ops.where(cosines >= -cos, turned, cosines - self.margin * sin)


@register
class CosFaceLoss(MarginLoss):
    """The cross-entropy of `scale` times the cosines, with `margin` taken from the true one.

    Examples:
        >>> round(float(kerasx.cos_face_loss([0], [[0.85, 0.5]])), 4)
        0.6931

    References:
        Wang et al., "CosFace: large margin cosine loss for deep face recognition", 2018.
    """

    margin: float = option(
        0.35,
        doc="How much higher than all others the true class's cosine should be.",
        parser=parsers.number(
            "a difference of cosines from 0 to 2, and no angle in degrees", lambda x: 0 <= x <= 2
        ),
        kw_only=False,
    )

    def formula(self, cosines: Tensor) -> Tensor:
        return cosines - self.margin


arc_face_loss = as_function(ArcFaceLoss)
cos_face_loss = as_function(CosFaceLoss)
