"""A head that tags a sequence's tokens jointly, with a conditional random field."""

from typing import Any

import keras
import numpy as np

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import option, register
from kerasx.base.tensors import keep
from kerasx.checks import Checks
from kerasx.sequences.crf import Scores, checked_paths
from kerasx.sequences.crf_chain import IMPOSSIBLE
from kerasx.sequences.crf_loss import CRFLoss
from kerasx.sequences.crf_outputs import packed, unpacked
from kerasx.sequences.heads import Projection
from kerasx.sequences.tag_schemes import scheme_parser, tag_names, tag_tables


def _tags(value: Any) -> Any:
    try:
        return tag_names(value) if np.ndim(value) else parsers.integer(2)(value)
    except (TypeError, ValueError) as error:
        raise type(error)("a number of at least 2, or as many distinct names") from None


def _allowed(tags: tuple[str, ...], scheme: str) -> Any:
    """In the layout of the head's table: the transitions, the start, and the end."""
    allowed = tag_tables(tags, scheme, "CRFHead").allowed
    return np.concatenate([allowed[:, :-1], allowed[None, :-1, -1]])


@register
class CRFHead(Projection):
    """Scores each token's tags, and also learns which tag tends to follow which.

    Train it with `default_loss()`, and read its output with `decode` or `marginals`. For word
    pieces, let `padding_mask` be true only at each word's first. Its own weights are `transitions`,
    `start_scores` and `end_scores`, which start at 0.

    Returns:
        `(batch, length + tags + 2, tags + 1)`, in float32 under mixed precision too. It holds the
        emissions, the padding and the transitions, for the loss and the metrics to unpack.

    Examples:
        >>> head = kerasx.CRFHead(["O", "B-X", "I-X"], "IOB2", kernel_initializer="identity")
        >>> outputs = head(np.array([[[0.0, 1, 2], [0, 1, 2]]]), padding_mask=np.ones((1, 2)))
        >>> keras.ops.convert_to_numpy(head.decode(outputs)).tolist()
        [[1, 2]]

    References:
        Lample et al., "Neural architectures for named entity recognition", 2016.
    """

    tags: Any = option(
        doc="The number of tags, or their names in the order of their ids.",
        parser=_tags,
        kw_only=False,
    )
    scheme: str | None = option(
        None,
        doc='With names: a scheme as for `EntityF1Score`, such as `"IOB2"`. What it forbids is '
        "never decoded, and is an error in the labels.",
        parser=parsers.optional(scheme_parser),
        kw_only=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._count = self.tags if isinstance(self.tags, int) else len(self.tags)
        if self.scheme is not None:
            if isinstance(self.tags, int):
                raise ValueError(f"{self._owner}: a scheme needs the names of the tags.")
            _allowed(tuple(self.tags), self.scheme)  # A tag that does not fit raises now.
        self.classifier = self._dense("classifier", self._count, None, self._wide_dtype)

    def build(self, states_shape: Any) -> None:
        super().build(states_shape)
        self.transitions, self.start_scores, self.end_scores = (
            self.add_weight(
                (self._count,) * rank, "zeros", self._wide_dtype, autocast=False, name=name
            )
            for name, rank in {"transitions": 2, "start_scores": 1, "end_scores": 1}.items()
        )

    def compute_output_shape(self, states_shape: Any) -> tuple[Any, ...]:
        batch, length, _ = states_shape
        return batch, None if length is None else length + self._count + 2, self._count + 1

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
        if real is None:
            real = ops.ones(tuple(ops.shape(states))[:2], "bool")
        emissions = self._project(keep(states, ops.expand_dims(real, -1)), training)
        ends = [keras.ops.expand_dims(x, 0) for x in (self.start_scores, self.end_scores)]
        table = keras.ops.concatenate([self.transitions, *ends])
        if self.scheme is not None:
            allowed = ops.constant(
                _allowed, tuple(self.tags), self.scheme, like=table, dtype="bool"
            )
            table = ops.where(allowed, table, IMPOSSIBLE)
        return self._checked(packed(emissions, real, table), checks, training)

    def default_loss(self, **options: Any) -> keras.losses.Loss:
        """The negative log-likelihood of the true tags. Those of padding may be -100.

        Args:
            **options: Passed to `CRFLoss`, such as `ignore_class`.
        """
        return CRFLoss(**options)

    @backend.never_compile
    def decode(self, outputs: Any) -> Tensor:
        """The best path of each sequence: int32 tag ids, `(batch, length)`, with -100 at padding.

        Args:
            outputs: What this head gave, as a tensor or as an array from `predict()`.
        """
        checks = Checks(self._owner, self.check_values)
        return checked_paths(self._unpacked(outputs, checks), checks)

    @backend.never_compile
    def marginals(self, outputs: Any) -> Tensor:
        """Each tag's probability at each token, `(batch, length, tags)`, with 0 at padding.

        Args:
            outputs: As for `decode`.
        """
        checks = Checks(self._owner, self.check_values)
        return checks.mark(checks.enforce(self._unpacked(outputs, checks).marginals()))

    def _unpacked(self, outputs: Any, checks: Checks) -> Scores:
        scores = unpacked(outputs, "outputs", checks)
        if scores.emissions.shape[-1] != self._count:
            raise checks.error(
                f"outputs holds {scores.emissions.shape[-1]} tags, but this head has {self._count}."
            )
        return scores
