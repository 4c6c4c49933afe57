"""The loss that trains a `SpanHead`."""

import math
from typing import Any, ClassVar

from kerasx.backend import ops
from kerasx.base.function_forms import as_function
from kerasx.base.loss import Loss, Term, leaving_out_empty
from kerasx.base.options import register
from kerasx.base.tensors import cast, keep
from kerasx.checks import Checks
from kerasx.checks.call import review_reading
from kerasx.sequences.spans import ignored_positions_option, read_answers, read_logits, true_tokens


@register
class SpanLoss(Loss):
    """The mean of the cross-entropies of an answer's start and end, over the real tokens.

    An ignored start or end is left out of its own mean. A true position on a masked token, beyond
    the last token, or an end before its start is an error.

    Examples:
        >>> logits = kerasx.SpanHead()(np.zeros((2, 3, 8)), padding_mask=[[1, 1, 0], [1, 1, 1]])
        >>> loss = kerasx.span_loss([[0, 1], [-100, -100]], logits)
        >>> round(float(keras.ops.convert_to_numpy(loss)), 4)
        0.6931

    References:
        Devlin et al., "BERT: pre-training of deep bidirectional transformers", 2019.
    """

    ignore_class: Any = ignored_positions_option()

    _inputs_doc: ClassVar[str] = """
    Call arguments:
        y_true: The positions of each answer's first and last token, `(batch, 2)`.
        y_pred: Logits of start and end, `(batch, length, 2)`. `-inf` or a Keras mask rules a token
            out.
        sample_weight: None, or one weight per sample.
    """

    def terms(self, y_true: Any, y_pred: Any, sample_weight: Any, checks: Checks) -> list[Term]:
        logits = read_logits(y_pred, "y_pred", checks, self._sum_dtype)
        review_reading(checks, logits, from_logits=True)
        answers = read_answers(y_true, logits, sample_weight, self.ignore_class, checks)
        is_true = true_tokens(answers, logits, checks)
        # The softmax of a row that is all ruled out would put NaN into the gradient.
        is_possible = ops.any(is_true & (logits != -math.inf), axis=1)
        logs = ops.log_softmax(keep(logits, is_possible[:, None]), axis=1)
        halves = ops.where(is_possible, -0.5 * ops.sum(keep(logs, is_true), axis=1), math.inf)
        halves, shares = keep(halves, answers.counts), cast(answers.labelled, self._sum_dtype)
        terms = (Term(halves[:, end], shares[:, end], answers.weights) for end in (0, 1))
        return [leaving_out_empty(self, term, checks) for term in terms]


span_loss = as_function(SpanLoss)
