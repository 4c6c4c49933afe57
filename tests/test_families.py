"""Every class in a compiled model, and after loading it. One model holds a whole family of them."""

import os

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES, LAYER_EXAMPLES, NEED_HOST, ONE_OF_EACH_KIN
from references import REFERENCES
from support import BACKEND, array, close

import kerasx
from kerasx.testing.common import assert_same, tensor, through_file

pytestmark = [
    pytest.mark.each_backend,
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::DeprecationWarning:surface_distance"),
]
# What `fit()` does by default on a GPU, then the other way of each backend.
MODES = [
    pytest.param(True, id="compiled"),
    pytest.param(False, id="plain", marks=pytest.mark.full_matrix),
]
# In training the classes tie the scores that share a bin, and the references do not.
TOLERANCES = {"AUROC": 1e-3, "AveragePrecision": 1e-3}


def by_family(names):
    families = {}
    for name in names:
        folder = getattr(kerasx, name).__module__.split(".")[1]
        # A model needs a loss, and that folder has none.
        families.setdefault("regression" if folder == "reporting" else folder, []).append(name)
    return families


SCORERS, LAYERS = by_family(EXAMPLES), by_family(LAYER_EXAMPLES)
# torch.compile takes seconds for each layer, and leaves losses and metrics out of its graph. So a
# few families show what it does, and the others only in `make test-full`, which sets this.
UNTRACED = [] if os.environ.get("RANDOM_SEEDS") else pytest.mark.outside_torch_graph
BY_FAMILY = [pytest.param(x, marks=[] if x == "base" else UNTRACED) for x in SCORERS]


@keras.saving.register_keras_serializable("tests")
class Offsets(keras.Model):
    """Adds a weight to each entry of each input, so that a step of SGD shows its gradient."""

    def __init__(self, shapes, **options):
        super().__init__(**options)
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self.offsets = [self.add_weight(self.shapes[x], "zeros") for x in sorted(shapes)]
        self.built = True

    def call(self, inputs):
        return {x: inputs[x] + w for x, w in zip(sorted(self.shapes), self.offsets, strict=True)}

    def get_config(self):
        return {"shapes": dict(self.shapes)}


def one_batch(names):
    """Predictions as the inputs, and the truth. Arrays would need one number of samples."""
    batch = tuple({name: EXAMPLES[name][1][at].copy() for name in names} for at in (1, 0))
    if BACKEND != "tensorflow":
        return (batch for _ in range(3))
    import tensorflow as tf

    return tf.data.Dataset.from_tensors(batch)


def scoring_model(names, jit):
    objects = {name: getattr(kerasx, name)(**EXAMPLES[name][0]) for name in names}
    losses, metrics = (
        {name: x for name, x in objects.items() if isinstance(x, kind)}
        for kind in (keras.Loss, keras.Metric)
    )
    model = Offsets({name: EXAMPLES[name][1][1].shape for name in names})
    model.compile(keras.optimizers.SGD(1.0), losses, metrics=metrics or None, jit_compile=jit)
    return model, losses, metrics


def expected_of(name, offset=0):
    y_true, y_pred = EXAMPLES[name][1]
    y_true = y_true.astype(float) if y_true.dtype.kind == "f" else y_true
    return np.asarray(REFERENCES[name](y_true, y_pred.astype(float) + offset), float)


def assert_slopes_match(name, gradient):
    random, step = np.random.default_rng(0), 1e-7
    for direction in np.sign(gradient), *random.normal(size=(3, *gradient.shape)):
        ahead, behind = (expected_of(name, x * direction) for x in (step, -step))
        error = (ahead - behind) / (2 * step) - np.sum(gradient * direction)
        assert abs(error) < 1e-3 * np.linalg.norm(gradient), name


@pytest.mark.filterwarnings("ignore:Gradients do not exist")  # for the outputs of metrics
@pytest.mark.parametrize("jit", MODES)
@pytest.mark.parametrize("family", BY_FAMILY)
def test_a_step_of_fit_gives_the_reference_s_value_and_gradient(family, jit, pytestconfig):
    under_tensorflow_s_xla = jit and BACKEND == "tensorflow"
    names = [x for x in SCORERS[family] if not (under_tensorflow_s_xla and x in NEED_HOST)]
    if under_tensorflow_s_xla and pytestconfig.getoption("share"):
        # TensorFlow takes seconds to trace and compile each.
        names = [x for x in names if x in ONE_OF_EACH_KIN]
    model, losses, metrics = scoring_model(names, jit)
    # These keep no rows in training.
    of_rows = [name for name, x in metrics.items() if isinstance(x, kerasx.extend.RowsMetric)]
    if of_rows:
        model.evaluate(one_batch(names), steps=1, verbose=0)
    results = {name: metrics[name].result() for name in of_rows}
    history = model.fit(one_batch(names), steps_per_epoch=1, shuffle=False, verbose=0)
    for name, gradient in zip(sorted(names), model.get_weights(), strict=True):
        if name in losses:
            logged = history.history.get(f"{name}_loss", history.history["loss"])[0]
            assert_same(logged, expected_of(name), name)
            assert_slopes_match(name, -gradient)
        else:
            result = results[name] if name in results else metrics[name].result()
            result = list(map(array, result.values())) if isinstance(result, dict) else result
            close(result, expected_of(name), atol=TOLERANCES.get(name, 1e-5), message=name)


@pytest.mark.parametrize("family", SCORERS)
@pytest.mark.outside_torch_graph
@pytest.mark.full_matrix
def test_losses_and_metrics_load_with_their_model(family):
    model, *objects = scoring_model(SCORERS[family], jit="auto")
    loaded = keras.saving.deserialize_keras_object(through_file(model).get_compile_config())
    for saved, key in zip(objects, ("loss", "metrics"), strict=True):
        for name, subject in saved.items():
            batch = EXAMPLES[name][1]
            assert_same(loaded[key][name](*batch), subject(*batch), name)


@pytest.mark.parametrize("jit", MODES)
@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=[] if x == "images" else UNTRACED) for x in LAYERS]
)
def test_layers_load_and_predict_what_an_eager_call_gives(family, jit):
    inputs, arrays, outputs, expected = [], [], {}, {}
    for name in LAYERS[family]:
        options, examples, _ = LAYER_EXAMPLES[name]
        layer, examples = getattr(kerasx, name)(**options), list(map(tensor, examples))
        expected[name] = layer(*examples)
        own = [keras.Input(x.shape[1:], dtype=keras.ops.dtype(x)) for x in examples]
        inputs, arrays, outputs[name] = inputs + own, arrays + examples, layer(*own)
    model = through_file(keras.Model(inputs, outputs))
    model.compile(jit_compile=jit)
    for name, actual in model.predict_on_batch(arrays).items():
        assert_same(actual, expected[name], name)
