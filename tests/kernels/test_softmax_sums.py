import functools

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from kernel_support import (
    GRADIENT_TOLERANCE,
    PATHS,
    TUNED_PATHS,
    agree,
    first_choice,
    in_float64,
    results_and_gradient,
)
from label_cases import CASES, Case, cases, extremes_as_numbers
from support import BACKEND, array, close, value_and_gradient

import kerasx
from kerasx.backend import switch
from kerasx.base.tensors import cast
from kerasx.kernels.softmax_sums import Entropy, SumsRequest, softmax_sums
from kerasx.testing.common import tensor

pytestmark = pytest.mark.each_backend

FASTEST = {"reference": "reference", "cpu": "indexed"}
FASTEST["gpu"] = {"torch": "triton_sums", "jax": "reference", "tensorflow": "indexed"}[BACKEND]
ONLY_TORCH = pytest.mark.skipif(BACKEND != "torch", reason="Triton is for torch")


def request_for(case, kind):
    weights = tuple(np.linspace(0.5, 2, case.classes).tolist())
    weighted = Entropy(0.1, weights, weights[::-1] if case.form == "labels" else None)
    return {
        "all": SumsRequest(True, weighted),
        "overlap": SumsRequest(),
        "entropy": SumsRequest(False, Entropy()),
        "focal": SumsRequest(False, Entropy(gamma=2.0)),
        "weighted focal": SumsRequest(False, weighted._replace(smoothing=0.0, gamma=0.5)),
    }[kind]


def evaluate(case, request, scores, dtype):
    def function(x):
        batch = case.batch(x, dtype, normalized=request.entropy is not None)
        sums, extremes = softmax_sums(batch, request)
        counted = 1 if batch.weights.by_sample is None else cast(batch.weights.by_sample > 0, dtype)
        present = {
            name: x
            * (
                counted[:, None]
                if len(x.shape) > 1 and batch.weights.by_sample is not None
                else counted
            )
            for name, x in sums._asdict().items()
            if x is not None
        }
        learned = [present[name] for name in ("overlap", "predicted", "entropy") if name in present]
        return learned, (present, sums.valid, extremes)

    _, (sums, valid, extremes), gradient = results_and_gradient(function, scores)
    sums = {name: array(x) for name, x in {**sums, "valid": valid}.items() if x is not None}
    return sums, extremes_as_numbers(extremes), array(gradient)


@functools.cache
def expected_of(case, request):
    with in_float64():
        return evaluate(case, request, case.scores("float64"), "float64")


def compare(case, request, path):
    expected, expected_extremes, expected_gradient = expected_of(case, request)
    with switch.forced(path):
        chosen = first_choice(softmax_sums, case.batch(case.scores()), request)
        assert chosen == FASTEST[path] or (chosen, path) in [("torch_ids", "cpu"), ("fused", "gpu")]
        sums, extremes, gradient = evaluate(case, request, case.scores(), "float32")
    assert sums.keys() == expected.keys()
    for name, values in sums.items():
        agree(values, expected[name])
    assert extremes == pytest.approx(expected_extremes, rel=1e-5)
    # float16 cannot hold the gradient of the logarithm of a tiny probability.
    fits = np.abs(expected_gradient) < (6e4 if case.dtype == "float16" else np.inf)
    agree(gradient[fits], expected_gradient[fits], GRADIENT_TOLERANCE[case.dtype])


@PATHS
@pytest.mark.parametrize("case", CASES, ids=str)
def test_sums_gradient_and_extremes_match_the_reference_in_float64(case, path):
    compare(case, request_for(case, "all"), path)


@TUNED_PATHS
@pytest.mark.parametrize("kind", ["overlap", "entropy"])
@pytest.mark.parametrize("case", [CASES[1], CASES[2], CASES[4], CASES[10]], ids=str)
def test_only_a_part_is_asked_for(case, kind, path):
    compare(case, request_for(case, kind), path)


@ONLY_TORCH
@pytest.mark.parametrize(
    "case",
    [*CASES[1::2], *(pytest.param(x, marks=pytest.mark.full_matrix("torch")) for x in CASES[2::2])],
    ids=str,
)
def test_the_focal_loss_in_triton(case):
    compare(case, request_for(case, "weighted focal"), "gpu")


@ONLY_TORCH
@pytest.mark.parametrize("kind", ["all", "focal"])
@pytest.mark.parametrize(
    "case",
    [
        Case("ids", 5, (8, 6), void=True, mask=True, weights="position", channels_first=True),
        Case("rows", 32, (9,), from_logits=False),
        Case("labels", 7, (40,), void=True, weights="sample"),
        Case("ids", 200, (), void=True),
        Case("rows", 100, (2,), void=True, channels_first=True),
    ],
    ids=str,
)
def test_aligned_strides_and_samples_that_share_a_tile(case, kind):
    compare(case, request_for(case, kind), "gpu")


@PATHS
@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_the_focal_loss_of_sure_and_ruled_out_classes(gamma, path):
    logits = np.array([[0, 1, -np.inf], [200, 0, 0], [0, 200, 0]], "float32")
    exact = torch.tensor(logits[0, :2], dtype=torch.float64, requires_grad=True)
    log = exact.log_softmax(0)[0]
    first = -((1 - log.exp()) ** gamma) * log
    first.backward()
    with switch.forced(path):
        loss = kerasx.FocalLoss(gamma=gamma, from_logits=True, reduction="sum")
        value, gradient = value_and_gradient(loss, [0, 0, 0], logits)
        sure = kerasx.focal_loss([1.0], [12.0], gamma=gamma, from_logits=True)
    close(value, first.item() + 200)
    close(gradient, [[*exact.grad.tolist(), 0], [0, 0, 0], [-1, 1, 0]])
    close(sure, np.log1p(np.exp(-12)) / (1 + np.exp(12)) ** gamma, atol=0)


@ONLY_TORCH
def test_void_labels_among_very_many_leave_the_focal_loss_to_torch():
    case = Case("labels", 1030, (2,), void=True)
    with switch.forced("gpu"):
        chosen = first_choice(softmax_sums, case.batch(case.scores()), request_for(case, "focal"))
    assert chosen == "indexed"


@ONLY_TORCH
@pytest.mark.parametrize("asked", [(True, Entropy()), (True, None), (False, Entropy())], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case("ids", 4, (5, 3), channels_first=True, id_dtype="int64"),
        Case("ids", 3, (300,), from_logits=False),
        Case("ids", 5, ()),
    ],
    ids=str,
)
def test_plain_ids_take_the_fewest_calls(case, asked):
    with switch.forced("cpu"):
        chosen = first_choice(softmax_sums, case.batch(case.scores()), SumsRequest(*asked))
    assert chosen == "torch_ids"
    compare(case, SumsRequest(*asked), "cpu")


@pytest.mark.full_matrix("torch")
@ONLY_TORCH
@pytest.mark.slow
@given(
    cases(),
    st.sampled_from(["all", "overlap", "entropy", "weighted focal"]),
    st.sampled_from(["cpu", "gpu"]),
)
def test_any_combination_of_options(case, kind, path):
    assume(not ("focal" in kind and case.form == "labels" and case.void and case.classes > 1024))
    compare(case, request_for(case, kind), path)


@ONLY_TORCH
@pytest.mark.slow
@pytest.mark.full_matrix("torch")
def test_a_vocabulary_of_256k():
    random = np.random.default_rng(0)
    ids, logits = np.array([[262_143, -100]]), rounded_logits(random, (1, 2, 262_144))
    exact = logits.cpu().double().requires_grad_()
    expected = torch.nn.functional.cross_entropy(exact[0], torch.tensor(ids[0]))
    expected.backward()
    loss = kerasx.WeightedCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    with switch.forced("gpu"):
        value = loss(ids, logits.requires_grad_())
        value.backward()
    close(value, expected.item())
    close(logits.grad, exact.grad.numpy(), atol=0, rtol=2**-7)


def rounded_logits(random, shape):
    return cast(tensor(3 * random.normal(size=shape)), "bfloat16")


@PATHS
def test_logits_far_from_zero_lose_no_digits(path):
    logits = np.array([[[10_000, 10_001, -3e38], [-5_000, -5_002, -5_001]]], "float32")
    exact = torch.tensor(logits[0], dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(exact, torch.tensor([0, 2]))
    expected.backward()
    with switch.forced(path):
        loss = kerasx.WeightedCategoricalCrossentropy(from_logits=True)
        value, gradient = value_and_gradient(loss, [[0, 2]], logits)
        sure = kerasx.weighted_binary_crossentropy([1.0], [20.0], from_logits=True)
    close(value, expected.item())
    close(gradient[0], exact.grad.numpy())
    close(sure, np.log1p(np.exp(-20)), atol=0)


ROW = [[0.2, 0.3, 0.5]]


@PATHS
@pytest.mark.parametrize(
    ("y_true", "y_pred", "weights", "words"),
    [
        ([255], ROW, None, "y_true holds 255, but the 3 classes"),
        ([-2], ROW, None, "y_true holds -2, but the 3 classes"),
        ([1.5], ROW, None, "y_true holds 1.5, but class ids are whole"),
        ([np.nan], ROW, None, "y_true holds NaN"),
        ([[0, -np.inf, 0]], ROW, None, "y_true holds NaN"),
        ([[0, 255, 0]], ROW, None, "y_true holds 255, but a mask"),
        ([[1, 1, 0]], ROW, None, "a row of y_true sums to 2"),
        ([1], [[0.5, -2, 0.5]], None, "y_pred holds -2, but probabilities"),
        ([1], [[0.5, 1, 0.5]], None, "a row of y_pred sums to 2"),
        ([1], ROW, [np.nan], "sample_weight holds NaN"),
        ([[1]], [ROW], [[-1.0]], "sample_weight holds -1"),
    ],
)
def test_every_check_speaks(y_true, y_pred, weights, words, path):
    with switch.forced(path), pytest.raises(ValueError, match=words):
        kerasx.dice_crossentropy_loss(y_true, y_pred, weights)


@PATHS
@pytest.mark.parametrize("check_values", [True, False])
@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_logit_that_is_not_finite_gives_nan(junk, check_values, path):
    logits = np.zeros((2, 70, 3))
    logits[1, 69, 1:] = -np.inf, junk
    with switch.forced(path):
        loss = kerasx.DiceLoss(from_logits=True, check_values=check_values)
        assert np.isnan(array(loss(np.zeros((2, 70), int), logits)))


@ONLY_TORCH
@TUNED_PATHS
@pytest.mark.parametrize(
    "case", [Case("ids", 4, (6,), void=True), Case("ids", 4, (6,)), Case("rows", 3, (5,))], ids=str
)
def test_a_second_derivative_matches_the_reference(case, path):
    def curvature(scores, dtype):
        is_plain = case.form == "ids" and not case.void
        request = SumsRequest(True, Entropy()) if is_plain else request_for(case, "all")
        sums, _ = softmax_sums(case.batch(scores.requires_grad_(), dtype), request)
        value = (sums.overlap / (sums.predicted + 1)).sum() + sums.entropy.sum()
        torch.autograd.grad(value, scores, create_graph=True)[0].square().sum().backward()
        return scores.grad

    with in_float64():
        expected = array(curvature(case.scores("float64"), "float64"))
    with switch.forced(path):
        agree(curvature(case.scores(), "float32"), expected)


@PATHS
@pytest.mark.parametrize("classes", [1, 3, 2500])
def test_a_logit_of_minus_infinity_costs_nothing(classes, path):
    # Of the widest rows, whole tiles are ruled out.
    logits, truth = np.full((1, 2, classes), -np.inf), np.full((1, 2), classes - 1)
    expected, gradient = 0.0, np.zeros_like(logits)
    if classes > 1:
        logits[..., -2:], expected, gradient[..., -2:] = 0, np.log(2), (0.25, -0.25)
    kind = (
        kerasx.WeightedCategoricalCrossentropy if classes > 1 else kerasx.WeightedBinaryCrossentropy
    )
    with switch.forced(path):
        results = value_and_gradient(kind(from_logits=True), truth, logits)
    close(results[0], expected)
    close(results[1], gradient)


@PATHS
@pytest.mark.parametrize(("classes", "has_ids"), [(3, True), (3, False), (2500, True)])
def test_smoothing_gives_no_share_to_a_class_that_is_ruled_out(classes, has_ids, path):
    logits, truth = np.full((1, 2, classes), -np.inf), np.full((1, 2), classes - 1)
    logits[..., -2:], gradient = np.log([0.25, 0.75]), np.zeros_like(logits)
    gradient[..., -2:] = (0.25 - 0.1) / 2, (0.75 - 0.9) / 2
    truth = truth if has_ids else np.eye(classes)[truth]
    loss = kerasx.WeightedCategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    with switch.forced(path):
        results = value_and_gradient(loss, truth, logits)
    close(results[0], -0.1 * np.log(0.25) - 0.9 * np.log(0.75))
    close(results[1], gradient)
