"""examples/federated, on a real SuperLink with real SuperNodes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import pytest
from federated.digits_app.task import load_digits
from sklearn import metrics as reference
from support import ROOT, close

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def example(folder, *arguments):
    (folder / "tmp").mkdir()
    command = [sys.executable, ROOT / "examples/federated/run.py", "--output", folder / "out"]
    with subprocess.Popen(
        [*command, "--clients", "2", "--rounds", "1", *arguments],
        env={**os.environ, "TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def processes_in(folder):
    """The ids of the processes that work in `folder`, on Linux."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(link / "cwd").startswith(str(folder)):
                found.append(link.name)
    return found


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.full_matrix("jax")
def test_the_federation_gives_the_scores_of_the_pooled_data(tmp_path):
    with example(tmp_path) as process:
        printed = process.communicate()[0]
    assert process.returncode == 0, printed
    assert eventually(lambda: not processes_in(tmp_path))
    assert not list((tmp_path / "tmp").iterdir())

    scores = json.loads((tmp_path / "out/scores.json").read_text())
    images, labels = load_digits("test", 2)
    model = keras.saving.load_model(tmp_path / "out/model.keras")
    probabilities = model.predict_on_batch(images)
    guesses = probabilities.argmax(1)
    assert scores["num-examples"] == len(labels)
    assert scores["f1_score"] > 0.7
    close(scores["loss"], reference.log_loss(labels, probabilities))
    close(scores["f1_score"], reference.f1_score(labels, guesses, average="macro"))
    close(scores["matthews_correlation"], reference.matthews_corrcoef(labels, guesses))
    # kerasx bins the scores, and scikit-learn does not.
    area = reference.roc_auc_score(labels, probabilities, multi_class="ovr")
    close(scores["auroc"], area, atol=1e-4)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_example(tmp_path, number):
    with example(tmp_path) as process:
        assert eventually(lambda: processes_in(tmp_path))
        process.send_signal(number)
        assert process.wait()
    assert eventually(lambda: not processes_in(tmp_path))
    assert number == signal.SIGKILL or not list((tmp_path / "tmp").iterdir())


def test_a_federation_that_takes_too_long_is_stopped(tmp_path):
    with example(tmp_path, "--timeout", "0.01") as process:
        assert "Not done after 0.01 s" in process.communicate()[0]
    assert process.returncode == 1
    assert not processes_in(tmp_path)
    assert not list((tmp_path / "out").iterdir())
