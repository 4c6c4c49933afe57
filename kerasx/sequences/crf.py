"""A conditional random field (CRF) scores whole sequences of tags: its functions and readers."""

import functools
import math
from typing import Any, NamedTuple

from kerasx.backend import Tensor, backend, ops
from kerasx.base import parsers
from kerasx.base.options import option
from kerasx.base.tensors import both, cast, dtype_of, keep, shape_text, sizes_agree, to_tensor
from kerasx.checks import Checks
from kerasx.inputs.batch import comparable, is_labelled, read_ids
from kerasx.inputs.labels import ignored_ids
from kerasx.inputs.weights import align_weights, join_weights
from kerasx.sequences import crf_chain
from kerasx.sequences.compaction import Compaction
from kerasx.sequences.crf_chain import IMPOSSIBLE, Chain
from kerasx.sequences.padding import one_per_token, read_padding, sequence_width

# The tag of a token that does not count, as in transformers.
NO_TAG = -100

skipped_tags_option = functools.partial(
    option,
    NO_TAG,
    doc="One id or several in `y_true` that mark tokens without a tag, such as padding.",
    parser=ignored_ids,
)


class Scores(NamedTuple):
    """As a `Chain`, but the padding may lie anywhere and hold anything."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor
    end: Tensor
    real: Tensor

    def _as_chain(self) -> tuple[Chain, Compaction]:
        """The chain has one more token, of padding, since a loop cannot be empty."""
        compaction = Compaction.of(_one_longer(self.real))
        parts = compaction.packed(_one_longer(self.emissions)), *self[1:4]
        finite = (ops.where(x < IMPOSSIBLE, IMPOSSIBLE, x) for x in parts)
        return Chain(*finite, real=compaction.is_filled), compaction  # type: ignore[misc]

    @backend.compiled
    def log_likelihood(self, tags: Tensor) -> Tensor:
        chain, compaction = self._as_chain()
        return crf_chain.log_likelihood(chain, compaction.packed(_one_longer(tags)))

    @backend.compiled
    def best_paths(self) -> Tensor:
        chain, compaction = self._as_chain()
        paths = compaction.unpacked(crf_chain.best_paths(chain))[:, :-1]
        return ops.where(self.real, cast(paths, "int32"), NO_TAG)

    @backend.compiled
    def marginals(self) -> Tensor:
        chain, compaction = self._as_chain()
        found = compaction.unpacked(crf_chain.marginals(chain))[:, :-1]
        return keep(found, ops.expand_dims(self.real, -1))

    def are_numbers(self) -> Tensor:
        """Whether no score is NaN or plus infinity."""
        parts = keep(self.emissions, ops.expand_dims(self.real, -1)), *self[1:4]
        return ops.all(ops.stack([ops.all(x < math.inf) for x in parts]))


def _one_longer(x: Tensor) -> Tensor:
    return ops.pad(x, [[0, 0], [0, 1], [0, 0]][: len(x.shape)])


def _given_tags(tags: Any, role: str, scores: Scores, checks: Checks) -> Tensor:
    tags = to_tensor(tags, role, checks)
    if len(tags.shape) == 3 and tags.shape[-1] == 1:
        tags = tags[..., 0]
    return one_per_token(tags, role, scores.emissions, checks)


def read_tags(
    tags: Any, role: str, scores: Scores, ignored: tuple[int, ...], checks: Checks
) -> tuple[Tensor, Scores]:
    """Returns ids that are in range, and the scores with the ignored tokens as padding."""
    tags, count = _given_tags(tags, role, scores, checks), scores.emissions.shape[-1]
    real = both(scores.real, is_labelled(comparable(tags), ignored))
    remedy = "If it marks tokens without a tag, pass it as ignore_class."
    return read_ids(tags, role, count, real, remedy, checks), scores._replace(real=real)


def require_tagged_tokens(
    y_true: Any, scores: Scores, sample_weight: Any, ignored: tuple[int, ...], checks: Checks
) -> None:
    """A head decodes every token under its mask, so a sequence that counts must tag them all."""
    if not (checks.enabled and ignored):
        return
    tags, count = to_tensor(y_true, "y_true", checks), scores.emissions.shape[-1]
    if len(tags.shape) == 3 and tags.shape[-1] == count:
        is_tagged = _given_tags(ops.any(tags != 0, axis=-1), "y_true", scores, checks)
    else:
        is_tagged = is_labelled(comparable(_given_tags(tags, "y_true", scores, checks)), ignored)
    given = align_weights(scores.emissions, sample_weight, scores.real, -1, checks, "float32")
    weighting, _ = join_weights(given, None, scores.emissions, "float32", measure=False)
    counts = ops.any(is_tagged & ops.squeeze(weighting.active, -1), axis=1, keepdims=True)
    checks.require(
        ~ops.any(scores.real & ~is_tagged & counts),
        f"y_true marks tokens as having no tag ({', '.join(map(str, ignored))}) where the "
        "CRFHead's mask is true, so decoding would see tokens that training skips. Give the head a "
        "padding_mask that is true only at each word's first piece, and false at special tokens "
        "and padding.",
    )


def require_whole_tokens(weights: Tensor, checks: Checks) -> None:
    checks.require(
        ops.all((weights == 0) | (weights == 1)),
        "sample_weight holds weights per token other than 0 and 1, but a token is either in its "
        "sequence or not. Pass a mask, or one weight per sequence.",
    )


def _read_scores(
    emissions: Any, transitions: Any, padding_mask: Any, start: Any, end: Any, checks: Checks
) -> Scores:
    padding_mask = backend.mask_of(emissions) if padding_mask is None else padding_mask
    emissions = to_tensor(emissions, "emissions", checks)
    count = sequence_width(emissions.shape, "emissions", checks)
    dtype = "float64" if dtype_of(emissions) == "float64" else "float32"
    batch, length, _ = ops.shape(emissions)

    def per_sample(given: Any, role: str, *shape: int) -> Tensor:
        x = ops.zeros(shape, dtype) if given is None else to_tensor(given, role, checks, dtype)
        if not sizes_agree(x.shape, shape):
            raise checks.error(
                f"{role} has shape {shape_text(x)}, but for the {count} tags of emissions it must "
                f"be {shape}."
            )
        return ops.broadcast_to(cast(x, dtype), (batch, *shape))

    real = read_padding(padding_mask, "padding_mask", emissions, checks)
    return Scores(
        cast(emissions, dtype),
        per_sample(transitions, "transitions", count, count),
        per_sample(start, "start_scores", count),
        per_sample(end, "end_scores", count),
        ops.ones((batch, length), "bool") if real is None else real,
    )


@backend.never_compile
def crf_log_likelihood(
    emissions: Any,
    tags: Any,
    transitions: Any,
    padding_mask: Any = None,
    *,
    start_scores: Any = None,
    end_scores: Any = None,
    ignore_class: Any = NO_TAG,
) -> Tensor:
    """The logarithm of each sequence of tags' probability, under a linear-chain CRF.

    Padding and ignored tags are skipped, so that the tokens on either side become neighbours.

    It works in logarithms, so it stays accurate on long sequences.

    Args:
        emissions: The score of each tag at each token, `(batch, length, tags)`.
        tags: The true tag ids, `(batch, length)`.
        transitions: `(tags, tags)`, where `[i, j]` scores tag j after tag i. `-inf` forbids it.
        padding_mask: `(batch, length)`, true at real tokens. By default, the Keras mask.
        start_scores: `(tags,)`, added for a sequence's first tag.
        end_scores: Likewise for its last.
        ignore_class: One id or several in `tags` that mark tokens to skip.

    Returns:
        `(batch,)`, in at least float32. It is 0 for no tokens, and `-inf` for a forbidden path.

    Examples:
        >>> found = kerasx.crf_log_likelihood(np.zeros((1, 3, 2)), [[0, -100, 1]], np.zeros((2, 2)))
        >>> round(float(keras.ops.exp(found[0])), 4)
        0.25

    References:
        Lafferty, McCallum and Pereira, "Conditional random fields", 2001.
    """
    with Checks("crf_log_likelihood") as checks:
        ignored = parsers.parse(checks.owner, "ignore_class", ignore_class, ignored_ids)
        scores = _read_scores(
            emissions, transitions, padding_mask, start_scores, end_scores, checks
        )
        tags, scores = read_tags(tags, "tags", scores, parsers.as_tuple(ignored), checks)
        found = scores.log_likelihood(tags)
        found = checks.enforce(ops.where(found < IMPOSSIBLE / 2, -math.inf, found))
    return checks.mark(found)


@backend.never_compile
def crf_decode(
    emissions: Any,
    transitions: Any,
    padding_mask: Any = None,
    *,
    start_scores: Any = None,
    end_scores: Any = None,
) -> Tensor:
    """The sequence of tags with the highest score, by Viterbi's algorithm.

    Args:
        emissions: The score of each tag at each token, `(batch, length, tags)`.
        transitions: `(tags, tags)`, where `[i, j]` scores tag j after tag i. `-inf` forbids it,
            as long as some path is allowed.
        padding_mask: `(batch, length)`, true at real tokens. By default, the Keras mask.
        start_scores: `(tags,)`, added for a sequence's first tag.
        end_scores: `(tags,)`, added for its last.

    Returns:
        int32 tag ids, `(batch, length)`, with -100 at padding.

    Examples:
        >>> no_change = [[0, -np.inf], [-np.inf, 0]]
        >>> paths = kerasx.crf_decode([[[1.0, 0], [0, 0], [0, 2]]], no_change, [[1, 0, 1]])
        >>> keras.ops.convert_to_numpy(paths).tolist()
        [[1, -100, 1]]
    """
    checks = Checks("crf_decode")
    scores = _read_scores(emissions, transitions, padding_mask, start_scores, end_scores, checks)
    return checked_paths(scores, checks)


def checked_paths(scores: Scores, checks: Checks) -> Tensor:
    """Ids cannot be NaN, so after a failed check that could not raise they are all `NO_TAG`."""
    if checks.enabled:
        checks.require(scores.are_numbers(), "the scores hold NaN or infinity, so no path is best.")
    passed = checks.mark(checks.enforce(ops.zeros((), "float32"))) == 0
    return ops.where(passed, scores.best_paths(), NO_TAG)
