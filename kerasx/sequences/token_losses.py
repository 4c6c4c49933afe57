"""The cross-entropy of tokens and its perplexity, from scores or from log-probabilities."""

import math
from typing import Any, ClassVar

import numpy as np

from kerasx.backend import Tensor, ops
from kerasx.base import parsers
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Term, leaving_out_empty
from kerasx.base.metric import Metric, Statistics
from kerasx.base.options import option, register
from kerasx.base.tensors import both, cast, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import ROUNDING, Checks, require_within
from kerasx.classification.crossentropy import Crossentropy, crossentropy_term
from kerasx.classwise.loss import checked_sums, entropy_term
from kerasx.inputs.labels import LabelOptions, read_batch
from kerasx.inputs.reader import padded_arguments, with_same_sizes
from kerasx.inputs.weights import align_weights, checked_weighting
from kerasx.kernels.softmax_sums import Entropy, Sums, SumsRequest
from kerasx.sequences.token_probabilities import NO_TARGET

_NEED_ALL_SCORES = ("from_logits", "multilabel", "regions", "class_weights", "label_smoothing")


class TokenOptions(LabelOptions):
    """Reads a score for every word, or only the targets' log-probabilities."""

    ignore_class: Any = option(
        NO_TARGET, doc="One id or several in `y_true` that mark tokens to leave out."
    )
    from_log_probabilities: bool = option(
        False,
        doc="`y_pred` holds each target's log-probability, as a `LanguageModelHead` gives with "
        "`targets=`. `y_true` then only says which tokens count.",
        parser=parsers.flag,
    )

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: Token ids, `(batch, length)`. They are not shifted.
        y_pred: `(batch, length, vocabulary)`, or `(batch, length)` with `from_log_probabilities`.
        sample_weight: None, one weight per sequence, `(batch,)`, or per token, `(batch, length)`.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _NEED_ALL_SCORES if self.from_log_probabilities else ():
            if getattr(self, name, None):
                raise ValueError(
                    f"{self._owner}: {name} is for a score of every word, and does not go with "
                    "from_log_probabilities=True. Leave one of them out."
                )

    def _refuse_log_probabilities(self, y_true: Any, y_pred: Any, checks: Checks) -> None:
        """They would be read as one row of scores per sequence."""
        true, predicted = (x.shape if hasattr(x, "shape") else _shape(x) for x in (y_true, y_pred))
        ranks = {getattr(x, "rank", 0) is not None and len(x) for x in (true, predicted)}
        if ranks in ({1}, {2}) and (sizes_agree(true, predicted) or predicted[-1] == 1):
            raise checks.error(
                f"y_true and y_pred both have shape {tuple(predicted)}, but y_true must hold ids, "
                "and y_pred a score for every word. For the output of a head that was given "
                "targets, pass from_log_probabilities=True."
            )

    def _given_term(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks, normalize: str | None
    ) -> Term:
        """The cross-entropy's term, from the targets' log-probabilities."""
        dtype = self._sum_dtype
        y_true, y_pred, sample_weight, mask = padded_arguments(
            y_true, y_pred, sample_weight, None, checks
        )
        ids, logs = to_tensor(y_true, "y_true", checks), to_tensor(y_pred, "y_pred", checks, dtype)
        if len(ids.shape) == len(logs.shape) + 1 and ids.shape[-1] == 1:
            ids = ops.squeeze(ids, -1)
        if len(logs.shape) not in (1, 2) or not sizes_agree(ids.shape, logs.shape):
            raise checks.error(
                f"y_true has shape {shape_text(ids)} and y_pred {shape_text(logs)}, but with "
                "from_log_probabilities=True both must be (batch, length). Call the head with "
                "targets=, or for logits pass from_logits=True instead."
            )
        ids = with_same_sizes(
            checks, ids, logs, len(logs.shape), "y_true and y_pred differ in size."
        )
        ids, logs = cast(ids, "float32"), cast(logs, dtype)
        while len(logs.shape) < 3:
            ids, logs = ops.expand_dims(ids, -1), ops.expand_dims(logs, -1)
        labelled = ops.ones_like(ids, "bool")
        for ignored in parsers.as_tuple(self.ignore_class):
            labelled = both(labelled, ops.not_equal(ids, ignored))
        given = align_weights(logs, sample_weight, mask, -1, checks, dtype)
        weighting = checked_weighting(given, logs, dtype, checks, labelled)
        logs = keep(logs, weighting.active)
        if checks.enabled:
            message = (
                "y_true holds {}, which is no token id. If it marks padding, pass it as "
                "ignore_class. The order of the arguments is y_true, y_pred."
            )
            require_within(checks, ops.bounds(keep(ids, weighting.active)), 0, math.inf, message)
            message = (
                "y_pred holds {}, but a log-probability is at most 0. Pass the output of a head "
                "that was given targets, or of token_log_probabilities."
            )
            require_within(checks, ops.bounds(logs), -math.inf, ROUNDING, message)
        sums = Sums(
            entropy=-ops.sum(checks.enforce(logs) * weighting.by_position, axis=(1, 2)),
            weight=ops.sum(weighting.by_position, axis=1),
            valid=ops.sum(cast(weighting.valid, dtype), axis=1),
        )
        return entropy_term(sums, ops.shape(logs)[1], weighting.by_sample, normalize)


def _shape(nested: Any) -> tuple[int, ...]:
    """That of nested lists, by their first items. The reader refuses what is wrong with them."""
    if isinstance(nested, list | tuple):
        return (len(nested), *(_shape(nested[0]) if nested else ()))
    return tuple(np.shape(nested))


@register
class LanguageModelLoss(TokenOptions, Crossentropy):
    """The mean cross-entropy of the real tokens: the default loss of a `LanguageModelHead`.

    It is `WeightedCategoricalCrossentropy`, but also takes the targets' log-probabilities.
    `label_smoothing` and `class_weights` need the scores of all words.

    Examples:
        >>> loss = kerasx.LanguageModelLoss(from_log_probabilities=True)
        >>> float(loss([[7, 2, -100]], [[-1.0, -2.0, 0.0]]))
        1.5
    """

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        if self.from_log_probabilities:
            term = self._given_term(y_true, y_pred, sample_weight, checks, self.normalize)
        else:
            self._refuse_log_probabilities(y_true, y_pred, checks)
            (term,) = super().terms(y_true, y_pred, sample_weight, checks)
        return [leaving_out_empty(self, term, checks)]


@register
class Perplexity(TokenOptions, Metric):
    """The exponential of the mean cross-entropy over all real tokens, whatever the batches.

    With weights, it is that of the weighted mean.

    Examples:
        >>> metric = kerasx.Perplexity(from_logits=True)
        >>> round(float(metric([[3, 1, -100]], np.zeros((1, 3, 50)))), 2)
        50.0
    """

    direction: ClassVar[str | None] = "down"

    def measure(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> Statistics:
        if self.from_log_probabilities:
            term = self._given_term(y_true, y_pred, sample_weight, checks, "weights")
        else:
            self._refuse_log_probabilities(y_true, y_pred, checks)
            batch = read_batch(self, y_true, y_pred, sample_weight, checks, normalized=True)
            sums = checked_sums(batch, SumsRequest(overlap=False, entropy=Entropy()), checks)
            term = crossentropy_term(batch, sums, "weights")
        weights = term.shares
        if weights is None:
            weights = ops.ones_like(term.losses) * ops.cast(term.positions, self._sum_dtype)
        if term.sample_weights is not None:
            weights = weights * term.sample_weights
        entropy = ops.sum(keep(term.losses, weights > 0) * weights)
        return {"entropy": entropy, "weight": ops.sum(weights)}

    def score(self, totals: Statistics) -> Tensor:
        return ops.exp(totals["entropy"] / totals["weight"])


language_model_loss = as_function(LanguageModelLoss)
perplexity = as_function(Perplexity)
