import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import PATHS, TUNED_PATHS, agree, first_choice, in_float64, in_one_piece
from label_cases import CASES, Case, cases, extremes_as_numbers
from sklearn import metrics
from support import BACKEND, array, close

import kerasx
from kerasx.backend import switch
from kerasx.base.tensors import dtype_of
from kerasx.kernels.confusion import CountRequest, confusion
from kerasx.testing.common import tensor

pytestmark = pytest.mark.each_backend


def compare(case, request, path):
    def evaluate(scores, dtype):
        batch = case.batch(scores, dtype)
        counts, extremes = in_one_piece(lambda x: confusion(case.batch(x, dtype), request), scores)
        assert dtype_of(counts) == (dtype if request.is_weighted(batch) else "int32")
        counts = array(counts)
        if not request.pooled and batch.weights.by_sample is not None:
            counts = np.compress(
                array(batch.weights.by_sample) > 0, counts, 0 if request.table else 1
            )
        return counts, extremes_as_numbers(extremes)

    with in_float64():
        expected, expected_extremes = evaluate(case.scores("float64"), "float64")
    with switch.forced(path):
        counts, extremes = evaluate(case.scores(), "float32")
        if (BACKEND, path) == ("torch", "gpu"):
            assert first_choice(confusion, case.batch(case.scores()), request) == "triton_counts"
    agree(counts, expected, 1e-6)
    assert extremes == pytest.approx(expected_extremes, rel=1e-5)


def request_for(case, **options):
    return CountRequest(0.25 if case.from_logits else 0.375, **options)


@TUNED_PATHS
@pytest.mark.parametrize("case", CASES, ids=str)
def test_counts_and_extremes_match_the_reference_in_float64(case, path):
    compare(dataclasses.replace(case, ties=True), request_for(case), path)


@TUNED_PATHS
@pytest.mark.parametrize("options", [{"pooled": False}, {"table": True}], ids=str)
@pytest.mark.parametrize("case", [CASES[0], CASES[2], CASES[5]], ids=str)
def test_tables_and_counts_per_sample(case, options, path):
    compare(case, request_for(case, **options), path)


@pytest.mark.skipif(BACKEND != "torch", reason="Triton is for torch")
@pytest.mark.slow
@given(cases(), st.booleans(), st.booleans(), st.sampled_from(["cpu", "gpu"]))
def test_any_combination_of_options(case, pooled, table, path):
    table = table and case.form != "labels" and case.classes < 100
    compare(case, request_for(case, pooled=pooled, table=table), path)


@PATHS
def test_a_table_matches_scikit_learn(path):
    case = Case("ids", 21, (23, 25), ties=True)
    ids, scores, *_ = case.arrays()
    with switch.forced(path):
        table = kerasx.confusion_matrix(ids, scores)
    close(table, metrics.confusion_matrix(ids.ravel(), scores.argmax(-1).ravel()))


@PATHS
def test_checks_speak_and_a_score_that_is_not_finite_gives_nan(path):
    with switch.forced(path):
        with pytest.raises(ValueError, match="y_true holds 3, but the 3 classes"):
            kerasx.f1_score([3], [[1, 2, 3]])
        with pytest.raises(ValueError, match="a row of y_true is all zero"):
            kerasx.f1_score([[0, 0, 0]], [[1, 2, 3]])
        with pytest.raises(ValueError, match="y_pred holds 3, but probabilities"):
            kerasx.f1_score([1], [3.0])
        for row in [-np.inf, 2, np.nan], [1, 2, np.inf], [-np.inf] * 3:
            assert np.isnan(array(kerasx.f1_score([1], [row], check_values=False)))
        assert array(kerasx.f1_score([1], [[1, 2, -np.inf]])) == 1
        assert array(kerasx.f1_score([0, 1], [-np.inf, 2], from_logits=True)) == 1


def test_scores_with_the_channels_first_are_left_as_they_were():
    """With exactly one tile of positions a sample, the argmax once worked in their memory."""
    values = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype("float32")
    scores = tensor(values)
    kerasx.hausdorff_distance(values.argmax(1), scores, channel_axis=1)
    kerasx.f1_score(values.argmax(1), scores, channel_axis=1)
    close(scores, values)
