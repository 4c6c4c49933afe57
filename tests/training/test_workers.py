"""Two processes give the loss, metrics and weights of one, and those that NumPy gives."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn import metrics
from support import BACKEND, close
from two_processes import run_two

pytestmark = [
    pytest.mark.full_matrix,
    pytest.mark.each_backend,
    pytest.mark.slow,
    pytest.mark.skipif(BACKEND == "torch", reason="the strategies are TensorFlow's and JAX's"),
]

SCRIPT = Path(__file__).with_name("worker.py")
WORKER = runpy.run_path(str(SCRIPT))
X, Y, BATCH_SIZE = WORKER["X"], WORKER["Y"], WORKER["BATCH_SIZE"]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    return run_two(SCRIPT, tmp_path_factory.mktemp("workers"))


@pytest.fixture(scope="module")
def alone():
    return WORKER["alone"]()


def dice_loss(kernel, rows, axes=1):
    predicted, truth = softmax(X[rows] @ kernel.reshape(2, 3), -1), np.eye(3)[Y[rows]]
    return 1 - np.mean(2 * (predicted * truth).sum(axes) / (predicted + truth).sum(axes))


def scores(predicted):
    truth = Y[: len(predicted)]
    by_sample = [
        metrics.jaccard_score(*pair, average="macro") for pair in zip(truth, predicted, strict=True)
    ]
    return {
        "f1_score": metrics.f1_score(truth.ravel(), predicted.ravel(), average="macro"),
        "cohen_kappa": metrics.cohen_kappa_score(truth.ravel(), predicted.ravel()),
        "jaccard_score": np.mean(by_sample),
    }


def assert_logs(actual, expected):
    assert actual.keys() == expected.keys()
    close([actual[key] for key in expected], list(expected.values()))


def test_training_and_evaluation(workers, alone):
    kernel, losses, predicted = WORKER["KERNEL"], [], []
    for rows in np.arange(len(X)).reshape(-1, BATCH_SIZE):
        losses.append(dice_loss(kernel, rows))
        predicted.extend((X[rows] @ kernel).argmax(-1))
        gradient = approx_fprime(kernel.ravel(), dice_loss, 1e-7, rows)
        kernel = kernel - WORKER["RATE"] * gradient.reshape(kernel.shape)

    def evaluated(rows):
        return {"loss": dice_loss(kernel, rows), **scores((X[rows] @ kernel).argmax(-1))}

    for result in (alone, *workers):
        close(result["kernel"], kernel)
        assert_logs(result["fit"], {"loss": np.mean(losses), **scores(np.array(predicted))})
        assert_logs(result["evaluate"], evaluated(slice(None)))
        if BACKEND == "tensorflow":
            assert_logs(result["short"], evaluated(slice(BATCH_SIZE + 1)))


def test_a_pooled_loss_is_pooled_per_replica_only_under_tf_distribute(workers, alone):
    def pooled(size):
        parts = np.arange(len(X)).reshape(-1, size)
        return np.mean([dice_loss(WORKER["KERNEL"], rows, (0, 1)) for rows in parts])

    whole, halves = pooled(BATCH_SIZE), pooled(BATCH_SIZE // 2)
    assert abs(whole - halves) > 1e-3
    close(alone["pooled"]["loss"], whole)
    for result in workers:
        close(result["pooled"]["loss"], halves if BACKEND == "tensorflow" else whole)
