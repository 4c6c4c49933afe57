import keras
import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn.metrics import f1_score
from support import BACKEND, array, close

import kerasx
from kerasx.testing import check_layer

RANDOM = np.random.default_rng(0)
STATES = RANDOM.normal(size=(4, 5, 3)).astype("float32")
REAL = np.array([[0, 0, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 1, 1, 0], [1, 1, 1, 1, 1]], bool)
SPOILED = np.where(REAL[..., None], STATES, np.float32("nan"))
LAST = STATES[np.arange(4), [4, 1, 3, 4]]
HEADS = [kerasx.SequenceClassificationHead, kerasx.TokenClassificationHead]
# torch takes half a minute to compile a training step; the conformance suite compiles there.
JIT = BACKEND != "torch"


def built(head):
    head.build(STATES.shape)
    random = np.random.default_rng(1)
    head.set_weights([random.normal(size=weight.shape) for weight in head.weights])
    return head


def dense(layer, x):
    kernel, bias = layer.get_weights()
    return x.astype(float) @ kernel + bias


def model_of(head, argument="padding_mask"):
    states, padding = keras.Input((None, 3)), keras.Input((None,), dtype="int32")
    return keras.Model([states, padding], head(states, **{argument: padding}))


def test_it_pools_and_then_projects():
    head = built(kerasx.SequenceClassificationHead(2, pooling="max", hidden_dim=6))
    pooled = np.nanmax(SPOILED, axis=1)
    expected = dense(head.classifier, np.tanh(dense(head.hidden, pooled)))
    close(head(SPOILED, padding_mask=REAL), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"dropout": 0.5}, [0, 2 * np.tanh(1)]),
        ({"pooled_dropout": 0.5}, [0, np.tanh(2)]),
        ({"dropout": 0.5, "pooled_dropout": 0.5}, [0, 2 * np.tanh(2)]),
    ],
)
def test_where_dropout_falls(options, values):
    head = kerasx.SequenceClassificationHead(16, hidden_dim=16, use_bias=False, **options)
    ones = np.ones((4, 5, 16), "float32")
    head.build(ones.shape)
    head.set_weights([np.eye(16)] * 2)
    close(np.unique(array(head(ones, padding_mask=REAL, training=True)).round(5)), values, 1e-5)
    close(head(ones, padding_mask=REAL), np.full((4, 16), np.tanh(1)))


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("hidden_dim", [None, 6])
def test_logits_are_float32_under_mixed_precision(kind, hidden_dim):
    model = model_of(kind(2, hidden_dim=hidden_dim, dtype="mixed_bfloat16"))
    logits = model([STATES, REAL * 1])
    assert model.output.dtype == keras.backend.standardize_dtype(logits.dtype) == "float32"
    assert (
        array(keras.ops.cast(keras.ops.cast(logits, "bfloat16"), "float32")) != array(logits)
    ).any()


def test_a_frozen_head_has_nothing_to_train():
    head = kerasx.SequenceClassificationHead(2, pooling="attention", hidden_dim=6, trainable=False)
    model = model_of(head)
    assert (len(model.weights), len(model.trainable_weights)) == (5, 0)


def categorical(labels, logits):
    return -log_softmax(logits, -1)[np.arange(len(labels)), labels].mean()


def binary(labels, logits):
    return -np.log(expit(np.where(np.reshape(labels, logits.shape), logits, -logits))).mean()


def squared(targets, outputs):
    return np.mean((np.reshape(targets, outputs.shape) - outputs) ** 2)


IDS, YES_NO, SEVERAL = [0, 2, 1, 2], [0, 1, 1, 0], [[1, 1, 0], [0, 0, 0], [0, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("classes", "activation", "task", "labels", "reference"),
    [
        (3, None, {}, IDS, categorical),
        (3, "softmax", {}, IDS, categorical),
        (3, keras.activations.log_softmax, {}, IDS, categorical),
        (1, None, {}, YES_NO, binary),
        (1, "sigmoid", {}, YES_NO, binary),
        (3, None, {"multilabel": True}, SEVERAL, binary),
        (3, "sigmoid", {}, SEVERAL, binary),
        (1, None, {"regression": True}, [0.5, -3.0, 7.0, 2.0], squared),
        (3, None, {"regression": True}, LAST, squared),
    ],
)
def test_default_loss(classes, activation, task, labels, reference):
    head = built(kerasx.SequenceClassificationHead(classes, activation=activation))
    loss = head.default_loss(**task)(np.array(labels), head(STATES, padding_mask=REAL))
    close(loss, reference(labels, dense(head.classifier, LAST)), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "task", "message"),
    [
        ({"activation": "softmax"}, {"multilabel": True}, "yes/no labels matches"),
        ({"activation": "sigmoid"}, {"multilabel": False}, "exclusive classes matches"),
        ({"activation": "relu"}, {}, "activation='relu'"),
        ({}, {"multilabel": True, "regression": True}, "not both"),
        ({"num_classes": 1, "activation": "softmax"}, {}, "constant"),
        ({"activation": "sofmax"}, {}, "name of a Keras activation"),
        ({"dropout": 1}, {}, "dropout must be a number from 0"),
        ({"pooled_dropout": 0.1}, {}, "hidden_dim is None"),
    ],
)
def test_mismatches_are_refused(options, task, message):
    with pytest.raises(ValueError, match=f"SequenceClassificationHead: .*{message}"):
        kerasx.SequenceClassificationHead(**{"num_classes": 3, **options}).default_loss(**task)


@pytest.mark.parametrize("classes", [1, 3])
def test_token_labels_of_minus_100_count_nowhere(classes):
    head = built(kerasx.TokenClassificationHead(classes))
    labels = np.where(REAL, np.arange(5) % 2, -100)
    reference = binary if classes == 1 else categorical
    expected = reference(labels[REAL], dense(head.classifier, STATES[REAL]))
    close(head.default_loss()(labels, head(STATES)), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["padding_mask", pytest.param("token_ids", marks=pytest.mark.full_matrix), "keras"]
)
@pytest.mark.each_backend
def test_the_token_mask_reaches_losses_and_metrics(source):
    head = built(kerasx.TokenClassificationHead(3, pad_token_id=0))
    if source == "keras":
        model = keras.Sequential([keras.Input((None, 3)), keras.layers.Masking(), head])
        inputs = STATES * REAL[..., None]
    else:
        model, inputs = model_of(head, source), [SPOILED, REAL * 1]
    labels = np.random.default_rng(2).integers(0, 3, REAL.shape)
    labels[3, 0] = -100
    counted = REAL & (labels >= 0)
    logits = dense(head.classifier, STATES[counted])
    expected = {
        "loss": categorical(labels[counted], logits),
        "f1_score": f1_score(labels[counted], logits.argmax(-1), average="macro"),
    }
    metric = kerasx.F1Score(from_logits=True, ignore_class=-100)
    jit = JIT and source == "token_ids"
    model.compile("sgd", head.default_loss(), metrics=[metric], jit_compile=jit)
    evaluated = model.evaluate(inputs, labels, verbose=0, return_dict=True)
    fitted = model.fit(inputs, labels, verbose=0).history
    for name, value in expected.items():
        close(evaluated[name], value)
        close(fitted[name], [value])
    assert all(np.isfinite(weight).all() for weight in head.get_weights())


@pytest.mark.slow
@pytest.mark.each_backend
def test_nan_under_padding_does_not_change_training():
    head = built(kerasx.SequenceClassificationHead(3, pooling="attention", hidden_dim=6))
    model, start = model_of(head), head.get_weights()
    model.compile("sgd", head.default_loss(), jit_compile=JIT)
    real = REAL * [[1], [1], [1], [0]]

    def step(states):
        head.set_weights(start)
        model.train_on_batch([states, real], np.array(IDS))
        return head.get_weights()

    for before, clean, spoiled in zip(start, step(STATES), step(SPOILED), strict=True):
        assert np.isfinite(clean).all()
        assert (clean != before).any()
        np.testing.assert_array_equal(spoiled, clean)


@pytest.mark.slow
@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.each_backend
def test_a_bad_mask_in_a_step_spares_the_weights(kind):
    head = built(kind(3, hidden_dim=6))
    model, start = model_of(head), head.get_weights()
    model.compile("sgd", "mse", jit_compile=JIT)
    batch = [STATES, REAL * 7], np.zeros(head.compute_output_shape(STATES.shape), "float32")
    if BACKEND == "tensorflow":
        assert model.train_on_batch(*batch) == np.inf  # This call is where kerasx meets the model.
    with pytest.raises(ValueError, match="padding_mask holds 7"):
        model.train_on_batch(*batch)
    for before, after in zip(start, head.get_weights(), strict=True):
        np.testing.assert_array_equal(after, before)


@pytest.mark.slow
@pytest.mark.parametrize("kind", HEADS)
def test_conformance(kind):
    options = {"pooling": "attention"} if kind is kerasx.SequenceClassificationHead else {}
    head = kind(2, hidden_dim=6, hidden_activation=keras.activations.gelu, dropout=0.1, **options)
    head.build(STATES.shape)
    head.set_weights([RANDOM.normal(size=weight.shape) / 2 for weight in head.weights])
    check_layer(head, STATES, REAL.astype("int32"), mask=REAL, skip=["jit"])


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="SavedModel is TensorFlow's format")
@pytest.mark.each_backend
def test_saved_model_takes_any_batch_and_length(tmp_path):
    import tensorflow as tf

    states, ids = keras.Input((None, 3)), keras.Input((None,), dtype="int32")
    layers = [
        *(kerasx.SequencePooling(mode, pad_token_id=0) for mode in ("first", "mean", "max")),
        built(kerasx.SequenceClassificationHead(2, pad_token_id=0, hidden_dim=6, dropout=0.1)),
        built(kerasx.SequenceClassificationHead(2, pad_token_id=0, pooling="attention")),
        built(kerasx.TokenClassificationHead(2, pad_token_id=0)),
    ]
    model = keras.Model([states, ids], [layer(states, token_ids=ids) for layer in layers])
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    for batch, length in [(4, 5), (1, 3)]:
        inputs = [STATES[:batch, :length], REAL[:batch, :length].astype("int32")]
        for actual, expected in zip(served.serve(inputs), model(inputs), strict=True):
            close(actual, array(expected))
