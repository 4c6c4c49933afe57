import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from support import close

import kerasx

random = np.random.default_rng(0)
TRUTH = random.integers(0, 3, 60)
SCORES, OTHER = (random.dirichlet(np.ones(3), 60) + x * np.eye(3)[TRUTH] for x in (0.4, 0.1))
SCORES, OTHER = ((x / x.sum(1, keepdims=True)).astype("float32") for x in (SCORES, OTHER))
FEW = {"num_resamples": 40}


def macro_f1(truth, scores):
    return metrics.f1_score(truth, scores.argmax(1), average="macro")


def by_scipy(statistic, size):
    """It draws the same resamples from the same seed."""
    found = stats.bootstrap(
        (np.arange(size),),
        statistic,
        n_resamples=40,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return [statistic(np.arange(size)), *found.confidence_interval]


def numbers(row):
    return [row[key] for key in ("value", "low", "high")]


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        pytest.param(kerasx.F1Score(), macro_f1, marks=pytest.mark.each_backend),
        (kerasx.MatthewsCorrelation(), lambda t, p: metrics.matthews_corrcoef(t, p.argmax(1))),
        (
            kerasx.CohenKappa(weighting="linear"),
            lambda t, p: metrics.cohen_kappa_score(t, p.argmax(1), weights="linear"),
        ),
        (kerasx.AUROC(), lambda t, p: metrics.roc_auc_score(np.eye(3)[t], p)),
        (
            kerasx.AveragePrecision(average="micro"),
            lambda t, p: metrics.average_precision_score(np.eye(3)[t], p, average="micro"),
        ),
        (kerasx.MeanLoss(kerasx.WeightedCategoricalCrossentropy()), metrics.log_loss),
        (kerasx.WholeSetScore(macro_f1), macro_f1),
    ],
)
def test_it_equals_scipy_over_scikit_learn(metric, reference):
    (row,) = kerasx.bootstrap(metric, TRUTH, SCORES, **FEW)
    assert list(row) == ["metric", "value", "low", "high"]
    close(numbers(row), by_scipy(lambda at: reference(TRUTH[at], SCORES[at]), 60))


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        (kerasx.R2Score(), metrics.r2_score),
        (kerasx.MeanAbsoluteError(), metrics.mean_absolute_error),
        (kerasx.SpearmanCorrelation(), lambda t, p: stats.spearmanr(t, p).statistic),
    ],
)
def test_real_numbers_far_from_0(metric, reference):
    truth, predicted = (
        1e4 + SCORES[:, 0].astype(float),
        1e4 + (SCORES + OTHER / 4)[:, 0].astype(float),
    )
    (row,) = kerasx.bootstrap(metric, truth, predicted, **FEW)
    close(numbers(row), by_scipy(lambda at: reference(truth[at], predicted[at]), 60))


def test_a_baseline_is_paired_and_clusters_are_drawn_whole():
    patients = np.array([f"p{at % 12:02}" for at in range(60)])

    def gain(drawn):
        at = np.concatenate([np.arange(x, 60, 12) for x in drawn])
        return macro_f1(TRUTH[at], SCORES[at]) - macro_f1(TRUTH[at], OTHER[at])

    truth = pd.Series(TRUTH, index=np.arange(60)[::-1])
    (row,) = kerasx.bootstrap(
        [kerasx.f1_score], truth, SCORES, baseline=OTHER, clusters=patients, **FEW
    )
    close(numbers(row), by_scipy(gain, 12))


def test_each_group_and_key_gets_the_row_of_its_own_data():
    sites = np.where(np.arange(60) < 35, "north", "east")
    given = {"recall": kerasx.Recall(average=None), "area": kerasx.AUROC()}
    table = kerasx.bootstrap(given, TRUTH, SCORES, by=sites, **FEW)
    alone = kerasx.bootstrap(given, TRUTH[35:], SCORES[35:], **FEW)
    assert [row["group"] for row in table] == ["east"] * 4 + ["north"] * 4
    assert [row["metric"] for row in alone] == ["recall_0", "recall_1", "recall_2", "area"]
    close([numbers(row) for row in table.rows[:4]], [numbers(row) for row in alone])
    assert not given["area"].variables


@pytest.mark.parametrize(
    ("metric", "options", "words"),
    [
        (keras.metrics.AUC(), {}, "takes kerasx's metrics"),
        (kerasx.ConfusionMatrix(), {}, "ConfusionMatrix cannot be resampled"),
        (kerasx.MeanLoss(kerasx.DiceLoss()), {}, "MeanLoss cannot be resampled"),
        ([kerasx.Recall(), kerasx.Recall(average="micro")], {}, "its own name"),
        (kerasx.Recall(), {"baseline": OTHER[:5]}, "the same samples"),
        (kerasx.Recall(), {"baseline": OTHER * np.nan}, "NaN or infinity"),
        (kerasx.Recall(), {"by": TRUTH[:5]}, "a label for each"),
        (kerasx.Recall(), {"clusters": [None] * 60}, "lacks the label"),
        (kerasx.Recall(), {"confidence": 95}, "confidence must be"),
    ],
)
def test_what_it_refuses(metric, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        kerasx.bootstrap(metric, TRUTH, SCORES, **options)
