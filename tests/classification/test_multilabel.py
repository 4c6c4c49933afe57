import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from support import close

import kerasx
from kerasx.testing import check_metric


def sample(seed):
    random = np.random.default_rng(seed)
    return random.random((30, 4)) < 0.4, random.random((30, 4)).round(1) * 0.95, random.random(30)


@given(st.integers(0, 10**6))
def test_scores_of_rows_equal_scikit_learn(seed):
    truth, scores, weights = sample(seed)
    options = {"average": "samples", "sample_weight": weights}
    for ours, theirs in (
        (kerasx.f1_score, metrics.f1_score),
        (kerasx.precision, metrics.precision_score),
    ):
        expected = theirs(truth, scores > 0.5, zero_division=0, **options)
        close(ours(truth, scores, multilabel=True, empty_score=0, **options), expected)
    expected = metrics.f1_score(truth, scores > 0.5, zero_division=np.nan, **options)
    close(kerasx.f1_score(truth, scores, multilabel=True, **options), expected)
    expected = metrics.accuracy_score(truth, scores > 0.5, sample_weight=weights)
    close(kerasx.exact_match(truth, scores, weights), expected)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_top_k_with_ties(seed, k):
    truth, scores, _ = sample(seed)
    chosen = np.argsort(np.argsort(-scores, 1, kind="stable"), 1) < k
    expected = metrics.precision_score(truth, chosen, average="micro")
    close(
        kerasx.precision(truth, 9 * scores - 4, multilabel=True, top_k=k, average="micro"), expected
    )
    ids = truth.argmax(1)
    close(kerasx.recall(ids, scores, top_k=k, average="micro"), chosen[np.arange(30), ids].mean())
    decided = np.where(chosen[np.arange(30), ids], ids, scores.argmax(1))
    table = metrics.confusion_matrix(ids, decided, labels=range(scores.shape[1]))
    for y_true in ids.reshape(3, 2, 5), np.eye(scores.shape[1])[ids].reshape(3, 2, 5, -1):
        close(kerasx.ConfusionMatrix(top_k=k)(y_true, scores.reshape(3, 2, 5, -1)), table)


@pytest.mark.each_backend
def test_top_k_of_a_vocabulary():
    ids = np.array([0, 4, 5, 50_256, 40_000, 7, -100] * 2)
    scores = np.zeros((14, 50_257), "float32")
    scores[4, 40_000], scores[5, -5:], scores[6] = 1, 1, np.nan
    options = {"top_k": 5, "average": "micro", "ignore_class": -100}
    # Of equal scores the first five win, which are the ids 0 and 4 in each half.
    close(kerasx.recall(ids, scores, **options), 5 / 12)
    scores[0, 9] = np.nan
    close(kerasx.recall(ids, scores, **options), np.nan)


@pytest.mark.slow
@pytest.mark.outside_torch_graph
def test_both_conform():
    truth, scores, _ = (x.reshape(3, 10, -1) for x in sample(0))
    check_metric(kerasx.F1Score(multilabel=True, average="samples"), truth, scores)
    check_metric(kerasx.Recall(top_k=2), truth.argmax(-1), scores)


def test_exact_match_of_whole_sequences_skips_what_is_ignored():
    options = {"multilabel": False, "sparse_y_pred": True, "num_classes": 3, "ignore_class": -100}
    truth = [[1, 2, -100], [0, 1, 1], [-100] * 3]
    close(kerasx.exact_match(truth, [[1, 2, 0], [0, 1, 2], [0, 0, 0]], **options), 0.5)


def test_positive_weight_of_the_focal_loss():
    truth, scores, _ = sample(0)
    scores = scores + 0.02
    right = np.where(truth, scores, 1 - scores)
    expected = -np.where(truth, [1, 2, 3, 0], 1) * (1 - right) ** 2 * np.log(right)
    found = kerasx.focal_loss(truth, scores, multilabel=True, positive_weight=[1, 2, 3, 0])
    close(found, expected.sum(1).mean())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kerasx.F1Score(average="samples"), "needs multilabel=True"),
        (lambda: kerasx.F1Score(top_k=2, threshold=0.3), "do not apply"),
        (lambda: kerasx.f1_score([0], [[0.5, 0.5]], top_k=3), "y_pred has 2 channels"),
        (lambda: kerasx.focal_loss([0], [[0.5, 0.5]], positive_weight=2), "for yes/no labels"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()
