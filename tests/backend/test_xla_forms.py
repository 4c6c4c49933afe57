"""What JAX and TensorFlow hand a GPU, read from the traced program under the switch."""

import re

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES
from support import BACKEND, array, close, run_python

import kerasx
from kerasx.backend import backend, ops, switch
from kerasx.testing.common import tensor

pytestmark = [
    pytest.mark.each_backend,
    pytest.mark.skipif(BACKEND == "torch", reason="torch does not run through XLA"),
]
ONLY_TENSORFLOW = pytest.mark.skipif(BACKEND != "tensorflow", reason="it is about its graphs")
FUSED = [
    *("DiceLoss", "JaccardLoss", "TverskyLoss", "DiceCrossentropyLoss", "FocalLoss"),
    *("WeightedCategoricalCrossentropy", "SSIMLoss", "MultiScaleSSIMLoss", "BoundaryLoss"),
    *("DiceScore", "JaccardScore", "F1Score", "CohenKappa", "ConfusionMatrix", "CalibrationError"),
]


def work_of(name):
    """A function of the batch and its weights: a loss with its gradient, or a metric's function."""
    options, (y_true, y_pred) = EXAMPLES[name]
    options = {key: value for key, value in options.items() if key != "target_class_ids"}
    subject = getattr(kerasx, name)(**options)
    batch = [
        tensor(x) for x in (y_true, y_pred, np.random.default_rng(0).random(y_pred.shape[:-1]))
    ]
    if isinstance(subject, keras.losses.Loss):
        return lambda t, p, w: backend.value_and_gradient(lambda x: subject(t, x, w), p), batch
    return lambda *batch: [getattr(kerasx, subject.name)(*batch, **options)], batch


def compiled(function, batch):
    """The results under XLA, and the program that it was given."""
    if BACKEND == "jax":
        import jax

        lowered = jax.jit(lambda *x: function(*x)).lower(*batch)
        return lowered.compile()(*batch), lowered.as_text()
    import tensorflow as tf

    traced = tf.function(lambda *x: function(*x), jit_compile=True, autograph=False)
    return traced(*batch), traced.experimental_get_compiler_ir(*batch)("hlo")


@pytest.mark.parametrize(
    "name",
    [
        *FUSED[::3],
        *(pytest.param(x, marks=pytest.mark.full_matrix) for x in FUSED if x not in FUSED[::3]),
    ],
)
def test_xla_gets_no_scatter_float64_barrier_or_loop_and_gives_the_same(name):
    function, batch = work_of(name)
    with switch.forced("gpu"):
        results, program = compiled(function, batch)
    slow = r"stablehlo.(?:scatter|while)| (?:scatter|while)\(|f64|optimization_barrier|opt-barrier"
    assert re.findall(slow, program) == []
    for result, expected in zip(results, function(*batch), strict=True):
        close(result, array(expected), rtol=1e-4)


def test_the_forms_for_a_cpu_would_be_found():
    with switch.forced("cpu"):
        assert "scatter" in compiled(*work_of("DiceLoss"))[1]


@pytest.mark.parametrize("bins", [3, 5000])
def test_weighted_counts_for_a_gpu_do_not_drift(bins):
    ids, weights = np.zeros((1, 2**20), "int32"), np.full((1, 2**20), 0.3, "float32")
    with switch.forced("gpu"):
        counts, _ = compiled(lambda *x: ops.count_ids(*x, bins), [tensor(ids), tensor(weights)])
    close(counts[0, :2], [0.3 * 2**20, 0], rtol=2e-5)


@ONLY_TENSORFLOW
@pytest.mark.parametrize("name", [*FUSED[:6], *FUSED[9:], "AUROC"])
def test_without_xla_no_int32_operation_has_the_size_of_the_labels(name):
    """TensorFlow runs those on the host. A cast has a kernel for the GPU, and views are free."""
    import tensorflow as tf

    function, batch = work_of(name)
    with switch.forced("gpu"):
        traced = tf.function(function, autograph=False).get_concrete_function(*batch)
    positions = int(np.prod(batch[2].shape))
    on_host = [
        operation.type
        for operation in traced.graph.get_operations()
        for x in operation.outputs
        if x.dtype in (tf.int32, tf.float64)
        and (x.shape.num_elements() or 0) in (positions, 3 * positions)
        if operation.type not in ("Placeholder", "ExpandDims", "Reshape")
    ]
    assert on_host == []
    for result, expected in zip(traced(*batch), function(*batch), strict=True):
        close(result, array(expected), rtol=1e-4)


@ONLY_TENSORFLOW
def test_only_visible_gpus_count(monkeypatch):
    import tensorflow as tf

    devices = [tf.config.PhysicalDevice(f"/physical_device:{x}:0", x) for x in ("CPU", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: devices)
    for visible in 1, 2:
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda count=visible: devices[:count])
        with switch.forced("auto"):
            assert backend.on_cpu(None) == (visible == 1)


EMPTY_BATCH = """
import numpy as np, tensorflow as tf, kerasx
layer = kerasx.ConvolutionalBlockAttention(2)
layer(np.ones((1, 8, 4), "float32"))

def step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    return y, tape.gradient(y, x)

for function in step, tf.function(step, input_signature=[tf.TensorSpec((None, 8, 4))]):
    print(*(tuple(x.shape) for x in function(tf.ones((0, 8, 4)))))
"""


@ONLY_TENSORFLOW
@pytest.mark.slow
def test_an_empty_batch_under_onednn():
    printed = run_python(EMPTY_BATCH, TF_ENABLE_ONEDNN_OPTS="1")
    assert printed.splitlines() == ["(0, 8, 4) (0, 8, 4)"] * 2
