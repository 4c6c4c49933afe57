"""The recursions of a linear-chain conditional random field, in logarithms.

The loops hold the batch on the last axis, so that every sum over tags runs across whole vectors.
Scores are kept relative to the highest at each token, which keeps the digits of a long sequence.
"""

import math
from typing import Any, NamedTuple

from kerasx.backend import Tensor, backend, ops
from kerasx.base.tensors import cast, dtype_of, keep
from kerasx.sequences.scan import scan

# Stands for a score of minus infinity, whose differences would be NaN.
IMPOSSIBLE = -1e30


class Chain(NamedTuple):
    """A batch of sequences whose tokens come before all padding. No score is below `IMPOSSIBLE`."""

    emissions: Tensor  # (batch, length, tags), and 0 at padding
    transitions: Tensor  # (batch, tags, tags), from the first tag to the second
    start: Tensor  # (batch, tags)
    end: Tensor  # (batch, tags)
    real: Tensor  # (batch, length)

    @property
    def is_last(self) -> Tensor:
        return self.real & ~ops.pad(self.real[:, 1:], [[0, 0], [0, 1]])


def _with_ends(chain: Chain) -> Tensor:
    """The emissions, with the start scores at the first token and the end scores at the last."""
    is_first = ops.equal(ops.arange(ops.shape(chain.real)[1], dtype="int32"), 0)
    at_start = keep(chain.start[:, None], is_first[:, None])
    return chain.emissions + at_start + keep(chain.end[:, None], ops.expand_dims(chain.is_last, -1))


def _batch_last(x: Tensor) -> Tensor:
    return ops.transposed_copy(x, [*range(1, len(x.shape)), 0])


def _batch_first(x: Tensor) -> Tensor:
    return ops.transpose(x, [len(x.shape) - 1, *range(len(x.shape) - 1)])


def _forward(emissions: Tensor, transitions: Tensor) -> tuple[Tensor, ...]:
    """At each token: the score of all paths to each tag, minus the highest of those; that highest
    one; and the scores with which the paths arrive at the next token."""

    def step(arriving: Tensor, inputs: Any, transitions: Tensor) -> Any:
        scores = arriving + inputs[0]
        shift = ops.amax(scores, 0)
        scores = scores - shift
        pairs = scores[:, None] + transitions
        highest = ops.amax(pairs, 0)
        arriving = highest + ops.log(ops.sum(ops.exp(pairs - highest), 0))
        return arriving, (scores, shift, arriving)

    return tuple(scan(step, ops.zeros_like(emissions[0]), (emissions,), transitions)[1])


def _best_scores(emissions: Tensor, transitions: Tensor) -> Tensor:
    """At each token, the score of the best path to each tag, less a constant."""

    def step(arriving: Tensor, inputs: Any, transitions: Tensor) -> Any:
        scores = arriving + inputs[0]
        return ops.amax(scores[:, None] + transitions, 0), (scores,)

    relative = emissions - ops.amax(emissions, 1, keepdims=True)
    return scan(step, ops.zeros_like(relative[0]), (relative,), transitions)[1][0]


def _backward(
    scores: Tensor, arriving: Tensor, transitions: Tensor, at_ends: Tensor
) -> tuple[Tensor, Tensor]:
    """Hands the probabilities of the last tags back along the chain.

    Returns those of each token's tags, and the expected number of each transition.
    """

    def step(carry: Any, inputs: Any, transitions: Tensor) -> Any:
        (later, counts), (own, onward, ending) = carry, inputs
        pairs = ops.exp(own[:, None] + transitions - onward) * later
        marginals = ops.sum(pairs, 1) + ending
        return (marginals, counts + pairs), (marginals,)

    start = ops.zeros_like(scores[0]), ops.zeros_like(transitions)
    inputs = scores, arriving, at_ends
    (_, counts), (marginals,) = scan(step, start, inputs, transitions, reverse=True)
    return marginals, counts


def _normalizers(emissions: Tensor, transitions: Tensor, is_last: Tensor) -> Any:
    """Terms per token that add up to the logarithm of the sum over all paths."""
    scores, shifts, arriving = _forward(emissions, transitions)
    weights = ops.exp(scores)
    total = ops.sum(weights, 1)
    at_ends = keep(weights / total[:, None], is_last[:, None])
    return shifts + keep(ops.log(total), is_last), (scores, arriving, transitions, at_ends)


def _likelihood(
    emissions: Tensor, transitions: Tensor, tags: Tensor, real: Tensor, is_last: Tensor
) -> Any:
    terms, saved = _normalizers(*map(_batch_last, (emissions, transitions, is_last)))
    batch, _, count = ops.shape(emissions)
    moves, has_move = tags[:, :-1] * count + tags[:, 1:], real[:, 1:]
    of_moves = ops.pick(ops.reshape(transitions, (batch, count * count)), moves)
    of_path = ops.pick(emissions, tags) + ops.pad(keep(of_moves, has_move), [[0, 0], [1, 0]])
    # Token by token the two nearly cancel, which two sums of thousands would not do exactly.
    total = ops.sum(keep(of_path - _batch_first(terms), real), axis=1)
    # If every path is forbidden, the difference would hide that this one is.
    total = ops.where(ops.any((of_path < IMPOSSIBLE / 2) & real, axis=1), IMPOSSIBLE, total)
    return (total,), (saved, tags, real, moves)


def _likelihood_gradient(saved: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
    """What the path has, minus what is expected of all paths."""
    recursion, tags, real, moves = saved
    marginals, expected = map(_batch_first, _backward(*recursion))
    count, dtype = marginals.shape[-1], dtype_of(marginals)
    is_tag = ops.equal(tags[..., None], ops.arange(count, dtype=dtype_of(tags))) & real[..., None]
    made = ops.count_ids(moves, cast(real[:, 1:], dtype), count * count)
    factor = upstream[:, None, None]
    of_transitions = ops.reshape(made, ops.shape(expected)) - expected
    return factor * (cast(is_tag, dtype) - marginals), factor * of_transitions


@backend.compiled
def log_likelihood(chain: Chain, tags: Tensor) -> Tensor:
    """(batch,). `tags` is in range, padding included."""
    return backend.with_gradient(
        _likelihood,
        _likelihood_gradient,
        _with_ends(chain),
        chain.transitions,
        constants=(tags, chain.real, chain.is_last),
    )[0]


@backend.compiled
def marginals(chain: Chain) -> Tensor:
    """(batch, length, tags): the probability of each tag at each token."""
    _, saved = _normalizers(
        *map(_batch_last, (_with_ends(chain), chain.transitions, chain.is_last))
    )
    return _batch_first(_backward(*saved)[0])


@backend.compiled
def best_paths(chain: Chain) -> Tensor:
    """(batch, length), by Viterbi's algorithm. What stands at padding is no tag."""
    emissions, transitions = map(ops.stop_gradient, (_with_ends(chain), chain.transitions))
    scores = _best_scores(_batch_last(emissions), _batch_last(transitions))
    batch, _, count = ops.shape(emissions)
    # One more tag stands for padding. It wins there alone, and its transitions are all 0.
    of_padding = cast(ops.where(_batch_last(chain.real), -math.inf, math.inf), dtype_of(scores))
    scores = ops.transposed_copy(ops.concatenate([scores, of_padding[:, None]], 1), (0, 2, 1))
    # For each sample, a row per next tag.
    rows = ops.pad(ops.transpose(transitions, (0, 2, 1)), [[0, 0], [0, 1], [0, 1]])
    rows = ops.reshape(rows, (batch * (count + 1), count + 1))
    firsts = ops.arange(batch, dtype="int32") * (count + 1)

    def step(row: Tensor, inputs: Any, rows: Tensor, firsts: Tensor) -> Any:
        tag = ops.argmax(inputs[0] + ops.gather_rows(rows, row), -1)
        return firsts + tag, (tag,)

    return _batch_first(scan(step, firsts + count, (scores,), rows, firsts, reverse=True)[1][0])
