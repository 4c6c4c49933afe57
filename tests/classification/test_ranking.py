import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit, logsumexp, softmax
from sklearn.metrics import average_precision_score, roc_auc_score
from support import BACKEND, array, close

import kerasx
from kerasx.testing.common import tensor

random = np.random.default_rng(0)
SIZE = 4000
TRUTH = random.random(SIZE) < 0.3
SIGNAL = random.normal(size=SIZE) + TRUTH
IDS = random.choice(3, SIZE, p=[0.6, 0.3, 0.1])
ONE_HOT = np.eye(3)[IDS]
LOGITS = (random.normal(size=(SIZE, 3)) + ONE_HOT).astype("float32")
WEIGHTS = random.random(SIZE)
BOTH = pytest.mark.parametrize(
    ("function", "reference"),
    [(kerasx.auroc, roc_auc_score), (kerasx.average_precision, average_precision_score)],
)


@BOTH
@given(arrays(bool, 12), arrays(int, 12, elements=st.integers(0, 10)))
def test_ties_and_both_ends_count_as_in_scikit_learn(function, reference, truth, tenths):
    truth[:2] = False, True
    close(function(truth, tenths / 10), reference(truth, tenths))


@pytest.mark.parametrize(
    ("centre", "spread"), [(0, 2), (0, 0.03), (10, 1), (12, 0.1), (15, 1), (-12, 0.1), (-60, 1)]
)
def test_crowded_probabilities(centre, spread):
    scores = expit(centre + spread * SIGNAL).astype("float32")
    close(kerasx.auroc(TRUTH, scores), roc_auc_score(TRUTH, scores), atol=1e-3, rtol=0)


def test_even_thresholds_fail_where_the_bins_do_not():
    scores, even = expit(10 + SIGNAL).astype("float32"), keras.metrics.AUC()
    assert abs(float(even(TRUTH, scores)) - roc_auc_score(TRUTH, scores)) > 0.1
    expected = average_precision_score(TRUTH, scores)
    close(kerasx.average_precision(TRUTH, scores), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("centre", "spread"), [(40, 1), (0, 300)])
def test_logits_whose_probabilities_would_round_to_one(centre, spread):
    actual = kerasx.auroc(TRUTH, centre + spread * SIGNAL, from_logits=True)
    close(actual, roc_auc_score(TRUTH, SIGNAL), atol=1e-3, rtol=0)
    logits = LOGITS * spread + [centre, 0, 0]
    odds = [logits[:, c] - logsumexp(np.delete(logits, c, 1), 1) for c in range(3)]
    expected = roc_auc_score(ONE_HOT, np.transpose(odds), average=None)
    close(kerasx.auroc(IDS, logits, from_logits=True, average=None), expected, atol=1e-3, rtol=0)


@BOTH
@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
def test_one_against_the_rest_and_multilabel(function, reference, average):
    for truth, multilabel, scores in (IDS, False, softmax(LOGITS, 1)), (ONE_HOT, True, LOGITS):
        actual = function(
            truth, LOGITS, WEIGHTS, from_logits=True, multilabel=multilabel, average=average
        )
        expected = reference(ONE_HOT, scores, sample_weight=WEIGHTS, average=average)
        close(actual, expected, atol=1e-3, rtol=0)


def test_chosen_classes_and_ignored_entries():
    known = random.random(ONE_HOT.shape) < 0.7
    each = [roc_auc_score(ONE_HOT[known[:, c], c], LOGITS[known[:, c], c]) for c in range(3)]
    batch = np.where(known, ONE_HOT, -1), LOGITS
    options = {"from_logits": True, "multilabel": True, "ignore_class": -1}
    options["target_class_ids"] = [2, 0]
    result = kerasx.AUROC(average=None, class_names=["a", "b", "c"], **options)(*batch)
    assert list(result) == ["auroc_c", "auroc_a"]
    close([float(x) for x in result.values()], [each[2], each[0]], atol=1e-4)
    weighted = kerasx.auroc(*batch, class_weights={2: 3}, **options)
    close(weighted, (3 * each[2] + each[0]) / 4, atol=1e-4)


@pytest.mark.parametrize("function", [kerasx.auroc, kerasx.average_precision])
def test_a_class_without_positives_has_no_score(function):
    batch = [0, 1], [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]
    close(function(*batch, average=None), [1, 1, np.nan])
    close(function(*batch), 1)
    close(function(*batch, empty_score=0.4), 0.8)
    close(function([0, 0], [0.2, 0.7]), 0)


def test_the_state_has_a_fixed_size_and_is_exact():
    whole, parts = kerasx.AUROC(from_logits=True), kerasx.AUROC(from_logits=True)
    whole.update_state(IDS, LOGITS)
    for half in np.split(np.arange(SIZE), 2):
        parts.update_state(IDS[half], LOGITS[half])
    for one, other in zip(whole.variables, parts.variables, strict=True):
        np.testing.assert_array_equal(array(one), array(other))
    assert (2, 3, 8192) in [x.shape for x in whole.variables]


def test_bad_input():
    assert np.isnan(array(kerasx.auroc([0, 1], [np.nan, 0.7])))
    with pytest.raises(ValueError, match=r"AUROC: y_pred holds 3.*from_logits=True"):
        kerasx.auroc([0, 1], [0.2, 3])
    with pytest.raises(ValueError, match="AUROC: a row of y_true is all zero"):
        kerasx.auroc([[0, 0], [0, 1]], [[0.5, 0.5], [0.5, 0.5]])


def test_float64_probabilities_keep_their_order_near_one():
    close(kerasx.auroc([0, 1, 0, 1], 1 - np.array([4e-12, 3e-12, 2e-12, 1e-12])), 0.75)


@BOTH
@pytest.mark.parametrize("centre", [1e4, 1e12])
def test_the_functions_are_exact_for_any_scores(function, reference, centre):
    scores = centre + SIGNAL
    for weights in None, WEIGHTS:
        expected = reference(TRUTH, scores, sample_weight=weights)
        close(function(TRUTH, scores, weights, from_logits=True), expected)
    rounded = scores.astype("float32")
    close(function(tensor(TRUTH), tensor(rounded), from_logits=True), reference(TRUTH, rounded))


@BOTH
@pytest.mark.slow
def test_millions_of_weighted_ties(function, reference):
    truth = random.random(3_000_000) < 0.3
    scores, weights = (random.integers(0, 3, len(truth)) + truth) / 4, np.full(len(truth), 0.1)
    close(function(tensor(truth), tensor(scores), weights), reference(truth, scores), rtol=1e-4)


@pytest.mark.parametrize(
    ("cls", "reference"),
    [
        (kerasx.AUROC, roc_auc_score),
        (kerasx.AveragePrecision, average_precision_score),
    ],
)
def test_scores_that_share_a_bin_are_exact_while_their_rows_fit(cls, reference):
    raw, narrow = (10_000 + SIGNAL).astype("float32"), (0.01 + 2e-5 * SIGNAL).astype("float32")
    for scores, from_logits in (raw, True), (narrow, False), (1e9 + SIGNAL, True):
        parts = cls(from_logits=from_logits), cls(from_logits=from_logits)
        for part, rows in zip(parts, (slice(7), slice(7, None)), strict=True):
            part.update_state(TRUTH[rows], scores[rows])
        parts[0].merge_state(parts[1])
        close(parts[0].result(), reference(TRUTH, scores))
    close(cls()(TRUTH, np.full_like(narrow, 0.5)), reference(TRUTH, 0 * narrow))
    assert not any("rows_" in key for key in kerasx.metric_state(parts[0]))
    with pytest.warns(UserWarning, match=f"max_rows={len(raw)}, or score_range"):
        cls(from_logits=True, max_rows=10)(TRUTH, raw)
    for options in {}, {"from_logits": True}:
        metric = cls(score_range=(9_995, 10_005), max_rows=10, **options)
        close(metric(TRUTH, raw), reference(TRUTH, raw), atol=1e-3, rtol=0)


def test_the_method_s_best_threshold_is_one_that_works():
    metric = kerasx.AUROC(from_logits=True)
    metric.update_state([0, 1], [40.0, 45.0])
    with pytest.raises(ValueError, match="no probability gives the best decisions"):
        metric.best_threshold()


@pytest.mark.slow
@pytest.mark.each_backend
def test_in_a_model_an_evaluation_is_exact_and_training_takes_the_bins():
    scores, truth = np.float32([5000, 5001, 5002, 5003] * 2)[:, None], np.tile([0, 0, 1, 1], 2)
    by_function = keras.metrics.MeanMetricWrapper(kerasx.auroc, "function", from_logits=True)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    metrics = [by_function, kerasx.AUROC(from_logits=True, max_rows=8)]
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=metrics, jit_compile=BACKEND != "torch")
    logs = model.fit(scores, truth, 2, validation_data=(scores, truth), verbose=0).history
    close([logs[key][0] for key in ("auroc", "val_auroc", "val_function")], [0.5, 1, 1])


@pytest.mark.skipif(keras.config.backend() == "jax", reason="JAX has no float64 by default")
def test_float64_tensors_are_ranked_exactly():
    scores = keras.ops.convert_to_tensor(np.arange(4) + 1e9, "float64")
    assert float(kerasx.auroc([0, 0, 1, 1], scores, from_logits=True)) == 1


@pytest.mark.each_backend
def test_equal_rows_of_logits_tie_wherever_they_stand():
    ids, metric = np.arange(7) % 3, kerasx.AUROC(from_logits=True, average=None)
    for row in np.random.default_rng(0).normal(size=(20, 3)).astype("float32"):
        metric.reset_state()
        logits = np.tile(row, (7, 1))
        close(list(map(float, metric(ids, logits).values())), [0.5] * 3)
        close(kerasx.auroc(ids, logits, from_logits=True, average=None), [0.5] * 3)
