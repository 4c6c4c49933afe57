"""The handlers and the strategy, with messages passed in this process."""

import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, Metadata, RecordDict
from flwr.clientapp import mod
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


def test_a_round_of_full_batches_is_one_central_step(fed_avg, caplog):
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
    arrays, scores = fed_avg.aggregate_train(1, replies)
    assert "Client 22 has NaN or infinity in its weights" in caplog.text
    gradient = X[:8].T @ (softmax(2 * X[:8]) - np.eye(3)[Y[:8]]) / 8
    close(arrays.to_numpy_ndarrays()[0], 2 * np.eye(3) - 0.5 * gradient)
    assert scores["num-examples"] == 8


def test_a_client_that_diverges_or_has_bad_labels_is_left_out(fed_avg, caplog):
    def load_spoiled(context):
        x, y = load_data(context)
        return x * (np.nan if context.node_id == 22 else 1), y

    reply = ask(kerasx.flower.train_handler(build_model, load_spoiled), 22)
    assert "Client 22 has NaN" in reply.error.reason
    handler = kerasx.flower.evaluate_handler(build_model, load_spoiled)
    scores = fed_avg.aggregate_evaluate(1, [ask(handler, node) for node in (11, 22)])
    assert "Client 22 has NaN or infinity in its metrics" in caplog.text
    close(scores["loss"], reference.log_loss(Y[:8], softmax(2 * X[:8]), labels=[0, 1, 2]))

    def build_without_metrics():
        model = build_model()
        model.compile("sgd", kerasx.FocalLoss())
        return model

    with pytest.raises(ValueError, match="y_true holds 9"):
        ask(kerasx.flower.train_handler(build_without_metrics, lambda _: (X, Y * 0 + 9)), 11)


def test_fed_prox_pulls_towards_the_received_weights():
    handler = kerasx.flower.train_handler(build_model, load_data, epochs=2)
    reply = ask(handler, 11, config={"learning-rate": 0.5, "proximal-mu": 0.8})
    kernel = start = 2 * np.eye(3)
    for _ in range(2):
        gradient = X[:8].T @ (softmax(X[:8] @ kernel) - np.eye(3)[Y[:8]]) / 8
        kernel = kernel - 0.5 * (gradient + 0.8 * (kernel - start))
    close(reply.content["arrays"].to_numpy_ndarrays()[0], kernel)


def one_round(server, handler, nodes):
    arrays, config = ArrayRecord([2 * np.eye(3, dtype="float32")]), {"learning-rate": 0.5}
    grid = SimpleNamespace(get_node_ids=lambda: nodes)
    replies = [
        handler(sent, Context(1, sent.metadata.dst_node_id, {}, RecordDict(), {}))
        for sent in server.configure_train(1, arrays, ConfigRecord(config), grid)
    ]
    return server.aggregate_train(1, replies)


def gradient_of(node):
    x, y = X[ROWS[node]], Y[ROWS[node]]
    return x.T @ (softmax(2 * x) - np.eye(3)[y]) / len(x)


def test_q_fed_avg_weighs_the_clients_by_their_losses():
    aggregate = kerasx.flower.metrics_aggregator(build_model(), (X[:8], Y[:8]))
    server = strategy.QFedAvg(0.5, q=2, train_metrics_aggr_fn=aggregate)
    arrays, scores = one_round(server, kerasx.flower.train_handler(build_model, load_data), ROWS)
    steps = heights = 0
    for node in 11, 22:
        loss = reference.log_loss(Y[ROWS[node]], softmax(2 * X[ROWS[node]]), labels=[0, 1, 2])
        steps += loss**2 * gradient_of(node)
        heights += 2 * loss * (gradient_of(node) ** 2).sum() + loss**2 / 0.5
    close(arrays.to_numpy_ndarrays()[0], 2 * np.eye(3) - steps / heights)
    assert scores["num-examples"] == 24


@pytest.mark.parametrize(
    ("wrapper", "sizes", "clip"),
    [
        (strategy.DifferentialPrivacyServerSideFixedClipping, (100, 4), None),
        (strategy.DifferentialPrivacyServerSideAdaptiveClipping, (4, 100), None),
        (strategy.DifferentialPrivacyClientSideFixedClipping, (100, 4), mod.fixedclipping_mod),
        (
            strategy.DifferentialPrivacyClientSideAdaptiveClipping,
            (4, 100),
            mod.adaptiveclipping_mod,
        ),
    ],
)
def test_a_private_round_goes_on_without_the_clients_that_fail(
    wrapper, sizes, clip, fed_avg, caplog
):
    def load(context):
        # Client 33 has no data, and 55 cannot load its own.
        return (X * np.nan, Y) if context.node_id == 44 else load_data(context)

    train = kerasx.flower.train_handler(build_model, load)
    handler = (lambda *request: clip(*request, train)) if clip else train
    arrays, scores = one_round(wrapper(fed_avg, 0, *sizes), handler, [11, 33, 44, 55])
    close(arrays.to_numpy_ndarrays()[0], 2 * np.eye(3) - 0.5 * gradient_of(11))
    assert scores["num-examples"] == 8
    for words in "Client 33 has 0 examples", "Client 44 has NaN", "Client 55 failed":
        assert words in caplog.text
    assert one_round(wrapper(strategy.FedAvg(), 0, *sizes), handler, [11, 33]) == (None, None)
    assert "unless they wrap kerasx.flower.FedAvg" in caplog.text


def test_named_arrays_keep_their_names(fed_avg):
    named = {"kernel": Array(2 * np.eye(3, dtype="float32"))}
    replies = [ask(kerasx.flower.train_handler(build_model, load_data), 11, arrays=named)]
    adam = strategy.FedAdam()
    adam.current_arrays = {"kernel": named["kernel"].numpy()}
    for server in adam, fed_avg:
        assert list(server.aggregate_train(1, replies)[0]) == ["kernel"]

    model = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
    by_path = {x.path: Array(np.full(1, at, "float32")) for at, x in enumerate(model.weights)}
    model = keras.models.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
    kerasx.flower.assign_record(model, ArrayRecord(dict(reversed(by_path.items()))))
    close(model.get_weights(), [[0], [1], [2], [3]])


def test_another_weighting_is_refused_at_once():
    with pytest.raises(ValueError, match="weighted_by_key must be 'num-examples'"):
        kerasx.flower.FedAvg(build_model(), (X[:8], Y[:8]), weighted_by_key="area")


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


def test_a_round_of_empty_clients_is_left_out(fed_avg, caplog):
    replies = [ask(kerasx.flower.train_handler(build_model, load_data), 33)]
    for server in fed_avg, strategy.FedAvg(), strategy.FedMedian(), strategy.FedProx():
        assert server.aggregate_train(1, replies) == (None, None)
    replies = [ask(kerasx.flower.evaluate_handler(build_model, load_data), 33)]
    assert dict(fed_avg.aggregate_evaluate(1, replies)) == {"num-examples": 0}
    assert "Client 33 has 0 examples" in caplog.text
    assert "this round is left out" in caplog.text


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
