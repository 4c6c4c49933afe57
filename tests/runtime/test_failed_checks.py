"""A failed check speaks in every compiled run, and leaves the model fit to go on."""

import keras
import numpy as np
import pytest
from support import BACKEND, close, run_python

import kerasx

pytestmark = [pytest.mark.slow, pytest.mark.outside_torch_graph]
DEFERS = pytest.mark.skipif(BACKEND == "torch", reason="torch raises at once")
ONLY_JAX = pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
QUIET = {"batch_size": 2, "verbose": 0}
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


@pytest.mark.parametrize("steps", [1, 2])
def test_a_metric_raises_before_any_callback_sees_the_epoch(steps, tmp_path):
    model = two_outputs({"b": kerasx.Recall()}, steps_per_execution=steps)
    seen, path = Seen(), tmp_path / "best.weights.h5"
    best = keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True)
    for words, data in BAD.items():
        for train, validation in (data, GOOD), (GOOD, data):
            with pytest.raises(ValueError, match=words):
                model.fit(*train, validation_data=validation, callbacks=[best, seen], **QUIET)
            assert_finite_state(model)
        with pytest.raises(ValueError, match=words):
            model.evaluate(*data, **QUIET)
    assert seen.epochs == 0
    assert not path.exists()
    losses = model.fit(*GOOD, epochs=3, shuffle=False, **QUIET).history["loss"]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    ("steps", "metric", "jit"),
    [
        (1, kerasx.Recall, True),
        (2, lambda: kerasx.recall, True),
        pytest.param(1, lambda: kerasx.recall, False, marks=ONLY_JAX),
    ],
)
def test_the_callback_raises_after_the_batch_with_or_without_a_metric_object(steps, metric, jit):
    model = two_outputs({"b": metric()}, steps_per_execution=steps, jit_compile=jit)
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
        assert seen.batches == 2 // steps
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
def test_unheard_a_layer_gives_a_nan_loss_and_spares_the_later_ones(make, call_options):
    model, bad = masked_model(make(), **call_options), (X, spoiled(MASK, 2))
    assert np.isnan(model.fit(bad, IDS[:, :1], **QUIET).history["loss"][0])
    assert_finite_state(model)
    assert np.isnan(model.predict(bad, **QUIET)[:, 0]).tolist() == [0, 0, 0, 0, 1, 1, 0, 0]


@ONLY_JAX
def test_a_layer_still_trains_under_remat():
    with keras.RematScope():
        layer = kerasx.SequencePooling("mean")
    with pytest.warns(UserWarning, match="a failed check cannot reach the loss"):
        history = masked_model(layer).fit((X, MASK), IDS[:, :1], **QUIET).history
    assert np.isfinite(history["loss"][0])


@DEFERS
@pytest.mark.parametrize("jit", [True, pytest.param(False, marks=ONLY_JAX)])
def test_a_failure_stays_with_its_model(jit):
    unheard, other = (two_outputs(x, jit_compile=jit) for x in (None, {"b": kerasx.Recall()}))
    assert np.isnan(unheard.evaluate(X, [spoiled(IDS, 255), IDS], **QUIET)[0])
    if jit:
        # A trace that ends in an exception leaves its checks behind too.
        with pytest.raises(ValueError, match="y_true has shape"):
            unheard.test_on_batch(X, [IDS[:, :3], IDS])
    assert np.isfinite(other.evaluate(*GOOD, **QUIET)).all()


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


@DEFERS
@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [
        (kerasx.FocalLoss() + keras.losses.SparseCategoricalCrossentropy(), IDS, 7),
        (kerasx.DiceLoss() + "mse", np.eye(3)[IDS], np.nan),
    ],
)
def test_a_failed_term_keeps_the_labels_from_keras_s_terms(loss, good, bad):
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.Dense(3, "softmax")])
    model.compile("adam", loss, jit_compile=True)
    assert np.isnan(model.fit(X, spoiled(good, bad), **QUIET).history["loss"][0])
    assert_finite_state(model)
