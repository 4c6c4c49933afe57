"""How well the nearest embeddings share a query's label, over the whole set."""

import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np

from kerasx import extend
from kerasx.backend import ops
from kerasx.embeddings.pairs import read_labelled
from kerasx.embeddings.search import (
    Array,
    Items,
    Search,
    average_precisions,
    hit_rates,
    spread_of_neighbours,
)

_GALLERY_DOC = """\
    gallery: `(labels, embeddings)` of a separate set, in which the queries are searched. No item is
        then left out as the query itself. Only a direct call takes it.
"""


def _count(value: Any, expected: str = "an integer of at least 1") -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(expected)
    if int(value) < 1:
        raise ValueError(expected)
    return int(value)


def _cut(value: Any) -> int | str | None:
    expected = 'None, "r" or an integer of at least 1'
    if isinstance(value, str) and value != "r":
        raise ValueError(expected)
    return value if isinstance(value, str | None) else _count(value, expected)


class _Retrieval(extend.ValueOptions, extend.RowsMetric):
    direction = "up"
    _inputs_doc = """
    Call arguments:
        y_true: Whole numbers, `(batch,)` or `(batch, 1)`.
        y_pred: Embeddings, `(batch, features)`.
        sample_weight: None, or a factor per query. An item of weight 0 is not found either.
    """

    top_k: Any = extend.option(None, kw_only=False)
    distance: str = extend.option(
        "cosine",
        doc='`"cosine"`, or `"euclidean"`, which ranks as `"squared_euclidean"` does.',
        parser=extend.one_of("cosine", "euclidean", "squared_euclidean"),
        kw_only=False,
    )
    channel_axis: Any = extend.option(-1, doc="The axis of the features.")

    _gallery = None  # Only the function sets it.

    def rows(
        self, y_true: Any, y_pred: Any, sample_weight: Any, checks: extend.Checks
    ) -> extend.Rows:
        values = read_labelled(self, y_true, y_pred, sample_weight, checks)
        labels = values.truth[:, 0]
        weights = values.weights[:, 0] * values.sample_weights
        return extend.Rows((labels, values.prediction), weights)

    def score(self, rows: extend.Rows) -> Any:
        return _mean(self._by_query(Items(*rows.columns)), rows.weights)

    def _scores(self, search: Search) -> Array:
        raise NotImplementedError

    def _by_query(self, queries: Items, gallery: Items | None = None) -> Array:
        if all(len(x) and np.isfinite(x).all() for x in (*queries, *(gallery or ()))):
            return self._scores(Search(queries, gallery, self.distance))
        return np.full(len(queries.labels), math.nan)

    def _read(self, owner: str, y_true: Any, y_pred: Any, sample_weight: Any = None) -> list[Any]:
        """The labels, embeddings and weights. The weights are NaN if the input has no score."""
        with extend.Checks(owner, self.check_values) as checks:
            columns, weights = self.rows(y_true, y_pred, sample_weight, checks)
            weights = checks.enforce(weights)
        return [*columns, weights * checks.mark(ops.ones((), self._sum_dtype))]

    @classmethod
    def _for_function(cls, options: dict[str, Any]) -> Self:
        gallery = options.pop("gallery", None)
        if gallery is not None and not (isinstance(gallery, tuple | list) and len(gallery) == 2):
            raise TypeError(f"{cls._default_name}: gallery must be the pair (labels, embeddings).")
        metric = cls(**options)
        object.__setattr__(metric, "_gallery", gallery)  # Keras must not track it.
        return metric

    def _score_batch(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Any:
        if self._gallery is None:
            return super()._score_batch(y_true, y_pred, sample_weight)
        queries = self._read(self._owner, y_true, y_pred, sample_weight)
        gallery = self._read(f"{self._owner}, in gallery=(y_true, y_pred)", *self._gallery)
        if (ours := queries[1].shape[1]) != (theirs := gallery[1].shape[1]):
            raise ValueError(
                f"{self._owner}: the queries have {ours} features, and the gallery has {theirs}. "
                "Embed both with one model, and pass gallery=(labels, embeddings)."
            )

        def score(*arrays: Array) -> Any:
            weights = arrays[2][arrays[2] > 0]
            return _mean(self._by_query(_counted(*arrays[:3]), _counted(*arrays[3:])), weights)

        return self._through_host(score, (), ops.sum(queries[2]), *queries, *gallery)


def _counted(labels: Array, embeddings: Array, weights: Array) -> Items:
    return Items(labels[weights > 0], embeddings[weights > 0])


def _mean(scores: Array, weights: Array) -> Any:
    """Over the queries that have a score, for each row of `weights`. It is NaN if none has."""
    with np.errstate(invalid="ignore"):
        return weights @ np.nan_to_num(scores) / (weights @ np.isfinite(scores).astype("float64"))


@keras.saving.register_keras_serializable("kerasx")
class RetrievalHitRate(_Retrieval):
    """The share of queries with an item of their label among the `top_k` nearest: Recall@K.

    Each item is searched among all others of the whole set. Tied items count as the mean over all
    their orders. A query whose label no other item has is left out, and if all are, the result is
    NaN. A training pass logs nothing, so monitor the `val_` key.

    Queries are searched in blocks, so memory grows only with the set itself. A vector of zeros has
    a cosine of 0 with everything. `bootstrap` resamples the queries against the fixed set, and
    allows for neighbours that hit or miss together.

    Examples:
        >>> embeddings = [[0.0], [1.0], [1.5], [9.0]]
        >>> float(kerasx.retrieval_hit_rate([0, 0, 1, 1], embeddings, distance="euclidean"))
        0.5

    References:
        Song et al., "Deep metric learning via lifted structured feature embedding", 2016.
    """

    top_k: int = extend.option(
        1, doc="How many of the nearest items are looked at.", parser=_count, kw_only=False
    )

    def _scores(self, search: Search) -> Array:
        return hit_rates(search, self.top_k)

    def _resampler(self, y_true: Any, y_pred: Any) -> Callable[[Array], Array]:
        """Resamples the queries' scores. Among resampled rows, each would find its own copy."""
        labels, embeddings, weights = (
            np.asarray(keras.ops.convert_to_numpy(x), "float64")
            for x in self._read(self._owner, y_true, y_pred)
        )
        search = Search(_counted(labels, embeddings, weights), None, self.distance)
        scores = np.full(len(labels), math.nan)
        scores[weights > 0] = found = self._scores(search)
        self._widening = spread_of_neighbours(search, found, self.top_k)
        return lambda counts: np.clip(_mean(scores, counts), 0, 1)


@keras.saving.register_keras_serializable("kerasx")
class RetrievalAveragePrecision(_Retrieval):
    """The precision at each item of a query's label, averaged over these and the queries: mAP.

    Each item is searched among all others of the whole set. Tied items count as the mean over all
    their orders. A query whose label no other item has is left out, and if all are, the result is
    NaN. A training pass logs nothing, so monitor the `val_` key.

    Examples:
        >>> gallery = [1, 0], [[1.0, 0.1], [1.0, 1.0]]
        >>> float(kerasx.retrieval_average_precision([0], [[1.0, 0.0]], gallery=gallery))
        0.5

    References:
        Musgrave et al., "A metric learning reality check", 2020.
    """

    top_k: int | str | None = extend.option(
        None,
        doc='How many of the nearest items are looked at. None takes all, and `"r"` as many as the '
        "query has positives, R, which gives MAP@R. With a number, the sum of the precisions is "
        "divided by the smaller of it and R.",
        parser=_cut,
        kw_only=False,
    )

    _cannot_resample = "each item moves the scores of all other queries, so their mean varies more"

    def _scores(self, search: Search) -> Array:
        return average_precisions(search, self.top_k)


def _with_gallery(function: Any) -> Callable[..., Any]:
    """Lists the argument that `_for_function` takes."""
    signature = inspect.signature(function)
    gallery = inspect.Parameter("gallery", inspect.Parameter.KEYWORD_ONLY, default=None)
    function.__signature__ = signature.replace(parameters=[*signature.parameters.values(), gallery])
    function.__doc__ = function.__doc__.replace("Args:\n", f"Args:\n{_GALLERY_DOC}", 1)
    return function  # type: ignore[no-any-return]


retrieval_hit_rate = _with_gallery(extend.as_function(RetrievalHitRate))
retrieval_average_precision = _with_gallery(extend.as_function(RetrievalAveragePrecision))
