import io

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference
from support import close

import kerasx

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], 8)
ONE_HOT = np.eye(3, dtype="float32")[LABELS]
SCORES = RNG.dirichlet(np.ones(3), 24).astype("float32") * 0.75 + ONE_HOT * 0.25


def sent(metrics):
    """The state after a trip through a file that allows no pickle."""
    file = io.BytesIO()
    np.savez(file, **kerasx.metric_state(metrics))
    return np.load(io.BytesIO(file.getvalue()), allow_pickle=False)


def updated(metric, *data):
    metric.update_state(*(data or (ONE_HOT[:8], SCORES[:8])))
    return metric


@settings(max_examples=4)
@given(st.permutations(range(24)))
def test_any_split_gives_the_pooled_scores(order):
    def make():
        return [kerasx.F1Score(), kerasx.MatthewsCorrelation(), kerasx.AUROC()]

    states = [sent(make())]  # of a client with no data
    for rows in np.reshape(order, (3, 8)):
        states.append(sent([updated(metric, LABELS[rows], SCORES[rows]) for metric in make()]))
    pooled = make()
    partial = kerasx.merge_metric_states(states[:2])
    kerasx.merge_metric_states(iter([partial, states[0], *states[2:]]), into=pooled)
    close(pooled[0].result(), reference.f1_score(LABELS, SCORES.argmax(1), average="macro"))
    close(pooled[1].result(), reference.matthews_corrcoef(LABELS, SCORES.argmax(1)))
    close(pooled[2].result(), reference.roc_auc_score(ONE_HOT, SCORES))


@pytest.mark.parametrize(
    "make",
    [
        keras.metrics.CategoricalAccuracy,
        keras.metrics.RootMeanSquaredError,
        keras.metrics.Precision,
        keras.metrics.F1Score,
        lambda: keras.metrics.R2Score(class_aggregation=None),
        lambda: keras.metrics.AUC(multi_label=True, label_weights=[1, 2, 3]),
        lambda: keras.metrics.OneHotMeanIoU(3),
        lambda: keras.metrics.MeanMetricWrapper(keras.losses.mean_absolute_error),
    ],
)
def test_keras_s_metrics_give_what_one_object_gives(make):
    batches = [(ONE_HOT[at : at + 8], SCORES[at : at + 8]) for at in (0, 8, 16)]
    central, pooled = make(), updated(make())
    states = [sent(make()), *(sent(updated(make(), *batch)) for batch in batches)]
    kerasx.merge_metric_states(states, into=pooled)
    for batch in batches:
        central.update_state(*batch)
    close(pooled.result(), keras.ops.convert_to_numpy(central.result()))


def test_counts_past_float32_stay_whole():
    big = updated(kerasx.Recall(), [1], [0.9], [2.0**30])
    small = updated(kerasx.Recall(), [1], [0.9], [1.0])
    pooled = kerasx.Recall()
    merged = kerasx.merge_metric_states([sent(big), *[sent(small)] * 3], into=pooled)
    assert merged["0.weight"] == kerasx.metric_state(pooled)["0.weight"] == 2**30 + 3


@pytest.mark.slow
def test_a_model_s_losses_are_weighted_by_examples():
    def make():
        inputs = keras.Input((3,))
        model = keras.Model(inputs, [keras.layers.Identity()(inputs) for _ in range(2)])
        metrics = [[kerasx.F1Score()], [kerasx.F1Score()]]
        model.compile(loss=["mse", "mae"], metrics=metrics)
        return model

    client, server = make(), make()
    truth, states = [ONE_HOT, np.roll(ONE_HOT, 1, 1)], []
    for rows in (slice(0, 8), slice(8, 24)):
        client.evaluate(SCORES[rows], [y[rows] for y in truth], batch_size=8, verbose=0)
        states.append(sent(client))
    with pytest.raises(ValueError, match="has not made its metrics"):
        kerasx.merge_metric_states(states, into=server)
    server.evaluate(SCORES[:8], [ONE_HOT[:8]] * 2, verbose=0)
    kerasx.merge_metric_states(states, into=server)
    results = server.get_metrics_result()
    close(results["loss"], np.mean((SCORES - truth[0]) ** 2) + np.abs(SCORES - truth[1]).mean())
    for name, y in zip(server.output_names, truth, strict=True):
        expected = reference.f1_score(y.argmax(1), SCORES.argmax(1), average="macro")
        close(results[f"{name}_f1_score"], expected)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (kerasx.F1Score, lambda: kerasx.F1Score(threshold=0.25), "'f1_score' of client b.*=0.25"),
        (kerasx.Precision, keras.metrics.Precision, "class='Precision'.*'kerasx>Precision'"),
        (keras.metrics.AUC, lambda: keras.metrics.AUC(curve="PR"), "client b has curve='PR'"),
        (keras.metrics.Mean, lambda: keras.metrics.Mean(name="loss"), "quantity='loss'"),
        (kerasx.F1Score, lambda: [kerasx.F1Score(), kerasx.AUROC()], "client b has the metrics"),
        (
            lambda: updated(kerasx.F1Score()),
            lambda: updated(kerasx.F1Score(), [0, 1], np.eye(2)),
            "client b has state of shapes",
        ),
    ],
)
def test_unlike_metrics_are_refused_by_name(first, second, message):
    with pytest.raises(ValueError, match=message):
        kerasx.merge_metric_states([sent(first()), sent(second())], names=["a", "b"])
    with pytest.raises(ValueError, match=message.replace("client b", "into")):
        kerasx.merge_metric_states([sent(first())], into=second())


def test_state_must_be_known_to_add_up():
    class Latest(keras.metrics.Sum):
        def update_state(self, values):
            self.total.assign(values)

    class Doubled(keras.metrics.Sum):
        additive_state = True

        def update_state(self, values):
            super().update_state(2 * values)

    with pytest.raises(ValueError, match=r"'last' \(Latest\) is not known to be additive"):
        kerasx.metric_state([kerasx.F1Score(), Latest(name="last")])
    with pytest.raises(ValueError, match="'gap' wraps a lambda"):
        kerasx.metric_state(keras.metrics.MeanMetricWrapper(lambda a, b: a - b, name="gap"))
    pooled = Doubled()
    kerasx.merge_metric_states([sent(updated(Doubled(), x)) for x in (1.0, 2.0)], into=pooled)
    close(pooled.result(), 6)
    pooled.add_variable((), "zeros", aggregation="mean")
    with pytest.raises(ValueError, match="not known to be additive"):
        kerasx.metric_state(pooled)


def test_a_refusal_leaves_every_metric_as_it_was():
    state = sent([updated(keras.metrics.Sum(), 5.0), updated(keras.metrics.F1Score())])
    into = [updated(keras.metrics.Sum(), 1.0), keras.metrics.F1Score()]
    with pytest.raises(ValueError, match="makes its variables in its first update"):
        kerasx.merge_metric_states([state], into=into)
    close(into[0].result(), 1)


def test_integer_counts_do_not_wrap():
    metric = keras.metrics.MeanIoU(2, dtype="int32")
    metric.variables[0].assign(np.full((2, 2), 2**30))
    with pytest.raises(ValueError, match="reach 2147483648"):
        kerasx.merge_metric_states([sent(metric)] * 2, into=metric)


def test_a_client_with_nan_is_named_and_not_hidden():
    states = [sent(updated(kerasx.Recall(), [1], [x])) for x in (0.9, np.nan)]
    pooled = kerasx.Recall()
    with pytest.warns(UserWarning, match="'recall' of client 1 holds NaN"):
        kerasx.merge_metric_states(states, into=pooled)
    close(pooled.result(), np.nan)


def test_what_is_no_state_or_metric_is_explained():
    state = kerasx.metric_state(keras.metrics.Sum())
    for bad in ({}, None, keras.metrics.Sum(), {"metrics": state["metrics"]}):
        with pytest.raises(ValueError, match="client 1 gave is not a whole result"):
            kerasx.merge_metric_states([state, bad])
    with pytest.raises(ValueError, match="no state to merge"):
        kerasx.merge_metric_states([])
    with pytest.raises(TypeError, match=r"Pass \[state\]"):
        kerasx.merge_metric_states(state)
    with pytest.raises(TypeError, match="got 'accuracy'"):
        kerasx.metric_state("accuracy")
    with pytest.raises(ValueError, match="must be compiled"):
        kerasx.metric_state(keras.Sequential())
