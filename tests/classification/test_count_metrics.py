import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn import metrics as sk
from support import BACKEND, close

import kerasx
from kerasx.backend import backend
from kerasx.testing import label_pairs
from kerasx.testing.common import count_compilations

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
SHAPES = [(), (3, 4)]
WEIGHTS = st.sampled_from([None, [0.5, 2.0, 1.25]])
SPARSE = {"sparse_y_pred": True, "num_classes": 3}


def flat_weights(pair, weights):
    return np.repeat(weights or [1, 1, 1], pair.memberships[0, ..., 0].size)


def specificities(tables):
    negatives = tables[:, 0].sum(-1)
    return tables[:, 0, 0] / np.where(negatives > 0, negatives, 1)


def kappa(t, p, **options):
    with warnings.catch_warnings(action="ignore"):
        return np.nan_to_num(sk.cohen_kappa_score(t, p, **options))


@given(
    label_pairs(forms=["ids", "ids_with_axis", "one_hot", "soft"], position_shapes=SHAPES), WEIGHTS
)
def test_exclusive_classes_match_scikit_learn(pair, weights):
    t, p = pair.memberships.argmax(-1).ravel(), pair.probabilities.argmax(-1).ravel()
    theirs = {"sample_weight": flat_weights(pair, weights)}

    def ours(function, **options):
        return function(pair.y_true, pair.y_pred, weights, **pair.options, **options)

    for average in ("macro", "micro", "weighted"):
        options = {"average": average, "zero_division": 0, **theirs}
        close(ours(kerasx.dice_score, average=average), sk.f1_score(t, p, **options))
        close(
            ours(kerasx.f1_score, average=average, beta=2), sk.fbeta_score(t, p, beta=2, **options)
        )
        close(ours(kerasx.jaccard_score, average=average), sk.jaccard_score(t, p, **options))
        close(ours(kerasx.precision, average=average), sk.precision_score(t, p, **options))
        close(ours(kerasx.recall, average=average), sk.recall_score(t, p, **options))
    close(
        ours(kerasx.specificity),
        specificities(sk.multilabel_confusion_matrix(t, p, **theirs)).mean(),
    )
    close(ours(kerasx.balanced_accuracy), sk.balanced_accuracy_score(t, p, **theirs))
    close(ours(kerasx.matthews_correlation), sk.matthews_corrcoef(t, p, **theirs))
    close(ours(kerasx.hamming_distance), sk.hamming_loss(t, p, **theirs))
    theirs["labels"] = range(3)
    for weighting in (None, "linear", "quadratic"):
        close(
            ours(kerasx.cohen_kappa, weighting=weighting), kappa(t, p, weights=weighting, **theirs)
        )
    for normalize in (None, "true", "pred", "all"):
        expected = sk.confusion_matrix(t, p, normalize=normalize, **theirs)
        close(ours(kerasx.confusion_matrix, normalize=normalize), expected)


@given(
    label_pairs(
        forms=["binary", "binary_with_axis", "no_channel", "multilabel"], position_shapes=SHAPES
    ),
    WEIGHTS,
)
def test_yes_no_channels_match_scikit_learn(pair, weights):
    channels = pair.memberships.shape[-1]
    truth, predicted = (
        x.reshape(-1, channels).T for x in (pair.memberships > 0, pair.probabilities > 0.4)
    )
    theirs = {"sample_weight": flat_weights(pair, weights)}
    occurs = (truth | predicted).any(-1)

    def ours(function):
        return function(pair.y_true, pair.y_pred, weights, threshold=0.4, **pair.options)

    def each(score, **options):
        return np.array(
            [score(t, p, **theirs, **options) for t, p in zip(truth, predicted, strict=True)]
        )

    tables = each(sk.confusion_matrix, labels=[False, True])
    close(ours(kerasx.confusion_matrix), tables if channels > 1 else tables[0])
    close(ours(kerasx.balanced_accuracy), each(sk.balanced_accuracy_score).mean())
    close(ours(kerasx.hamming_distance), each(sk.hamming_loss).mean())
    for function, scores, if_empty in [
        (kerasx.f1_score, each(sk.f1_score, zero_division=0), 1),
        (kerasx.jaccard_score, each(sk.jaccard_score, zero_division=0), 1),
        (kerasx.precision, each(sk.precision_score, zero_division=0), 0),
        (kerasx.recall, each(sk.recall_score, zero_division=0), 0),
        (kerasx.specificity, specificities(tables), 1),
        (kerasx.matthews_correlation, each(sk.matthews_corrcoef), 0),
        (kerasx.cohen_kappa, each(kappa), 0),
    ]:
        close(ours(function), scores[occurs].mean() if occurs.any() else if_empty)


@pytest.mark.parametrize(
    ("function", "y_true", "y_pred", "options", "expected"),
    [
        (kerasx.jaccard_score, [0, 0, 2, 2], [0, 0, 2, 2], SPARSE, 1),
        (
            kerasx.jaccard_score,
            [0, 0, 2, 2],
            [0, 0, 2, 2],
            {**SPARSE, "average": None},
            [1, np.nan, 1],
        ),
        (kerasx.jaccard_score, [0, 0, 2, 2], [0, 0, 2, 2], {**SPARSE, "empty_score": 0}, 2 / 3),
        (kerasx.jaccard_score, [0, 0], [0, 0], {**SPARSE, "target_class_ids": [1, 2]}, 1),
        (kerasx.jaccard_score, [0, 1, 1, 0], [0.2, 0.9, 0.7, 0.1], {}, 1),
        (kerasx.f1_score, [0, 1], [[0.9, 0.1], [0.2, 0.8]], {}, 1),
        (
            kerasx.jaccard_score,
            [0, 1, 1, 255],
            [0, 1, 0, 1],
            {**SPARSE, "num_classes": 2, "ignore_class": 255, "average": None},
            [0.5, 0.5],
        ),
        (kerasx.recall, [0, 1, 1, 2], [1, 0, 1, 2], {**SPARSE, "ignore_class": 0}, 0.75),
        (
            kerasx.recall,
            [0, 1, 1, 2],
            [1, 0, 1, 2],
            {**SPARSE, "class_weights": [0, 3, 1]},
            2.5 / 4,
        ),
        (kerasx.matthews_correlation, [0, 1, 0, 1], [1, 1, 1, 1], {}, 0),
        (kerasx.cohen_kappa, [0, 1, 2, 2], [0, 2, 2, 1], SPARSE, 0.2),
        (
            kerasx.cohen_kappa,
            [0, 1, 2, 2],
            [0, 2, 2, 1],
            {**SPARSE, "weighting": "quadratic"},
            0.636364,
        ),
        (kerasx.specificity, [0, 0, 2, 2], [0, 2, 2, 2], {**SPARSE, "average": None}, [1, 1, 0.5]),
        (kerasx.recall, [1, 1], [0.5, 0.500001], {}, 0.5),
        (kerasx.recall, [0, 1], [[3, 3], [3, 3]], {"average": None}, [1, 0]),
        (
            kerasx.confusion_matrix,
            np.eye(3)[[0, 2]],
            [[0], [1]],
            SPARSE,
            [[1, 0, 0], [0, 0, 0], [0, 1, 0]],
        ),
    ],
)
def test_known_values(function, y_true, y_pred, options, expected):
    close(function(y_true, y_pred, **options), expected)


def test_per_sample():
    batch = [[0, 0, 1, 1], [0, 0, 0, 2], [9, 9, 9, 9]], [[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
    options = {**SPARSE, "per_sample": True, "ignore_class": 9}
    table = [[2 / 3, 4 / 5, np.nan], [6 / 7, np.nan, 0], [np.nan] * 3]
    close(kerasx.dice_score(*batch, average=None, **options), table)
    close(kerasx.dice_score(*batch, [1, 3, 5], **options), ((2 / 3 + 4 / 5) / 2 + 3 * 3 / 7) / 4)
    result = kerasx.DiceScore(average=None, **options)(*batch)
    assert list(result) == ["dice_score_0", "dice_score_1", "dice_score_2"]
    close([float(value) for value in result.values()], [(2 / 3 + 6 / 7) / 2, 4 / 5, 0])


@pytest.mark.parametrize("names", [["sky", "road", "car"], ["car", "road"]])
def test_keys_are_the_name_and_the_class(names):
    metric = kerasx.Recall(
        average=None, class_names=names, target_class_ids=[2, 1], name="r", **SPARSE
    )
    assert {key: float(x) for key, x in metric([1, 2], [1, 1]).items()} == {"r_car": 0, "r_road": 1}


def test_a_dominant_class_costs_no_digits():
    t, p, weights = [0, 0, 1, 1, 2], [0, 1, 1, 0, 2], [3e9, 1.5, 2.25, 0.5, 1]
    close(
        kerasx.matthews_correlation(t, p, weights, **SPARSE),
        sk.matthews_corrcoef(t, p, sample_weight=weights),
    )
    close(kerasx.specificity(t, p, weights, target_class_ids=[0], **SPARSE), 3.25 / 3.75)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (kerasx.dice_score, {"per_sample": True}, "no position axes"),
        (kerasx.dice_score, {"threshold": 0.3}, "has no effect"),
        (kerasx.dice_score, {"num_classes": 4}, "y_pred has 3 channels"),
        (kerasx.dice_score, {"class_names": ["a", "b"]}, "class_names has 2 items"),
        (kerasx.cohen_kappa, {"target_class_ids": [1]}, "one score together"),
        (kerasx.cohen_kappa, {"weighting": "linear", "average": None}, "ordered classes"),
    ],
)
def test_options_that_cannot_apply_are_refused(function, options, words):
    with pytest.raises(ValueError, match=words):
        function([0, 1, 2], np.eye(3), **options)


def test_a_threshold_that_cannot_apply_is_named_even_at_its_default():
    batch = np.eye(2), [[0.9, 0.8], [0.1, 0.4]]
    for make in kerasx.F1Score, kerasx.ConfusionMatrix:
        with pytest.raises(ValueError, match="multilabel=True"):
            make(threshold=0.5)(*batch)
        make.from_config({**make().get_config(), "threshold": 0.5})(*batch)
    close(kerasx.f1_score(*batch, average="micro", threshold=0.5, multilabel=True), 0.5)


def test_ignore_empty_leaves_out_what_has_no_truth():
    truth, prediction = np.zeros((2, 4, 3, 1))
    truth[0, 0] = 1
    close(kerasx.dice_score(truth, prediction, per_sample=True), 0.75)
    close(kerasx.dice_score(truth, prediction, per_sample=True, ignore_empty=True), 0)
    # Class 2 is invented in the first sample, and the second holds only background.
    batch = [[1, 1, 0], [0, 0, 0]], np.eye(3)[[[1, 0, 2], [1, 0, 0]]]
    options = {"target_class_ids": [1, 2], "ignore_empty": True, "empty_score": 1}
    for average in "macro", "micro", "weighted":
        close(kerasx.dice_score(*batch, per_sample=True, average=average, **options), 2 / 3)
    table = kerasx.dice_score(*batch, per_sample=True, average=None, **options)
    close(table, [[2 / 3, np.nan], [np.nan, np.nan]])
    close(kerasx.dice_score(*batch, **options), 0.5)


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX compiles for each size")
@pytest.mark.skipif(
    BACKEND == "jax" and not backend.on_cpu(), reason="padding would copy from the GPU"
)
@pytest.mark.parametrize("options", [{}, {"per_sample": True, "ignore_class": 9}])
@pytest.mark.each_backend
def test_a_case_of_a_new_size_compiles_almost_nothing(options):
    def score(side):
        ids = np.random.default_rng(side).integers(0, 3, (2, 1, 9, side))
        expected = metrics.f1_score(*ids.reshape(2, -1), average="macro")
        close(kerasx.dice_score(ids[0], np.eye(3)[ids[1]], **options), expected)

    score(21)
    assert count_compilations(lambda: score(22)) <= 3


def test_each_of_many_classes_has_its_own_key():
    ids = np.arange(130)
    metric = kerasx.Recall(average=None, sparse_y_pred=True, num_classes=130)
    logged = metric(ids, np.where(ids % 3, ids, (ids + 1) % 130))
    assert {key: float(x) for key, x in logged.items()} == {f"recall_{i}": i % 3 > 0 for i in ids}
