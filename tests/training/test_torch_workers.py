"""Two torch processes keep one model, and a model that is split between them gives the same."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from support import BACKEND, close
from two_processes import run_two

pytestmark = [
    pytest.mark.full_matrix("torch"),
    pytest.mark.slow,
    pytest.mark.skipif(BACKEND != "torch", reason="about torch.distributed"),
    pytest.mark.skipif(not hasattr(keras.Model(), "ddp_model"), reason="Keras is too old"),
]
SCRIPT = Path(__file__).with_name("torch_worker.py")
WORKER = runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    return run_two(SCRIPT, tmp_path_factory.mktemp("workers"))


def test_gradients_and_ranges_are_those_of_all_the_data(workers):
    assert workers[0] == workers[1]
    x = WORKER["X"].reshape(-1, 2)
    kernel, *extremes, _ = workers[0]["shrink"]
    close(np.ravel(kernel), 1 - 0.25 * 2 * x.T @ x.sum(1) / len(x), atol=1e-5)
    close(extremes, [x.min(), x.max()])
    close(workers[0]["plain"][:2], [x.min(), x.max()])


def test_attention_and_surface_metrics_under_model_parallel(workers):
    close(workers[0]["losses"], WORKER["attention_and_surfaces"]()["losses"])
    close(workers[0]["distance"], (2 + 4) / 2)
