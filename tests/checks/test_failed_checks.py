"""A failed check speaks in every compiled run, and leaves the model fit to go on."""

import re
import sys

import keras
import numpy as np
import pytest
from support import BACKEND, close, run_python

import kerasx
from kerasx.training import steps

pytestmark = [pytest.mark.each_backend, pytest.mark.slow, pytest.mark.outside_torch_graph]
DEFERS = pytest.mark.skipif(BACKEND == "torch", reason="torch raises at once")
ONLY_JAX = pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
QUIET = {"batch_size": 2, "verbose": 0}
IN_ORDER = {**QUIET, "shuffle": False}
random = np.random.default_rng(0)
X, IDS = random.random((8, 4, 2)).astype("float32"), random.integers(0, 3, (8, 4))


def spoiled(array, value):
    """In the third of four batches."""
    array = array.copy()
    array[4, 1] = value
    return array


def two_outputs(metrics=None, **options):
    inputs = keras.Input((4, 2))
    x = kerasx.LogNormalization(mean=[0, 0], deviation=[1, 1])(keras.layers.Identity()(inputs))
    outputs = [keras.layers.Dense(3, name=name)(x) for name in "ab"]
    model = keras.Model(inputs, outputs)
    plain = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=7)
    losses = [kerasx.DiceLoss(from_logits=True), plain]
    model.compile("adam", losses, metrics=metrics, **{"jit_compile": True, **options})
    return model


GOOD = X, [IDS, IDS]
BAD = {
    "LogNormalization: inputs holds -1,": (spoiled(X, -1), [IDS, IDS]),
    "DiceLoss: y_true holds 255,": (X, [spoiled(IDS, 255), IDS]),
    "Recall: y_true holds 7,": (X, [IDS, spoiled(IDS, 7)]),
}


class Seen(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.batches, self.epochs = 0, 0

    def on_train_batch_end(self, batch, logs=None):
        self.batches += 1

    def on_epoch_end(self, epoch, logs=None):
        self.epochs += 1

    on_test_batch_end = on_predict_batch_end = on_train_batch_end


def assert_finite_state(model):
    for variable in *model.variables, *model.optimizer.variables:
        assert np.isfinite(variable.numpy()).all(), variable.path


def classifier(loss, kind=keras.Model, layer=None, **options):
    inputs = keras.Input((4, 2))
    outputs = keras.layers.Dense(3, "softmax")(inputs if layer is None else layer(inputs))
    model = kind(inputs, outputs)
    model.compile("adam", loss, **{"jit_compile": True, **options})
    return model


class OwnLoss(keras.Model):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return kerasx.dice_loss(y, y_pred)


class OwnStep(keras.Model):
    """Its steps use nothing of Keras's but the tracker, so kerasx is first met inside one."""

    def train_step(self, *arguments):
        return steps.run_step(self, lambda data: self.step(*data[:2], learns=True), *arguments)

    def test_step(self, *arguments):
        return steps.run_step(self, lambda data: self.step(*data[:2], learns=False), *arguments)

    def step(self, x, y, learns):
        def loss():
            return (kerasx.dice_loss(y, self(x)),)

        variables = self.trainable_variables
        (value,) = steps.descend(self, self.optimizer, variables, loss) if learns else loss()
        self.metrics[0].update_state(value)
        return {"loss": self.metrics[0].result()}


class TapedStep(keras.Model):
    """As Keras's guide has it for TensorFlow: it never calls `get_metrics_result`."""

    def train_step(self, data):
        import tensorflow as tf

        x, y = data
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        for metric in self.metrics:
            metric.update_state(*([loss] if metric.name == "loss" else [y, y_pred]))
        return {metric.name: metric.result() for metric in self.metrics}


def gan():
    generator = keras.Sequential([keras.layers.Dense(2, "softplus")])
    critic = keras.Sequential([normalization(), keras.layers.Dense(1)])
    model = kerasx.GAN(generator, critic, 2)
    model.compile(jit_compile=True)
    return model


def normalization():
    return kerasx.LogNormalization(mean=[0, 0], deviation=[1, 1])


ROWS, SPARSE = np.eye(3, dtype="float32")[IDS], "sparse_categorical_crossentropy"
BAD_ID = (X, IDS), (X, spoiled(IDS, 255)), "y_true holds 255,"
BAD_ROW = (X, ROWS), (X, spoiled(ROWS, np.nan)), "y_true holds NaN"
# A model, good and bad data, and the words of the error.
SETUPS = {
    "a loss": (lambda: classifier(kerasx.FocalLoss()), *BAD_ID),
    "a layer": (
        lambda: classifier(SPARSE, layer=normalization()),
        (X, IDS),
        (spoiled(X, -1), IDS),
        "LogNormalization: inputs holds -1,",
    ),
    "a metric": (lambda: classifier("mse", metrics=[kerasx.Recall()]), *BAD_ROW),
    "a sum": (lambda: classifier(-0.5 * kerasx.DiceLoss() + "mse"), *BAD_ROW),
    "two outputs": (
        two_outputs,
        GOOD,
        (X, [spoiled(IDS, 255), IDS]),
        "DiceLoss: y_true holds 255,",
    ),
    "several steps at once": (
        lambda: classifier(kerasx.dice_loss, steps_per_execution=2),
        *BAD_ID,
    ),
    "compute_loss": (lambda: classifier(None, OwnLoss), *BAD_ID),
    "train_step": (lambda: classifier(None, OwnStep), *BAD_ID),
    "GAN": (gan, (X[:, 0],), (spoiled(X[:, 0], -1),), "inputs holds -1,"),
}
if BACKEND == "jax":
    SETUPS["not compiled"] = lambda: classifier(kerasx.dice_loss, jit_compile=False), *BAD_ID
if BACKEND == "tensorflow":
    SETUPS["tape"] = lambda: classifier("mse", TapedStep, metrics=[kerasx.Recall()]), *BAD_ROW


# TensorFlow takes seconds to trace each.
FURTHER = dict.fromkeys(
    ("a sum", "two outputs", "several steps at once", "compute_loss", "GAN"),
    pytest.mark.full_matrix("tensorflow"),
)


@pytest.mark.parametrize("setup", [pytest.param(x, marks=FURTHER.get(x, ())) for x in SETUPS])
def test_fit_and_evaluate_raise_before_any_callback_sees_the_epoch(setup, tmp_path, capfd):
    if (setup, BACKEND) == ("a metric", "torch"):
        pytest.skip("there Keras's loss has moved the weights before the metric sees the batch")
    make, good, bad, words = SETUPS[setup]
    model, seen, path = make(), Seen(), tmp_path / "best.weights.h5"
    best = keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True)
    for train, validation in (bad, good), (good, bad):
        with pytest.raises(ValueError, match=words):
            model.fit(*train, validation_data=validation, callbacks=[best, seen], **IN_ORDER)
        assert_finite_state(model)
    with pytest.raises(ValueError, match=words):
        model.evaluate(*bad, **QUIET)
    assert_finite_state(model)
    assert seen.epochs == 0
    assert not path.exists()
    assert words not in capfd.readouterr().err

    before = model.get_weights()
    history = model.fit(*good, validation_data=good, epochs=2, **QUIET).history
    assert np.isfinite(list(history.values())).all()
    assert not np.array_equal(model.get_weights()[-1], before[-1])


@DEFERS
def test_a_mistake_is_found_within_twice_as_many_steps_and_nothing_is_learnt_from_it_on():
    model, x, y = classifier(kerasx.FocalLoss()), np.tile(X, (8, 1, 1)), np.tile(IDS, (8, 1))
    start = [variable.numpy() for variable in (*model.variables, *model.optimizer.variables)]
    for first_bad, steps_seen in (0, 1), (4, 7), (20, 31):
        seen, bad = Seen(), np.where(np.arange(64)[:, None] == 2 * first_bad, 255, y)
        with pytest.raises(ValueError, match="y_true holds 255,"):
            model.fit(x, bad, callbacks=[seen], **IN_ORDER)
        assert seen.batches <= steps_seen
        assert model.optimizer.iterations == {0: 0, 4: 4, 20: 24}[first_bad]
        if not first_bad:
            close(model.get_weights()[0], start[0], atol=0, rtol=0)
    with pytest.raises(ValueError, match="y_true holds 255,"):
        model.train_on_batch(x[:2], bad[40:42])
    assert np.isfinite(model.train_on_batch(x[:2], y[:2]))


@DEFERS
def test_a_callback_that_evaluates_between_batches_hides_no_failure():
    class Validate(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                self.model.evaluate(X, IDS, **QUIET)

    model, validate = classifier(kerasx.FocalLoss()), Validate()
    with pytest.raises(ValueError, match="y_true holds 255,"):
        model.fit(X, spoiled(IDS, 255), callbacks=[validate], **IN_ORDER)
    assert_finite_state(model)
    assert np.isfinite(model.fit(X, IDS, callbacks=[validate], **IN_ORDER).history["loss"][0])


@pytest.mark.parametrize("at_once", [1, pytest.param(2, marks=pytest.mark.full_matrix)])
def test_the_callback_raises_after_the_very_batch_and_in_predict(at_once):
    model = two_outputs({"b": kerasx.recall}, steps_per_execution=at_once)
    expected = model.predict(X, **QUIET)
    predicted = model.predict(X, callbacks=[kerasx.RaiseOnInvalidInput()], **QUIET)
    close(predicted, expected)
    runs = [
        (words, method, data, more)
        for words, data in BAD.items()
        for method, more in ((model.fit, {"shuffle": False}), (model.evaluate, {}))
    ]
    runs.append(("inputs holds -1,", model.predict, [spoiled(X, -1)], {}))
    for words, method, data, more in runs:
        seen = Seen()
        with pytest.raises(ValueError, match=words):
            method(*data, callbacks=[kerasx.RaiseOnInvalidInput(), seen], **more, **QUIET)
        assert seen.batches == 2 // at_once
        assert_finite_state(model)
    history = model.fit(*GOOD, callbacks=[kerasx.RaiseOnInvalidInput()], **QUIET).history
    assert np.isfinite(list(history.values())).all()
    assert np.isfinite(model.predict(X, **QUIET)).all()


def masked_model(layer, **call_options):
    inputs = keras.Input((4, 2)), keras.Input((4,), dtype="int32")
    x = layer(keras.layers.Dense(2)(inputs[0]), padding_mask=inputs[1], **call_options)
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Flatten()(x)))
    model.compile("adam", "mse", jit_compile=True)
    return model


MASK = np.ones((8, 4), "int32")


@DEFERS
@pytest.mark.parametrize(
    ("make", "call_options"),
    [
        (lambda: kerasx.SelfAttention(1, 2), {}),
        (lambda: kerasx.SequencePooling("mean"), {}),
        (lambda: kerasx.TokenClassificationHead(2), {"training": False}),
    ],
)
@pytest.mark.filterwarnings("ignore:Layer 'flatten")
def test_a_layer_s_failure_spares_the_later_layers_and_predicts_nan(make, call_options):
    model, bad = masked_model(make(), **call_options), (X, spoiled(MASK, 2))
    with pytest.raises(ValueError, match="padding_mask holds 2,"):
        model.fit(bad, IDS[:, :1], **QUIET)
    assert_finite_state(model)
    assert np.isnan(model.predict(bad, **QUIET)[:, 0]).tolist() == [0, 0, 0, 0, 1, 1, 0, 0]


@ONLY_JAX
def test_a_failure_under_remat_raises_too():
    with keras.RematScope():
        layer = kerasx.SequencePooling("mean")
    model = masked_model(layer)
    with pytest.raises(ValueError, match="padding_mask holds 2,"):
        model.fit((X, spoiled(MASK, 2)), IDS[:, :1], **QUIET)
    assert np.isfinite(model.fit((X, MASK), IDS[:, :1], **QUIET).history["loss"][0])


@DEFERS
def test_without_a_model_a_loss_is_infinite_and_a_metric_raises_later():
    loss, metric = -1 * kerasx.DiceLoss(), kerasx.Recall()
    metric.update_state(IDS, ROWS)
    if BACKEND == "jax":
        import jax

        state = [variable.value for variable in metric.variables]
        state = jax.jit(metric.stateless_update_state)(state, spoiled(IDS, 7), ROWS)
        for variable, value in zip(metric.variables, state, strict=True):
            variable.assign(value)
        compiled = jax.jit
    else:
        import tensorflow as tf

        compiled = tf.function(jit_compile=True)
        compiled(lambda *x: metric.update_state(*x))(spoiled(IDS, 7), ROWS)
    assert compiled(lambda *x: loss(*x))(spoiled(IDS, 7), ROWS) == np.inf
    with pytest.raises(ValueError, match="Recall: y_true holds 7,"):
        metric.result()


@DEFERS
def test_a_failure_stays_with_its_model():
    shared = kerasx.DiceLoss()
    failing, other = classifier(shared), classifier(shared)

    class Interrupt(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None):
            assert np.isfinite(other.evaluate(X, IDS, **QUIET))

    with pytest.raises(ValueError, match="y_true holds 255,"):
        failing.evaluate(X, spoiled(IDS, 255), callbacks=[Interrupt()], **QUIET)


@pytest.mark.full_matrix("tensorflow")
def test_a_prediction_that_is_not_finite_is_no_failure():
    model = two_outputs({"b": kerasx.Recall()})
    callbacks = [kerasx.RaiseOnInvalidInput()]
    assert np.isnan(model.evaluate(spoiled(X, np.nan), GOOD[1], callbacks=callbacks, **QUIET)).all()


@ONLY_JAX
def test_jax_prints_the_message_unless_it_caches_or_exports(capfd, tmp_path):
    import jax

    def lowered():
        return jax.jit(lambda x: kerasx.one_hot(x, 2)).lower(np.array([5]))

    assert np.isnan(lowered().compile()(np.array([5]))).all()
    assert "one_hot: labels holds 5," in capfd.readouterr().err
    exported = jax.export.export(jax.jit(lambda x: kerasx.one_hot(x, 2)))(np.array([5]))
    assert np.isnan(exported.call(np.array([5]))).all()
    close(jax.vmap(lambda x: kerasx.one_hot(x, 2))(np.array([[1], [5]]))[0], [[0, 1]])
    assert "one_hot: labels holds 5," in capfd.readouterr().err


CACHED = """
import pathlib, sys, jax, keras, numpy as np, kerasx
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "softmax")])
model.compile("sgd", kerasx.FocalLoss(), metrics=[kerasx.Recall()])
try:
    model.fit(np.eye(2), np.array([0, 3]), verbose=0)
except ValueError as error:
    print(error, *(x.name for x in pathlib.Path(jax.config.jax_compilation_cache_dir).iterdir()))
"""


@ONLY_JAX
def test_a_step_with_checks_enters_the_persistent_cache(tmp_path):
    printed = run_python(
        CACHED,
        JAX_COMPILATION_CACHE_DIR=str(tmp_path),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    assert "FocalLoss: y_true holds 3," in printed
    assert "jit_train_step" in printed


@ONLY_JAX
def test_in_a_user_s_own_step_a_failed_term_keeps_the_labels_from_keras_s_terms():
    import jax

    loss = kerasx.DiceLoss() + "mse"
    step = jax.jit(jax.value_and_grad(lambda y_pred, y_true: loss(y_true, y_pred)))
    value, gradient = step(ROWS, spoiled(ROWS, np.nan))
    assert value == np.inf
    assert not gradient.any()


@ONLY_JAX
def test_a_model_s_step_has_no_conditional_and_no_host_call(monkeypatch):
    import jax

    jit, programs = jax.jit, []

    def recording_jit(function, **options):
        def call(*arguments):
            programs.append(jit(function).lower(*arguments).as_text())
            return jit(function, **options)(*arguments)

        return call

    monkeypatch.setattr(sys.modules[keras.Model.fit.__module__], "jit", recording_jit)
    model = two_outputs({"b": kerasx.Recall()})
    model.train_on_batch(*GOOD)
    (program,) = programs
    assert "stablehlo.select" in program
    assert not re.findall(r"stablehlo\.(?:case|if)|callback", program)
