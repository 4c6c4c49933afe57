"""Values and gradients of the targets' log-probabilities, against torch's cross-entropy."""

import numpy as np
import pytest
from kernel_support import agree, as_tensor, in_one_piece, rounded
from support import BACKEND, array, close, with_unknown_sizes

import kerasx
from kerasx.backend import backend, ops, switch
from kerasx.base.tensors import dtype_of
from kerasx.kernels.token_log_probabilities import blocks
from kerasx.testing.common import tensor

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.each_backend

WIDTH = 5


@pytest.fixture(autouse=True, scope="module")
def _small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"_LEAST_WORDS": 4, "_CPU_LOGITS": 0, "_GPU_LOGITS": 0}.items():
            patch.setattr(blocks, name, size)
        yield


def problem(words, shape=(2, 7), dtype="float32"):
    random = np.random.default_rng(words)
    states, kernel = (rounded(random.normal(size=(*x, WIDTH)), dtype) for x in (shape, (words,)))
    targets = np.where(random.random(shape) < 0.2, -100, random.integers(0, words, shape))
    targets.flat[:2] = 0, words - 1
    bias, weights = (random.normal(size=x).astype("float32") for x in (words, shape))
    return states, kernel, bias, targets.astype("int32"), weights


def by_torch(states, kernel, bias, targets, weights, cap=None):
    leaves = [
        torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (states, kernel, bias)
    ]
    logits = torch.nn.functional.linear(*leaves)
    logits = logits if cap is None else cap * torch.tanh(logits / cap)
    logs = -torch.nn.functional.cross_entropy(
        logits.flatten(0, -2), torch.tensor(targets).long().flatten(), reduction="none"
    ).view(targets.shape)
    gradients = torch.autograd.grad((logs * torch.tensor(weights)).sum(), leaves)
    return [x.detach().numpy() for x in (logs, *gradients)]


def by_kerasx(states, kernel, bias, targets, weights, cap=None, dtype="float32"):
    def results(states, targets, weights):
        def logs(states, kernel, bias):
            states = ops.cast(states, dtype)
            return kerasx.token_log_probabilities(states, kernel, targets, bias=bias, soft_cap=cap)

        given = [states, tensor(kernel), tensor(bias)]

        def gradient(at):
            def total(x):
                return ops.sum(logs(*given[:at], x, *given[at + 1 :]) * weights)

            return backend.value_and_gradient(total, given[at])[1]

        return [logs(*given), *map(gradient, range(3))]

    inputs = tuple(map(tensor, (states, targets, weights)))
    return in_one_piece(lambda x: with_unknown_sizes(results, *x), inputs)


@pytest.mark.parametrize(
    ("path", "words", "cap", "dtype"),
    [
        ("cpu", 11, None, "float32"),
        ("gpu", 12, 1.5, "float32"),
        ("cpu", 3, 4.0, "float16"),
        ("gpu", 13, None, "bfloat16"),
        ("reference", 6, 1.5, "float32"),
    ],
)
def test_values_and_gradients(path, words, cap, dtype):
    inputs = problem(words, dtype=dtype)
    expected = by_torch(*inputs, cap)
    inputs[0][inputs[3] == -100] = np.nan
    with switch.forced(path):
        actual = by_kerasx(*inputs, cap, dtype)
    assert {dtype_of(x) for x in actual} == {"float32"}
    for ours, theirs in zip(actual, expected, strict=True):
        agree(ours, theirs, {"float32": 1e-5, "float16": 2**-9, "bfloat16": 2**-6}[dtype])


def test_large_logits_and_a_block_that_is_ruled_out():
    states, kernel, bias, targets, weights = problem(11)
    bias[[0, 1, 2, 3, 8, 9, 10]] = -np.inf
    inputs = states, 50 * kernel, bias, np.where(targets < 0, -100, targets % 4 + 4), weights
    for ours, theirs in zip(by_kerasx(*inputs), by_torch(*inputs), strict=True):
        agree(ours, theirs, 1e-4)


def test_the_gradient_of_the_kernel_adds_up_in_float32():
    """In bfloat16, a sum of ones would stop at 256."""
    states, targets = as_tensor(np.ones((1001, 1)), "bfloat16"), np.zeros(1001, "int32")

    def total(kernel):
        return ops.sum(kerasx.token_log_probabilities(states, kernel, targets))

    _, gradient = backend.value_and_gradient(total, tensor(np.zeros((8, 1), "float32")))
    close(gradient[:, 0], 1001 * (np.eye(8)[0] - 1 / 8))


def test_a_derivative_of_second_order():
    states, kernel, _, targets, _ = problem(9)

    def size_of_gradient(x):
        def total(y):
            return ops.sum(kerasx.token_log_probabilities(y, kernel, targets, soft_cap=3))

        return ops.sum(backend.value_and_gradient(total, x)[1] ** 2)

    def second():
        return in_one_piece(
            lambda x: backend.value_and_gradient(size_of_gradient, x), tensor(states)
        )

    with switch.forced("reference"):
        expected = second()[1]
    agree(second()[1], expected)


def test_no_tokens():
    logs = kerasx.token_log_probabilities(np.ones((0, 3, 2)), np.ones((9, 2)), np.ones((0, 3), int))
    assert array(logs).shape == (0, 3)


@pytest.mark.parametrize("wrong", [9, -1, 2.5, np.nan])
def test_a_target_out_of_range(wrong):
    with pytest.raises(Exception, match=r"targets holds .* run from 0 to 8"):
        kerasx.token_log_probabilities(np.ones((2, 2)), np.ones((9, 2)), [8, wrong])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": np.ones((2, 9))}, "Transpose the kernel"),
        ({"kernel": np.ones((9, 2), "int8")}, "must hold floats"),
        ({"targets": [1, 2]}, "one id for each state"),
        ({"targets": [True] * 3}, "cannot hold ids"),
        ({"bias": np.ones(2)}, "each of the 9 words"),
        ({"soft_cap": 0}, "soft_cap must be"),
    ],
)
def test_mistakes(changes, message):
    right = {"states": np.ones((3, 2)), "kernel": np.ones((9, 2)), "targets": [0.0, 8.0, 1.0]}
    close(kerasx.token_log_probabilities(**right), [-np.log(9)] * 3)
    with pytest.raises((TypeError, ValueError), match=message):
        kerasx.token_log_probabilities(**right | changes)


@pytest.mark.skipif(BACKEND != "torch", reason="only torch has autocast")
def test_autocast_changes_nothing():
    inputs = problem(11)
    with torch.autocast("cpu", torch.bfloat16):
        actual = by_kerasx(*inputs)
    for ours, theirs in zip(actual, by_torch(*inputs), strict=True):
        agree(ours, theirs)
