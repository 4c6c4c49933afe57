"""The loss that trains a `CRFHead`."""

from typing import Any, ClassVar

from kerasx.backend import ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term
from kerasx.base.options import register
from kerasx.base.tensors import both, keep
from kerasx.checks import Checks
from kerasx.inputs.weights import align_weights, checked_weighting, has_valid_position
from kerasx.sequences.crf import (
    read_tags,
    require_tagged_tokens,
    require_whole_tokens,
    skipped_tags_option,
)
from kerasx.sequences.crf_chain import IMPOSSIBLE
from kerasx.sequences.crf_outputs import unpacked


@register
class CRFLoss(Loss):
    """The negative log-likelihood of each sequence of tags, under the output of a `CRFHead`.

    It is a sum over a sequence's tokens. A sequence without any is left out of the mean.
    In any other, each token under the head's mask needs a tag.

    Examples:
        >>> head = kerasx.CRFHead(2, kernel_initializer="zeros")
        >>> outputs = head(np.ones((1, 3, 8)), padding_mask=np.array([[1, 1, 0]]))
        >>> round(float(keras.ops.convert_to_numpy(kerasx.crf_loss([[0, 1, 9]], outputs))), 4)
        1.3863
    """

    ignore_class: Any = skipped_tags_option()

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Tag ids, `(batch, length)`.
        y_pred: The output of a `CRFHead`.
        sample_weight: None, one weight per sequence, or a 0 or 1 per token, where 0 skips it.
    """

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        scores = unpacked(y_pred, "y_pred", checks, self._sum_dtype, sample_weight)
        mask, ignored = scores.real, parsers.as_tuple(self.ignore_class)
        require_tagged_tokens(y_true, scores, sample_weight, ignored, checks)
        given = align_weights(scores.emissions, sample_weight, mask, -1, checks, self._sum_dtype)
        weighting = checked_weighting(given, scores.emissions, self._sum_dtype, checks)
        if checks.enabled and sample_weight is not None:
            require_whole_tokens(weighting.by_position, checks)
        scores = scores._replace(real=both(mask, ops.squeeze(weighting.active, -1)))
        tags, scores = read_tags(y_true, "y_true", scores, ignored, checks)
        # What a sequence that does not count holds must not reach the gradient.
        counts = ops.any(scores.real, axis=1)[:, None]
        scores = scores._replace(
            transitions=keep(scores.transitions, counts[..., None]),
            start=keep(scores.start, counts),
            end=keep(scores.end, counts),
        )
        losses = -scores.log_likelihood(tags)
        if checks.enabled:
            checks.require(
                ~ops.any(losses > -IMPOSSIBLE / 2),
                "y_true has tags in an order that the head's scheme forbids, such as I-PER after O "
                "in IOB2. Mend the tags, or give the head their scheme or scheme=None.",
            )
        return [Term(losses, has_valid_position(scores.real, losses), weighting.by_sample)]


crf_loss = as_function(CRFLoss)
