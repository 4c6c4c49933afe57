"""Metrics on one output share their counts, but never counts that differ."""

import numpy as np
import pytest
from keras import ops
from sklearn import metrics
from support import BACKEND, close

import kerasx
from kerasx.classwise import count_metric
from kerasx.kernels.confusion import confusion
from kerasx.testing.common import tensor
from kerasx.testing.label_checks import Example, masked, passing_model

pytestmark = pytest.mark.each_backend

TRUTH = np.array([0, 1, 2, 2, 1, 0], "int32")
PREDICTED = np.array([0, 2, 2, 1, 1, 2])
SCORES = np.eye(3, dtype="float32")[PREDICTED]


@pytest.fixture
def as_in_a_model(monkeypatch):
    """Only a model's metrics share their counts."""
    is_in_model = property(lambda _: True, lambda *_: None)
    monkeypatch.setattr(kerasx.extend.Metric, "_is_in_model", is_in_model, raising=False)


def model_output():
    """In memory of its own, and not NumPy's."""
    return tensor(SCORES) + 0


@pytest.mark.skipif(BACKEND == "jax", reason="XLA merges the equal work itself")
def test_three_metrics_take_one_argmax(monkeypatch):
    calls = []
    monkeypatch.setattr(count_metric, "confusion", lambda *x: calls.append(x) or confusion(*x))
    peers = {
        kerasx.F1Score(): metrics.f1_score,
        kerasx.Recall(): metrics.recall_score,
        kerasx.JaccardScore(): metrics.jaccard_score,
    }
    model = passing_model(Example(TRUTH, SCORES))
    model.compile(loss="sparse_categorical_crossentropy", metrics=list(peers))
    model.test_on_batch(SCORES, TRUTH)  # This makes the state.
    model.make_test_function(force=True)
    calls.clear()
    logs = model.test_on_batch(SCORES, TRUTH, return_dict=True)
    assert len(calls) == 1
    for metric, peer in peers.items():
        close(logs[metric.name], peer(TRUTH, PREDICTED, average="macro"))


@pytest.mark.skipif(BACKEND != "torch", reason="only torch's tensors can be written to")
def test_a_write_that_torch_does_not_count_is_seen():
    batch, first = (tensor([1, 1]) + 0, tensor([0.9, 0.8]) + 0), kerasx.F1Score()
    first.update_state(*batch)
    batch[1].data.zero_()
    close(kerasx.Recall()(*batch), 0)


@pytest.mark.usefixtures("as_in_a_model")
def test_other_options_weights_masks_and_values_are_not_shared():
    labels, kept = TRUTH.copy(), np.arange(6) < 3
    batch = ops.convert_to_tensor(labels), model_output()
    alive = [kerasx.HammingDistance() for _ in range(5)]
    close(alive[0](*batch), 3 / 6)
    with pytest.raises(ValueError, match="num_classes is 4"):
        kerasx.HammingDistance(num_classes=4)(*batch)
    close(alive[1](*batch, tensor(kept * 1.0)), 1 / 3)
    close(alive[2](*batch), 3 / 6)
    labels[:] = PREDICTED  # a backend's tensor may share this memory
    close(alive[3](*batch), np.mean(ops.convert_to_numpy(batch[0]) != PREDICTED))
    batch = tensor(TRUTH), batch[1]
    close(kerasx.HammingDistance()(*batch), 3 / 6)
    close(alive[4](batch[0], masked(batch[1], kept)), 1 / 3)


@pytest.mark.usefixtures("as_in_a_model")
def test_metrics_with_statistics_of_their_own():
    batch = tensor(TRUTH), model_output()
    kappas = {weights: kerasx.CohenKappa(weighting=weights) for weights in (None, "linear")}
    for weights, kappa in kappas.items():
        close(kappa(*batch), metrics.cohen_kappa_score(TRUTH, PREDICTED, weights=weights))


@pytest.mark.usefixtures("as_in_a_model")
def test_a_prediction_that_numpy_overwrites_is_read_again():
    scores, first, second = SCORES.copy(), kerasx.HammingDistance(), kerasx.HammingDistance()
    batch = tensor(TRUTH), ops.convert_to_tensor(scores)
    close(first(*batch), 3 / 6)
    scores[:] = np.eye(3)[TRUTH]
    close(second(*batch), np.mean(ops.convert_to_numpy(batch[1]).argmax(-1) != TRUTH))
