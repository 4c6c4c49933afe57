"""The handlers and the strategy, with messages passed in this process."""

import re

import keras
import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, Metadata, RecordDict
from flwr.serverapp import strategy
from flwr.supercore.task_identity import TaskIdentity
from sklearn import metrics as reference
from support import ROOT, close, run_python

import kerasx.flower

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 3)).astype("float32")
Y = np.sort(RNG.integers(3, size=24))
X[np.arange(24), Y] += 1
ROWS = {11: slice(0, 8), 22: slice(8, 24), 33: slice(0, 0)}


@pytest.fixture(autouse=True)
def _inside_a_task(monkeypatch):
    for name in ("_task_id", "_run_id", "_node_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def build_model():
    dense = keras.layers.Dense(3, "softmax", use_bias=False, kernel_initializer="identity")
    model = keras.Sequential([keras.Input((3,)), dense])
    metrics = [kerasx.F1Score(), kerasx.Recall(average=None), "accuracy"]
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=metrics, run_eagerly=True)
    return model


def load_data(context):
    return X[ROWS[context.node_id]], Y[ROWS[context.node_id]]


def message(node, arrays=None, config=None):
    arrays = ArrayRecord(arrays or [2 * np.eye(3, dtype="float32")])
    content = RecordDict({"arrays": arrays, "config": ConfigRecord(config or {})})
    return Message(content, metadata=Metadata(1, "id", 1, node, "", "", 2.0**32, 60.0, "train"))


def ask(handler, node, **content):
    return handler(message(node, **content), Context(1, node, {}, RecordDict(), {}))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


@pytest.fixture(scope="module")
def fed_avg():
    return kerasx.flower.FedAvg(build_model(), (X[:8], Y[:8]))


def test_flower_s_own_strategy_gets_the_pooled_scores():
    handler = kerasx.flower.evaluate_handler(build_model, load_data, batch_size=8)
    aggregate = kerasx.flower.metrics_aggregator(build_model(), (X[:8], Y[:8]))
    server = strategy.FedAvg(evaluate_metrics_aggr_fn=aggregate)
    scores = server.aggregate_evaluate(1, [ask(handler, node) for node in ROWS])
    assert scores["num-examples"] == 24
    close(scores["loss"], reference.log_loss(Y, softmax(2 * X)))
    close(scores["accuracy"], reference.accuracy_score(Y, X.argmax(1)))
    close(scores["f1_score"], reference.f1_score(Y, X.argmax(1), average="macro"))
    recalls = reference.recall_score(Y, X.argmax(1), average=None)
    close([scores[f"recall_{class_id}"] for class_id in range(3)], recalls)


def test_a_round_of_full_batches_is_one_central_step(fed_avg):
    handler = kerasx.flower.train_handler(build_model, load_data, epochs=5, batch_size=2)
    config = {"epochs": 1, "batch-size": 16, "learning-rate": 0.5}
    replies = [ask(handler, node, config=config) for node in ROWS]
    replies.append(Message(Error(0, "out of memory"), reply_to=message(44)))
    arrays, scores = fed_avg.aggregate_train(1, replies)
    gradient = X.T @ (softmax(2 * X) - np.eye(3)[Y]) / 24
    model = build_model()
    kerasx.flower.assign_record(model, arrays)
    close(model.get_weights()[0], 2 * np.eye(3) - 0.5 * gradient)
    close(scores["loss"], reference.log_loss(Y, softmax(2 * X)))
    assert fed_avg.aggregate_train(1, replies[-1:]) == (None, None)

    replies[1].content["arrays"] = ArrayRecord([np.full((3, 3), np.nan)])
    with pytest.raises(ValueError, match="client 22 has NaN"):
        fed_avg.aggregate_train(1, replies)


def test_a_dataset_s_examples_are_counted(fed_avg):
    class Batches(keras.utils.PyDataset):
        def __init__(self, x, y):
            super().__init__()
            self.x, self.y = x, y

        def __len__(self):
            return len(self.x) // 8

        def __getitem__(self, index):
            return self.x[8 * index :][:8], self.y[8 * index :][:8]

    handler = kerasx.flower.evaluate_handler(build_model, lambda at: Batches(*load_data(at)))
    replies = [ask(handler, node) for node in ROWS]
    assert [reply.content["metrics"]["num-examples"] for reply in replies] == [8, 16, 0]
    close(fed_avg.aggregate_evaluate(1, replies)["loss"], reference.log_loss(Y, softmax(2 * X)))


def test_clients_without_any_example_are_an_error(fed_avg):
    replies = [ask(kerasx.flower.train_handler(build_model, load_data), 33)]
    for aggregate in (fed_avg.aggregate_train, fed_avg.aggregate_evaluate):
        with pytest.raises(ValueError, match="every client has 0 examples"):
            aggregate(1, replies)


def test_a_client_with_other_metrics_is_named(fed_avg):
    def build_other():
        model = build_model()
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=["acc"], run_eagerly=True)
        return model

    reply = ask(kerasx.flower.evaluate_handler(build_other, load_data), 11)
    with pytest.raises(ValueError, match=r"client 11 has \['loss', 'acc'\]"):
        fed_avg.aggregate_evaluate(1, [reply])
    del reply.content["kerasx"]
    with pytest.raises(ValueError, match="a reply has no metric state"):
        fed_avg.aggregate_evaluate(1, [reply])


def test_bfloat16_weights_travel():
    first, second = (keras.layers.Dense(2, dtype="bfloat16") for _ in range(2))
    first.build((None, 3))
    second.build((None, 3))
    kerasx.flower.assign_record(second, kerasx.flower.weights_record(first))
    np.testing.assert_array_equal(second.get_weights()[0], first.get_weights()[0], strict=True)


def test_mistakes_are_explained():
    train_handler = kerasx.flower.train_handler
    handler = train_handler(build_model, load_data)
    with pytest.raises(ValueError, match=r"kernel has shape \(2, 2\), not \(3, 3\)"):
        ask(handler, 11, arrays=[np.eye(2)])
    with pytest.raises(ValueError, match="epochs must be an integer of at least 1; got 0"):
        ask(handler, 11, config={"epochs": 0})
    with pytest.raises(ValueError, match="expected a compiled model"):
        ask(train_handler(keras.Sequential, load_data), 11)
    with pytest.raises(TypeError, match="load_data must return a tuple"):
        ask(train_handler(build_model, lambda _: [X, Y]), 11)
    with pytest.raises(ValueError, match="drop validation_split"):
        train_handler(build_model, load_data, validation_split=0.1)
    with pytest.raises(TypeError, match="example must be a tuple"):
        kerasx.flower.metrics_aggregator(build_model(), X)


def test_importing_kerasx_does_not_import_flower():
    assert run_python("import sys, kerasx; print('flwr' in sys.modules)").strip() == "False"


def test_the_client_in_the_manual_answers():
    namespace, page = {}, (ROOT / "docs/federated.md").read_text()
    for block in re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL):
        exec(block, namespace)
    request = message(11, arrays=namespace["model"].get_weights())
    reply = namespace["client"](request, Context(1, 11, {"partition-id": 1}, RecordDict(), {}))
    _, scores = namespace["strategy"].aggregate_train(1, [reply])
    assert scores["num-examples"] == 32
