"""What only shows inside `fit()`, across replicas or across processes."""

import json
import os
import shutil

import keras
import numpy as np
import pytest
from support import BACKEND, close, run_python

import kerasx
from kerasx.testing.common import call_with_unknown_sizes, tensor

pytestmark = [pytest.mark.each_backend, pytest.mark.slow]
random = np.random.default_rng(0)
X, IDS = random.normal(size=(8, 4, 2)).astype("float32"), random.integers(0, 3, (8, 4))
JIT = pytest.mark.parametrize(
    "jit", [pytest.param(False, marks=pytest.mark.full_matrix("jax")), True]
)


def small_model(**compile_options):
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Dense(3)])
    model.compile("sgd", **compile_options)
    return model


@JIT
@pytest.mark.parametrize(
    ("y", "weights", "words"),
    [
        (np.where(IDS == 2, 255, IDS), None, "y_true holds 255, but the 3 classes have ids 0..2"),
        pytest.param(
            np.where(np.eye(3)[IDS] > 0, np.nan, 0),
            None,
            "y_true holds NaN",
            marks=pytest.mark.full_matrix("tensorflow"),
        ),
        (IDS, np.full(8, np.nan), "sample_weight holds NaN"),
    ],
)
def test_a_failed_check_is_never_silent_and_spares_the_weights(y, weights, words, jit):
    loss = kerasx.DiceCrossentropyLoss(from_logits=True)
    model = small_model(loss=loss, weighted_metrics=[kerasx.DiceScore()], jit_compile=jit)
    before = model.get_weights()
    asserts = BACKEND == "tensorflow" and not jit
    with pytest.raises(Exception if asserts else ValueError, match=words):
        model.fit(X, y, sample_weight=weights, verbose=0)
    for after, expected in zip(model.get_weights(), before, strict=True):
        np.testing.assert_array_equal(after, expected)


@JIT
def test_a_non_finite_prediction_gives_nan_and_no_exception(jit):
    x = random.random((2, 50_000, 3)).astype("float32")
    x[1, 777, 1] = np.nan
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Identity()])
    metrics = [kerasx.DiceScore(), kerasx.Recall(multilabel=True)]
    model.compile(loss=kerasx.dice_loss, metrics=metrics, jit_compile=jit)
    assert np.isnan(model.evaluate(x, np.ones_like(x) * [1, 0, 0], verbose=0)).all()


@JIT
def test_masks_reach_losses_and_metrics_in_training(jit):
    tokens = np.array([[1, 2, 0, 0], [2, 0, 0, 0]])
    table = keras.initializers.Constant([[0.5, 0.5], [0.8, 0.2], [0.4, 0.6]])
    embedding = keras.layers.Embedding(3, 2, table, mask_zero=True)
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embedding])
    loss = kerasx.weighted_categorical_crossentropy
    model.compile("sgd", loss, metrics=[kerasx.HammingDistance()], jit_compile=jit)
    history = model.fit(tokens, np.array([[0, 1, 9, 9], [0, 9, 9, 9]]), verbose=0).history
    close(history["loss"], [-np.log([0.8, 0.6, 0.4]).mean()])
    close(history["hamming_distance"], [1 / 3])


def test_training_under_mixed_float16_learns():
    labels = (X[..., 0] > 0).astype(int)
    dense = keras.layers.Dense(2, dtype="mixed_float16")
    model = keras.Sequential([keras.Input((4, 2)), dense])
    optimizer = keras.optimizers.LossScaleOptimizer(
        keras.optimizers.SGD(2.0), initial_scale=2.0**20
    )
    model.compile(
        optimizer, kerasx.DiceCrossentropyLoss(from_logits=True), metrics=[kerasx.DiceScore()]
    )
    assert model.fit(X, labels, epochs=30, verbose=0).history["dice_score"][-1] > 0.9


def test_a_shape_error_stops_fit():
    model = small_model(loss=kerasx.DiceLoss(from_logits=True), metrics=[kerasx.DiceScore()])
    with pytest.raises(Exception, match=r"Dice\w+: y_true has shape \((8|None), 3\)"):
        model.fit(X, IDS[:, :3], verbose=0)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces with unknown sizes")
@pytest.mark.parametrize(
    ("function", "shapes", "words"),
    [
        (kerasx.dice_score, [(1, 2, 3), (1, 3, 2, 4)], "different sizes"),
        (kerasx.dice_loss, [(2, 15, 16, 3), (2, 16, 16, 3)], "different sizes"),
        (kerasx.hausdorff_distance, [(2, 15, 16, 3), (2, 16, 16, 3)], "different sizes"),
        (kerasx.psnr, [(1, 1, 2, 1), (1, 2, 2, 1)], "different sizes"),
        (kerasx.spot_rmse, [(1, 1, 2, 3), (1, 2, 2, 3)], "different sizes"),
        (kerasx.SequencePooling("mean"), [(1, 2, 3), (1, 1)], "one value per token"),
        (kerasx.AttentionGate(2), [(2, 4, 4, 3), (3, 2, 2, 3)], "one batch size"),
    ],
)
def test_sizes_that_differ_only_at_run_time(function, shapes, words):
    with pytest.raises(Exception, match=words):
        call_with_unknown_sizes(
            lambda first, second: function(first, second), *(tensor(np.ones(x)) for x in shapes)
        )


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces with unknown sizes")
def test_truth_whose_form_cannot_be_told():
    import tensorflow as tf

    def score(truth, shape, y_pred=((1.0, 0, 0), (0, 1, 0)), **options):
        return tf.function(
            lambda x: kerasx.dice_score(x, y_pred, **options),
            input_signature=[tf.TensorSpec(shape)],
        )(truth)

    close(score(tf.eye(3)[:2], (2, None)), 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="so it must be 3"):
        score(tf.ones((2, 1)), (2, None))
    with pytest.raises(ValueError, match="y_true has an unknown rank"):
        score(tf.ones((2, 1)), None)
    with pytest.raises(ValueError, match="Set its shape"):
        score(tf.ones((2, 1)), (2, None), [[0], [1]], sparse_y_pred=True, num_classes=3)


@pytest.mark.skipif(BACKEND != "torch" or not shutil.which("g++"), reason="needs torch and g++")
@pytest.mark.full_matrix("torch")
def test_torch_with_generated_code():
    import torch

    options = {"loss": kerasx.DiceLoss(from_logits=True), "metrics": [kerasx.DiceScore()]}
    eager = small_model(**options)
    compiled = small_model(**options, jit_compile=True)
    compiled.set_weights(eager.get_weights())
    expected = eager.fit(X, IDS, shuffle=False, verbose=0).history
    with torch.compiler.set_stance("default"):
        history = compiled.fit(X, IDS, shuffle=False, verbose=0).history
    close([history[key] for key in expected], list(expected.values()))
    close(compiled.get_weights()[0], eager.get_weights()[0])


REPLICAS = """
import contextlib, json, keras, numpy as np, pytest, kerasx
if keras.config.backend() == "tensorflow":
    import tensorflow as tf
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    distribution = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    assert distribution.num_replicas_in_sync == 2
else:
    assert len(keras.distribution.list_devices()) == 2
    distribution = keras.distribution.DataParallel()

random = np.random.default_rng(0)
x, y = random.normal(size=(8, 6, 2)).astype("float32"), random.integers(0, 3, (8, 6))
for scope in contextlib.nullcontext(), distribution.scope():
    with scope:
        start = keras.initializers.Constant([[1, 0, -1], [0.5, 1, 0]])
        dense = keras.layers.Dense(3, kernel_initializer=start)
        model = keras.Sequential([keras.Input((6, 2)), dense])
        metrics = [kerasx.DiceScore(), kerasx.JaccardScore(per_sample=True), kerasx.CohenKappa()]
        loss = kerasx.DiceCrossentropyLoss(from_logits=True)
        model.compile(keras.optimizers.SGD(0.5), loss, metrics=metrics)
        checked = kerasx.preflight(model, x, y)
        logs = model.fit(x, y, batch_size=4, shuffle=False, verbose=0).history
        numbers = [*checked.values(), *(logs[key][0] for key in checked)]
        numbers += list(model.get_weights()[0].ravel())
        # Each replica fails another check.
        bad = np.concatenate([y[:4], [[-1] * 6, y[5], [9] * 6, y[7]]])
        for method, callbacks in (model.evaluate, []), (model.fit, []):
            with pytest.raises(Exception, match="DiceCrossentropyLoss: y_true holds (-1|9),"):
                method(x, bad, batch_size=4, verbose=0, callbacks=callbacks)
            assert np.isfinite(model.get_weights()[0]).all()
        assert np.isfinite(model.fit(x, y, batch_size=4, verbose=0).history["loss"][0])
        model.predict(x, batch_size=4, verbose=0, callbacks=[kerasx.RaiseOnInvalidInput()])
    print(json.dumps([float(number) for number in numbers]))
"""


@pytest.mark.skipif(BACKEND == "torch", reason="the strategies are TensorFlow's and JAX's")
@pytest.mark.full_matrix("tensorflow")
def test_two_replicas_give_what_one_does():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    printed = run_python(REPLICAS, XLA_FLAGS=flags.strip(), JAX_PLATFORMS="cpu")
    one, two = map(json.loads, printed.splitlines()[-2:])
    close(two, one)


LOAD = """
import json, sys, keras, numpy as np, kerasx
data = np.load(sys.argv[2])
model = keras.saving.load_model(sys.argv[1])
print(json.dumps(model.evaluate(data["x"], data["y"], verbose=0, return_dict=True)))
"""


@pytest.mark.full_matrix
def test_a_model_opens_in_a_new_process_on_another_backend(tmp_path):
    tversky = kerasx.TverskyLoss(alpha=0.3, beta=0.7, from_logits=True, class_weights={2: 3})
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) + 0.5 * tversky
    metrics = [kerasx.F1Score(beta=2, average=None, class_names=["a", "b", "c"]), kerasx.recall]
    model = small_model(loss=loss, metrics=metrics)
    model.fit(X, IDS, verbose=0)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "data.npz", x=X, y=IDS)
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[BACKEND]
    if os.environ.get("KERASX_TEST_GPU"):
        other = {"jax": "torch", "torch": "jax"}.get(BACKEND, other)  # TensorFlow may be absent.
    printed = run_python(LOAD, tmp_path / "model.keras", tmp_path / "data.npz", backend=other)
    assert json.loads(printed) == pytest.approx(
        model.evaluate(X, IDS, verbose=0, return_dict=True), rel=1e-5
    )


IMPORTS = """
import sys, keras
before = set(sys.modules)
import kerasx
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
WITHOUT_BACKEND = """
import sys
class Uninstalled:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("tensorflow", "jax", "torch"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Uninstalled())
try:
    import kerasx
except ModuleNotFoundError as error:
    print(error)
"""


@pytest.mark.full_matrix
def test_importing_loads_nothing_optional():
    optional = {"tensorflow", "jax", "torch", "matplotlib", "hypothesis", "scipy"} - {BACKEND}
    assert not optional & set(run_python(IMPORTS).split())


def test_a_missing_backend_names_its_extra():
    assert f"kerasx[{BACKEND}]" in run_python(WITHOUT_BACKEND)
