"""A head that points to a span of tokens, such as the answer to a question."""

import math
from typing import Any

import keras

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.layer import Layer, check_values_option
from kerasx.base.options import option, register
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.sequences import spans
from kerasx.sequences.heads import Projection
from kerasx.sequences.padding import read_padding
from kerasx.sequences.span_loss import SpanLoss


@register
class SpanHead(Projection):
    """Scores each token as the start and as the end of a span.

    Train it with `default_loss()`, and read its output with `decode`. To keep answers out of the
    question, let `padding_mask` be true only in the context. The projection is `head.classifier`.

    LiteRT gives the lowest float32 in place of `-inf`, which `decode` does not pick either.

    Returns:
        `(batch, length, 2)` logits of start and end, with `-inf` at masked tokens, in float32 under
        mixed precision too.

    Examples:
        >>> head = kerasx.SpanHead(kernel_initializer="identity")
        >>> states = np.array([[[0.0, 3], [2, 0], [0, 2], [9, 9]]])
        >>> pairs, scores = head.decode(head(states, padding_mask=np.array([[1, 1, 1, 0]])))
        >>> keras.ops.convert_to_numpy(pairs).tolist()
        [[1, 2]]

    References:
        Devlin et al., "BERT: pre-training of deep bidirectional transformers", 2019.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.classifier = self._dense("classifier", 2, None, self._wide_dtype)

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        return *states_shape[:2], 2

    def compute_mask(self, states: Any, previous_mask: Any) -> None:
        return None

    def call(
        self,
        states: Tensor,
        padding_mask: Any = None,
        token_ids: Any = None,
        training: bool | None = None,
    ) -> Tensor:
        checks = Checks(self._owner, self.check_values)
        real = self._real_tokens(states, padding_mask, token_ids, checks)
        states = states if real is None else keep(states, ops.expand_dims(real, -1))
        return spans.only_at(self._checked(self._project(states, training), checks, training), real)

    def default_loss(self, **options: Any) -> keras.losses.Loss:
        """The mean of the cross-entropies of start and end. An answer of -100 is ignored.

        Args:
            **options: Passed to `SpanLoss`, such as `ignore_class`.
        """
        return SpanLoss(**options)

    @backend.never_compile
    def decode(
        self, outputs: Any, max_answer_length: int = 30, *, answer_mask: Any = None
    ) -> tuple[Tensor, Tensor]:
        """The best span of each sequence, among those that do not end before they start.

        Args:
            outputs: What this head gave, as a tensor or as an array from `predict()`, or the
                symbolic output in a Functional model.
            max_answer_length: The most tokens in a span.
            answer_mask: `(batch, length)`, true where an answer may start and end, such as in the
                context. Tokens that the head has masked stay out in any case.

        Returns:
            The int32 positions of the first and the last token, `(batch, 2)`, and the sums of their
            logits, `(batch,)`. Where no token is left, these are -100 and `-inf`.
        """
        length = parsers.parse(
            self._owner, "max_answer_length", max_answer_length, spans.answer_length
        )
        if isinstance(outputs, keras.KerasTensor):
            step = SpanDecoding(max_answer_length=length, check_values=self.check_values)
            pairs, scores = step(outputs, answer_mask=answer_mask)
            return pairs, scores
        return _decoded(outputs, answer_mask, length, self.check_values)


def _decoded(outputs: Any, mask: Any, length: int, check_values: bool) -> tuple[Tensor, Tensor]:
    checks = Checks("SpanHead", check_values)
    logits = spans.read_logits(outputs, "outputs", checks, "float32")
    logits = spans.only_at(logits, read_padding(mask, "answer_mask", logits, checks))
    if checks.enabled:
        message = "the logits hold NaN or infinity, so no span is best."
        checks.require(ops.all(logits < math.inf), message)
    pairs, scores = spans.best_spans(checks.enforce(logits), length)
    # Positions cannot be NaN, as the scores are after a failed check that could not raise.
    scores = checks.mark(scores)
    return ops.where(ops.expand_dims(scores, 1) > -math.inf, pairs, spans.NO_POSITION), scores


@register
class SpanDecoding(Layer):
    """The step that `SpanHead.decode` adds to a Functional model."""

    max_answer_length: int = option(30, doc="As for `decode`.", parser=spans.answer_length)
    check_values: bool = check_values_option()

    def compute_output_spec(self, outputs: Any, answer_mask: Any = None) -> tuple[Any, Any]:
        batch = outputs.shape[0]
        return keras.KerasTensor((batch, 2), "int32"), keras.KerasTensor((batch,), "float32")

    def compute_mask(self, outputs: Any, previous_mask: Any) -> None:
        return None

    def call(self, outputs: Tensor, answer_mask: Any = None) -> tuple[Tensor, Tensor]:
        return _decoded(outputs, answer_mask, self.max_answer_length, self.check_values)
