"""The triplet loss, in memory that grows with the square of the batch."""

from typing import Any

import keras

from kerasx import extend
from kerasx.backend import ops
from kerasx.embeddings.pairs import Pairs, read_pairs, root, unit_length

# Further than any distance. Unlike infinity, it can be multiplied by 0.
_FAR = 1e30
# The share of their squared lengths by which a float32 product of two embeddings may be off.
_ROUNDING = 2.0**-19
# The steps of a binary search, where the size of the batch is not known.
_MOST_STEPS = 17


@keras.saving.register_keras_serializable("kerasx")
class TripletLoss(extend.ValueOptions, extend.Loss):
    """`max(0, d(anchor, positive) - d(anchor, negative) + margin)`, over triplets of the batch.

    A positive has the anchor's label, and a negative has another. An anchor that lacks either is
    left out, and a batch without any triplet gives 0. `evaluate()` leaves such batches out, and
    `fit()` raises if nearly all are. Each replica mines only its own samples.

    The mean is over the positive pairs with `"semihard"` mining, and over the anchors with
    `"hard"`. Memory grows with the square of the batch.

    Call arguments:
        y_true: Whole numbers, `(batch,)` or `(batch, 1)`.
        y_pred: Embeddings, `(batch, features)`. They are not normalised.
        sample_weight: None, or a factor per anchor. A sample of weight 0 is in no triplet.

    Examples:
        >>> float(kerasx.triplet_loss([0, 0, 1], [[0.0], [2.0], [2.5]]))
        1.5

    References:
        Schroff et al., "FaceNet", 2015. Hermans et al., "In defense of the triplet loss", 2017.
    """

    mining: str = extend.option(
        "semihard",
        doc='`"semihard"` gives each positive pair the nearest negative that is further away, or '
        'else the furthest. `"hard"` takes each anchor\'s furthest positive and nearest negative. '
        '`"all"` is the mean over all triplets whose loss is above 0.',
        parser=extend.one_of("semihard", "hard", "all"),
        kw_only=False,
    )
    margin: float = extend.option(
        1.0,
        doc="How much further away than the positive a negative must be.",
        parser=extend.number("a number from 0 to 1e12", lambda x: 0 <= x <= 1e12),
        kw_only=False,
    )
    distance: str = extend.option(
        "euclidean",
        doc='`"euclidean"`, `"squared_euclidean"`, or `"cosine"` for 1 minus the cosine.',
        parser=extend.one_of("euclidean", "squared_euclidean", "cosine"),
        kw_only=False,
    )
    channel_axis: Any = extend.option(-1, doc="The axis of the features.")

    def terms(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> list[extend.Term]:
        pairs = read_pairs(self, y_true, y_pred, sample_weight, checks)
        x = pairs.embeddings
        x = unit_length(x) if self.distance == "cosine" else x
        pairs = pairs._replace(embeddings=x)
        mine = (
            self._hardest if self.mining == "hard" and x.shape[0] != 0 else self._by_positive_pair
        )
        totals, counts = mine(pairs)
        return [extend.Term(extend.ratio(totals, counts), counts, pairs.sample_weights)]

    def _from_squares(self, squares: Any) -> Any:
        if self.distance == "euclidean":
            return root(squares)
        return ops.relu(squares) / (2 if self.distance == "cosine" else 1)

    def _hardest(self, pairs: Pairs) -> tuple[Any, Any]:
        """Each anchor's loss, and whether it has one. The gradient meets only the chosen pairs."""
        x = pairs.embeddings
        squares, _ = _squared_distances(ops.stop_gradient(x), pairs)
        far = ops.full_like(squares[:1, :1], _FAR)
        furthest = _place_of_highest(ops.where(pairs.positives, squares, -far))
        nearest = _place_of_highest(ops.where(pairs.negatives, -squares, -far))
        to_positive, to_negative = (
            self._from_squares(ops.sum((x - ops.take(x, chosen, axis=0)) ** 2, axis=-1))
            for chosen in (furthest, nearest)
        )
        has_both = _at(pairs.positives, furthest[:, None]) & _at(pairs.negatives, nearest[:, None])
        counts = ops.cast(has_both[:, 0], x.dtype)
        return ops.relu(to_positive - to_negative + self.margin) * counts, counts

    def _by_positive_pair(self, pairs: Pairs) -> tuple[Any, Any]:
        """Each anchor's summed loss, and its number of terms, from its sorted negatives."""
        squares, lengths = _squared_distances(pairs.embeddings, pairs)
        distances = self._from_squares(squares)
        is_positive, is_negative = (ops.cast(x, distances.dtype) for x in pairs[1:3])
        to_negatives = distances * is_negative + _FAR * (1 - is_negative)
        ascending = _at(to_negatives, ops.argsort(ops.stop_gradient(to_negatives), axis=1))
        available = ops.sum(ops.cast(pairs.negatives, "int32"), axis=1, keepdims=True)
        if self.mining == "semihard":
            # A negative at the positive's own distance is not further, however the product rounds.
            tied = self._from_squares(ops.stop_gradient(squares + _ROUNDING * (squares + lengths)))
            chosen = ops.minimum(_count_up_to(ascending, tied), ops.relu(available - 1))
            counts = is_positive * ops.cast(available > 0, distances.dtype)
            losses = ops.relu(distances - _at(ascending, chosen) + self.margin)
            return ops.sum(losses * counts, axis=1), ops.sum(counts, axis=1)
        reach = distances + self.margin
        within = _count_up_to(ascending, reach, inclusive=False)
        nearer = ops.cumsum(ascending * ops.cast(ascending < _FAR, distances.dtype), axis=1)
        nearer = ops.concatenate([ops.zeros_like(nearer[:, :1]), nearer], axis=1)
        counts = ops.cast(within, distances.dtype)
        losses = counts * reach - _at(nearer, within)
        return ops.sum(losses * is_positive, axis=1), ops.sum(counts * is_positive, axis=1)


def _at(rows: Any, columns: Any) -> Any:
    return ops.take_along_axis(rows, columns, axis=1)


def _place_of_highest(rows: Any) -> Any:
    """Like `argmax`, for which a CPU takes several times as long as for two maxima."""
    places = ops.cumsum(ops.ones_like(rows[:1]), axis=1) - 1
    is_highest = ops.cast(rows == ops.amax(rows, axis=1, keepdims=True), rows.dtype)
    return ops.cast(ops.amax(is_highest * places, axis=1), "int32")


def _squared_distances(x: Any, pairs: Pairs) -> tuple[Any, Any]:
    """Rounding may leave them a little below 0. It grows with the second result, (batch, 1)."""
    # About a central sample, the products lose fewer digits when they are subtracted. The mean
    # itself would follow one outlier.
    fixed = ops.stop_gradient(x)
    mean = extend.ratio(ops.sum(fixed * pairs.counts, 0), ops.sum(pairs.counts))
    apart = ops.sum((fixed - mean) ** 2, axis=1) + _FAR * (1 - pairs.counts[:, 0])
    # One more row keeps an empty batch from being a special case.
    central = ops.argmin(ops.pad(apart, [[0, 1]], constant_values=_FAR))[None]
    x = x - ops.take(ops.pad(fixed, [[0, 1], [0, 0]]), central, axis=0)
    squares = ops.sum(x * x, axis=1, keepdims=True)
    # Two more features make the product add the squared lengths too.
    ones = ops.ones_like(squares)
    left, right = (
        ops.concatenate([x, squares, ones], 1),
        ops.concatenate([-2 * x, ones, squares], 1),
    )
    return ops.exact_matmul(left, ops.transpose(right)), squares


def _count_up_to(ascending: Any, limits: Any, *, inclusive: bool = True) -> Any:
    """For each limit, how many entries of its row lie below it. A row's last entry is above all.

    This is a binary search in every row at once, which Keras's `searchsorted` cannot do.
    """
    ascending, limits = ops.stop_gradient(ascending), ops.stop_gradient(limits)
    size, counts = ascending.shape[1], ops.zeros_like(limits, "int32")
    last = ops.sum(ops.ones_like(counts[:1]), keepdims=True) - 1
    for step in reversed(range(_MOST_STEPS if size is None else int(size).bit_length())):
        entries = _at(ascending, ops.minimum(counts + (2**step - 1), last))
        counts += 2**step * ops.cast(entries <= limits if inclusive else entries < limits, "int32")
    return ops.minimum(counts, last)


triplet_loss = extend.as_function(TripletLoss)
