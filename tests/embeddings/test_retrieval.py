"""The retrieval metrics against every order of the tied items, and against scikit-learn."""

import itertools
from fractions import Fraction

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score
from support import BACKEND, array, close

import kerasx
from kerasx import retrieval_average_precision as average_precision
from kerasx import retrieval_hit_rate as hit_rate
from kerasx.embeddings import search

random = np.random.default_rng(0)
LABELS = np.arange(60) % 6
X = (random.normal(size=(6, 5))[LABELS] + random.normal(size=(60, 5))).astype("float32")
DISTANCES = ["cosine", "euclidean"]
BOTH = pytest.mark.parametrize("function", [hit_rate, average_precision])


def exact_order(query, item, distance):
    """A number that grows with the distance between two vectors of integers."""
    if distance == "euclidean":
        return int(np.sum((query - item) ** 2))
    product = int(query @ item)
    return Fraction(-product * abs(product), int(item @ item) or 1)


def of_ranking(hits, function, top_k):
    cut = sum(hits) if top_k == "r" else top_k or len(hits)
    if function is hit_rate:
        return any(hits[:cut])
    precisions = (sum(hits[: at + 1]) / (at + 1) for at, hit in enumerate(hits[:cut]) if hit)
    return sum(precisions) / min(cut, sum(hits))


def enumerated(label, query, items, function, top_k, distance):
    keyed = sorted((exact_order(query, x, distance), other == label) for other, x in items)
    if not any(hit for _, hit in keyed):
        return np.nan
    ties = ([hit for _, hit in tie] for _, tie in itertools.groupby(keyed, lambda x: x[0]))
    orders = itertools.product(*(set(itertools.permutations(tie)) for tie in ties))
    return np.mean([of_ranking(sum(order, ()), function, top_k) for order in orders])


VECTORS = st.lists(st.sampled_from([-1, 0, 1, 3]), min_size=2, max_size=2).map(np.array)
ITEMS = st.lists(st.tuples(st.integers(0, 2), VECTORS), min_size=4, max_size=7)


@pytest.mark.parametrize(
    ("function", "top_k"),
    [(hit_rate, k) for k in (1, 3, 9)] + [(average_precision, k) for k in (None, "r", 2)],
)
@given(ITEMS, st.none() | ITEMS, st.sampled_from(DISTANCES))
def test_ties_count_as_the_mean_over_their_orders(function, top_k, items, gallery, distance):
    scores = np.array(
        [
            enumerated(*item, gallery or items[:at] + items[at + 1 :], function, top_k, distance)
            for at, item in enumerate(items)
        ]
    )
    weights, has_score = np.linspace(0.5, 2, len(items)), ~np.isnan(scores)
    expected = np.average(scores[has_score], None, weights[has_score]) if any(has_score) else np.nan
    queries, gallery = (x and tuple(map(np.array, zip(*x, strict=True))) for x in (items, gallery))
    actual = function(*queries, weights, top_k=top_k, distance=distance, gallery=gallery)
    np.testing.assert_allclose(array(actual), expected, atol=1e-6)


def by_query(labels, x, distance):
    """Each query's hit and average precision, where nothing is tied."""
    others = ~np.eye(len(x), dtype=bool)
    rows = zip(labels == labels[:, None], cdist(x, x, distance), others, strict=True)
    pairs = [(same[kept], row[kept]) for same, row, kept in rows]
    return np.array([[t[d.argmin()], average_precision_score(t, -d)] for t, d in pairs])


@pytest.mark.parametrize(
    ("distance", "x"),
    [
        ("cosine", X),
        ("cosine", X + 1e4),
        ("euclidean", X * 1e-25),
        ("euclidean", X * 1e25),
        ("euclidean", X + 1e4 * (LABELS[:, None] % 2)),
        ("euclidean", np.where(np.arange(60)[:, None] == 7, 1e6, X)),
    ],
)
def test_blocks_give_scikit_learn_s_scores_at_any_scale(distance, x, monkeypatch):
    monkeypatch.setattr(search, "_MOST_QUERIES", 7)
    x = x.astype("float32")
    actual = [array(f(LABELS, x, distance=distance)) for f in (hit_rate, average_precision)]
    close(actual, by_query(LABELS, x, distance).mean(0))


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("features", [3, 131])
def test_equal_embeddings_tie_however_the_product_rounds(distance, features):
    points = np.random.default_rng(1).normal(size=(3, features))
    labels = np.arange(303) // 101
    for x in points[np.zeros(303, int)], np.zeros((303, features)):
        close(hit_rate(labels, x, distance=distance), 100 / 302)
    # Each of three points holds 101 items, which are two of every label but one.
    labels, x = np.arange(303) // 6, points[np.arange(303) % 3]
    close(hit_rate(labels, x, distance=distance), 300 / 303 / 100)
    gallery = np.arange(101), x[::3]
    expected = np.mean(1 / np.arange(1, 102))
    close(average_precision([0, 100], points[1:], distance=distance, gallery=gallery), expected)


@BOTH
def test_a_query_without_a_positive_is_only_found(function):
    x = [[0.0], [3.0], [-1.0]]
    close(function([0, 0, 1], x, distance="euclidean"), 0.5 if function is hit_rate else 0.75)
    close(function([0, 0, 1], x, [1, 1, 0], distance="euclidean"), 1)
    assert np.isnan(array(function([0, 1, 2], x)))


@BOTH
def test_a_nan_embedding_leaves_no_score(function):
    broken = np.where(np.arange(60)[:, None] == 3, np.nan, X)
    for x, gallery in (broken, None), (broken, (LABELS, X)), (X, (LABELS, broken)):
        for checked in True, False:
            assert np.isnan(array(function(LABELS, x, gallery=gallery, check_values=checked)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.eye(6)[LABELS], X), {}, "argmax of one-hot"),
        ((X, LABELS), {}, "one label per sample"),
        ((LABELS + 0.5, X), {}, "whole numbers"),
        ((LABELS + 2**24, X), {}, "Number the labels from 0"),
        ((LABELS, X), {"top_k": 0}, "integer of at least 1"),
        ((LABELS, X), {"top_k": "R"}, "integer of at least 1"),
        ((LABELS, X), {"gallery": X}, r"the pair \(labels, embeddings\)"),
        ((LABELS, X), {"gallery": (X, LABELS)}, "in gallery.*one label per sample"),
        ((LABELS, X), {"gallery": (LABELS + 0.5, X)}, "in gallery.*whole numbers"),
        ((LABELS, X), {"gallery": (LABELS, X[:, :4])}, "5 features, and the gallery has 4"),
    ],
)
@BOTH
def test_bad_input_is_refused(function, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(*arguments, **options)


@BOTH
def test_the_nearest_right_input_is_taken(function):
    labels = LABELS[:, None] + 2.0**24 - 6
    close(function(labels, X, top_k=np.int64(1), gallery=[labels.tolist(), X.tolist()]), 1)


def test_an_interval_is_as_wide_as_the_hit_rate_strays_between_sets():
    random = np.random.default_rng(0)
    centres, hits, widths = random.normal(size=(10, 8)), [], []
    for number in range(300):
        labels = random.integers(10, size=300)
        x = centres[labels] + random.normal(size=(300, 8))
        nearest = (cdist(x, x, "cosine") + 9 * np.eye(300)).argmin(1)
        hits.append(np.mean(labels[nearest] == labels))
        if number < 8:
            (row,) = kerasx.bootstrap(kerasx.RetrievalHitRate(), labels, x, num_resamples=400)
            close(row["value"], hits[-1])
            widths.append(row["high"] - row["low"])
    # Independent queries would give about 0.78.
    assert 0.88 < np.mean(widths) / (2 * 1.96 * np.std(hits)) < 1.12
    for metric in kerasx.RetrievalAveragePrecision(), kerasx.FrechetDistance():
        with pytest.raises(ValueError, match=f"{type(metric).__name__} cannot be resampled"):
            kerasx.bootstrap(metric, x, x)


@pytest.mark.each_backend
@pytest.mark.slow
def test_a_compiled_fit_scores_the_whole_validation_set():
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(5, None, False, "identity")])
    metrics = [kerasx.RetrievalHitRate(max_rows=64), average_precision]
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=metrics, jit_compile=BACKEND != "torch")
    labels = LABELS[:, None].astype("float32")
    training = np.tile(X, (11, 1)), np.tile(labels, (11, 1))
    stop = keras.callbacks.EarlyStopping("val_retrieval_hit_rate")
    logs = model.fit(*training, 30, 4, 0, [stop], validation_data=(X, labels)).history
    scores = [logs[f"val_retrieval_{x}"] for x in ("hit_rate", "average_precision")]
    close(np.transpose(scores), [by_query(LABELS, X, "cosine").mean(0)] * 2)
